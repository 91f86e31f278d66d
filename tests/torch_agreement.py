"""Compares the catalogue with PyTorch on a GPU, and each one's error against f64.

    python3 torch_agreement.py ./kfuse

It fails if the two disagree, or if kfuse's error is more than twice PyTorch's.
"""

import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

EPS = 1e-5
ROW_SHAPES = [(512, 128), (64, 4096), (8, 50257), (4, 131072)]


def rms_norm(x, gain):
    return functional.rms_norm(x, x.shape[-1:], gain, EPS)


def edges(image, dtype):
    def correlate(x, down, across):
        taps = torch.outer(torch.tensor(down), torch.tensor(across)).to(x)
        padded = functional.pad(x, (1, 1, 1, 1), mode="replicate")
        return functional.conv2d(padded, taps[None, None])

    smooth, slope = [1.0, 2.0, 1.0], [-1.0, 0.0, 1.0]
    blurred = correlate(image[None, None].to(dtype) / 255, smooth, smooth) / 16
    size = torch.hypot(correlate(blurred, smooth, slope), correlate(blurred, slope, smooth))
    return (size / size.max())[0, 0]


# Each operation's tensor operands, its numbers, its shapes, and the same thing in PyTorch.
OPERATIONS = {
    "softmax": ("x", {}, ROW_SHAPES, lambda x: x.softmax(-1)),
    "masked_softmax": (
        "x mask",
        {"scale": 0.125},
        ROW_SHAPES[1:3],
        lambda x, mask: (x * 0.125 + mask).softmax(-1),
    ),
    "log_sum_exp": ("x", {}, ROW_SHAPES[:2], lambda x: x.logsumexp(-1)),
    "layer_norm": (
        "x gain bias",
        {"eps": EPS},
        ROW_SHAPES,
        lambda x, gain, bias: functional.layer_norm(x, x.shape[-1:], gain, bias, EPS),
    ),
    "rms_norm": ("x gain", {"eps": EPS}, ROW_SHAPES, rms_norm),
    "add_rms_norm": (
        "x residual gain",
        {"eps": EPS},
        ROW_SHAPES[1:3],
        lambda x, residual, gain: rms_norm(x + residual, gain),
    ),
    "batch_norm_relu": (
        "x gain bias",
        {"eps": EPS},
        [(16384, 256)],
        lambda x, gain, bias: functional.batch_norm(x, None, None, gain, bias, True, 0, EPS).relu(),
    ),
    "edges": ("image", {}, [(300, 517)], None),
}
PRECISIONS = {"f32": torch.float32, "f16": torch.float16, "bf16": torch.bfloat16}


def operand(name, shape, dtype, generator):
    if name == "image":
        return torch.randint(256, shape, dtype=torch.uint8, generator=generator)
    shape = shape[-1:] if name in ("gain", "bias") else shape
    return (2 * torch.randn(shape, generator=generator) + 0.5).to(dtype)


def run_kfuse(program, name, precision, tensors, numbers):
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder, "in.safetensors"))
        values = {key: f"{folder}/in.safetensors:{key}" for key in tensors} | numbers
        command = [program, "run", name, "--backend", "cuda", "--precision", precision]
        command += [f"--in={key}={value}" for key, value in values.items()]
        command += ["--format", "safetensors", "--out", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        return load_file(Path(folder, "out.safetensors"))["out"].clone()


def compare(program, name, precision, shape):
    """Returns kfuse's error over PyTorch's, each the root mean square against f64."""
    names, numbers, _, function = OPERATIONS[name]
    generator, dtype = torch.Generator().manual_seed(1), PRECISIONS[precision]
    tensors = {key: operand(key, shape, dtype, generator) for key in names.split()}
    ours = run_kfuse(program, name, precision, tensors, numbers).cuda().double()

    def in_torch(dtype):
        if name == "edges":
            return edges(tensors["image"].cuda(), dtype).double()
        return function(*(tensor.cuda().to(dtype) for tensor in tensors.values())).double()

    theirs, exact = in_torch(dtype), in_torch(torch.float64)
    bound = 16 * torch.finfo(dtype).eps * exact.abs().max().item()
    torch.testing.assert_close(ours, theirs, rtol=0, atol=bound, msg=f"{name} {precision} {shape}")
    return ((ours - exact).norm() / (theirs - exact).norm()).item()


def main(program):
    torch.backends.cudnn.allow_tf32 = False
    worst = 0.0
    with ThreadPoolExecutor(8) as pool:
        jobs = {
            (name, precision): [pool.submit(compare, program, name, precision, s) for s in shapes]
            for name, (_, _, shapes, _) in OPERATIONS.items()
            for precision in PRECISIONS
        }
        for (name, precision), results in jobs.items():
            ratios = [result.result() for result in results]
            worst = max([worst, *ratios])
            print(f"{name} {precision}:", *(f"{ratio:.2f}" for ratio in ratios))
    print(f"kfuse's error is at most {worst:.2f} times PyTorch's")
    return 0 if worst <= 2 else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
