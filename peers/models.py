"""The four models in timm: eager, by the JIT as in the study, and compiled with frozen weights."""

import copy
from collections.abc import Iterator
from typing import Any

import timm
import torch
from torch import Tensor

from .cases import MODELS, Case
from .contender import Contender, Rules, calling
from .operations import DTYPES
from .pytorch import compiler_settings, frozen


def version() -> str:
    return str(timm.__version__)


def operands(case: Case) -> list[Tensor]:
    generator = torch.Generator("cuda").manual_seed(1)
    images = torch.randn(case.lengths, generator=generator, device="cuda").permute(0, 3, 1, 2)
    # Tensor cores are fastest on channels-last images, and f32 kernels on planes.
    return [images.half() if case.precision == "f16" else images.contiguous()]


def contenders(case: Case, rules: Rules) -> Iterator[Contender]:
    torch.manual_seed(1)
    model = timm.create_model(MODELS[case.op]).cuda()
    [images] = operands(case)
    # Statistics from one batch keep the activations of random weights in range.
    with torch.backends.cudnn.flags(enabled=False):
        for module in model.modules():
            module.momentum = None
        model(torch.randn(8, *images.shape[1:], device="cuda"))
        exact = copy.deepcopy(model.eval()).double()(images.double())
    model = model.to(DTYPES[case.precision])
    if case.precision == "f16":
        model = model.to(memory_format=torch.channels_last)
    with rules.quiet:
        # cuDNN times its algorithms in the first call.
        model(images)
        torch.cuda.synchronize()

    def contender(peer: str, plan: str, function: Any) -> Contender:
        return Contender(peer, calling(function), plan, reference=lambda _: exact)

    yield contender("eager", "eager", model)
    if case.precision == "f32":
        yield contender("jit", "fused", torch.jit.freeze(torch.jit.trace(model, images)))
    else:
        for peer, options in compiler_settings(rules).items():
            yield contender(peer, "fused", frozen(copy.deepcopy(model), options))
