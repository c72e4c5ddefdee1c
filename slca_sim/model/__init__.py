"""The equations, in plain array code."""
