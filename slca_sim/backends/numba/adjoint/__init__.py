"""The gradient with respect to the basis, by the discrete adjoint."""
