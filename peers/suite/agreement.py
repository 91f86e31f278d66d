"""Whether kfuse's results are close enough to eager PyTorch's."""

from collections.abc import Iterator
from typing import Any

import torch

# Both the absolute and the relative one. They are KernelBench's.
TOLERANCES = {"f32": 1e-4, "f16": 1e-2, "bf16": 1e-2}
# Results can take a tenth of the card, so they are compared this many elements at a time.
PIECE = 1 << 24


def pieces(found: list[Any], expected: list[Any]) -> Iterator[list[Any]]:
    for pair in zip(found, expected, strict=True):
        for both in zip(*(it.reshape(-1).split(PIECE) for it in pair), strict=True):
            if len(both[0]):
                yield [it.double() for it in both]


def largest_gap(found: list[Any], expected: list[Any]) -> float:
    gaps = [(a - b).where(a != b, 0).abs().max() for a, b in pieces(found, expected)]
    return float(torch.stack(gaps).max())


def shape_fault(found: list[Any], expected: list[Any]) -> str:
    ours, theirs = ([tuple(it.shape) for it in results] for results in (found, expected))
    return "" if ours == theirs else f"its results have the shapes {ours}, and not {theirs}"


def value_fault(found: list[Any], expected: list[Any], tolerance: float) -> str:
    if all(torch.allclose(*both, tolerance, tolerance) for both in pieces(found, expected)):
        return ""
    largest = max(float(it.abs().max()) for _, it in pieces(found, expected))
    return f"it is off by {largest_gap(found, expected):.3g}, among values of up to {largest:.3g}"
