"""Interactive pages. Python works out every number, and the scripts in assets/ only show them."""
