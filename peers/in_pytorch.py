"""Races the Python package `kfuse` inside PyTorch: training, one query's attention, and a call."""

import argparse
import contextlib
import functools
import sys
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import kfuse
import torch
from torch import Tensor
from torch.nn import functional

from . import cache, operations, pytorch, timing
from .cases import Case
from .contender import Call, Rules
from .decode import SHAPES
from .operations import BETA1, BETA2, STEP, STEP_SIZE
from .untuned import EPS

# A case's name, and each contender's call. The first is kfuse's, and the second is checked against.
Race = tuple[str, dict[str, Call]]

TRAINED = {
    **dict.fromkeys(("layer_norm", "rms_norm", "softmax", "swiglu"), ["16384x4096"]),
    "cross_entropy": ["4096x50257"],
    "mlp": ["2048x2048x8192"],
    "causal_attention": ["16x32x1024x64", "4x16x4096x128"],
}
DECAY, MAX_NORM, PIECE = 0.01, 1.0, 2048


def compiled(function: Callable[..., Any]) -> dict[str, Callable[..., Any]]:
    settings = pytorch.compiler_settings(Rules(contextlib.nullcontext(), is_tuned=True))
    wanted = "torch.compile+pdl", "torch.compile+pdl+descent"
    return {it: torch.compile(function, dynamic=False, options=settings[it]) for it in wanted}


def with_gradients(function: Callable[..., Tensor], given: list[Tensor], grad: Tensor) -> Any:
    out = function(*given)
    trained = [it for it in given if it.requires_grad]
    return out.detach(), *torch.autograd.grad(out, trained, grad.to(out.dtype))


def forward_and_backward(op: str, shape: str) -> Race:
    case, plain = Case(op, "tuned", "bf16", shape), operations.FUNCTIONS[op]
    given = [it.requires_grad_(it.is_floating_point()) for it in operations.operands(case)]
    numbers = [EPS] * (op.endswith("norm") or op == "mlp")
    others: dict[str, Callable[..., Any]] = {"eager": plain}
    if op == "causal_attention":
        numbers = [case.lengths[-1] ** -0.5]
        kernels = pytorch.ATTENTION_KERNELS.items()
        others = {peer: pytorch.with_kernel(plain, kernel) for peer, kernel in kernels}
    else:
        others |= compiled(plain)
    ours = getattr(kfuse, op)
    functions: dict[str, Callable[..., Any]] = {"kfuse": lambda *it: ours(*it, *numbers), **others}
    grad = torch.randn_like(plain(*given))
    calls = {k: functools.partial(with_gradients, it, given, grad) for k, it in functions.items()}
    return f"{op} at {shape}, forward and backward", dict(calls)


def adamw() -> Race:
    """Each contender has weights and moments of its own. Clipping in place changes the gradients."""
    initial = [it.float() for it in SHAPES["SmolLM2-135M"].seeded_weights("cuda").values()]
    steps = [torch.full((), float(STEP), device="cuda") for _ in initial]
    settings = {"lr": STEP_SIZE, "beta1": BETA1, "beta2": BETA2, "eps": EPS, "weight_decay": DECAY}

    def contender(peer: str) -> Call:
        weights, m, grads = ([it.clone() for it in initial] for _ in range(3))
        v = [it.square() for it in initial]
        for weight, grad in zip(weights, grads, strict=True):
            weight.grad = grad

        def call() -> tuple[Tensor, ...]:
            if peer == "kfuse":
                kfuse.adamw_step(weights, m, v, grads, *settings.values(), MAX_NORM, STEP)
            else:
                if peer == "fused":
                    torch.nn.utils.clip_grad_norm_(weights, MAX_NORM, foreach=True)
                lists: Any = weights, grads, m, v, [], steps
                torch._fused_adamw_(*lists, amsgrad=False, maximize=False, **settings)
            return weights[0], weights[-1], m[2]

        return call

    peers = "kfuse", "fused", "fused, with no clipping"
    return f"AdamW over {len(initial)} tensors in f32", {it: contender(it) for it in peers}


def linear_cross_entropy(tokens: int, width: int, words: int) -> Race:
    x, weight = (torch.randn(it, width, device="cuda").bfloat16() for it in (tokens, words))
    target = torch.randint(words, (tokens,), device="cuda")
    given = [x.requires_grad_(), weight.mul_(0.02).requires_grad_()]

    @torch.no_grad()  # type: ignore[misc]
    def in_pieces() -> tuple[Tensor, ...]:
        d_weight, run = torch.zeros_like(weight, dtype=torch.float32), kfuse.linear_cross_entropy
        pieces = zip(x.split(PIECE), target.split(PIECE), strict=True)
        losses, d_x = zip(*(run(a, weight, b, 1 / tokens, d_weight) for a, b in pieces))
        return torch.cat(losses).mean(), torch.cat(d_x), d_weight.bfloat16()

    def plain(x: Tensor, weight: Tensor) -> Tensor:
        return functional.cross_entropy(x @ weight.T, target)

    others: dict[str, Callable[..., Any]] = {"eager": plain, **compiled(plain)}
    one = torch.ones((), device="cuda")
    calls = {k: functools.partial(with_gradients, it, given, one) for k, it in others.items()}
    return f"linear_cross_entropy at {tokens}x{width}x{words}", {"kfuse": in_pieces, **calls}


def one_query(batch: int, keys: int) -> Race:
    q = torch.randn(batch, 32, 1, 128, device="cuda").bfloat16()
    k, v = torch.randn(2, batch, 8, keys, 128, device="cuda").bfloat16()
    plain = functools.partial(functional.scaled_dot_product_attention, q, k, v, enable_gqa=True)
    calls = {peer: pytorch.with_kernel(plain, it) for peer, it in pytorch.ATTENTION_KERNELS.items()}
    ours = functools.partial(kfuse.attention, q, k, v, 128**-0.5)
    return f"attention of one query at {batch}x{keys}", {"kfuse": ours, **calls}


def races() -> Iterator[tuple[str, Callable[[], Race]]]:
    for op, shapes in TRAINED.items():
        yield from ((op, functools.partial(forward_and_backward, op, it)) for it in shapes)
    yield "adamw_step", adamw
    yield "linear_cross_entropy", lambda: linear_cross_entropy(8192, 2048, 128256)
    yield from (("attention", functools.partial(one_query, *it)) for it in [(1, 32768), (64, 4096)])


def run(name: str, calls: dict[str, Call]) -> bool:
    """Prints each contender's time in a graph and its memory, and says whether kfuse agreed."""
    ours, theirs, *_ = (call() for call in calls.values())
    error = timing.error(ours, theirs)
    del ours, theirs, _
    print(f"{name}: kfuse differs by {error:.1g} of the largest value")
    for peer, call in calls.items():
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        call()
        mib = (torch.cuda.max_memory_allocated() - before) >> 20
        micros = timing.race(call, None, ("graph",))["graph"]["median_us"]
        print(f"  {peer:26} {micros:8.1f} µs {mib:6} MiB", flush=True)
    return error <= timing.BOUNDS["bf16"]


def time_calls() -> None:
    x, gain = torch.randn(4, 256, device="cuda"), torch.randn(256, device="cuda")
    calls: dict[str, Call] = {
        "kfuse.layer_norm": lambda: kfuse.layer_norm(x, gain, gain, EPS),
        "PyTorch's layer_norm": lambda: functional.layer_norm(x, (256,), gain, gain, EPS),
        "kfuse.swiglu": lambda: kfuse.swiglu(x, x),
        "PyTorch's silu and mul": lambda: functional.silu(x) * x,
    }
    print("A call at 4x256, by the host's clock")
    # The host's speed drifts, so the calls take turns.
    rounds = [[timeit.timeit(call, number=1000) for call in calls.values()] for _ in range(20)]
    for name, seconds in zip(calls, zip(*rounds, strict=True), strict=True):
        print(f"  {name:26} {1e3 * min(seconds):8.1f} µs")


def main() -> int:
    known = [*dict(races()), "call"]
    parser = argparse.ArgumentParser(prog="peers.in_pytorch", description=__doc__)
    parser.add_argument("--op", choices=known, action="append", help="[default: all]")
    wanted = parser.parse_args().op or known
    cache.point_compilers_at_it()
    # A graph cannot be captured on the default stream.
    torch.cuda.set_stream(torch.cuda.Stream())
    print(f"On {torch.cuda.get_device_name()}, with PyTorch {pytorch.version()}")
    if "call" in wanted:
        time_calls()
    agreed = [run(*race()) for op, race in races() if op in wanted]
    return int(not all(agreed))


if __name__ == "__main__":
    sys.exit(main())
