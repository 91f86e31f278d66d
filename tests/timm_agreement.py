"""Compares each model's logits with timm's, for the same weights and input.

    python3 timm_agreement.py ./kfuse [--weights DIR] [--store fixtures/timm_logits.json]

The weights are seeded, unless DIR holds NAME.safetensors for each model.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file

MODELS = {
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "mobilenet_v2": "mobilenetv2_100",
    "efficientnet_b0": "efficientnet_b0",
}
# As shares of the largest logit.
BOUNDS = {"f32": 1e-3, "f16": 2e-2}


def compare(options, name):
    """Returns timm's logits, and how far kfuse's are from them in each precision."""
    with tempfile.TemporaryDirectory() as folder:
        command = [options.program, "model", name, "--quick", "--batch", "2", "--out", folder]
        command += ["--export", f"{folder}/all"]
        command += ["--weights", f"{options.weights}/{name}.safetensors"] if options.weights else []
        command += ["--image", options.image] if options.image else []
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        tensors = {key: value.clone() for key, value in load_file(f"{folder}/all").items()}
    images = tensors.pop("input").permute(0, 3, 1, 2)
    ours = {precision: tensors.pop(f"logits.{precision}") for precision in BOUNDS}
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(MODELS[name]).eval().to(device)
    model.load_state_dict(tensors)
    with torch.no_grad():
        logits = model(images.to(device)).cpu()
    gaps = {key: ((ours[key] - logits).abs().max() / logits.abs().max()).item() for key in ours}
    return logits, gaps


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program")
    parser.add_argument("--weights")
    parser.add_argument("--image")
    parser.add_argument("--store", type=Path, help="write the logits that the tests hold")
    options = parser.parse_args()
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    with ThreadPoolExecutor() as pool:
        found = dict(zip(MODELS, pool.map(lambda name: compare(options, name), MODELS)))
    for name, (logits, gaps) in found.items():
        shares = ", ".join(f"{gap:.1e} in {precision}" for precision, gap in gaps.items())
        print(f"{name}: the largest logit is {logits.abs().max():.3g}; off by {shares}")
    if options.store:
        rounded = {
            name: [float(f"{logit:.6g}") for logit in logits[0, ::16]]
            for name, (logits, _) in found.items()
        }
        options.store.write_text(json.dumps(rounded) + "\n")
    return int(any(not gaps[key] <= BOUNDS[key] for _, gaps in found.values() for key in BOUNDS))


if __name__ == "__main__":
    sys.exit(main())
