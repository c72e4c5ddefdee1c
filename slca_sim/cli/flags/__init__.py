"""Flags that commands share. An `add_*` declares some, which a `read_*` or an `*_options` then uses."""
