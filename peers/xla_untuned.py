"""The catalogue's untuned pipelines in JAX."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from .untuned import CAP, EPS


def focal_loss(logits: Array, label: Array) -> Array:
    miss = label + (1 - 2 * label) * jax.nn.sigmoid(logits)
    return (miss * miss * (jax.nn.softplus(logits) - logits * label)).mean()


def kl_divergence(teacher: Array, student: Array) -> Array:
    p, q = jax.nn.log_softmax(teacher), jax.nn.log_softmax(student)
    return (jnp.exp(p) * (p - q)).sum(-1)


def adaptive_norm(x: Array, scale: Array, shift: Array) -> Array:
    return jax.nn.standardize(x, -1, epsilon=EPS) * (1 + scale) + shift


def quantize_int8(x: Array) -> tuple[Array, ...]:
    step = jnp.maximum(jnp.abs(x).max(-1, keepdims=True).astype("float32"), 1e-12) / 127
    return jnp.round(x * (1 / step)).astype("int8"), step


def haversine(start: Array, end: Array, east: Array) -> Array:
    up, across = jnp.sin(0.5 * (end - start)), jnp.sin(0.5 * east)
    return 2 * jnp.arcsin(jnp.sqrt(up * up + jnp.cos(start) * jnp.cos(end) * across * across))


def local_range(plane: Array) -> Any:
    def over_windows(identity: float, merge: Callable[..., Any]) -> Any:
        return lax.reduce_window(plane, identity, merge, (3, 3), (1, 1), "SAME")

    return over_windows(-jnp.inf, lax.max) - over_windows(jnp.inf, lax.min)


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "focal_loss": focal_loss,
    "kl_divergence": kl_divergence,
    "softmax_backward": lambda y, grad: y * (grad - (y * grad).sum(-1, keepdims=True)),
    "adaptive_norm": adaptive_norm,
    "haversine": haversine,
    "clip_outliers": lambda x: x.clip(x.mean(0) - x.std(0), x.mean(0) + x.std(0)),
    "compound": lambda returns: (1 + returns).cumprod(-1),
    "local_range": local_range,
}
UNWIDENED: dict[str, Callable[..., Any]] = {
    "quantize_int8": quantize_int8,
    "channels_last": lambda x, bias: x.transpose(0, 2, 3, 1) + bias,
    "embed_with_places": lambda table, index, places: table[index] + places,
    "capped_logits": lambda x, w: CAP * jnp.tanh(x @ w.T / CAP),
}
