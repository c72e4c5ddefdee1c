"""Simulate the Subspace Locally Competitive Algorithm and Local Capsule Hierarchies.

`__init__.pyi` lists the public names, and each is imported on first use. Those, and the names of `analysis`, `plots`,
`sklearn` and `torch`, are the public interface; nothing else is.
"""

import lazy_loader

__getattr__, __dir__, _names = lazy_loader.attach_stub(__name__, __file__)
# `import *` leaves the two packages out, since Matplotlib takes longer to import than all the rest.
__all__ = [name for name in _names if name not in ("analysis", "plots")]
