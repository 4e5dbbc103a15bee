"""Scans all sources: inline, in worker processes or on a cluster, with the same digests each way."""

import os
import tempfile
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from itertools import starmap
from types import MappingProxyType

from ddpmortem.facts.signatures import ScanSpec
from ddpmortem.facts.sources import Source
from ddpmortem.ingest.lines.chunks import CHUNK_BYTES
from ddpmortem.ingest.scan import Digest, compiling_meanwhile
from ddpmortem.inputs.limits import Limits
from ddpmortem.workers.batches import BATCH_BYTES, Task, batches, collector_paused, cost, joined, scan_batch
from ddpmortem.workers.cores import can_fork, default_workers

OnProgress = Callable[[int, int], None]
"""Called with the work done and the work in all, also while that stands still. An error from it ends the workers."""
_Scan = Callable[[list[Task]], list[Digest]]
_Results = Generator[list[Digest], None, None]

_WORTH_A_FORK = 24 << 20
_WORTH_AN_INTERPRETER = 256 << 20
_CLUSTER_TASKS = 2048
"""Each task costs Dask milliseconds, so a very large input gets larger batches rather than more."""


def scan_all(
    sources: Sequence[Source],
    spec: ScanSpec,
    limits: Limits,
    workers: int | None = None,
    on_progress: OnProgress | None = None,
    scheduler: str | None = None,
    batch_bytes: int = BATCH_BYTES,
    chunk_bytes: int = CHUNK_BYTES,
    scanned: Mapping[str, Digest] = MappingProxyType({}),
) -> list[tuple[Source, Digest]]:
    """Each source with its digest, in the order given. `scanned` holds those of text logs that are known, by path."""
    by_identity = {id(item): scanned[item.path] for item in sources if item.path in scanned and item.kind == "text"}
    here = [source for source in sources if id(source) not in by_identity]
    scan = partial(scan_batch, spec=spec, limits=limits, chunk_bytes=chunk_bytes)
    plans: list[tuple[list[list[Task]], list[int], _Results]] = []
    done = 0

    def show_progress() -> None:
        if on_progress is not None:
            on_progress(done, total)

    if scheduler is not None:
        from ddpmortem.workers.cluster import map_on_cluster

        shared = [source for source in here if not _is_spooled(source)]
        here = [source for source in here if _is_spooled(source)]
        work = batches(shared, max(batch_bytes, sum(map(cost, shared)) // _CLUSTER_TASKS))
        plans.append((work, _loads(work), map_on_cluster(scheduler, scan, work, _files)))
    workers = workers or _workers_for(sum(map(cost, here)))
    work = batches(here, batch_bytes, workers)
    plans.append((work, _loads(work), _scan_here(scan, spec, work, workers, show_progress)))
    total = sum(sum(loads) for _, loads, _ in plans)

    def results() -> Iterator[tuple[Task, Digest]]:
        nonlocal done
        for work, loads, found in plans:
            for batch, load, digests in zip(work, loads, found, strict=True):
                done += load
                show_progress()
                yield from zip(batch, digests, strict=True)

    # Closed here and not by the collector, so that Ctrl-C ends the workers even if a notebook keeps the traceback.
    with collector_paused(), closing(plans[0][2]), closing(plans[-1][2]):
        by_identity |= {id(source): digest for source, digest in joined(results())}
    return [(source, by_identity[id(source)]) for source in sources]


def _scan_here(
    scan: _Scan, spec: ScanSpec, work: list[list[Task]], workers: int, on_wait: Callable[[], None]
) -> _Results:
    if min(workers, len(work)) > 1:
        from ddpmortem.workers.pool import map_in_processes

        yield from map_in_processes(scan, work, workers, on_wait)
    else:
        if any(source.kind == "text" for batch in work for source, _ in batch):
            with compiling_meanwhile(spec):
                on_wait()
        yield from map(scan, work)


def _workers_for(load: int) -> int:
    if load < _WORTH_A_FORK:
        return 1
    return default_workers() if load > _WORTH_AN_INTERPRETER or can_fork() else 1


def _loads(work: list[list[Task]]) -> list[int]:
    return [sum(starmap(cost, batch)) for batch in work]


def _files(batch: list[Task]) -> dict[str, int]:
    return {source.path: source.offset + source.size for source, _ in batch}


def _is_spooled(source: Source) -> bool:
    """Whether it lies in an analysis's private folder, as copies of pipes, downloads and packed archives do."""
    folder, name = os.path.split(source.path)
    return name.startswith("input-") and folder.startswith(os.path.join(tempfile.gettempdir(), "ddpmortem-"))
