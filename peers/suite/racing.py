"""One process's part of the step that needs no Rust: it checks a problem, and times it."""

import contextlib
import copy
import functools
import importlib
import os
import signal
import sys
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch.utils._pytree import tree_leaves

from .. import pytorch, timing
from ..contender import Call, Rules
from ..operations import DTYPES
from . import agreement
from .building import Pipeline
from .faults import Refusal, reason
from .importing import PROJECT, Importer, outline
from .problem import Problem, named_tensors
from .rows import Row
from .turns import Turn

WRONG = "wrong: "


@dataclass(frozen=True)
class Settings:
    importer: Importer
    built: Path
    device: str
    is_timed: bool
    tunes_peers: bool
    timeout_seconds: int


@dataclass(frozen=True)
class Task:
    path: Path
    pipeline: Pipeline
    precisions: list[str]

    def failed(self, why: str) -> list[Row]:
        return [Row(self.path.name, it, why) for it in self.precisions]


def spoils_process(row: Row) -> bool:
    """An error on the card may leave the context useless for good."""
    return bool(row.left_out or row.fault and not row.fault.startswith(WRONG))


@contextlib.contextmanager
def deadline(seconds: int) -> Iterator[None]:
    """The signal ends the process, which is the only way out of a kernel that hangs."""
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def with_default_kernels(model: Any, inputs: list[Any]) -> Any:
    """A module's result as PyTorch gives it by default, whichever kernels win cuDNN's search.

    Each thread remembers its own choice of kernels, so the timed calls still get the fastest.
    """
    stream = torch.cuda.current_stream() if torch.cuda.is_initialized() else None

    def call() -> Any:
        if stream is not None:
            # This gives the new thread its CUDA context, which cuBLAS would otherwise warn of.
            stream.synchronize()
        with torch.no_grad(), torch.cuda.stream(stream):
            return model(*inputs)

    searches, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, False
    try:
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(call).result()
    finally:
        torch.backends.cudnn.benchmark = searches


class Racer:
    def __init__(self, settings: Settings, scratch: Path) -> None:
        self.settings, self.scratch, self.turn = settings, scratch, Turn(scratch / "turn")
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        pytorch.configure(self.turn)
        sys.path.insert(0, str(settings.built))
        self.module = importlib.import_module(PROJECT)
        if settings.device == "cuda":
            # A graph cannot be captured on the default stream.
            torch.cuda.set_stream(torch.cuda.Stream())

    def race(self, task: Task) -> list[Row]:
        """The rows as far as the first that spoils this process."""
        try:
            problem = Problem(task.path)
            model = problem.model()
            weights = self.weights(problem, model, task.pipeline)
        except Exception as cause:
            return task.failed(reason(cause))
        function, rows = getattr(self.module, task.pipeline.name), task.failed("")
        for count, row in enumerate(rows, 1):
            torch.compiler.reset()
            self.turn.give_way_while_compiling()
            own = model if count == len(rows) else copy.deepcopy(model)
            with self.turn:
                # Caught within the turn, an exception lets go of its tensors before the next.
                try:
                    self.fill(row, problem, own, function, weights)
                except Exception as cause:
                    row.fault, row.median_us = reason(cause), {}
            if spoils_process(row):
                return rows[:count]
        return rows

    def weights(self, problem: Problem, model: Any, pipeline: Pipeline) -> dict[str, Any]:
        """They are exported again here, so that none has to travel."""
        inputs = problem.hollow_inputs()
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            imported = self.settings.importer.run(pipeline.name, model, inputs, Path(folder))
            if outline(imported.source) != outline(pipeline.source):
                raise Refusal("it is not what was built: use the same files and PyTorch")
            return dict(load_file(imported.weights))

    def moved(self, value: Any, dtype: Any) -> Any:
        if not torch.is_tensor(value):
            return value
        return value.to(self.settings.device, dtype if value.is_floating_point() else value.dtype)

    def fill(
        self,
        row: Row,
        problem: Problem,
        model: Any,
        function: Callable[..., Any],
        weights: dict[str, Any],
    ) -> None:
        device, dtype = self.settings.device, DTYPES[row.precision]
        model, inputs = (
            model.to(device, dtype),
            [self.moved(it, dtype) for it in problem.inputs(device)],
        )
        operands = named_tensors(inputs) | {k: self.moved(it, dtype) for k, it in weights.items()}
        ours = functools.partial(function, **operands)
        with deadline(self.settings.timeout_seconds):
            if fault := self.disagreement(ours, model, inputs, row.precision):
                row.fault = WRONG + fault
            elif self.settings.is_timed:
                row.median_us["kfuse"] = self.median_us(ours)
        if row.median_us:
            self.time_peers(row, model, inputs)

    def disagreement(self, ours: Call, model: Any, inputs: list[Any], precision: str) -> str:
        found = tree_leaves(ours())
        try:
            expected = tree_leaves(with_default_kernels(model, inputs))
        except Exception as cause:
            raise Refusal(f"eager PyTorch fails: {reason(cause)}") from None
        if fault := agreement.shape_fault(found, expected):
            return fault
        fault = agreement.value_fault(found, expected, agreement.TOLERANCES[precision])
        self.module.check_indices()
        if not fault:
            return ""
        # Eager PyTorch rounds too, so the difference may be its error.
        name = "f64" if precision == "f32" else "f32"
        wider = DTYPES[name]
        with contextlib.suppress(RuntimeError):
            exact = tree_leaves(model.to(wider)(*(self.moved(it, wider) for it in inputs)))
            own, theirs = (agreement.largest_gap(it, exact) for it in (found, expected))
            fault += f"; from {name} it is off by {own:.3g}, and eager PyTorch by {theirs:.3g}"
        return fault

    def time_peers(self, row: Row, model: Any, inputs: list[Any]) -> None:
        settings = pytorch.compiler_settings(Rules(self.turn, self.settings.tunes_peers))
        plain = torch.compile(model, dynamic=False, options=settings.pop("torch.compile"))
        peers = {"eager": model, "torch.compile": plain}
        # An import folds the weights and lays them out, so the peer may too.
        peers |= {f"{peer}+frozen": pytorch.frozen(model, it) for peer, it in settings.items()}
        for peer, module in peers.items():
            try:
                row.median_us[peer] = self.median_us(functools.partial(module, *inputs))
            except Exception as cause:
                row.left_out[peer] = reason(cause)

    def median_us(self, call: Call) -> float:
        wait, method = (None, "graph") if self.settings.device == "cuda" else (id, "stream")
        call()
        return float(timing.race(call, wait, (method,))[method]["median_us"])
