"""Products of 8-bit factors and of 4-bit weights, by the kernels that PyTorch has for them."""

import functools
from collections.abc import Iterator

import torch
from torch import Tensor

from .cases import Case
from .contender import Call, Contender, Rules, calling
from .pytorch import compiler_settings

GROUP = 128


def operands(case: Case) -> list[Tensor]:
    generator, (rows, terms, columns) = torch.Generator("cuda").manual_seed(1), case.lengths

    def uniform(low: float, high: float, *shape: int) -> Tensor:
        return torch.empty(shape, device="cuda").uniform_(low, high, generator=generator)

    if case.op == "linear_int4":
        codes = uniform(0, 255.9, columns, terms * GROUP // 2).to(torch.uint8)
        scale = uniform(0.01, 0.25, columns, terms).bfloat16()
        return [uniform(-2, 2, rows, terms * GROUP).bfloat16(), codes, scale]
    dtype, end = (torch.int8, 127) if case.op == "linear_int8" else (torch.float8_e4m3fn, 2)
    factors = [uniform(-end, end, lines, terms).to(dtype) for lines in (rows, columns)]
    return [*factors, uniform(0.001, 1, rows, 1), uniform(0.001, 1, 1, columns)]


def product(given: list[Tensor]) -> Tensor:
    return given[0].double() @ given[1].double().T


def scaled_product(given: list[Tensor]) -> Tensor:
    return product(given) * given[2] * given[3]


def fp8(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor, is_fast: bool) -> Tensor:
    return torch._scaled_mm(
        x, w.T, x_scale, w_scale, out_dtype=torch.bfloat16, use_fast_accum=is_fast
    )


def fp8_alone(given: list[Tensor], is_fast: bool) -> Call:
    """cuBLASLt takes one scale for each factor."""
    one = torch.ones((), device="cuda")
    return lambda: fp8(given[0], given[1], one, one, is_fast)


def int8(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
    return (torch._int_mm(x, w.T) * x_scale * w_scale).bfloat16()


def int4_weights(codes: Tensor, scale: Tensor) -> Tensor:
    levels = torch.stack([codes & 15, codes >> 4], -1).reshape(*scale.shape, GROUP)
    return ((levels.float() - 8) * scale[..., None]).flatten(1)


def int4_product(given: list[Tensor]) -> Tensor:
    return given[0].double() @ int4_weights(*given[1:]).double().T


def int4(given: list[Tensor]) -> Call:
    """PyTorch lays the codes out ahead of time, and has the first of each pair in the high bits."""
    x, codes, scale = given
    packed = torch._convert_weight_to_int4pack(codes << 4 | codes >> 4, 8)
    ranges = torch.stack([scale.T, torch.zeros_like(scale.T)], -1).contiguous()
    return lambda: torch._weight_int4pack_mm(x, packed, GROUP, ranges)


def int4_as_bf16(given: list[Tensor]) -> Call:
    weights = int4_weights(*given[1:]).bfloat16()
    return lambda: given[0] @ weights.T


def contenders(case: Case, rules: Rules) -> Iterator[Contender]:
    if case.op == "linear_int4":
        yield Contender("eager", int4, "eager", reference=int4_product)
        yield Contender("cublas", int4_as_bf16, "bf16 weights", reference=int4_product)
    elif case.op == "linear_int8":
        for peer, options in compiler_settings(rules).items():
            compiled = torch.compile(int8, dynamic=False, options=options)
            yield Contender(peer, calling(compiled), reference=scaled_product)
    else:
        for suffix, is_fast in ("", False), ("+fast_accum", True):
            scaled, alone = (functools.partial(it, is_fast=is_fast) for it in (fp8, fp8_alone))
            yield Contender(f"eager{suffix}", calling(scaled), "eager", reference=scaled_product)
            yield Contender(f"cublaslt{suffix}", alone, "product alone", reference=product)
