"""Each pipeline as a custom operator of PyTorch, with its fake implementation and its gradient."""

import functools
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any

from .native import ARRAY_KINDS, Native

# `torch.compile` cannot register an operator while it traces, so that is done on import.
IS_INSTALLED = importlib.util.find_spec("torch") is not None
if IS_INSTALLED:
    import torch
    from torch.autograd import forward_ad
    from torch.utils.dlpack import to_dlpack

    _PLAIN_TYPES = torch.Tensor, torch.nn.Parameter

_SCHEMA_TYPES = {"array": "Tensor", "float": "float", "int": "int", "bool": "bool"}
# PyTorch's dispatcher refuses an operator with more, as a whole model with its weights can have.
_MOST_OPERANDS = 64


def is_tensor(operand: object) -> bool:
    return IS_INSTALLED and isinstance(operand, torch.Tensor)


def _allocate(device: Any, shape: tuple[int, ...], dtype: str) -> tuple[Any, object]:
    # PyTorch takes twice as long over a shape that is not named.
    tensor = torch.empty(size=shape, dtype=getattr(torch, dtype), device=device)
    return tensor, to_dlpack(tensor)


class Operator:
    """One that takes `lists`, for the parameters at those places, is the overload `lists`."""

    def __init__(self, namespace: str, native: Native, lists: Sequence[int] = ()) -> None:
        self.native, self.name, parameters = native, native.name, native.parameters
        self.names, self.lists = [name for name, _, _ in parameters], lists
        self.arrays = [at for at, (_, kind, _) in enumerate(parameters) if kind in ARRAY_KINDS]
        self.numbers = [at for at in range(len(parameters)) if at not in self.arrays]
        self.written = [at for at in self.arrays if parameters[at][1] == "written"]
        self.result_count = len(native.results)
        self.registered = self._register(namespace) if len(parameters) <= _MOST_OPERANDS else None
        # The registered operator that also returns the stages which the gradient takes.
        self.keeping: Callable[..., Any] | None = None
        self.on_lists = None
        if native.lists and not lists:
            self.on_lists = Operator(namespace, native, native.lists)

    def _register(self, namespace: str) -> Any:
        declared = ", ".join(
            f"{_SCHEMA_TYPES.get(kind, f'Tensor(a{at}!)')}{'[]' * (at in self.lists)} {name}"
            for at, (name, kind, _) in enumerate(self.native.parameters)
        )
        count = self.result_count
        returned = "Tensor" if count == 1 else f"({', '.join(['Tensor'] * count)})"
        registered = torch.library.custom_op(
            f"{namespace}::{self.name}{'.lists' * bool(self.lists)}",
            self._run,
            mutates_args=[self.names[at] for at in self.written],
            schema=f"({declared}) -> {returned}",
        )
        registered.register_fake(self._fake)
        return registered

    def __call__(self, operands: Sequence[Any]) -> Any:
        """The dispatcher takes longer than a small kernel, so a plain call goes round it."""
        if torch.compiler.is_compiling() or not self._is_plain(operands):
            self._refuse_misuse(operands)
            if self.registered is None:
                raise ValueError(
                    f"`{self.name}` has {len(operands)} operands, and PyTorch traces operators of up "
                    f"to {_MOST_OPERANDS}: call it under `torch.no_grad()`, outside `torch.compile`"
                )
            if self.keeping is not None and self._is_recorded(operands):
                return returned(list(self.keeping(*operands)[: self.result_count]))
            return self.registered(*operands)
        found = self._run(*operands)
        if self.written:
            torch.autograd.graph.increment_version(self._tensors(operands, self.written))
        return found

    def _tensors(self, operands: Sequence[Any], places: list[int]) -> list[Any]:
        if not self.lists:
            return [operands[at] for at in places]
        return [
            it for at in places for it in (operands[at] if at in self.lists else [operands[at]])
        ]

    def _is_recorded(self, operands: Sequence[Any]) -> bool:
        return torch.is_grad_enabled() and any(operands[at].requires_grad for at in self.arrays)

    def _is_plain(self, operands: Sequence[Any]) -> bool:
        is_recorded = torch.is_grad_enabled()
        for it in self._tensors(operands, self.arrays):
            if (
                type(it) not in _PLAIN_TYPES
                or is_recorded
                and it.requires_grad
                or it.is_meta
                or it.is_neg()
            ):
                return False
        for at in self.numbers:
            if type(operands[at]) not in (float, int, bool):
                return False
        return not (
            forward_ad._current_level >= 0
            or torch._C._len_torch_dispatch_stack()
            or torch._C._are_functorch_transforms_active()
            or torch._C._is_tracing()
        )

    def _refuse_misuse(self, operands: Sequence[Any]) -> None:
        for at in range(len(operands)):
            for operand in self._tensors(operands, [at]):
                if isinstance(operand, torch.Tensor) != (at in self.arrays):
                    wanted, found = (
                        "tensor" if at in self.arrays else "number",
                        type(operand).__name__,
                    )
                    raise TypeError(f"{self._about(at)} must be a {wanted}, and is {found}")
                if at in self.arrays and (self.written or forward_ad._current_level >= 0):
                    self._refuse_lost_derivative(at, operand)

    def _about(self, at: int) -> str:
        return f"`{self.name}`: `{self.names[at]}`"

    def _refuse_lost_derivative(self, at: int, operand: Any) -> None:
        """PyTorch would take it for zero, and say nothing."""
        if self.written and torch.is_grad_enabled() and operand.requires_grad:
            raise ValueError(
                f"{self._about(at)} requires a gradient, and a pipeline that writes an operand "
                "has none: call it under `torch.no_grad()`"
            )
        if forward_ad.unpack_dual(operand).tangent is not None:
            raise ValueError(f"{self._about(at)} has a tangent, and there is no forward mode")

    def _first(self, operands: Sequence[Any]) -> Any:
        first = operands[self.arrays[0]]
        if self.arrays[0] in self.lists and not first:
            raise ValueError(f"{self._about(self.arrays[0])} is an empty list")
        return first[0] if self.arrays[0] in self.lists else first

    def _run(self, *operands: Any) -> Any:
        given, first, lists = list(operands), self._first(operands), self.lists
        for at in self.arrays:
            try:
                own = operands[at]
                given[at] = tuple(map(to_dlpack, own)) if at in lists else to_dlpack(own)
            except (BufferError, RuntimeError) as cause:
                raise TypeError(f"{self._about(at)} cannot be shared: {cause}") from cause
        index = first.get_device() if first.is_cuda else None
        stream = None if index is None else torch._C._cuda_getCurrentRawStream(index)
        allocate = functools.partial(_allocate, first.device)
        return returned(self.native.run(given, allocate, index, stream))

    def _fake(self, *operands: Any) -> Any:
        """Reading a symbolic length fixes it, so `torch.compile` compiles once for each shape."""
        given, first = list(operands), self._first(operands)
        for at in self.arrays:
            # One tensor on `meta` brings the whole call here, and nothing would run.
            if others := {it.device for it in self._tensors(operands, [at])} - {first.device}:
                where = f"is on {others.pop()}, and the call is on {first.device}"
                raise ValueError(f"{self._about(at)} {where}: move it there")
            tensor = operands[at][0] if at in self.lists else operands[at]
            shape = [] if at in self.lists else [int(it) for it in tensor.shape]
            given[at] = (shape, str(tensor.dtype).removeprefix("torch."))
        outputs = self.native.outputs(given)
        return returned([first.new_empty(shape, dtype=getattr(torch, it)) for shape, it in outputs])

    def differentiate_by(self, gradient: Callable[[Sequence[Any]], Any], named: list[int]) -> None:
        arrays, own = self.arrays, self.result_count - self.native.kept

        def keep(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            for at in arrays:
                if inputs[at].requires_grad and at not in named:
                    raise ValueError(
                        f"`{self.name}` has no gradient for `{self.names[at]}`: "
                        "detach it, or name it in the pipeline's option `gradient`"
                    )
            outputs = output if isinstance(output, tuple) else (output,)
            ctx.save_for_backward(*(inputs[at] for at in arrays), *outputs[own:])
            ctx.numbers = [None if at in arrays else it for at, it in enumerate(inputs)]
            ctx.results = [(it.shape, it.dtype, it.device) for it in outputs[:own]]
            # PyTorch would fill a gradient of zeros for each kept stage.
            ctx.mark_non_differentiable(*outputs[own:])
            ctx.set_materialize_grads(False)

        def backward(ctx: Any, *grads: Any) -> tuple[Any, ...]:
            operands, saved = list(ctx.numbers), ctx.saved_tensors
            for at, tensor in zip(arrays, saved):
                operands[at] = tensor
            given = [
                torch.zeros(shape, dtype=dtype, device=device) if grad is None else grad
                for grad, (shape, dtype, device) in zip(grads, ctx.results)
                if dtype.is_floating_point
            ]
            found = gradient([*operands, *given, *saved[len(arrays) :]])
            by_place = dict(zip(named, found if isinstance(found, tuple) else (found,)))
            return tuple(
                by_place[at].reshape(it.shape).to(it.dtype)
                if at in by_place and at in arrays
                else None
                for at, it in enumerate(operands)
            )

        if self.registered is not None:
            self.registered.register_autograd(backward, setup_context=keep)


def returned(results: list[Any]) -> Any:
    """Nothing, the one result, or a tuple of them."""
    return tuple(results) if len(results) > 1 else results[0] if results else None


def register(namespace: str, natives: Sequence[Native]) -> dict[str, Operator]:
    """An operator for each pipeline that takes an array, if PyTorch is there."""
    operators = {
        native.name: Operator(namespace, native)
        for native in natives
        if IS_INSTALLED and any(kind in ARRAY_KINDS for _, kind, _ in native.parameters)
    }
    for operator in operators.values():
        if gradient := operator.native.gradient:
            operator.differentiate_by(operators[gradient[0]], gradient[1])
        if keeping := operator.native.keeping:
            operator.keeping = operators[keeping].registered
    return operators
