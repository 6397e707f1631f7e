"""Differential equations from measured runs."""

import pkgutil
from typing import Any


def equations(toolbox: Any) -> Any:
    """Differential equations, for measured runs."""
    # Listing the plugins should not load the kernels.
    return pkgutil.resolve_name(f"{__name__}.breeder:Equations")(toolbox)
