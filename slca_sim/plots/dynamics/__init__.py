"""How a run converged. Each figure takes the result of the `slca_sim.analysis` function of the same name."""
