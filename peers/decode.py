"""Times `kfuse generate` beside `torch.compile` in a CUDA graph, in bf16, with seeded weights."""

import argparse
import contextlib
import functools
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from . import cache, llama, pytorch
from .contender import Rules
from .lock import FileLock

SHAPES = {
    "SmolLM2-135M": llama.Shape(576, 1536, 30, 9, 3, 49152),
    "Llama-3.2-1B": llama.Shape(2048, 8192, 16, 32, 8, 128256),
}
TOKENS, LONG, MORE_PROMPTS = 128, 2048, 24
# Each case's sequences and tokens in a call.
CASES = {"a token": (1, 1), "a token of 16": (16, 1), f"a prompt of {LONG}": (1, LONG)}


def prompt(count: int) -> list[int]:
    return [at * at % 997 for at in range(count)]


def save(folder: Path, shape: llama.Shape, weights: dict[str, Tensor]) -> None:
    # Each token has a text, as in a real model.
    vocabulary = {str(id): id for id in range(shape.vocabulary)}
    words = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "0"}
    tokenizer = {"version": "1.0", "pre_tokenizer": {"type": "Whitespace"}, "model": words}
    (folder / "tokenizer.json").write_text(json.dumps(tokenizer))
    (folder / "config.json").write_text(json.dumps(shape.config()))
    save_file(weights, folder / "model.safetensors")


def generate(command: list[str], prompts: int, given: int, new: int) -> Any:
    text = "--prompt=" + " ".join(map(str, prompt(given)))
    arguments = [*command, "--raw", "--json", "--temperature=0", f"--max-tokens={new}"]
    said = subprocess.run(arguments + [text] * prompts, check=True, stdout=subprocess.PIPE)
    return json.loads(said.stdout)


def time_kfuse(command: list[str], batch: int, count: int) -> float:
    if count == 1:
        return batch / float(generate(command, batch, TOKENS, TOKENS)["tokens_per_second"])
    # The first run pays for the driver's compiler, and each run's first prompt for loading kernels.
    generate(command, 1, count, 1)
    one, many = (generate(command, 1 + it, count, 1)["prompt_seconds"] for it in (0, MORE_PROMPTS))
    return float(many - one) / MORE_PROMPTS


def compiled(
    shape: llama.Shape, weights: dict[str, Tensor], batch: int, count: int
) -> tuple[Callable[[Tensor, Tensor], Tensor], Tensor, Tensor]:
    """The model, which has run once, and the tokens and positions that it ran on."""
    rules = Rules(contextlib.nullcontext(), is_tuned=True)
    settings = pytorch.compiler_settings(rules)["torch.compile+pdl+descent"]
    compile = functools.partial(torch.compile, dynamic=False, options=settings)
    forward = llama.model(shape, weights, (batch, max(count, 2 * TOKENS)), compile)
    device = weights["model.norm.weight"].device
    tokens = torch.tensor([prompt(count)] * batch, device=device)
    position = torch.arange(count, device=device)
    forward(tokens, position)
    return forward, tokens, position


def compile_ahead(lock: Path, shape: llama.Shape, batch: int, count: int) -> None:
    pytorch.configure(FileLock(lock))
    compiled(shape, shape.seeded_weights("cuda"), batch, count)


def fill_cache(shapes: list[llama.Shape]) -> None:
    """Compiling takes minutes, so each case has a process for it."""
    cases = [(shape, *case) for shape in shapes for case in CASES.values()]
    context = multiprocessing.get_context("spawn")
    # `configure` is for one call in a process.
    processes = ProcessPoolExecutor(os.cpu_count(), context, max_tasks_per_child=1)
    with tempfile.TemporaryDirectory() as folder, processes:
        lock = Path(folder) / "quiet"
        for future in [processes.submit(compile_ahead, lock, *it) for it in cases]:
            future.result()


def time_torch(shape: llama.Shape, weights: dict[str, Tensor], batch: int, count: int) -> float:
    """As `generate` does, the host reads each token before it starts the next."""
    forward, tokens, position = compiled(shape, weights, batch, count)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        drawn = forward(tokens, position)
        if count == 1:
            tokens.copy_(drawn)
            position += 1
    graph.replay()
    position += (TOKENS - 1) * (count == 1)
    torch.cuda.synchronize()
    steps, began = TOKENS - 1 if count == 1 else MORE_PROMPTS, time.perf_counter()
    for _ in range(steps):
        graph.replay()
        drawn.tolist()
    return (time.perf_counter() - began) / steps


def logit_errors(command: list[str], shape: llama.Shape, weights: dict[str, Tensor]) -> list[float]:
    """The RMS distances from f32's logits, of kfuse's and of PyTorch's in bf16."""
    with tempfile.TemporaryDirectory() as folder:
        [answer] = generate([*command, f"--logits={folder}/l.safetensors"], 1, TOKENS, 32)[
            "prompts"
        ]
        ours = load_file(f"{folder}/l.safetensors", "cuda")["0"]
    tokens = torch.tensor([answer["prompt_tokens"] + answer["tokens"][:-1]], device="cuda")
    position, slots = torch.arange(len(ours), device="cuda"), (1, len(ours))
    wide = {name: it.float() for name, it in weights.items()}
    exact, theirs = (
        llama.model(shape, it, slots, last=llama.logits)(tokens, position) for it in (wide, weights)
    )
    return [float((it - exact).square().mean().sqrt()) for it in (ours, theirs)]


def main() -> int:
    parser = argparse.ArgumentParser(prog="peers.decode", description=__doc__)
    parser.add_argument("program", help="the kfuse program")
    parser.add_argument("--shape", choices=SHAPES, action="append", help="[default: both]")
    options = parser.parse_args()
    cache.point_compilers_at_it()
    pytorch.configure(contextlib.nullcontext())
    shapes = {name: SHAPES[name] for name in options.shape or SHAPES}
    fill_cache(list(shapes.values()))
    for name, shape in shapes.items():
        weights = shape.seeded_weights("cuda")
        with tempfile.TemporaryDirectory() as folder:
            save(Path(folder), shape, weights)
            command = [options.program, "generate", folder, "--backend=cuda"]
            ours, theirs = logit_errors(command, shape, weights)
            print(
                f"{name}, logits: kfuse is off by {ours:.3g}, and PyTorch by {theirs:.3g}",
                flush=True,
            )
            for case, (batch, count) in CASES.items():
                ours = time_kfuse(command, batch, count)
                theirs = time_torch(shape, weights, batch, count)
                times = f"kfuse {1e6 * ours:.0f} µs, torch.compile {1e6 * theirs:.0f} µs"
                print(f"{name}, {case}: {times}, a lead of {theirs / ours:.2f}", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
