"""Calibration on a Dask cluster."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import qfuse
from qfuse._data import Data
from qfuse._statistics import Engine

if TYPE_CHECKING:
    from distributed import Client

__all__ = ["calibrate"]


def calibrate(
    client: Client,
    model: qfuse.ModelLike,
    data: Data,
    *,
    target: str | None = None,
    shards: int | None = None,
    engine: Engine = "qfuse",
    providers: Sequence[Any] | None = None,
    threads: int | None = 1,
) -> qfuse.Statistics:
    """Gives what qfuse.calibrate does, from a task for each shard: by default, one for each thread of the cluster.

    Paths must be valid on the workers. Anything else is sent to them.
    """
    if isinstance(data, Iterator) or hasattr(data, "get_next"):
        raise qfuse.InputError("data: every shard reads it, so it must be a path or a collection, not an iterator")
    count = max(1, sum(client.nthreads().values())) if shards is None else shards
    if count < 1:
        raise qfuse.InputError(f"shards: expected 1 or more, found {count}")
    options = {"target": target, "engine": engine, "providers": providers, "threads": threads}
    # One future for all tasks, so that each worker gets one copy.
    [job] = client.scatter([_Job(model, data, options)], hash=False)
    parts = [client.submit(_Job.run, job, (index, count), pure=False) for index in range(count)]
    return qfuse.Statistics.merge(client.gather(parts))


class _Job:
    """Opaque to Dask, which would search lists and dicts for tasks."""

    def __init__(self, model: qfuse.ModelLike, data: Data, options: dict[str, Any]) -> None:
        self.model, self.data, self.options = model, data, options

    def run(self, shard: tuple[int, int]) -> qfuse.Statistics:
        return qfuse.calibrate(self.model, self.data, shard=shard, **self.options)
