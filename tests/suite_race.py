"""Tests `peers --suite` on the CPU. In the checkout: python -m tests.suite_race PROGRAM.

PROGRAM is one that has the command `import`. The module is built in CARGO_TARGET_DIR.
"""

import fcntl
import importlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

import torch

from peers import pytorch
from peers.suite import agreement
from peers.suite.rows import Table
from peers.suite.turns import Turn

IMPORTER = os.path.abspath(sys.argv[1])
FIXTURE = Path(__file__).parent / "fixtures/suite-1.json"

MODULE = """
import time
import torch
class Model(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.linear = torch.nn.Linear(width, width)
        self.layers = torch.nn.Sequential(*(torch.nn.Linear(width, width) for _ in range(32)))
    def forward(self, x, scale):
        is_exported = torch.onnx.is_in_onnx_export()
        return {}
def get_init_inputs(): return [8]
def get_inputs(): return [torch.rand(3, 8), 2.0]
"""
RESULTS = {
    "1_right.py": "self.linear(x).relu() * scale",
    "2_unsupported.py": "torch.nonzero(x)",
    "3_endless.py": "x.exp() if is_exported else time.sleep(600)",
    "4_many_weights.py": "self.layers(x)",
    "10_planted.py": "x + (0.2 if is_exported else 0.1)",
}


class Suite(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.folder = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        cls.built = cls.folder / "suite"
        for name, result in RESULTS.items():
            (cls.folder / name).write_text(MODULE.format(result))
        ended = cls.peers(cls.folder, "--step=build")
        assert "Built 4 of 5" in ended.stdout, ended.stderr

    @staticmethod
    def peers(folder, *options):
        command = [sys.executable, "-B", "-m", "peers", IMPORTER, "--cpu", "--precision=f32"]
        command += ["--suite", folder, "--out", folder, *options]
        home = {"KFUSE_HOME": str(folder / "home")}
        return subprocess.run(command, capture_output=True, text=True, env=os.environ | home)

    def elsewhere(self, *names):
        """As on a GPU machine, which gets the build and some of the files."""
        folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        shutil.copytree(self.built, folder / "suite")
        for name in names:
            shutil.copy(self.folder / name, folder)
        return folder

    def rows(self, folder):
        return {it["problem"]: it for it in json.loads((folder / "suite.json").read_text())["rows"]}

    def test_each_problem_is_right_or_has_its_fault(self):
        folder = self.elsewhere(*RESULTS)
        ended = self.peers(folder, "--step=check", "--jobs=2", "--timeout=10")
        self.assertEqual(ended.returncode, 1, ended.stderr)
        self.assertIn("f32: 2 of 5 run and are right", ended.stdout)
        faults = {name: row["fault"] for name, row in self.rows(folder).items()}
        self.assertEqual((faults["1_right.py"], faults["4_many_weights.py"]), ("", ""))
        self.assertIn("NonZero is not supported", faults["2_unsupported.py"])
        self.assertIn("passed the 10 s of --timeout", faults["3_endless.py"])
        self.assertRegex(faults["10_planted.py"], "wrong: it is off by 0.1,.*f64 it is off by 0.1,")

    def test_a_timed_row_is_kept_when_the_run_is_resumed(self):
        folder = self.elsewhere("1_right.py")
        self.assertIn("of 1 beat torch.compile", self.peers(folder, "--step=time").stdout)
        row = self.rows(folder)["1_right.py"]
        self.assertEqual(
            [*row["median_us"]], ["kfuse", "eager", "torch.compile", "torch.compile+pdl+frozen"]
        )
        (folder / "4_many_weights.py").write_text(MODULE.format("-x"))
        self.peers(folder, "--step=time", "--resume")
        self.assertEqual(self.rows(folder)["1_right.py"], row)
        self.assertIn("not what was built", self.rows(folder)["4_many_weights.py"]["fault"])

    def test_rows_of_another_run_are_not_resumed(self):
        folder = self.elsewhere("1_right.py")
        shutil.copy(FIXTURE, folder / "suite.json")
        ended = self.peers(folder, "--step=time", "--resume")
        self.assertEqual(ended.returncode, 2)
        self.assertIn("is from another run", ended.stderr)
        self.assertEqual((folder / "suite.json").read_bytes(), FIXTURE.read_bytes())

    def test_a_pipeline_with_too_many_operands_for_autograd_says_so(self):
        sys.path.insert(0, str(self.built))
        given = [torch.ones(8, requires_grad=True)] * 65
        with self.assertRaisesRegex(ValueError, "65 operands.*no_grad"):
            importlib.import_module("suite").problem_4(*given)


class Parts(unittest.TestCase):
    def test_the_card_is_free_only_while_its_holder_compiles(self):
        path = Path(self.enterContext(tempfile.TemporaryDirectory())) / "turn"
        turn, seen = Turn(path), {}

        def is_free():
            with path.open() as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return False
            return True

        def compiler(graph, _):
            with turn:
                seen["tuning"] = is_free()
            seen["compiling"] = is_free()
            return lambda x: seen.update(running=is_free()) or graph(x)

        turn.give_way_while_compiling()
        with turn:
            torch.compile(lambda x: x + 1, backend=compiler)(torch.ones(2))
        self.assertEqual(seen, {"tuning": False, "compiling": True, "running": False})
        self.assertTrue(is_free())

    @torch.no_grad()
    def test_a_frozen_peer_has_folded_its_weights(self):
        model = torch.nn.Sequential(torch.nn.Conv2d(4, 4, 1), torch.nn.BatchNorm2d(4)).eval()
        peer, x = pytorch.frozen(model, {}), torch.ones(1, 4, 2, 2)
        before = peer(x)
        torch.testing.assert_close(before, model(x))
        model[1].running_mean += 1
        self.assertTrue(torch.equal(peer(x), before))

    def test_a_file_of_format_1_opens_whole(self):
        saved = json.loads(FIXTURE.read_text())
        table = Table(FIXTURE, {"device": saved["device"]})
        table.resume()
        self.assertEqual([vars(it) for it in table.rows.values()], saved["rows"])

    def test_a_fault_in_the_last_piece_of_a_result_is_seen(self):
        expected = torch.zeros(agreement.PIECE + 1)
        for planted, is_seen in [(5e-5, False), (2e-4, True), (torch.nan, True)]:
            found = torch.cat([expected[1:], torch.tensor([planted])])
            self.assertEqual(bool(agreement.value_fault([found], [expected], 1e-4)), is_seen)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
