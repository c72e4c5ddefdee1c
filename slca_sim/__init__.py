"""Simulate the Subspace Locally Competitive Algorithm."""
