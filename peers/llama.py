"""A Llama model in PyTorch with a fixed cache, written for `torch.compile` and CUDA graphs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

EPS, THETA, SIZE = 1e-5, 100_000.0, 64


@dataclass(frozen=True)
class Shape:
    width: int
    hidden: int
    layers: int
    heads: int
    groups: int
    vocabulary: int

    def config(self) -> dict[str, Any]:
        return {
            "model_type": "llama",
            "hidden_size": self.width,
            "intermediate_size": self.hidden,
            "num_hidden_layers": self.layers,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.groups,
            "vocab_size": self.vocabulary,
            "rms_norm_eps": EPS,
            "rope_theta": THETA,
            "max_position_embeddings": 8192,
            "tie_word_embeddings": True,
        }

    def seeded_weights(self, device: str) -> dict[str, Tensor]:
        generator, width = torch.Generator(device).manual_seed(1), self.width
        parts = {
            "input_layernorm": (width,),
            "post_attention_layernorm": (width,),
            **{f"self_attn.{it}_proj": (width, width) for it in "qo"},
            **{f"self_attn.{it}_proj": (self.groups * SIZE, width) for it in "kv"},
            **{f"mlp.{it}_proj": (self.hidden, width) for it in ("gate", "up")},
            "mlp.down_proj": (width, self.hidden),
        }
        shapes = {
            f"layers.{at}.{name}": it for at in range(self.layers) for name, it in parts.items()
        }
        shapes |= {"embed_tokens": (self.vocabulary, width), "norm": (width,)}
        drawn = {k: torch.randn(it, generator=generator, device=device) for k, it in shapes.items()}
        return {
            f"model.{k}.weight": (0.02 * it + (it.ndim == 1)).bfloat16() for k, it in drawn.items()
        }


def norm(x: Tensor, gain: Tensor) -> Tensor:
    return functional.rms_norm(x, gain.shape, gain, EPS)


def layer(x: Tensor, more: Tensor, weights: list[Tensor], places: list[Tensor]) -> Any:
    """`more` is what the layer before adds to `x`, so that the sum fuses with this one's norm."""
    first_gain, qkv, out, second_gain, gate_up, down, keys, values = weights
    (position, cos, sin), groups = places, keys.shape[1]
    x = x + more
    heads = (norm(x, first_gain) @ qkv.T).unflatten(-1, (-1, SIZE)).transpose(1, 2)
    low, high = heads[:, :-groups].float().chunk(2, -1)
    turned = torch.cat([low * cos - high * sin, high * cos + low * sin], -1).to(x.dtype)
    q, k, v = turned[:, :-groups], turned[:, -groups:], heads[:, -groups:]
    keys[:, :, position], values[:, :, position] = k, v
    if x.shape[1] > 1:
        found = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
    else:
        # Spelled out, one query's attention is the compiler's to fuse and to start early.
        q = q.reshape(x.shape[0], groups, -1, 1, SIZE).float()
        scores = (q * keys[:, :, None]).sum(-1) * SIZE**-0.5
        seen = torch.arange(keys.shape[2], device=x.device) <= position
        chances = scores.where(seen, -torch.inf).softmax(-1)
        found = (chances[..., None] * values[:, :, None]).sum(-2).flatten(1, 2)[:, :, None]
    x = x + found.to(x.dtype).transpose(1, 2).flatten(2) @ out.T
    gate, up = (norm(x, second_gain) @ gate_up.T).chunk(2, -1)
    return x, (functional.silu(gate) * up) @ down.T


def embed(tokens: Tensor, position: Tensor, table: Tensor) -> Any:
    angle = position[:, None] * THETA ** (torch.arange(0, SIZE, 2, device=table.device) / -SIZE)
    return table[tokens], torch.zeros_like(table[tokens]), [position, angle.cos(), angle.sin()]


def logits(x: Tensor, more: Tensor, gain: Tensor, table: Tensor) -> Tensor:
    return norm(x + more, gain) @ table.T


def likeliest(x: Tensor, more: Tensor, gain: Tensor, table: Tensor) -> Tensor:
    return logits(x[:, -1:], more[:, -1:], gain, table).argmax(-1)


def model(
    shape: Shape,
    weights: dict[str, Tensor],
    cache: tuple[int, int],
    compile: Callable[[Any], Any] = lambda function: function,
    last: Callable[..., Tensor] = likeliest,
) -> Callable[[Tensor, Tensor], Tensor]:
    """A function of the tokens and their positions. The `cache` has sequences and slots."""
    table, gain = (weights[f"model.{it}.weight"] for it in ("embed_tokens", "norm"))
    qkv, gate_up = " ".join(f"self_attn.{it}_proj" for it in "qkv"), "mlp.gate_proj mlp.up_proj"
    parts = "input_layernorm", qkv, "self_attn.o_proj", "post_attention_layernorm", gate_up
    layers = [
        [
            torch.cat([weights[f"model.layers.{at}.{name}.weight"] for name in names.split()])
            for names in (*parts, "mlp.down_proj")
        ]
        + [table.new_zeros(cache[0], shape.groups, cache[1], SIZE) for _ in "kv"]
        for at in range(shape.layers)
    ]
    begin, middle, end = map(compile, (embed, layer, last))

    def forward(tokens: Tensor, position: Tensor) -> Tensor:
        x, more, places = begin(tokens, position, table)
        for own in layers:
            x, more = middle(x, more, own, places)
        return end(x, more, gain, table)

    return forward
