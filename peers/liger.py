"""Liger Kernel's hand-written Triton kernels, for the rows that it has."""

import importlib.metadata
from collections.abc import Callable, Iterator
from typing import Any

# Liger names this module without importing it.
import torch.distributed.tensor  # noqa: F401
from liger_kernel.ops.fused_add_rms_norm import LigerFusedAddRMSNormFunction
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from liger_kernel.ops.swiglu import LigerSiLUMulFunction

from .cases import Case
from .contender import Contender, Rules, calling
from .untuned import EPS

# Its norms refuse a wider row.
WIDEST = 65_536

FUNCTIONS: dict[str, Callable[..., Any]] = {
    "swiglu": LigerSiLUMulFunction.apply,
    "softmax": LigerSoftmaxFunction.apply,
    "layer_norm": lambda x, gain, bias: LigerLayerNormFunction.apply(x, gain, bias, EPS),
    "rms_norm": lambda x, gain: LigerRMSNormFunction.apply(x, gain, EPS),
    "add_rms_norm": lambda *operands: LigerFusedAddRMSNormFunction.apply(*operands, EPS)[::-1],
}


def version() -> str:
    return importlib.metadata.version("liger-kernel")


def contenders(case: Case, _: Rules) -> Iterator[Contender]:
    if case.op in FUNCTIONS and (case.op == "softmax" or case.lengths[-1] <= WIDEST):
        yield Contender("liger", calling(FUNCTIONS[case.op]))
