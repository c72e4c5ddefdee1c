"""The one driver, its results, and the steady state."""
