"""Shares the cases among worker processes, since compiling takes far longer than timing."""

import multiprocessing
import os
import sys
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from pathlib import Path

from .cases import MODELS, Case
from .lock import FileLock
from .worker import Findings, Settings, Worker

_worker: Worker


def _start(folder: Path, settings: Settings) -> None:
    global _worker
    _worker = Worker(folder, FileLock(folder / "quiet"), settings)


def _prepare(case: Case) -> None:
    _worker.prepare(case)


def _measure() -> Findings:
    return _worker.measure()


def usual_jobs(gpu_bytes: int) -> int:
    return max(1, min((os.cpu_count() or 1) - 1, gpu_bytes // (6 << 30)))


def race(cases: list[Case], folder: Path, jobs: int, settings: Settings) -> list[Findings]:
    # The slowest to compile go first: they are taken from the end.
    waiting = sorted(cases, key=lambda case: (case.op in MODELS, case.precision == "f16"))
    context, lost = multiprocessing.get_context("spawn"), Findings()
    count = min(jobs, len(cases))
    workers = [ProcessPoolExecutor(1, context, _start, (folder, settings)) for _ in range(count)]

    def feed(worker: ProcessPoolExecutor) -> None:
        while True:
            try:
                case = waiting.pop()
                worker.submit(_prepare, case).result()
            except IndexError:
                return
            except BrokenProcessPool:
                return lost.skip(f"the peers of {case}", "their process died", is_failure=True)

    print(f"Compiling and checking the peers in {len(workers)} processes", file=sys.stderr)
    with ThreadPoolExecutor(len(workers)) as threads:
        list(threads.map(feed, workers))
    print("Timing the peers", file=sys.stderr)
    found = [lost]
    for worker in workers:
        with lost.keeping_on("one process's cases"), worker:
            found.append(worker.submit(_measure).result())
    return found
