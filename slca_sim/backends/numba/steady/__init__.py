"""The steady state, by coordinate descent."""
