"""Where an analysis runs its JAX formulas."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def host_float64() -> Iterator[None]:
    """In float64 on the CPU, whatever the caller's mode and default device."""
    import jax

    with jax.enable_x64(True), jax.default_device(jax.local_devices(backend="cpu")[0]):
        yield
