"""The catalogue's untuned pipelines in PyTorch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

EPS, CAP = 1e-5, 30


def focal_loss(logits: Tensor, label: Tensor) -> Tensor:
    miss = label + (1 - 2 * label) * logits.sigmoid()
    entropy = functional.binary_cross_entropy_with_logits(logits, label, reduction="none")
    return (miss * miss * entropy).mean()


def kl_divergence(teacher: Tensor, student: Tensor) -> Tensor:
    p, q = teacher.log_softmax(-1), student.log_softmax(-1)
    return (p.exp() * (p - q)).sum(-1)


def adaptive_norm(x: Tensor, scale: Tensor, shift: Tensor) -> Tensor:
    return torch.addcmul(shift, functional.layer_norm(x, x.shape[-1:], eps=EPS), 1 + scale)


def quantize_int8(x: Tensor) -> tuple[Tensor, ...]:
    step = x.abs().amax(-1, keepdim=True).float().clamp(min=1e-12) / 127
    return (x * (1 / step)).round().to(torch.int8), step


def haversine(start: Tensor, end: Tensor, east: Tensor) -> Tensor:
    up, across = (0.5 * (end - start)).sin(), (0.5 * east).sin()
    return 2 * (up * up + start.cos() * end.cos() * across * across).sqrt().asin()


def clip_outliers(x: Tensor) -> Tensor:
    spread, mean = torch.std_mean(x, 0, correction=0)
    return x.clamp(mean - spread, mean + spread)


def local_range(plane: Tensor) -> Tensor:
    highest, negated_lowest = (functional.max_pool2d(it[None], 3, 1, 1) for it in (plane, -plane))
    return (highest + negated_lowest)[0]


FUNCTIONS: dict[str, Callable[..., Any]] = {
    "focal_loss": focal_loss,
    "kl_divergence": kl_divergence,
    "softmax_backward": lambda y, grad: torch._softmax_backward_data(grad, y, -1, y.dtype),
    "adaptive_norm": adaptive_norm,
    "quantize_int8": quantize_int8,
    "haversine": haversine,
    "channels_last": lambda x, bias: x.permute(0, 2, 3, 1).contiguous().add_(bias),
    "embed_with_places": lambda table, index, places: table[index].add_(places),
    "clip_outliers": clip_outliers,
    "compound": lambda returns: (1 + returns).cumprod(-1),
    "capped_logits": lambda x, w: (x @ w.T).div_(CAP).tanh_().mul_(CAP),
    "local_range": local_range,
}
