"""Back ends, integrators and optimisers side by side."""
