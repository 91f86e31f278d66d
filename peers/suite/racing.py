"""The step that needs no Rust: each problem is checked against eager PyTorch, and timed."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torch.utils._pytree import tree_leaves

from .. import pytorch, timing
from ..contender import Rules
from .building import Refusal, import_models, outline, reason, run
from .problem import TOLERANCES, Problem, named_tensors

TYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


@dataclass
class Row:
    problem: str
    precision: str
    # Why it does not run, or is wrong.
    fault: str = ""
    median_us: dict[str, float] = field(default_factory=dict)

    @property
    def lead(self) -> float | None:
        """Over `torch.compile` with the best of its settings."""
        compiled = [time for peer, time in self.median_us.items() if "compile" in peer]
        return min(compiled) / self.median_us["kfuse"] if compiled else None

    def __str__(self) -> str:
        times = "".join(f"  {peer} {time:.1f} µs" for peer, time in self.median_us.items())
        lead = f"  {self.lead:.2f}×" if self.lead else ""
        return f"{self.problem} in {self.precision}: {self.fault or 'right'}{times}{lead}"


def difference(found: list[Any], expected: list[Any], tolerance: float) -> str:
    if [it.shape for it in found] != [it.shape for it in expected]:
        return f"wrong: its results have the shapes {[tuple(it.shape) for it in found]}"
    for ours, theirs in zip(found, expected, strict=True):
        ours, theirs = ours.float(), theirs.cpu().float()
        if not torch.allclose(ours, theirs, rtol=tolerance, atol=tolerance):
            gap, largest = (ours - theirs).abs().max(), theirs.abs().max()
            return f"wrong: it is off by {gap:.3g}, among values of up to {largest:.3g}"
    return ""


def beside_f32(found: list[Any], model: Any, inputs: list[Any]) -> str:
    """Eager PyTorch rounds after every operator, so a difference may be its error."""
    eager = tree_leaves(model(*inputs))
    wide = [it.float() if torch.is_tensor(it) and it.is_floating_point() else it for it in inputs]
    exact = [it.cpu() for it in tree_leaves(model.float()(*wide))]
    ours, theirs = (
        max((one.cpu() - right).abs().max() for one, right in zip(all_of, exact, strict=True))
        for all_of in (found, eager)
    )
    return f"; from f32 it is off by {ours:.3g}, and eager PyTorch by {theirs:.3g}"


class Racer:
    def __init__(self, importer: str, built: Path, is_cpu: bool, is_timed: bool) -> None:
        if not (built / "built.json").exists():
            raise Refusal(f"{built} holds no build: run --step build with the same --out")
        if not is_cpu and not torch.cuda.is_available():
            raise Refusal("PyTorch finds no GPU: take --out to a machine with one, or add --cpu")
        self.importer, self.built, self.is_timed = importer, built, is_timed
        self.device = "cpu" if is_cpu else "cuda"
        self.record = json.loads((built / "built.json").read_text())
        pytorch.configure(contextlib.nullcontext())

    def device_name(self) -> str:
        return "cpu" if self.device == "cpu" else str(torch.cuda.get_device_name())

    def race(self, problem: Problem, precisions: list[str]) -> Iterator[Row]:
        with tempfile.TemporaryDirectory(dir=self.built) as name:
            try:
                operands, fault = self.operands(problem, precisions, Path(name)), ""
            except Exception as cause:
                operands, fault = [], reason(cause)
            for precision in precisions:
                row = Row(problem.path.name, precision, fault)
                try:
                    if not fault:
                        self.fill(row, problem, operands, Path(name) / precision)
                except Exception as cause:
                    row.fault, row.median_us = reason(cause), {}
                yield row

    def operands(self, problem: Problem, precisions: list[str], folder: Path) -> list[str]:
        """The flags for `run`. The weights are made again here, so that none has to travel."""
        if fault := self.record["faults"].get(problem.path.name):
            raise Refusal(fault)
        model, inputs = problem.load()
        import_models(
            self.importer, [problem.export(model, inputs, folder)], precisions, folder / "suite"
        )
        if outline(folder / "suite", problem) != self.record["sources"].get(problem.path.name):
            raise Refusal("it is not what was built: use the same files, precisions and PyTorch")
        tensors = {name: it.contiguous().clone() for name, it in named_tensors(inputs).items()}
        save_file(tensors, folder / "inputs.safetensors")
        flags = []
        for file in (folder / "inputs.safetensors", folder / f"suite/{problem.name}.safetensors"):
            with safe_open(file, "pt") as opened:
                flags += [f"--in={name}={file}:{name}" for name in opened.keys()]
        return flags

    def fill(self, row: Row, problem: Problem, operands: list[str], out: Path) -> None:
        dtype, program = TYPES[row.precision], self.built / "program"
        common: list[str | Path] = [
            "--precision",
            row.precision,
            "--backend",
            self.device,
            "--out",
            out,
        ]
        printed = run(program, "run", problem.name, *operands, "--format=safetensors", *common)
        files = [
            line.partition(".safetensors: ")[0] + ".safetensors" for line in printed.splitlines()
        ]
        found = [tensor for file in files for tensor in load_file(file).values()]

        def moved(value: Any) -> Any:
            if not torch.is_tensor(value):
                return value
            return value.to(self.device, dtype if value.is_floating_point() else value.dtype)

        model, given = problem.load()
        model, inputs = model.to(self.device, dtype), [moved(it) for it in given]
        row.fault = difference(found, tree_leaves(model(*inputs)), TOLERANCES[row.precision])
        if row.fault.startswith("wrong: it is off") and dtype != torch.float32:
            row.fault += beside_f32(found, model, inputs)
        if row.fault or not self.is_timed:
            return
        method = "graph" if self.device == "cuda" else "stream"
        ours = json.loads(run(program, "bench", "--op", problem.name, "--json", *common))["rows"]
        key = (problem.name, "fused", method)
        row.median_us["kfuse"] = next(
            it["median_us"] for it in ours if (it["op"], it["plan"], it["method"]) == key
        )
        settings = pytorch.compiler_settings(Rules(contextlib.nullcontext(), is_tuned=False))
        torch.compiler.reset()
        peers = {
            peer: torch.compile(model, dynamic=False, options=it) for peer, it in settings.items()
        }
        with torch.cuda.stream(torch.cuda.Stream() if self.device == "cuda" else None):
            for peer, module in {"eager": model, **peers}.items():
                wait = None if self.device == "cuda" else id
                times = timing.race(lambda module=module: module(*inputs), wait, (method,))  # type: ignore[misc]
                row.median_us[peer] = times[method]["median_us"]
