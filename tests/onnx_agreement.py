"""Compares imported models with ONNX Runtime: onnx_agreement.py PROGRAM [FIRST_SEED COUNT].

PROGRAM is one that has the command `import`. The projects are built in CARGO_TARGET_DIR.
"""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import numpy as np
import onnx
import onnx_models
from safetensors.numpy import load_file, save_file

IMPORTER = os.path.abspath(sys.argv[1])
FIRST, COUNT = map(int, sys.argv[2:] or (0, 8))


def run(*command, **options):
    ended = subprocess.run(command, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout[-3000:] + ended.stderr[-6000:]
    return ended


class Imported(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        written = ("images", "volumes", "decoder", "encoder", "masked", "corners", "halves")
        written += ("normed",)
        cls.models = {it: getattr(onnx_models, it)() for it in written}
        cls.models |= {f"random_{it}": onnx_models.random(it) for it in range(FIRST, FIRST + COUNT)}
        for name, model in cls.models.items():
            beside = {"save_as_external_data": name == "images", "size_threshold": 64}
            onnx.save(model.proto(), cls.folder / f"{name}.onnx", location="images.data", **beside)
        cls.project, target = cls.folder / "imported", os.environ["CARGO_TARGET_DIR"]
        run(IMPORTER, "import", *cls.folder.glob("*.onnx"), "--out", cls.project)
        rounded, rounding = onnx_models.rounded()[0], ["--round-like-pytorch", "--precision=f16"]
        cls.add_with_options("stepwise", rounded, *rounding)
        cls.add_with_options("staged", rounded, "--precision=f16")
        cls.add_with_options("ordered", onnx_models.ordered()[0], *rounding, "--sum-like-pytorch")
        cls.warnings = run("cargo", "build", "--release", cwd=cls.project).stderr
        cls.program = f"{target}/release/imported"

    @classmethod
    def add_with_options(cls, name, model, *options):
        """It joins the one project, since a second would take long to build."""
        file, own, source = cls.folder / name, cls.folder / f"{name}-project", "kernels/src"
        onnx.save(model.proto(), file)
        run(IMPORTER, "import", file, "--out", own, *options)
        (own / f"{name}.safetensors").rename(cls.project / f"{name}.safetensors")
        (own / source / f"models/{name}.rs").rename(cls.project / source / f"{name}.rs")
        with (cls.project / source / "lib.rs").open("a") as library:
            library.write(f"pub mod {name};\n")

    def flags(self, feeds):
        for operand, values in feeds.items():
            np.save(self.folder / f"{operand}.npy", values)
        given = [f"--in={it.replace('.', '_')}={self.folder}/{it}.npy" for it in feeds]
        return [*given, "--out", self.folder / "out"]

    def compare(self, name, *options):
        model = self.models[name]
        run(self.program, "run", name, *self.flags(model.feeds), *options)
        for output, expected in zip(model.outputs, model.expected(), strict=True):
            found, scale = np.load(self.folder / f"out/{output}.npy"), np.abs(expected).max()
            tolerance = 2e-3 if expected.dtype == np.float16 else 1e-4
            np.testing.assert_allclose(found, expected, 0, tolerance * (scale + 0.01), strict=True)

    def test_each_model_agrees(self):
        for name in self.models:
            for backend, plan in [("cpu", "fused"), ("cpu", "unfused"), ("emulator", "fused")]:
                with self.subTest(name=name, backend=backend, plan=plan):
                    self.compare(name, "--backend", backend, "--plan", plan)

    def test_rounding_like_pytorch_gives_its_bits(self):
        model, expected = onnx_models.rounded()

        def shares_equal(name):
            run(self.program, "run", name, *self.flags(model.feeds), "--precision=f16")
            found = [np.load(self.folder / f"out/{it}.npy") for it in model.outputs]
            return [
                np.mean(a.astype(np.float16) == b) for a, b in zip(found, expected, strict=True)
            ]

        # An f32 and an f64 now and then round apart.
        self.assertGreater(min(shares_equal("stepwise")), 0.97)
        self.assertLess(max(shares_equal("staged")), 0.9)

    def test_summing_like_pytorch_takes_its_order_and_agrees(self):
        model, survivors = onnx_models.ordered()
        options = ["--precision=f16", "--backend=emulator"]
        run(self.program, "run", "ordered", *self.flags(model.feeds), *options)
        found = [np.load(self.folder / f"out/{it}.npy") for it in model.outputs]
        self.assertEqual([it.item() for it in found[: len(survivors)]], survivors)
        for own, expected in [*zip(found, model.expected(), strict=True)][len(survivors) :]:
            np.testing.assert_allclose(own, expected, 0, 4e-3 * np.abs(expected).max())

    def test_a_planted_fault_is_seen(self):
        weights = load_file(self.project / "volumes.safetensors")
        name = max(weights, key=lambda it: weights[it].size)
        save_file({name: weights[name] * 1.01}, self.folder / "planted.safetensors")
        with self.assertRaisesRegex(AssertionError, "Not equal to tolerance"):
            self.compare("volumes", f"--in={name}={self.folder}/planted.safetensors")

    def test_spelled_out_layers_are_recognised_and_repeats_are_kept_once(self):
        def count(name, text):
            return (self.project / f"kernels/src/models/{name}.rs").read_text().count(text)

        for text in ("op::attention(", "score * 0.333", "row_mean_variance(", "gelu("):
            self.assertEqual(count("encoder", text), 1, text)
        self.assertEqual(count("encoder", "encoder_block::inline("), 2)
        self.assertEqual(count("encoder", "matmul("), 2, "queries, keys and values share one")
        self.assertEqual(
            [count("masked", it) for it in ("matmul(", "= gelu_tanh(", "= mish(")], [1] * 3
        )
        self.assertEqual([count("masked", it) for it in ("|at| at.key <=", "at.key)]")], [1, 3])
        self.assertEqual(count("images", "depthwise_conv2d("), 1)
        self.assertEqual(
            count("images", "op::permute("), 2, "one for the input and one for an output"
        )
        self.assertEqual([count("decoder", it) for it in ("upscale = ", "pool2d(")], [3, 0])
        self.assertEqual(count("normed", "row_mean("), 1, "the channels are reduced last")
        self.assertNotIn("warning", self.warnings)

    def test_the_inputs_are_named_to_the_user(self):
        one = self.folder / "one"
        said = run(IMPORTER, "import", self.folder / "volumes.onnx", "--out", one).stdout
        self.assertIn("`volumes(volume)`", said)
        self.assertIn("run volumes --in volume=volume.npy --out", (one / "README.md").read_text())

    def test_the_other_commands_work(self):
        for name in ("encoder", "corners"):
            run(self.program, "check", name, "--backend", "cpu", "--cases", "2")
        self.assertIn("op::attention", run(self.program, "explain", "encoder").stdout)
        timing = ["--op", "volumes", "--quick", "--json", "--out", self.folder / "timed"]
        rows = json.loads(run(self.program, "bench", *timing).stdout)["rows"]
        self.assertIn(("volumes", "fused"), [(it["op"], it["plan"]) for it in rows])

    def test_a_wrong_or_missing_input_is_named(self):
        def refusal(feeds, name="volumes"):
            command = [self.program, "run", name, *self.flags(feeds)]
            ended = subprocess.run(command, capture_output=True, text=True)
            self.assertEqual(ended.returncode, 2)
            return ended.stderr

        self.assertIn("volumes(volume), whose weights are in", refusal({}))
        turned = {"volume": np.zeros((2, 3, 4, 5, 4), np.float32)}
        self.assertIn("does not broadcast to [2, 4, 3, 4, 5]", refusal(turned))
        narrow = {"volume": np.zeros((2, 1, 3, 4, 5), np.float32)}
        self.assertIn("_declared_shape_of_volume", refusal(narrow))
        self.assertIn("_slice_in_range", refusal({"x": np.zeros((2, 4), np.float32)}, "corners"))


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
