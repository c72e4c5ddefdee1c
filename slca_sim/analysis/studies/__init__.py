"""Sweeps: a grid of simulations from a study file, and the table of their results."""
