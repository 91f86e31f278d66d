"""Each operation of the catalogue in PyTorch, and its operands. In f64 it is the reference."""

import functools
import inspect
import math
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from . import untuned
from .cases import Case
from .untuned import EPS

DTYPES = {"f64": torch.float64, "f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}
ALPHA, ADD, RATE, VOLATILITY = 1.5, 0.25, 0.05, 0.3
STEP_SIZE, BETA1, BETA2, STEP = 1e-3, 0.9, 0.999, 10
SMOOTH, SLOPE = (1, 2, 1), (-1, 0, 1)
SMOOTHING, SPACING = 0.5, 0.25
DROPPED, TEMPERATURE, TOP_P = 0.1, 0.8, 0.9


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


def layer_norm_backward(x: Tensor, gain: Tensor, grad: Tensor) -> tuple[Tensor, ...]:
    variance, mean = torch.var_mean(x, -1, correction=0, keepdim=True)
    statistics = mean, torch.rsqrt(variance + EPS)
    backward = torch.ops.aten.native_layer_norm_backward
    return tuple(backward(grad, x, x.shape[-1:], *statistics, gain, gain, [True] * 3))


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


def mlp(x: Tensor, gain: Tensor, gate: Tensor, up: Tensor, down: Tensor) -> Tensor:
    normed = rms_norm(x, gain)
    return torch.addmm(x, functional.silu(normed @ gate.T) * (normed @ up.T), down.T)


def attention(q: Tensor, k: Tensor, v: Tensor, is_causal: bool = False) -> Tensor:
    attend = functools.partial(functional.scaled_dot_product_attention, is_causal=is_causal)
    if q.dtype == torch.float64:
        # No fused kernel takes f64, and all the scores at once would fill the card.
        heads = zip(*(it.flatten(0, 1) for it in (q, k, v)), strict=True)
        return torch.stack([attend(*head) for head in heads]).reshape(q.shape)
    return attend(q, k, v)


def group_norm_silu(x: Tensor, gain: Tensor, bias: Tensor, *, groups: int) -> Tensor:
    normed = functional.group_norm(x.permute(0, 3, 1, 2), groups, gain, bias, EPS)
    return functional.silu(normed, inplace=True).permute(0, 2, 3, 1)


def preprocess(image: Tensor, mean: Tensor, std: Tensor, *, height: int, width: int) -> Tensor:
    planes = image.permute(2, 0, 1)[None].to(mean.dtype)
    resized = functional.interpolate(planes, (height, width), mode="bilinear")[0]
    return (resized / 255 - mean[:, None, None]) / std[:, None, None]


def ewma(x: Tensor) -> Tensor:
    """By doubling, which stops once the older terms' weight is below any rounding."""
    average, step = torch.cat([x[:, :1], SMOOTHING * x[:, 1:]], -1), 1
    while step < x.shape[-1] and (weight := (1 - SMOOTHING) ** step) > 1e-9:
        average = average + weight * functional.pad(average[:, :-step], (step, 0))
        step *= 2
    return average


def jacobi(u: Any, padded: Any, f: Any) -> tuple[Any, Any]:
    """`padded` is `u` with a border of zeros. It serves JAX too."""
    across = padded[1:-1, 1:-1, :-2] + padded[1:-1, 1:-1, 2:]
    down = padded[1:-1, :-2, 1:-1] + padded[1:-1, 2:, 1:-1]
    deep = padded[:-2, 1:-1, 1:-1] + padded[2:, 1:-1, 1:-1]
    following = (across + down + deep - SPACING**2 * f) * (1 / 6)
    return following, ((following - u) ** 2).sum() ** 0.5


def jacobi_2d(u: Any, padded: Any, f: Any) -> tuple[Any, Any]:
    around = padded[1:-1, :-2] + padded[1:-1, 2:] + padded[:-2, 1:-1] + padded[2:, 1:-1]
    following = (around - SPACING**2 * f) * 0.25
    return following, ((following - u) ** 2).sum() ** 0.5


def moving_average(x: Tensor, *, length: int) -> Tensor:
    counts = torch.arange(1, x.shape[-1] + 1, device=x.device).clamp(max=length)
    return functional.pad(x, (length - 1, 0)).unfold(-1, length, 1).sum(-1) / counts


def embedding_backward(grad: Tensor, index: Tensor, *, count: int) -> Any:
    return torch.ops.aten.embedding_dense_backward(grad, index, count, -1, False)


def dropout_add_norm(x: Tensor, residual: Tensor, gain: Tensor, bias: Tensor) -> Tensor:
    total = functional.dropout(x, DROPPED) + residual
    return functional.layer_norm(total, x.shape[-1:], gain, bias, EPS)


def asian_option(spot: Tensor, *, paths: int, steps: int) -> Tensor:
    """At the money, for one year."""
    shocks = torch.randn(paths, steps, dtype=spot.dtype, device=spot.device)
    moves = (RATE - VOLATILITY**2 / 2) / steps + VOLATILITY / steps**0.5 * shocks
    return (moves.cumsum(-1).exp().mean(-1) - 1).relu().mean() * spot * math.exp(-RATE)


def sample(logits: Tensor, *, k: int) -> Tensor:
    values, tokens = logits.topk(k)
    chances = (values / TEMPERATURE).softmax(-1)
    kept = chances * (chances.cumsum(-1) - chances < TOP_P)
    # `multinomial` draws in the same way, after checks that wait for the host.
    return tokens.gather(-1, (kept / torch.empty_like(kept).exponential_()).argmax(-1, True))


# A peer draws other numbers than the reference does, so a statistic of each result is compared.
STATISTICS: dict[str, Callable[[Tensor, list[Tensor]], Tensor]] = {
    "dropout_add_norm": lambda out, _: out.double().abs().mean(),
    "asian_option": lambda price, _: price.double(),
    "sample": lambda tokens, given: given[0].gather(-1, tokens.reshape(-1, 1).long()).mean(),
}

FUNCTIONS: dict[str, Callable[..., Any]] = {
    **untuned.FUNCTIONS,
    "layer_norm_backward": layer_norm_backward,
    "jacobi_step_2d": lambda u, f: jacobi_2d(u, functional.pad(u, (1,) * 4), f),
    "moving_average": moving_average,
    "dropout_add_norm": dropout_add_norm,
    "asian_option": asian_option,
    "sample": sample,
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
    "mlp": mlp,
    "attention": lambda q, k, v: attention(q, k, v),
    "causal_attention": lambda q, k, v: attention(q, k, v, is_causal=True),
    "batched_matmul": lambda a, b: a @ b,
    "group_norm_silu": group_norm_silu,
    "channel_softmax": lambda x: x.softmax(1),
    "transpose_add": lambda a, b: b + a.T,
    "preprocess": preprocess,
    "cumsum": lambda x: x.cumsum(-1),
    "column_cumsum": lambda x: x.cumsum(0),
    "max_drawdown": lambda prices: (1 - prices / prices.cummax(-1).values).amax(-1),
    "ewma": ewma,
    "jacobi_step": lambda u, f: jacobi(u, functional.pad(u, (1,) * 6), f),
    # `bincount` waits for the host, which no graph can capture.
    "histogram": lambda image: torch.histc(image.float(), 256, 0, 256),
    "embedding_backward": embedding_backward,
    # Peers order equal elements as they like, so only the values are compared.
    "top_k": lambda x, *, k: x.topk(k).values,
}

_DOMAINS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("spot", "strike"), (10, 200)),
    **dict.fromkeys(("mean", "label", "y"), (0, 1)),
    **dict.fromkeys(("start", "end"), (-1, 1)),
    "years": (0.1, 5),
    "v": (0.01, 1),
    "prices": (1, 200),
    "std": (0.2, 1),
    "returns": (-0.01, 0.01),
}
_LINEAR_LAYERS = ("linear_relu", "linear_gelu_residual", "expected_loss", "capped_logits")


def sized(function: Callable[..., Any], case: Case) -> Callable[..., Any]:
    """`function`, with each keyword parameter set to the case's size of that name."""
    sizes = {name: case.sizes[name] for name in inspect.getfullargspec(function).kwonlyargs}
    return functools.partial(function, **sizes) if sizes else function


def shapes_of(case: Case) -> dict[str, tuple[int, ...]]:
    """The operands that do not simply have the case's shape."""
    full = case.lengths
    match case.op, full:
        case "mlp", (rows, width, hidden):
            weights = {"gate": (hidden, width), "up": (hidden, width), "down": (width, hidden)}
            return {"x": (rows, width), "gain": (width,), **weights}
        case "batched_matmul", (batch, rows, terms, columns):
            return {"a": (batch, rows, terms), "b": (batch, terms, columns)}
        case "group_norm_silu", (n, h, w, groups, each):
            channels = groups * each
            return {"x": (n, h, w, channels), "gain": (channels,), "bias": (channels,)}
        case "transpose_add", (rows, columns):
            return {"a": (columns, rows)}
        case "preprocess", (h, w, _, _):
            return {"image": (h, w, 3), "mean": (3,), "std": (3,)}
        case "embedding_backward", (rows, width, _):
            return {"grad": (rows, width), "index": (rows,)}
        case "top_k" | "sample", (rows, k, others):
            return dict.fromkeys(("x", "logits"), (rows, k + others))
        case "asian_option", _:
            return {"spot": ()}
        case "moving_average", (rows, columns, _):
            return {"x": (rows, columns)}
        case "adaptive_norm", (sequences, _, width):
            return dict.fromkeys(("scale", "shift"), (sequences, 1, width))
        case "channels_last", (_, channels, _, _):
            return {"bias": (channels,)}
        case "embed_with_places", (rows, width, count):
            return {"table": (count, width), "index": (rows,), "places": (rows, width)}
        case op, (rows, terms, columns) if op in _LINEAR_LAYERS:
            outputs = {"bias": (columns,), "residual": (rows, columns)}
            return {"x": (rows, terms), "w": (columns, terms), **outputs}
    angles = (full[0], 1, full[-1])
    return {"gain": full[-1:], "bias": full[-1:], "cos": angles, "sin": angles, "target": full[:-1]}


def operands(case: Case, device: str = "cuda") -> list[Tensor]:
    """The same seeded values each time. The parameters' names say what each one is."""
    generator, shapes = torch.Generator(device).manual_seed(1), shapes_of(case)

    def make(name: str) -> Tensor:
        shape = shapes.get(name, case.lengths)
        if name in ("image", "target", "index"):
            end = 256 if name == "image" else case.lengths[-1]
            integers = torch.randint(end, shape, generator=generator, device=device)
            return integers.to(torch.uint8) if name == "image" else integers
        # As in the study, the terms of its `dot` are positive.
        low, high = (0, 1) if case.style in ("atomic", "block") else _DOMAINS.get(name, (-2, 2))
        values = torch.empty(shape, device=device).uniform_(low, high, generator=generator)
        return values.to(DTYPES.get(case.precision, torch.float16))

    return [make(name) for name in inspect.getfullargspec(FUNCTIONS[case.op]).args]


def reference(case: Case, device: str = "cuda") -> Any:
    exact = (x.double() if x.is_floating_point() else x for x in operands(case, device))
    return sized(FUNCTIONS[case.op], case)(*exact)
