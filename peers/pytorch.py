"""Eager PyTorch, `torch.compile`, and cuBLAS and cuBLASLt as PyTorch calls them."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor

from .cases import Case
from .contender import Call, Contender, calling
from .operations import BETA1, BETA2, EPS, FUNCTIONS, STEP, STEP_SIZE


def version() -> str:
    return f"{torch.__version__} (CUDA {torch.version.cuda})"


def configure(quiet: AbstractContextManager[Any]) -> None:
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cudnn.benchmark = True
    torch._dynamo.config.recompile_limit = 256
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    # Processes compile side by side, but one that times its candidates must have the card alone.
    choose = CachingAutotuner.benchmark_all_configs

    def choose_alone(*arguments: Any, **options: Any) -> Any:
        with quiet:
            return choose(*arguments, **options)

    CachingAutotuner.benchmark_all_configs = choose_alone


def fused_adam(operands: list[Tensor]) -> Call:
    weight, m, v, grad = operands
    step = torch.full((), float(STEP), device="cuda")
    settings = {"lr": STEP_SIZE, "beta1": BETA1, "beta2": BETA2, "eps": EPS, "weight_decay": 0.0}

    def call() -> tuple[Tensor, ...]:
        lists: Any = [weight], [grad], [m], [v], [], [step]
        torch._fused_adam_(*lists, amsgrad=False, maximize=False, **settings)
        return weight, m, v

    return call


def contenders(case: Case, _: AbstractContextManager[Any]) -> Iterator[Contender]:
    function = FUNCTIONS[case.op]
    yield Contender("eager", fused_adam if case.op == "adam_step" else calling(function), "eager")
    yield Contender("torch.compile", calling(torch.compile(function, dynamic=False)))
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
