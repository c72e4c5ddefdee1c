"""Stepping through time, on the working set or the dense path."""
