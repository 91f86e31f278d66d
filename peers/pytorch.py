"""Eager PyTorch, `torch.compile`, and cuBLAS and cuBLASLt as PyTorch calls them."""

import functools
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from .cases import Case
from .contender import Call, Contender, Rules, calling
from .operations import BETA1, BETA2, EDGES_STAGES, FUNCTIONS, STEP, STEP_SIZE, in_turn, sized
from .untuned import EPS

ATTENTION_KERNELS = {"cudnn": SDPBackend.CUDNN_ATTENTION, "flash": SDPBackend.FLASH_ATTENTION}


def version() -> str:
    return f"{torch.__version__} (CUDA {torch.version.cuda})"


def configure(quiet: AbstractContextManager[Any]) -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 256
    from torch._inductor.runtime.benchmarking import benchmarker

    # Processes compile side by side, but only one at a time may time its candidates.
    time_candidate = benchmarker.benchmark_gpu

    def time_alone(*arguments: Any, **options: Any) -> Any:
        with quiet:
            return time_candidate(*arguments, **options)

    benchmarker.benchmark_gpu = time_alone


def compiler_settings(rules: Rules) -> dict[str, dict[str, bool]]:
    """The options of `torch.compile` that race, by the peer's name. No one set is always best."""
    # kfuse starts each kernel while the one before it ends, and this lets Triton's do the same.
    early = {"triton.enable_pdl": True}
    settings = {"torch.compile": {}, "torch.compile+pdl": early}
    if rules.is_tuned:
        descent = early | {"coordinate_descent_tuning": True}
        settings["torch.compile+pdl+descent"] = descent
        settings["torch.compile+pdl+autotune"] = descent | {"max_autotune": True}
    return settings


def frozen(model: Any, options: dict[str, bool]) -> Callable[..., Any]:
    """The model compiled with its weights as constants, which it may fold and lay out once."""
    compiled = torch.compile(model, dynamic=False, options=options | {"freezing": True})
    is_traced = False

    def call(*inputs: Any) -> Any:
        nonlocal is_traced
        if is_traced:
            return compiled(*inputs)
        is_traced = True
        # The tracer reads the global setting, so the option alone freezes nothing.
        with torch._inductor.config.patch(freezing=True):
            return compiled(*inputs)

    return call


def fused_adam(operands: list[Tensor]) -> Call:
    weight, m, v, grad = operands
    step = torch.full((), float(STEP), device="cuda")
    settings = {"lr": STEP_SIZE, "beta1": BETA1, "beta2": BETA2, "eps": EPS, "weight_decay": 0.0}

    def call() -> tuple[Tensor, ...]:
        lists: Any = [weight], [grad], [m], [v], [], [step]
        torch._fused_adam_(*lists, amsgrad=False, maximize=False, **settings)
        return weight, m, v

    return call


def with_kernel(attention: Callable[..., Tensor], kernel: SDPBackend) -> Callable[..., Tensor]:
    def attend(*operands: Tensor) -> Tensor:
        with sdpa_kernel(kernel):
            return attention(*operands)

    return attend


def contenders(case: Case, rules: Rules) -> Iterator[Contender]:
    function = sized(FUNCTIONS[case.op], case)
    yield Contender("eager", fused_adam if case.op == "adam_step" else calling(function), "eager")
    for peer, options in compiler_settings(rules).items():
        compiled = functools.partial(torch.compile, dynamic=False, options=options)
        yield Contender(peer, calling(compiled(function)))
        if case.op == "edges":
            yield Contender(peer, calling(in_turn(map(compiled, EDGES_STAGES))), "staged")
    for peer, kernel in ATTENTION_KERNELS.items() if case.op.endswith("attention") else ():
        yield Contender(peer, calling(with_kernel(function, kernel)))
    if case.op == "dot":
        yield Contender("cublas", calling(torch.dot))
    if case.op == "linear_relu":
        yield Contender("cublaslt", calling(lambda x, w, b: torch._addmm_activation(b, x, w.T)))
    if case.op == "linear_relu" and case.precision == "f32":
        yield Contender(
            "cublas",
            calling(lambda x, w, _: x @ w.T),
            "product alone",
            reference=lambda operands: operands[0].double() @ operands[1].double().T,
        )
