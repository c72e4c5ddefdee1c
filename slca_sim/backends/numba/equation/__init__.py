"""The equation in kernel code: what `slca_sim.model` is in array code."""
