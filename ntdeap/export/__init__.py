"""A tree, a front member or a model as text and code. Each name of `__init__.pyi` loads on first use.

`Notation`, `Infix`, `Program`, `Text`, `as_model` and `expressions` are for writing an export plugin.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
