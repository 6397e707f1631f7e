"""Neural trees on DEAP. The public names are those of `__init__.pyi`, and each loads on first use."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__all__ = [name for name in __all__ if name not in ("breeders", "export", "plots", "tables", "testing")]
