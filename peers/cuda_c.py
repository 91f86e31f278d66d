"""The peers in CUDA C, which nvcc compiles: CUB, and the study's kernels."""

import ctypes
import functools
import hashlib
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from . import cache
from .cases import Case
from .contender import Call, Contender
from .operations import ADD, ALPHA

SOURCES = {"cub": "cub.cu", "cuda-c": "study.cu"}


def peer_of(case: Case) -> str | None:
    # CUB scans one long line, and has no scan of each row.
    if case.op == "histogram" or case.op == "cumsum" and len(case.lengths) == 1:
        return "cub"
    if case.op not in ("add", "fma", "scaled_add_relu", "add_scale", "dot"):
        return None
    return "cub" if case.style == "tuned" else "cuda-c"


def build(peer: str, folder: Path) -> str:
    """Compiles `peer` unless it is cached, links it into `folder`, and gives nvcc's version."""
    source = Path(__file__).with_name(SOURCES[peer])
    major, minor = torch.cuda.get_device_capability()
    flags = ["-O3", "-std=c++17", f"-arch=sm_{major}{minor}", "--extended-lambda", "-shared"]
    version = subprocess.run(["nvcc", "--version"], capture_output=True, text=True).stdout
    key = hashlib.sha256(repr([source.read_bytes(), flags, version]).encode()).hexdigest()
    library = cache.folder() / f"{peer}-{key[:16]}.so"
    if not library.exists():
        draft = library.with_suffix(f".{os.getpid()}")
        command = ["nvcc", *flags, "-Xcompiler=-fPIC", str(source), "-o", str(draft)]
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise OSError(f"nvcc refuses {source.name}: {done.stderr[:2000]}")
        draft.replace(library)
    (folder / f"{peer}.so").symlink_to(library)
    return "nvcc " + version.split(", V")[-1].split()[0]


def bind(library: Path, case: Case, is_fused: bool, operands: list[Tensor]) -> Call:
    first, launch = operands[0], ctypes.CDLL(str(library)).launch
    sum_type = first.dtype if case.style != "tuned" and case.precision == "f16" else torch.float32
    out = first.new_empty((), dtype=sum_type) if case.op == "dot" else torch.empty_like(first)
    if case.op == "histogram":
        out = first.new_empty(256, dtype=torch.int32)
    temporaries = [first.new_empty(max(first.numel(), 4 << 20)) for _ in range(2)]
    arrays = [*(operands + [first, first])[:3], out, *temporaries]
    arguments = (
        (case.style if case.style in ("atomic", "block") else case.op).encode(),
        case.precision.encode(),
        ctypes.c_bool(is_fused),
        (ctypes.c_void_p * 6)(*(array.data_ptr() for array in arrays)),
        (ctypes.c_float * 2)(ALPHA, ADD),
        ctypes.c_size_t(first.numel()),
        ctypes.c_void_p(torch.cuda.current_stream().cuda_stream),
    )

    def call() -> Tensor:
        if status := launch(*arguments):
            raise RuntimeError(f"a launch failed with CUDA error {status}")
        # Naming the list keeps every array alive.
        return arrays[3]

    return call


def contenders(case: Case, folder: Path) -> Iterator[Contender]:
    peer = peer_of(case)
    library = folder / f"{peer}.so"
    if peer and library.exists():
        for plan in ["fused"] if peer == "cub" else ["unfused", "fused"]:
            yield Contender(peer, functools.partial(bind, library, case, plan == "fused"), plan)
