"""Which inputs a group answers to."""
