"""What `src/native.rs` gives."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

# From a shape and a type's name to a new array and its DLPack capsule.
Allocate = Callable[[tuple[int, ...], str], tuple[Any, object]]

ARRAY_KINDS = ("array", "written")


class Native(Protocol):
    name: str
    summary: str
    # Each one's name, its kind ("array", "written", "float", "int" or "bool"), and its extent.
    parameters: list[tuple[str, str, str]]
    results: list[str]
    # The parameters that may be lists.
    lists: list[int]
    # The gradient's name, and the parameter that each of its results is for.
    gradient: tuple[str, list[int]] | None
    # The pipeline that also returns the stages that this one keeps for its gradient.
    keeping: str | None
    # In that one, how many of the last results those are.
    kept: int

    def outputs(self, operands: Sequence[object]) -> list[tuple[list[int], str]]:
        """Each result's shape and type, where each array is given as its shape and type."""

    def check_indices(self) -> None:
        """Raises if finished work on a GPU has met an index that is out of range."""

    def run(
        self, operands: Sequence[object], allocate: Allocate, gpu: int | None, stream: int | None
    ) -> list[Any]:
        """The results, given each array as its DLPack capsule and each list as a tuple of those.

        With no stream, it waits.
        """
