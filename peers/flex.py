"""The variants of causal attention, by FlexAttention."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from .cases import Case
from .contender import Contender, Rules, calling

CAP = 30.0


def operands(case: Case) -> list[Tensor]:
    generator = torch.Generator("cuda").manual_seed(1)
    all_three = torch.empty(3, *case.lengths[:4], device="cuda", dtype=torch.bfloat16)
    return list(all_three.uniform_(-2, 2, generator=generator))


def contenders(case: Case, rules: Rules) -> Iterator[Contender]:
    _, heads, tokens, size, *window = case.lengths
    slopes = 0.5 ** torch.arange(1, heads + 1, device="cuda")

    def adjust(score: Tensor, _: object, head: Tensor | int, query: Tensor, key: Tensor) -> Tensor:
        if case.op == "alibi_attention":
            return score - slopes[head] * (query - key)
        return CAP * (score / CAP).tanh() if case.op == "capped_attention" else score

    def sees(_: object, __: object, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < window[0]) if window else key <= query

    def reference(given: list[Tensor]) -> Tensor:
        key, found = torch.arange(tokens, device="cuda"), []
        query = key[:, None]
        for at, (q, k, v) in enumerate(zip(*(it.double().flatten(0, 1) for it in given))):
            scores = adjust(q @ k.T / size**0.5, 0, at % heads, query, key)
            found.append(scores.where(sees(0, 0, query, key), -torch.inf).softmax(-1) @ v)
        return torch.stack(found)

    mask = create_block_mask(sees, None, None, tokens, tokens, device="cuda")
    attend = torch.compile(flex_attention, dynamic=False, options={"max_autotune": rules.is_tuned})
    call = calling(lambda q, k, v: attend(q, k, v, score_mod=adjust, block_mask=mask))
    yield Contender("flex", call, reference=reference)
