"""CuPy's fused kernels, for the flat operations. It has no fused rows and no bf16 of its own."""

from collections.abc import Iterator

import cupy
import torch
from torch import Tensor

from .cases import Case
from .contender import Call, Contender, Rules
from .operations import ADD, ALPHA

_ELEMENTS = {
    "add": ("T a, T b", "float(a) + float(b)"),
    "fma": ("T a, T b, T c", "float(a) * float(b) + float(c)"),
    "scaled_add_relu": ("T a, T b", f"fmaxf({ALPHA}f * float(a) + float(b), 0.0f)"),
    "add_scale": ("T x", f"(float(x) + {ADD}f) * {ALPHA}f"),
}


def version() -> str:
    return str(cupy.__version__)


def contenders(case: Case, _: Rules) -> Iterator[Contender]:
    if case.op in _ELEMENTS:
        parameters, expression = _ELEMENTS[case.op]
        kernel = cupy.ElementwiseKernel(parameters, "T out", f"out = T({expression})", "peer")
    elif case.op == "dot":
        kernel = cupy.dot
    else:
        return

    def bind(operands: list[Tensor]) -> Call:
        cupy.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream).use()
        arrays = [cupy.from_dlpack(x) for x in operands]
        if case.op in _ELEMENTS:
            arrays.append(cupy.empty_like(arrays[0]))
        return lambda: kernel(*arrays)

    # CuPy refuses to call cuBLAS while its stream is captured.
    wait = (lambda _: torch.cuda.synchronize()) if case.op == "dot" else None
    yield Contender("cupy", bind, wait=wait)
