"""Calls on the arrays of NumPy, CuPy and JAX, and of any other library that has the array API."""

import functools
import importlib
from collections.abc import Sequence
from typing import Any

from .native import ARRAY_KINDS, Native

_GPU_TYPES = (2, 13)
# DLPack's word for a stream that the producer need not wait for.
_NO_WAIT = -1


@functools.lru_cache
def _package(kind: type) -> str:
    """That of the class, or of the base that a subclass comes from."""
    names = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((name for name in names if name in ("numpy", "cupy", "jax", "jaxlib")), "")


def _library(array: object) -> str:
    kind: type = type(array)
    return _package(kind)


def _capsule(array: Any) -> object:
    match _library(array):
        case "numpy" if not array.flags.writeable:
            return array.__dlpack__(max_version=(1, 0))
        case "cupy":
            return array.__dlpack__(stream=_NO_WAIT)
        case "jax" | "jaxlib":
            array.block_until_ready()
    return array.__dlpack__()


def run(native: Native, operands: Sequence[Any], lists: Sequence[int]) -> list[Any]:
    """The first array gives the results their library and their device."""
    first = None

    def shared(array: Any, name: str, kind: str) -> object:
        nonlocal first
        about, first = f"`{native.name}`: `{name}`", array if first is None else first
        if not hasattr(array, "__dlpack__") or _library(array) != _library(first):
            wanted = "an array" if array is first else "an array of the first one's library"
            raise TypeError(f"{about} must be {wanted}, and is {type(array).__name__}")
        if kind == "written" and _library(array).startswith("jax"):
            raise TypeError(f"{about} is written, and JAX's arrays never change")
        try:
            return _capsule(array)
        except (AttributeError, BufferError, TypeError) as cause:
            raise TypeError(f"{about} cannot be shared: {cause}") from cause

    given = list(operands)
    for at, (name, kind, _) in enumerate(native.parameters):
        if at in lists:
            given[at] = tuple(shared(it, name, kind) for it in operands[at])
        elif kind in ARRAY_KINDS:
            given[at] = shared(operands[at], name, kind)
    return _run_beside(native, given, first)


def _run_beside(native: Native, given: list[Any], first: Any) -> list[Any]:
    library = "numpy" if first is None else _library(first)
    is_standard = library not in ("numpy", "cupy")
    module = first.__array_namespace__() if is_standard else importlib.import_module(library)
    where = {"device": first.device} if is_standard else {}

    def allocate(shape: tuple[int, ...], dtype: str) -> tuple[Any, object]:
        array = module.empty(shape, dtype=getattr(module, dtype, dtype), **where)
        return array, _capsule(array)

    if library == "cupy":
        with first.device:
            stream = module.cuda.get_current_stream()
            # CuPy would hand out the scratch again while a graph still pointed at it.
            if stream.ptr and stream.is_capturing():
                raise RuntimeError(f"`{native.name}` cannot be captured in a graph of CuPy's")
            return native.run(given, allocate, first.device.id, stream.ptr)
    device_type, index = first.__dlpack_device__() if is_standard else (None, None)
    if device_type in _GPU_TYPES and not library.startswith("jax"):
        raise TypeError(f"`{native.name}`: on a GPU, pass arrays of PyTorch, CuPy or JAX")
    return native.run(given, allocate, index if device_type in _GPU_TYPES else None, None)
