"""One peer's way to do one case, and what goes with all of them."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from torch import Tensor

Call = Callable[[], Any]


@dataclass(frozen=True)
class Rules:
    # Held by a process while it times its own candidates.
    quiet: AbstractContextManager[Any]
    # Whether compilers may search at length for their best settings.
    is_tuned: bool


@dataclass(frozen=True)
class Contender:
    peer: str
    # Takes the operands, and gives the call that is timed.
    bind: Callable[[list[Tensor]], Call]
    plan: str = "fused"
    # For work that no CUDA graph can capture: waits for a call's result.
    wait: Callable[[Any], Any] | None = None
    # For work that is not the whole operation: its right result.
    reference: Callable[[list[Tensor]], Any] | None = None


def calling(function: Callable[..., Any]) -> Callable[[list[Tensor]], Call]:
    return lambda operands: lambda: function(*operands)
