"""The search for equations, with hidden states among them, by the error of their free runs."""

import pkgutil
from typing import Any


def dynamics(toolbox: Any) -> Any:
    """Systems of equations, for the forecaster's free runs."""
    # Listing the plugins should not load the kernels.
    return pkgutil.resolve_name(f"{__name__}.breeder:Dynamics")(toolbox)
