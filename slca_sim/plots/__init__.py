"""Figures. Each function takes data and, where it draws one panel, an optional `ax`, and returns the Figure.

`__init__.pyi` lists the public names, and each is imported on first use. No module here may bear one of those names,
since importing it would hide the function.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
