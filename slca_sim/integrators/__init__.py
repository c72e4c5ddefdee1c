"""How a step is taken: Butcher tables, step control and SciPy's solvers."""
