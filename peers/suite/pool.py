"""Shares the problems among processes, as many at once as the device's memory holds."""

import multiprocessing
import tempfile
from collections.abc import Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import replace
from pathlib import Path

from .faults import reason
from .racing import Racer, Settings, Task, spoils_process
from .rows import Row

# A process's context and libraries.
PROCESS_BYTES = 1 << 30

_racer: Racer | None = None


def _race(settings: Settings, scratch: Path, task: Task) -> list[Row]:
    global _racer
    _racer = _racer or Racer(settings, scratch)
    return _racer.race(task)


def resident_bytes(task: Task) -> int:
    """What it holds between its turns. The weights are there twice: PyTorch's and kfuse's."""
    in_f32 = task.pipeline.input_bytes + 2 * task.pipeline.weight_bytes
    return PROCESS_BYTES + (in_f32 if "f32" in task.precisions else in_f32 // 2)


def outcome(future: Future[list[Row]], task: Task, settings: Settings) -> list[Row]:
    try:
        return future.result()
    except BrokenProcessPool:
        return task.failed(
            f"its process died, or passed the {settings.timeout_seconds} s of --timeout"
        )
    except Exception as cause:
        return task.failed(reason(cause))


def race(tasks: list[Task], settings: Settings, jobs: int, memory_bytes: int) -> Iterator[Row]:
    """Half of the memory is for the process whose turn it is."""
    context, waiting = multiprocessing.get_context("spawn"), list(tasks)
    idle: list[ProcessPoolExecutor] = []
    running: dict[Future[list[Row]], tuple[Task, ProcessPoolExecutor]] = {}

    def next_that_fits() -> Task | None:
        room = memory_bytes // 2 - sum(resident_bytes(task) for task, _ in running.values())
        return next((it for it in waiting if not running or resident_bytes(it) <= room), None)

    with tempfile.TemporaryDirectory(dir=settings.built) as scratch:
        try:
            while waiting or running:
                while len(running) < jobs and (task := next_that_fits()):
                    waiting.remove(task)
                    process = idle.pop() if idle else ProcessPoolExecutor(1, context)
                    running[process.submit(_race, settings, Path(scratch), task)] = task, process
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    task, process = running.pop(future)
                    rows = outcome(future, task, settings)
                    if left := task.precisions[len(rows) :]:
                        waiting.append(replace(task, precisions=left))
                    if any(map(spoils_process, rows)):
                        process.shutdown()
                    else:
                        idle.append(process)
                    yield from rows
        finally:
            for process in idle + [process for _, process in running.values()]:
                process.shutdown()
