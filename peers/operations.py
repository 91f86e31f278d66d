"""Each operation of the catalogue in PyTorch, and its operands. In f64 it is the reference."""

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .cases import Case

DTYPES = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ALPHA, ADD, EPS, RATE, VOLATILITY = 1.5, 0.25, 1e-5, 0.05, 0.3
STEP_SIZE, BETA1, BETA2, STEP = 1e-3, 0.9, 0.999, 10
SMOOTH, SLOPE = (1, 2, 1), (-1, 0, 1)


def wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def adam_step(weight: Tensor, m: Tensor, v: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    m.lerp_(grad, 1 - BETA1)
    v.mul_(BETA2).addcmul_(grad, grad, value=1 - BETA2)
    root = (v.sqrt() * (1 - BETA2**STEP) ** -0.5).add_(EPS)
    return weight.addcdiv_(m, root, value=-STEP_SIZE / (1 - BETA1**STEP)), m, v


def standardize(x: Tensor) -> Tensor:
    variance, mean = torch.var_mean(x, correction=0)
    return (x - mean) * torch.rsqrt(variance + EPS)


def portfolio_value(spot: Tensor, strike: Tensor, years: Tensor, weight: Tensor) -> Tensor:
    spread = VOLATILITY * years.sqrt()
    d1 = ((spot / strike).log() + RATE * years) / spread + 0.5 * spread
    owed = strike * (-RATE * years).exp() * torch.special.ndtr(d1 - spread)
    return (weight * (spot * torch.special.ndtr(d1) - owed)).sum()


def rms_norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], gain, EPS)


def add_rms_norm(x: Tensor, residual: Tensor, gain: Tensor) -> tuple[Tensor, ...]:
    total = x + residual
    return total, rms_norm(total, gain)


def rms_norm_backward(x: Tensor, gain: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    scale = torch.rsqrt(wide(x).square().mean(-1, keepdim=True) + EPS)
    normed, pull = x * scale, wide(grad) * gain
    dx = (pull - normed * (pull * normed).mean(-1, keepdim=True)) * scale
    return dx.to(x.dtype), (grad * normed).sum(0)


def rope(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return torch.addcmul(x * cos, torch.cat([-second, first], -1), sin)


def correlate(padded: Any, down: tuple[int, ...], across: tuple[int, ...]) -> Any:
    """A 3×3 filter as a sum of shifted slices, which compilers fuse. It serves JAX too."""
    height, width = padded.shape[0] - 2, padded.shape[1] - 2
    taps = [(y, x, down[y] * across[x]) for y in range(3) for x in range(3)]
    return sum(tap * padded[y : y + height, x : x + width] for y, x, tap in taps if tap)


def with_border(plane: Tensor) -> Tensor:
    return functional.pad(plane[None], (1, 1, 1, 1), mode="replicate")[0]


def blur(image: Tensor) -> Tensor:
    return correlate(with_border(image / 255), SMOOTH, SMOOTH) / 16


def sobel(plane: Tensor) -> Tensor:
    padded = with_border(plane)
    return (correlate(padded, SMOOTH, SLOPE) ** 2 + correlate(padded, SLOPE, SMOOTH) ** 2).sqrt()


# A compiler that fuses these computes each blurred pixel many times, so they also race apart.
EDGES_STAGES: list[Callable[[Any], Any]] = [blur, sobel, lambda size: size / size.max()]


def in_turn(stages: Iterable[Callable[[Any], Any]]) -> Callable[[Any], Any]:
    listed = list(stages)
    return lambda first: functools.reduce(lambda value, stage: stage(value), listed, first)


def edges(image: Tensor) -> Tensor:
    size = sobel(blur(image))
    return size / size.max()


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: a + b,
    "fma": lambda a, b, c: torch.addcmul(c, a, b),
    "scaled_add_relu": lambda a, b: torch.add(b, a, alpha=ALPHA).relu_(),
    "add_scale": lambda x: (x + ADD).mul_(ALPHA),
    "dot": lambda a, b: (a * b).sum(dtype=torch.promote_types(a.dtype, torch.float32)),
    "swiglu": lambda gate, up: functional.silu(gate) * up,
    "bias_relu": lambda x, bias: (x + bias).relu_(),
    "bias_gelu": lambda x, bias: functional.gelu(x + bias),
    "adam_step": adam_step,
    "standardize": standardize,
    "portfolio_value": portfolio_value,
    "softmax": lambda x: x.softmax(-1),
    "masked_softmax": lambda x, mask: torch.add(mask, x, alpha=ALPHA).softmax(-1),
    "log_sum_exp": lambda x: x.logsumexp(-1),
    "row_sums": lambda x: x.sum(-1),
    "layer_norm": lambda x, gain, bias: functional.layer_norm(x, x.shape[-1:], gain, bias, EPS),
    "rms_norm": rms_norm,
    "add_rms_norm": add_rms_norm,
    "rms_norm_backward": rms_norm_backward,
    "batch_norm_relu": lambda x, gain, bias: functional.batch_norm(
        x, None, None, gain, bias, True, 0.0, EPS
    ).relu_(),
    "rope": rope,
    "cross_entropy": lambda x, target: functional.cross_entropy(x, target, reduction="none"),
    "argmax": lambda x: x.argmax(-1),
    "edges": edges,
    "linear_relu": lambda x, w, bias: functional.linear(x, w, bias).relu_(),
    "linear_gelu_residual": lambda x, w, bias, residual: (
        functional.gelu(functional.linear(x, w, bias)) + residual
    ),
    "expected_loss": lambda x, w: (x @ w.T).neg_().relu_().mean(0),
}

_DOMAINS = {"spot": (10, 200), "strike": (10, 200), "years": (0.1, 5), "v": (0.01, 1)}


def operands(case: Case) -> list[Tensor]:
    """The same seeded values each time. The parameters' names say what each one is."""
    names = list(inspect.signature(FUNCTIONS[case.op]).parameters)
    generator, full = torch.Generator("cuda").manual_seed(1), case.lengths
    shapes = {"gain": full[-1:], "bias": full[-1:], "cos": (full[0], 1, full[-1])}
    shapes["sin"] = shapes["cos"]
    if "w" in names:
        rows, terms, columns = full
        shapes |= {"x": (rows, terms), "w": (columns, terms), "residual": (rows, columns)}

    def make(name: str) -> Tensor:
        if name in ("image", "target"):
            shape, end = (full, 256) if name == "image" else (full[:-1], full[-1])
            integers = torch.randint(end, shape, generator=generator, device="cuda")
            return integers.to(torch.uint8) if name == "image" else integers
        values = torch.empty(shapes.get(name, full), device="cuda")
        # As in the study, the terms of its `dot` are positive.
        low, high = (0, 1) if case.style in ("atomic", "block") else _DOMAINS.get(name, (-2, 2))
        dtype = DTYPES.get(case.precision, torch.float16)
        return values.uniform_(low, high, generator=generator).to(dtype)

    return [make(name) for name in names]


def reference(case: Case) -> Any:
    return FUNCTIONS[case.op](*(x.double() if x.is_floating_point() else x for x in operands(case)))
