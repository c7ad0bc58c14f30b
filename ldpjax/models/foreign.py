"""Models from other libraries, in a form that stays true under ``jit``."""

from __future__ import annotations

import sys
from typing import Any


def is_numpyro(model: Any) -> bool:
    """Whether this is a NumPyro distribution. If NumPyro was never imported, nothing can be one."""
    numpyro = sys.modules.get("numpyro.distributions")
    return numpyro is not None and isinstance(model, numpyro.Distribution)


def confined(model: Any) -> Any:
    """A NumPyro distribution with its true support and density. Any other model is unchanged."""
    if not is_numpyro(model):
        return model
    from ldpjax.models.support import confine

    return confine(model)
