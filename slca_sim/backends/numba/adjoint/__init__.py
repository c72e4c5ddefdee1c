"""Gradients: through steps by the discrete adjoint, and at a steady state by conjugate gradients."""
