"""Fills the module with a typed, documented function for each pipeline."""

import inspect
import keyword
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from . import arrays, pytorch
from .native import ARRAY_KINDS, Native

_STUB_HEAD = "from typing import Any\n\nArray = Any\n\ndef type_stubs() -> str: ...\ndef check_indices() -> None: ...\n"


def _python_name(name: str) -> str:
    return name + "_" * keyword.iskeyword(name)


def _signature(native: Native) -> inspect.Signature:
    parameters = [
        inspect.Parameter(
            _python_name(name),
            inspect.Parameter.POSITIONAL_OR_KEYWORD,
            annotation=("Array" if kind in ARRAY_KINDS else kind)
            + " | list[Array]" * (at in native.lists),
        )
        for at, (name, kind, _) in enumerate(native.parameters)
    ]
    results = ["Array"] * len(native.results)
    returned = f"tuple[{', '.join(results)}]" if results[1:] else "".join(results) or "None"
    return inspect.Signature(parameters, return_annotation=returned)


def _documentation(native: Native) -> str:
    lines = [
        f"    {_python_name(name)}: {extent}{', which is overwritten' * (kind == 'written')}"
        for name, kind, extent in native.parameters
        if kind in ARRAY_KINDS
    ]
    parts = [native.summary, "\n".join(["Arrays:", *lines]) if lines else ""]
    if native.results[1:]:
        parts.append(f"It returns {', '.join(native.results)}.")
    if native.lists:
        parts.append(
            "It also takes a list for each Tensor, as though its members were joined end to end."
        )
    if native.gradient:
        named = ", ".join(native.parameters[at][0] for at in native.gradient[1])
        parts.append(f"It has a gradient for {named}.")
    return "\n\n".join(filter(None, parts))


def _function(module: str, native: Native, operator: pytorch.Operator | None) -> Callable[..., Any]:
    signature, title = _signature(native), _python_name(native.name)
    names, first = list(signature.parameters), operator.arrays[0] if operator else 0
    lists, on_lists = native.lists, operator and operator.on_lists

    def call(*operands: Any, **named: Any) -> Any:
        if named or len(operands) != len(names):
            rest = names[len(operands) :]
            if len(operands) > len(names) or sorted(named) != sorted(rest):
                raise TypeError(f"`{title}` takes {', '.join(names)}, and each once")
            operands = (*operands, *[named[name] for name in rest])
        if lists and any(isinstance(operands[at], (list, tuple)) for at in lists):
            for at in lists:
                if not isinstance(operands[at], (list, tuple)) or not operands[at]:
                    raise TypeError(f"`{title}`: `{names[at]}` must be a list that is not empty")
            if on_lists and pytorch.is_tensor(operands[lists[0]][0]):
                return on_lists(operands)
            return pytorch.returned(arrays.run(native, operands, lists))
        if operator is not None and pytorch.is_tensor(operands[first]):
            return operator(operands)
        return pytorch.returned(arrays.run(native, operands, ()))

    call.__name__ = call.__qualname__ = title
    call.__module__, call.__doc__ = module, _documentation(native)
    call.__dict__["__signature__"] = signature
    return call


def fill(module: ModuleType, name: str, natives: Sequence[Native]) -> None:
    operators = pytorch.register(name, natives)
    functions = [_function(name, native, operators.get(native.name)) for native in natives]

    def type_stubs() -> str:
        """The text of a `.pyi` file for this module."""
        heads = (f"def {it.__name__}{inspect.signature(it)}:" for it in functions)
        stubs = (f"\n{head}\n    {it.__doc__!r}\n" for head, it in zip(heads, functions))
        return _STUB_HEAD + "".join(stubs)

    def check_indices() -> None:
        """Raises if finished work on a GPU has met an index that is out of range."""
        for native in natives[:1]:
            native.check_indices()

    public: list[Callable[..., Any]] = [type_stubs, check_indices, *functions]
    for function in public:
        setattr(module, function.__name__, function)
    module.__dict__["__all__"] = [it.__name__ for it in public]
