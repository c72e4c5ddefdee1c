"""Inputs that fool a read-out, found through the true gradient."""
