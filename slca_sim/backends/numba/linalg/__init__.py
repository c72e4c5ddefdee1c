"""Vectors, groups and the matrix product. Nothing here knows the equation."""
