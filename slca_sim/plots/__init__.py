"""Figures. Each function takes data and returns the Figure. Its `ax` takes your own axes, one for each of its panels.

`__init__.pyi` lists the public names, and each is imported on first use. No module here may bear one of those names,
since importing it would hide the function.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
