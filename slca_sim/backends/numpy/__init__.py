"""The `numpy` back end: the short, dense reference that the others are tested against."""
