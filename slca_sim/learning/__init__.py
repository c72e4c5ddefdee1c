"""Gradients, optimisers and the training loop."""
