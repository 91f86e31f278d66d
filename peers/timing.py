"""Checks a contender's values, and times it by `bench`'s methods and counts."""

import statistics
import time
from collections.abc import Callable
from typing import Any

import torch

from .cases import Case
from .contender import Call
from .operations import STATISTICS

SAMPLES, MOST_ITERATIONS, SAMPLE_US, BUDGET_US = 10, 100, 8_000, 250_000
GATE_US, CYCLES_IN_A_US = 750, 2_000
# As shares of the largest value. Peers round where they like, so these catch only a wrong result.
BOUNDS = {"f64": 1e-9, "f32": 1e-3, "f16": 5e-2, "mixed": 5e-2, "bf16": 5e-2}


# For a statistic of random results: four standard errors of the smallest case.
RANDOM_BOUND = 0.15


def as_tensor(found: Any) -> torch.Tensor:
    return found if torch.is_tensor(found) else torch.from_dlpack(found)


def error(found: Any, expected: Any) -> float:
    """The largest error in any result, as a share of that result's largest value."""
    if isinstance(expected, tuple):
        return max(error(*pair) for pair in zip(found, expected, strict=True))
    ours = as_tensor(found).reshape(expected.shape)
    gap = (ours.double() - expected).abs().max() / expected.abs().max()
    return float(gap.nan_to_num(float("inf"), float("inf")))


def bound(case: Case) -> float:
    return RANDOM_BOUND if case.op in STATISTICS else BOUNDS[case.precision]


def on_device(work: Call, gate_us: float = 0, flush: torch.Tensor | None = None) -> float:
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    if gate_us:
        # The work is queued while the card spins, so the host's delays stay out.
        torch.cuda._sleep(int(gate_us * CYCLES_IN_A_US))
    if flush is not None:
        flush.zero_()
    start.record()
    work()
    end.record()
    end.synchronize()
    return 1e3 * float(start.elapsed_time(end))


def sample(measure: Callable[[], float], iterations: int) -> dict[str, Any]:
    measure()
    times: list[float] = []
    while len(times) < 3 or (len(times) < SAMPLES and sum(times) < BUDGET_US):
        times.append(measure())
    return summary(times, iterations)


def summary(times: list[float], iterations: int) -> dict[str, Any]:
    samples = [each / iterations for each in times]
    ranked, rank = sorted(samples), max(0, int(len(times) / 2 - 0.98 * len(times) ** 0.5))
    return {
        "median_us": statistics.median(samples),
        "low_us": ranked[rank],
        "high_us": ranked[-1 - rank],
        "iterations": iterations,
        "stopped_by": "budget",
        "samples_us": samples,
    }


def race(
    call: Call, wait: Callable[[Any], Any] | None, methods: tuple[str, ...]
) -> dict[str, dict[str, Any]]:
    """The times by those `methods` that suit it. Work that has its own `wait` is timed by the host's clock."""

    def repeat(iterations: int) -> Any:
        for _ in range(iterations - 1):
            call()
        return call()

    def in_stream(iterations: int) -> float:
        if wait is None:
            return on_device(lambda: repeat(iterations))
        start = time.perf_counter()
        wait(repeat(iterations))
        return 1e6 * (time.perf_counter() - start)

    in_stream(3)
    once_us, found = in_stream(3) / 3, {}
    iterations = max(1, min(MOST_ITERATIONS, int(SAMPLE_US / once_us)))
    if wait is not None:
        # Enough calls that the one wait does not count.
        iterations = min(MOST_ITERATIONS, 2 * iterations)
    if "stream" in methods:
        found["stream"] = sample(lambda: in_stream(iterations), iterations)
    if wait is None and "graph" in methods:
        # A capture has a pool of its own, and can free nothing.
        torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        # Other libraries' threads may free memory meanwhile, which a strict capture would not survive.
        graph.capture_begin(capture_error_mode="relaxed")
        try:
            repeat(iterations)
        finally:
            graph.capture_end()
        found["graph"] = sample(lambda: on_device(graph.replay, GATE_US), iterations)
    if wait is None and "cold" in methods:
        cache_bytes = torch.cuda.get_device_properties(0).L2_cache_size
        flush = torch.empty(2 * cache_bytes, dtype=torch.uint8, device="cuda")
        found["cold"] = sample(lambda: on_device(call, GATE_US + 2 * once_us, flush), 1)
    return found


def kernels_alone(call: Call, wait: Callable[[Any], Any]) -> dict[str, Any]:
    """For work that no graph can hold: its kernels' own times, summed, with no gaps between them."""
    iterations = 4
    wait(call())
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as trace:
        for _ in range(SAMPLES * iterations - 1):
            call()
        wait(call())
    kernels = [it for it in trace.events() if it.device_type == torch.autograd.DeviceType.CUDA]
    spans = sorted((it.time_range.start, it.time_range.elapsed_us()) for it in kernels)
    each, rest = divmod(len(spans), SAMPLES)
    if rest or not each:
        raise RuntimeError(f"the profiler saw {len(spans)} kernels in {SAMPLES * iterations} calls")
    times = [sum(span for _, span in spans[at : at + each]) for at in range(0, len(spans), each)]
    return summary(times, iterations)
