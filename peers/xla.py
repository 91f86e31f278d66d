"""The catalogue in JAX, which XLA compiles. Like kfuse, it computes and sums in f32."""

from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from torch import Tensor

from . import xla_untuned
from .cases import Case
from .contender import Call, Contender, Rules
from .operations import (
    ADD,
    ALPHA,
    BETA1,
    BETA2,
    DROPPED,
    RATE,
    SLOPE,
    SMOOTH,
    SMOOTHING,
    STEP,
    STEP_SIZE,
    TEMPERATURE,
    TOP_P,
    VOLATILITY,
    correlate,
    jacobi,
    jacobi_2d,
    sized,
)
from .untuned import EPS


def version() -> str:
    return str(jax.__version__)


def standardize(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    return (x - x.mean(axis, keepdims=True)) * lax.rsqrt(x.var(axis, keepdims=True) + EPS)


def rms_norm(x: Array, gain: Array) -> Array:
    return x * lax.rsqrt((x * x).mean(-1, keepdims=True) + EPS) * gain


def layer_norm(x: Array, gain: Array, bias: Array) -> Array:
    return standardize(x, -1) * gain + bias


def moving_average(x: Array, *, length: int) -> Any:
    sums = lax.reduce_window(x, 0.0, lax.add, (1, length), (1, 1), ((0, 0), (length - 1, 0)))
    return sums / jnp.minimum(jnp.arange(1, x.shape[-1] + 1), length)


def adam_step(weight: Array, m: Array, v: Array, grad: Array) -> tuple[Array, ...]:
    m, v = BETA1 * m + (1 - BETA1) * grad, BETA2 * v + (1 - BETA2) * grad * grad
    root = jnp.sqrt(v) * (1 - BETA2**STEP) ** -0.5 + EPS
    return weight - STEP_SIZE / (1 - BETA1**STEP) * m / root, m, v


def portfolio_value(spot: Array, strike: Array, years: Array, weight: Array) -> Array:
    def normal(x: Array) -> Array:
        return 0.5 + 0.5 * lax.erf(x * 0.5**0.5)

    spread = VOLATILITY * jnp.sqrt(years)
    d1 = (jnp.log(spot / strike) + RATE * years) / spread + 0.5 * spread
    owed = strike * jnp.exp(-RATE * years) * normal(d1 - spread)
    return (weight * (spot * normal(d1) - owed)).sum()


def rope(x: Array, cos: Array, sin: Array) -> Array:
    first, second = jnp.split(x, 2, -1)
    return x * cos + jnp.concatenate([-second, first], -1) * sin


def edges(image: Array, keep: Callable[[Array], Array] = lambda plane: plane) -> Array:
    blurred = keep(correlate(jnp.pad(image / 255, 1, "edge"), SMOOTH, SMOOTH) / 16)
    padded = jnp.pad(blurred, 1, "edge")
    size = jnp.sqrt(correlate(padded, SMOOTH, SLOPE) ** 2 + correlate(padded, SLOPE, SMOOTH) ** 2)
    size = keep(size)
    return size / size.max()


def mlp(x: Array, gain: Array, gate: Array, up: Array, down: Array) -> Array:
    normed = rms_norm(x.astype("float32"), gain).astype(x.dtype)
    return x + (jax.nn.silu(normed @ gate.T) * (normed @ up.T)) @ down.T


def attention(q: Array, k: Array, v: Array, is_causal: bool = False) -> Array:
    q, k, v = (it.swapaxes(1, 2) for it in (q, k, v))
    return jax.nn.dot_product_attention(q, k, v, is_causal=is_causal).swapaxes(1, 2)


def group_norm_silu(x: Array, gain: Array, bias: Array, *, groups: int) -> Array:
    grouped = x.reshape(x.shape[0], -1, groups, x.shape[-1] // groups)
    return jax.nn.silu(standardize(grouped, (1, 3)).reshape(x.shape) * gain + bias)


def preprocess(image: Array, mean: Array, std: Array, *, height: int, width: int) -> Array:
    resized = jax.image.resize(image / 255, (height, width, 3), "bilinear", antialias=False)
    return ((resized - mean) / std).transpose(2, 0, 1).astype("float16")


def ewma(x: Array) -> Any:
    def combine(first: Any, later: Any) -> Any:
        return first[0] * later[0], first[1] * later[0] + later[1]

    terms = jnp.full_like(x, 1 - SMOOTHING), (SMOOTHING * x).at[:, 0].set(x[:, 0])
    return lax.associative_scan(combine, terms, axis=1)[1]


def embedding_backward(grad: Array, index: Array, *, count: int) -> Array:
    return jax.ops.segment_sum(grad, index, count)


def key_from(x: Array) -> Any:
    """A constant key would let XLA draw while it compiles."""
    return jax.random.key(x.ravel()[0].astype("int32"))


def dropout_add_norm(x: Array, residual: Array, gain: Array, bias: Array) -> Array:
    kept = jax.random.bernoulli(key_from(gain), 1 - DROPPED, x.shape) * x / (1 - DROPPED)
    return standardize(kept + residual, -1) * gain + bias


def asian_option(spot: Array, *, paths: int, steps: int) -> Array:
    shocks = jax.random.normal(key_from(spot), (paths, steps))
    moves = (RATE - VOLATILITY**2 / 2) / steps + VOLATILITY / steps**0.5 * shocks
    return jax.nn.relu(jnp.exp(moves.cumsum(-1)).mean(-1) - 1).mean() * spot * jnp.exp(-RATE)


def sample(logits: Array, *, k: int) -> Array:
    values, tokens = lax.top_k(logits, k)
    chances = jax.nn.softmax(values / TEMPERATURE)
    kept = jnp.where(chances.cumsum(-1) - chances < TOP_P, values / TEMPERATURE, -jnp.inf)
    return jnp.take_along_axis(tokens, jax.random.categorical(key_from(logits), kept)[:, None], -1)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **xla_untuned.FUNCTIONS,
    "jacobi_step_2d": lambda u, f: jacobi_2d(u, jnp.pad(u, 1), f),
    "moving_average": moving_average,
    "dropout_add_norm": dropout_add_norm,
    "asian_option": asian_option,
    "sample": sample,
    "add": lambda a, b: a + b,
    "fma": lambda a, b, c: a * b + c,
    "scaled_add_relu": lambda a, b: jax.nn.relu(ALPHA * a + b),
    "add_scale": lambda x: (x + ADD) * ALPHA,
    "dot": lambda a, b: (a * b).sum(),
    "swiglu": lambda gate, up: jax.nn.silu(gate) * up,
    "bias_relu": lambda x, bias: jax.nn.relu(x + bias),
    "bias_gelu": lambda x, bias: jax.nn.gelu(x + bias, approximate=False),
    "adam_step": adam_step,
    "standardize": standardize,
    "portfolio_value": portfolio_value,
    "softmax": jax.nn.softmax,
    "masked_softmax": lambda x, mask: jax.nn.softmax(x * ALPHA + mask),
    "log_sum_exp": lambda x: jax.nn.logsumexp(x, -1),
    "row_sums": lambda x: x.sum(-1),
    "layer_norm": layer_norm,
    "layer_norm_backward": lambda x, gain, grad: jax.vjp(layer_norm, x, gain, gain)[1](grad),
    "rms_norm": rms_norm,
    "add_rms_norm": lambda x, residual, gain: (x + residual, rms_norm(x + residual, gain)),
    "rms_norm_backward": lambda x, gain, grad: jax.vjp(rms_norm, x, gain)[1](grad),
    "batch_norm_relu": lambda x, gain, bias: jax.nn.relu(standardize(x, 0) * gain + bias),
    "rope": rope,
    "cross_entropy": lambda x, target: (
        jax.nn.logsumexp(x, -1) - jnp.take_along_axis(x, target[:, None], -1)[:, 0]
    ),
    "argmax": lambda x: x.argmax(-1),
    "edges": edges,
    "group_norm_silu": group_norm_silu,
    "channel_softmax": lambda x: jax.nn.softmax(x, 1),
    "transpose_add": lambda a, b: a.T + b,
    "preprocess": preprocess,
    "cumsum": lambda x: x.cumsum(-1),
    "column_cumsum": lambda x: x.cumsum(0),
    "max_drawdown": lambda prices: (1 - prices / lax.cummax(prices, 1)).max(-1),
    "ewma": ewma,
    "histogram": lambda image: jnp.bincount(image.ravel().astype("int32"), length=256),
    "top_k": lambda x, *, k: lax.top_k(x, k)[0],
}
# These keep their type, which is f64, or what tensor cores multiply, or what a scatter adds.
UNWIDENED: dict[str, Callable[..., Any]] = {
    **xla_untuned.UNWIDENED,
    "mlp": mlp,
    "attention": attention,
    "causal_attention": lambda q, k, v: attention(q, k, v, is_causal=True),
    "jacobi_step": lambda u, f: jacobi(u, jnp.pad(u, 1), f),
    "batched_matmul": lambda a, b: a @ b,
    "embedding_backward": embedding_backward,
    "linear_relu": lambda x, w, bias: jax.nn.relu(x @ w.T + bias),
    "linear_gelu_residual": lambda x, w, bias, residual: (
        jax.nn.gelu(x @ w.T + bias, approximate=False) + residual
    ),
    "expected_loss": lambda x, w: jax.nn.relu(-(x @ w.T)).mean(0, jnp.float32),
}


def in_f32(function: Callable[..., Any]) -> Callable[..., Any]:
    def widened(*operands: Array) -> Any:
        is_float = [jnp.issubdtype(x.dtype, jnp.floating) for x in operands]
        results = function(*(x.astype("float32") if f else x for x, f in zip(operands, is_float)))

        def narrowed(x: Array) -> Array:
            is_full = is_float[0] and x.shape == operands[0].shape
            return x.astype(operands[0].dtype) if is_full else x

        return jax.tree.map(narrowed, results)

    return widened


def contender(case: Case, rules: Rules, function: Callable[..., Any], plan: str) -> Contender:
    is_product, is_in_place = case.op in UNWIDENED, case.op == "adam_step"
    jitted = jax.jit(function, donate_argnums=(0, 1, 2) if is_in_place else ())
    compiled: list[Any] = []

    def bind(operands: list[Tensor]) -> Call:
        jax.config.update("jax_enable_x64", case.precision == "f64")
        arrays = jax.block_until_ready([jnp.array(jnp.from_dlpack(x)) for x in operands])
        if not compiled:
            # XLA times candidates for a product while it compiles.
            exactness = "highest" if case.precision == "f32" else "default"
            alone = rules.quiet if is_product else nullcontext()
            with alone, jax.default_matmul_precision(exactness):
                compiled.append(jitted.lower(*arrays).compile())

        def call() -> Any:
            results = compiled[0](*arrays)
            if is_in_place:
                arrays[:3] = results
            return results

        return call

    return Contender("xla", bind, plan, wait=jax.block_until_ready)


def contenders(case: Case, rules: Rules) -> Iterator[Contender]:
    function = sized((FUNCTIONS | UNWIDENED)[case.op], case)
    yield contender(case, rules, function if case.op in UNWIDENED else in_f32(function), "fused")
    if case.op == "edges":
        staged = in_f32(lambda image: edges(image, lax.optimization_barrier))
        yield contender(case, rules, staged, "staged")
