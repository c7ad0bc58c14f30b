"""Dask clusters: a private one on this machine, or one that is already running."""

from __future__ import annotations

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_DASK_SETTINGS = {
    # Dask would give up for good on a worker that takes 15 s to restart.
    "distributed.deploy.lost-worker-timeout": "365 days",
    # After two dead workers a cell is run alone, and after two more it fails.
    "distributed.scheduler.allowed-failures": 1,
}


@contextmanager
def connect(workers: int | None = None, scheduler: str | None = None) -> Iterator[Any]:
    """A Dask client for ``workers`` new local processes, or for a scheduler; None for neither."""
    if workers is None and scheduler is None:
        yield None
        return
    if workers is not None and scheduler is not None:
        raise ValueError("give --workers for a new cluster or --scheduler to join one, not both")
    limit = 4 * (os.cpu_count() or 1) + 8
    if workers is not None and not 1 <= workers <= limit:
        raise ValueError(f"--workers must be from 1 to {limit} on this machine; got {workers}")
    try:
        import dask
        from distributed import Client, LocalCluster
    except ImportError:
        raise ValueError("Dask is not installed: pip install distributed") from None
    if scheduler is not None:
        try:
            client = Client(scheduler, timeout=10, set_as_default=False)
        except (OSError, ValueError) as error:
            raise OSError(f"cannot join the --scheduler at {scheduler}: {error}") from None
        with client:
            yield client
        return
    with (
        dask.config.set(_DASK_SETTINGS),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            processes=True,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # Its status page: any port.
            memory_limit=0,  # Dask would kill a worker that outgrows an even share.
            silence_logs=logging.CRITICAL,
            env={"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # Or the first takes the whole GPU.
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client
