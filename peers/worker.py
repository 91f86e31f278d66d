"""One process's share of the cases. All compile at once; then each has the card to itself."""

import importlib
import os
import warnings
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .cases import MODELS, Case

# Each peer's module. All of them need PyTorch, which makes the operands and the references.
MODULES = {
    "pytorch": "pytorch",
    "jax": "xla",
    "cupy": "cupy_kernels",
    "liger-kernel": "liger",
    "timm": "models",
    "flex-attention": "flex",
    "quantized": "quantized",
}

# The operations that one module alone races, on operands of its own.
OWNERS = {
    **dict.fromkeys(MODELS, "timm"),
    **dict.fromkeys(
        ("alibi_attention", "capped_attention", "windowed_attention"), "flex-attention"
    ),
    **dict.fromkeys(("linear_fp8", "linear_int8", "linear_int4"), "quantized"),
}


METHODS = ("stream", "graph", "cold")


@dataclass(frozen=True)
class Settings:
    methods: tuple[str, ...]
    tunes_kfuse: bool
    tunes_peers: bool


@dataclass
class Findings:
    rows: list[dict[str, Any]] = field(default_factory=list)
    left_out: list[dict[str, Any]] = field(default_factory=list)
    versions: dict[str, str] = field(default_factory=dict)

    def skip(self, what: str, why: object, is_failure: bool) -> None:
        entry = {"case": what, "reason": str(why)[:2000], "is_failure": is_failure}
        self.left_out += [entry] if entry not in self.left_out else []

    @contextmanager
    def keeping_on(self, what: str) -> Iterator[None]:
        try:
            yield
        except Exception as cause:
            self.skip(what, f"{type(cause).__name__}: {cause}", is_failure=True)


class Worker:
    def __init__(
        self, folder: Path, quiet: AbstractContextManager[Any], settings: Settings
    ) -> None:
        os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
        os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
        warnings.simplefilter("ignore")
        import torch

        from .contender import Rules

        self.folder, self.methods, self.findings = folder, settings.methods, Findings()
        self.rules = Rules(quiet, settings.tunes_peers)
        self.ready: list[tuple[Case, list[Any]]] = []
        self.modules: dict[str, Any] = {}
        for library, module in MODULES.items():
            try:
                self.modules[library] = importlib.import_module(f".{module}", __package__)
                if version := getattr(self.modules[library], "version", None):
                    self.findings.versions[library] = version()
            except ImportError as cause:
                self.findings.skip(library, f"skipped: {cause}", is_failure=False)
        self.modules["pytorch"].configure(quiet)
        # A graph cannot be captured on the default stream.
        torch.cuda.set_stream(torch.cuda.Stream())

    def sources(self, case: Case) -> list[Callable[[], Iterator[Any]]]:
        from . import cuda_c

        general = [it for it in MODULES if it not in OWNERS.values()]
        wanted = [OWNERS[case.op]] if case.op in OWNERS else general
        wanted += ["flex-attention"] * (case.op == "causal_attention")
        modules = [self.modules[name] for name in wanted if name in self.modules]
        modules = modules if case.style == "tuned" else []
        listing = [lambda it=it: it.contenders(case, self.rules) for it in modules]
        return [*listing, lambda: cuda_c.contenders(case, self.folder)]

    def operands(self, case: Case) -> Any:
        import torch

        from . import operations

        made = (self.modules[OWNERS[case.op]] if case.op in OWNERS else operations).operands(case)
        torch.cuda.synchronize()
        return made

    def prepare(self, case: Case) -> None:
        """Compiles each contender by running it, and keeps those whose values are right."""
        import torch

        from . import operations, timing

        contenders, checked = [], []
        for source in self.sources(case):
            with self.findings.keeping_on(f"a peer of {case}"):
                contenders += list(source())
        for contender in contenders:
            with self.findings.keeping_on(f"{contender.peer}: {case}"):
                # The call owns its arrays, so it must outlive the check.
                call = contender.bind(self.operands(case))
                found = call()
                (contender.wait or (lambda _: torch.cuda.synchronize()))(found)
                own = contender.reference
                expected = own(self.operands(case)) if own else operations.reference(case)
                if statistic := operations.STATISTICS.get(case.op):
                    given = self.operands(case)
                    found, expected = (
                        statistic(timing.as_tensor(it), given) for it in (found, expected)
                    )
                error = timing.error(found, expected)
                # A running sum of atomic adds stalls, in any language.
                if error > timing.bound(case) and case.style not in ("atomic", "block"):
                    raise ValueError(f"its result is off by {error:.2g} of the largest value")
                checked.append((contender, error))
            call = found = expected = None
        self.ready.append((case, checked))
        torch.cuda.empty_cache()

    def measure(self) -> Findings:
        import torch

        from . import timing

        ready = [(case, *it) for case, checked in self.ready for it in checked]
        for case, contender, error in ready:
            with self.findings.keeping_on(f"timing {contender.peer}: {case}"):
                call = contender.bind(self.operands(case))
                self.record(case, contender, error, timing.race(call, contender.wait, self.methods))
            call = None
            torch.cuda.empty_cache()
        # The profiler slows every later launch of this process, so it comes last.
        for case, contender, error in (it for it in ready if it[1].wait):
            with self.findings.keeping_on(f"profiling {contender.peer}: {case}"):
                alone = timing.kernels_alone(contender.bind(self.operands(case)), contender.wait)
                self.record(case, contender, error, {"graph": alone})
            torch.cuda.empty_cache()
        return self.findings

    def record(self, case: Case, contender: Any, error: float, times: dict[str, Any]) -> None:
        from . import timing

        label = {**vars(case), "backend": contender.peer, "plan": contender.plan}
        label["error"] = error if error < float("inf") else "inf"
        label["notes"] = ["inaccurate"] if error > timing.bound(case) else []
        self.findings.rows += [{**label, "method": m, **t} for m, t in times.items()]
