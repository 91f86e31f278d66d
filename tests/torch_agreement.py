"""Compares the catalogue with PyTorch, and each one's error against f64.

    python3 torch_agreement.py ./kfuse [NAME…]

Both run on the GPU, or on the CPU if PyTorch has none.
It fails if the two disagree, or if kfuse's error is more than twice PyTorch's.
"""

import math
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EPS, SEED = 1e-5, 7
ROW_SHAPES = [(512, 128), (64, 4096), (8, 50257), (4, 131072)]
PRODUCT_SHAPES = [(2047, 1000, 2304), (255, 1023, 1025), (16, 4096, 4096)]
HEAD_SHAPES = [(2, 3, 777, 64), (1, 2, 2048, 128), (1, 2, 300, 256)]
SETTINGS = {"stride": 2, "padding": 1}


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


def rope(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def rms_norm_backward(x, gain, grad):
    x, gain = x.requires_grad_(), gain.requires_grad_()
    return dict(zip(["dx", "dgain"], torch.autograd.grad(rms_norm(x, gain), [x, gain], grad)))


def conv_bn_relu(x, w, scale, shift):
    """Both operands are channels-last. A depthwise filter is [height, width, channels]."""
    groups, w = (1, w.permute(0, 3, 1, 2)) if w.dim() == 4 else (x.shape[-1], w.permute(2, 0, 1))
    w = w if groups == 1 else w[:, None]
    convolved = functional.conv2d(x.permute(0, 3, 1, 2), w, None, 2, 1, 1, groups)
    return (convolved.permute(0, 2, 3, 1) * scale + shift).to(x.dtype).relu()


def mlp(x, gain, gate, up, down):
    normed = rms_norm(x, gain)
    return x + (functional.silu(normed @ gate.T) * (normed @ up.T)) @ down.T


def group_norm_silu(x, gain, bias):
    normed = functional.group_norm(x.permute(0, 3, 1, 2), 8, gain, bias, EPS)
    return functional.silu(normed).permute(0, 2, 3, 1)


def preprocess(image, mean, std, dtype):
    planes = image.permute(2, 0, 1)[None].to(mean.dtype)
    resized = functional.interpolate(planes, (56, 96), mode="bilinear")[0]
    return ((resized / 255 - mean[:, None, None]) / std[:, None, None]).to(dtype)


def attention(q, k, v, is_causal=False):
    return functional.scaled_dot_product_attention(q, k, v, is_causal=is_causal, scale=0.03)


def ewma(x):
    averages = [x[:, 0].to(torch.promote_types(x.dtype, torch.float32))]
    for column in x.unbind(-1)[1:]:
        averages.append(0.25 * column + 0.75 * averages[-1])
    return torch.stack(averages, -1).to(x.dtype)


def jacobi_step(u, f):
    cross = torch.zeros(3, 3, 3).to(u)
    cross[::2, 1, 1] = cross[1, ::2, 1] = cross[1, 1, ::2] = 1
    around = functional.conv3d(u[None, None], cross[None, None], padding=1)[0, 0]
    following = (around - 0.25 * f) / 6
    return {"next": following, "change": (following - u).norm()}


def moving_average(x):
    counts = torch.arange(1, x.shape[-1] + 1, device=DEVICE).clamp(max=20)
    return functional.pad(x, (19, 0)).unfold(-1, 20, 1).sum(-1) / counts


def top_k(x, k=50):
    values, indices = x.sort(dim=-1, descending=True, stable=True)
    return {"values": values[:, :k], "indices": indices[:, :k]}


def uniform(count):
    """The first numbers of Philox4x32-10 with the key `SEED`."""
    low, half = numpy.uint64(0xFFFFFFFF), numpy.uint64(32)
    a = numpy.arange((count + 3) // 4, dtype=numpy.uint64)
    b = c = d = numpy.zeros_like(a)
    for turn in range(10):
        key = numpy.uint64([SEED + turn * 0x9E3779B9, turn * 0xBB67AE85]) & low
        first, second = a * numpy.uint64(0xD2511F53), c * numpy.uint64(0xCD9E8D57)
        a, b, c, d = (
            second >> half ^ b ^ key[0],
            second & low,
            first >> half ^ d ^ key[1],
            first & low,
        )
    words = numpy.stack([a, b, c, d], -1).ravel()[:count].astype(numpy.int64)
    return torch.from_numpy(words >> 8).to(DEVICE) / 2**24


def dropout_add_norm(x, residual, gain, bias):
    is_kept = uniform(x.numel()).view(x.shape) >= 0.25
    return functional.layer_norm(x * is_kept / 0.75 + residual, x.shape[-1:], gain, bias, EPS)


def sample(logits):
    best = top_k(logits)
    running = (best["values"].double() / 0.75).softmax(-1).cumsum(-1)
    kept = running.gather(1, (running < 0.875).sum(-1, keepdim=True))
    place = (running <= uniform(len(logits))[:, None] * kept).sum(-1, keepdim=True)
    return best["indices"].gather(1, place)[:, 0]


# Each operation's tensor operands, its numbers, its shapes, and the same thing in PyTorch.
OPERATIONS = {
    "attention": ("q k v", {"scale": 0.03}, HEAD_SHAPES, attention),
    "causal_attention": ("q k v", {"scale": 0.03}, HEAD_SHAPES, lambda *qkv: attention(*qkv, True)),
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
    "rope": ("x cos sin", {}, [(64, 32, 128)], rope),
    "cross_entropy": (
        "logits target",
        {},
        [(256, 50257), (64, 128256)],
        lambda logits, target: functional.cross_entropy(logits, target, reduction="none"),
    ),
    "argmax": ("x", {}, ROW_SHAPES, lambda x: x.argmax(-1)),
    "rms_norm_backward": ("x gain grad", {"eps": EPS}, [(512, 4096)], rms_norm_backward),
    "linear_relu": (
        "x w bias",
        {},
        PRODUCT_SHAPES,
        lambda x, w, bias: (x @ w.T + bias).relu(),
    ),
    "linear_gelu_residual": (
        "x w bias residual",
        {},
        PRODUCT_SHAPES[:2],
        lambda x, w, bias, residual: functional.gelu(x @ w.T + bias) + residual,
    ),
    "expected_loss": (
        "scenarios positions",
        {},
        PRODUCT_SHAPES[:1],
        lambda scenarios, positions: (-scenarios @ positions.T).relu().mean(0),
    ),
    "conv_bn_relu": ("x w scale shift", SETTINGS, [(4, 57, 55, 72, 130)], conv_bn_relu),
    "depthwise_bn_relu6": (
        "x w scale shift",
        SETTINGS,
        [(4, 57, 55, 72)],
        lambda *operands: conv_bn_relu(*operands).clamp(max=6),
    ),
    "mlp": ("x gain gate up down", {"eps": EPS}, [(16, 256, 704), (255, 127, 65)], mlp),
    "group_norm_silu": (
        "x gain bias",
        {"groups": 8, "eps": EPS},
        [(3, 33, 31, 80)],
        group_norm_silu,
    ),
    "channel_softmax": ("x", {}, [(3, 21, 33, 40)], lambda x: x.softmax(1)),
    "transpose_add": ("a b", {}, [(300, 517)], lambda a, b: a.T + b),
    "preprocess": (
        "image mean std",
        {"height": 56, "width": 96},
        [(9, 12, 3), (224, 192, 3)],
        None,
    ),
    "batched_matmul": ("a b", {}, [(3, 65, 127, 33), (2, 256, 64, 256)], lambda a, b: a @ b),
    "cumsum": ("x", {}, ROW_SHAPES[:3], lambda x: x.cumsum(-1)),
    "column_cumsum": ("x", {}, [(300, 517), (20000, 3)], lambda x: x.cumsum(0)),
    "max_drawdown": (
        "prices",
        {},
        [(512, 128), (256, 2520)],
        lambda prices: (1 - prices / prices.cummax(-1).values).amax(-1),
    ),
    "ewma": ("x", {"alpha": 0.25}, ROW_SHAPES[:2], ewma),
    "histogram": ("image", {}, [(300, 517)], lambda image: image.view(-1).bincount(None, 256)),
    "embedding_backward": (
        "grad index",
        {"count": 100},
        [(1000, 130)],
        lambda grad, index: grad.new_zeros(100, 130).index_add(0, index, grad),
    ),
    "moving_average": ("x", {"length": 20}, ROW_SHAPES[:2], moving_average),
    "jacobi_step": ("u f", {"spacing": 0.5}, [(33, 20, 65)], jacobi_step),
    "top_k": ("x", {"k": 50}, ROW_SHAPES, top_k),
    "dropout_add_norm": (
        "x residual gain bias",
        {"rate": 0.25, "eps": EPS, "seed": SEED},
        ROW_SHAPES[:3],
        dropout_add_norm,
    ),
    "sample": (
        "logits",
        {"temperature": 0.75, "top_k": 50, "top_p": 0.875, "seed": SEED},
        ROW_SHAPES[:3],
        sample,
    ),
}
PRECISIONS = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "f64": torch.float64,
}


def precisions(name):
    own = {"histogram": "f32", "moving_average": "f32 bf16", "jacobi_step": "f64"}
    return own.get(name, "f32 f16" if "_bn_" in name else "f32 f16 bf16").split()


def operand_shape(operation, name, shape):
    """`shape` is written as `bench --shape` takes it."""
    has_outputs = operation.startswith(("linear", "expected", "conv"))
    if operation == "mlp":
        rows, width, hidden = shape
        own = {"x": (rows, width), "gain": (width,), "down": (width, hidden)}
        return own.get(name, (hidden, width))
    if operation == "batched_matmul":
        return shape[:3] if name == "a" else (shape[0], *shape[2:])
    if name == "a":
        return shape[::-1]
    if name in ("gain", "bias", "scale", "shift", "mean", "std"):
        return shape[-1:]
    if name in ("cos", "sin"):
        return (shape[0], 1, shape[2])
    if name == "residual" and has_outputs:
        return (shape[0], shape[2])
    if name in ("w", "positions"):
        taps = (3, 3) if len(shape) > 3 else ()
        return (shape[-1], *taps, shape[-2]) if has_outputs else (*taps, shape[-1])
    return shape[:-1] if has_outputs else shape


def operand(name, shape, dtype, generator):
    if name == "image":
        return torch.randint(256, shape, dtype=torch.uint8, generator=generator)
    if name == "target":
        target = torch.randint(shape[-1], shape[:-1], generator=generator)
        return target.index_fill(0, torch.tensor(0), -100)
    if name == "index":
        return torch.randint(100, shape[:-1], generator=generator)
    if name == "prices":
        return (30 * (0.01 * torch.randn(shape, generator=generator)).cumsum(-1).exp()).to(dtype)
    if name in ("mean", "std"):
        return 0.2 + 0.3 * torch.rand(shape, generator=generator)
    if name in ("gate", "up", "down"):
        return (torch.randn(shape, generator=generator) / math.sqrt(shape[-1])).to(dtype)
    values = 2 * torch.randn(shape, generator=generator) + 0.5
    return values if name in ("scale", "shift") else values.to(dtype)


def run_kfuse(program, name, precision, tensors, numbers):
    with tempfile.TemporaryDirectory() as folder:
        save_file(tensors, Path(folder, "in.safetensors"))
        values = {key: f"{folder}/in.safetensors:{key}" for key in tensors} | numbers
        command = [program, "run", name, "--backend", DEVICE, "--precision", precision]
        command += [f"--in={key}={value}" for key, value in values.items()]
        command += ["--format", "safetensors", "--out", folder]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        files = [path for path in Path(folder).iterdir() if path.stem != "in"]
        return {path.stem: load_file(path)[path.stem].to(DEVICE).double() for path in files}


def compare(program, name, precision, shape):
    """Returns kfuse's error over PyTorch's, each the root mean square against f64."""
    names, numbers, _, function = OPERATIONS[name]
    generator, dtype = torch.Generator().manual_seed(1), PRECISIONS[precision]
    shapes = {key: operand_shape(name, key, shape) for key in names.split()}
    tensors = {key: operand(key, shapes[key], dtype, generator) for key in shapes}
    ours = run_kfuse(program, name, precision, tensors, numbers)

    def in_torch(widen):
        operands = [tensor.to(DEVICE) for tensor in tensors.values()]
        operands = [x.double() if widen and x.is_floating_point() else x for x in operands]
        if own := {"edges": edges, "preprocess": preprocess}.get(name):
            return {"out": own(*operands, torch.float64 if widen else dtype)}
        results = function(*operands)
        return results if isinstance(results, dict) else {"out": results}

    # PyTorch's CPU scans add in f64, and in f64 there is nothing wider to measure against.
    is_ranked = dtype != torch.float64 and not (DEVICE == "cpu" and name.endswith("cumsum"))
    ratios, exact = [], in_torch(widen=True)
    for key, theirs in in_torch(widen=False).items():
        bound = 16 * torch.finfo(dtype).eps * exact[key].abs().max().item()
        # PyTorch's scan down columns adds in turn, in the operands' type, and drifts.
        bound += (theirs - exact[key]).abs().max().item() if name == "column_cumsum" else 0
        bound = bound if theirs.is_floating_point() else 0
        gap = (ours[key] - theirs).abs().max().item()
        assert gap <= bound, f"{name} {precision} {shape}: `{key}` is {gap} off, over {bound}"
        errors = [(found.double() - exact[key]).norm().item() for found in (ours[key], theirs)]
        ratios.append(errors[0] / errors[1] if errors[0] and is_ranked else 0.0)
    return max(ratios)


def main(program, *names):
    torch.backends.cudnn.allow_tf32 = False
    worst = 0.0
    with ThreadPoolExecutor(12) as pool:
        jobs = {
            (name, precision): [pool.submit(compare, program, name, precision, s) for s in shapes]
            for name, (_, _, shapes, _) in OPERATIONS.items()
            for precision in precisions(name)
            if not names or name in names
        }
        for (name, precision), results in jobs.items():
            for failure in filter(None, (result.exception() for result in results)):
                print(failure)
            ratios = [math.inf if job.exception() else job.result() for job in results]
            worst = max([worst, *ratios])
            print(f"{name} {precision}:", *(f"{ratio:.2f}" for ratio in ratios))
    print(f"kfuse's error is at most {worst:.2f} times PyTorch's")
    return 0 if worst <= 2 else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
