"""Processes compile side by side, and take turns on the card."""

import contextlib
from pathlib import Path

import torch

from ..lock import FileLock


class Turn:
    """Its `with` blocks may nest."""

    def __init__(self, path: Path) -> None:
        self.lock, self.depth = FileLock(path), 0
        self.set_aside: list[int] = []

    def __enter__(self) -> None:
        self.go_to(self.depth + 1)

    def __exit__(self, *_: object) -> None:
        self.go_to(self.depth - 1)

    def go_to(self, depth: int) -> None:
        was_held, self.depth = self.depth > 0, depth
        if depth and not was_held:
            self.lock.__enter__()
        elif was_held and not depth:
            # A spoilt context repeats an error that the work has already met.
            with contextlib.suppress(RuntimeError):
                if torch.cuda.is_initialized():
                    torch.cuda.synchronize()
                    torch.cuda.empty_cache()
            self.lock.__exit__()

    def give_way_while_compiling(self) -> None:
        """Holds until `torch.compiler.reset`."""

        def step_aside(*_: object) -> None:
            self.set_aside.append(self.depth)
            self.go_to(0)

        torch._dynamo.on_compile_start(step_aside)
        torch._dynamo.on_compile_end(lambda *_: self.go_to(self.set_aside.pop()))
