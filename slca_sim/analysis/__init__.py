"""What a run or a code means. `__init__.pyi` lists the public names, and each is imported on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
