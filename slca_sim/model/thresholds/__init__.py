"""Thresholds: as users name or write them (`threshold`), as a table (`curve`, `fitting`), and in the equation."""
