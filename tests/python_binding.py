"""Tests the package `kfuse`, on a GPU if PyTorch has one: python3 python_binding.py [-k WORD]

It needs NumPy and PyTorch. The tests of JAX, CuPy and CUDA are skipped where those are missing.
"""

import ast
import importlib.util
import inspect
import multiprocessing
import re
import tempfile
import unittest
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import kfuse
import numpy
import torch
from torch.nn import functional

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
EPS = 1e-5
on_a_gpu = unittest.skipUnless(DEVICE == "cuda", "needs a GPU")


def with_library(name):
    return unittest.skipUnless(importlib.util.find_spec(name), f"needs {name}")


def rms_norm(x, gain, eps):
    return functional.rms_norm(x, gain.shape, gain, eps)


def mlp(x, gain, gate, up, down, eps):
    normed = rms_norm(x, gain, eps)
    return x + (functional.silu(normed @ gate.T) * (normed @ up.T)) @ down.T


def attention(q, k, v, scale):
    return functional.scaled_dot_product_attention(
        q, k, v, is_causal=True, scale=scale, enable_gqa=True
    )


# Each pipeline that has a gradient: the same in PyTorch, and its operands' shapes or values.
TRAINED = {
    "layer_norm": (
        lambda x, gain, bias, eps: functional.layer_norm(x, gain.shape, gain, bias, eps),
        [(3, 37, 200), (200,), (200,), EPS],
    ),
    "rms_norm": (rms_norm, [(111, 1024), (1024,), EPS]),
    "softmax": (lambda x: x.softmax(-1), [(40, 1003)]),
    "swiglu": (lambda gate, up: functional.silu(gate) * up, [(33, 70), (33, 70)]),
    "cross_entropy": (
        lambda logits, target: functional.cross_entropy(logits, target, reduction="none"),
        [(5, 5003), torch.tensor([0, -100, 5002, 7, 7])],
    ),
    "mlp": (mlp, [(2, 70, 64), (64,), (136, 64), (136, 64), (64, 136), EPS]),
    "causal_attention": (attention, [(2, 4, 150, 64), (2, 2, 150, 64), (2, 2, 150, 64), 0.125]),
}


def operands(name, dtype=torch.float32):
    torch.manual_seed(1)

    def made(given):
        if isinstance(given, tuple):
            scale = 0.2 if name == "mlp" and len(given) == 2 else 1
            return (scale * torch.randn(given)).to(DEVICE, dtype).requires_grad_()
        return given.to(DEVICE) if torch.is_tensor(given) else given

    return [made(it) for it in TRAINED[name][1]]


# A pipeline of numbers alone is no operator.
OPERATORS = [it for it in kfuse.__all__ if "Arrays:" in getattr(kfuse, it).__doc__]
ADAMW = 0.1, 0.9, 0.99, 1e-8, 0.1, 1.0, 3.0


def optimizer_state():
    torch.manual_seed(1)
    return [[torch.rand(it, device=DEVICE) for it in [(5, 3), (7,), (40, 50)]] for _ in range(4)]


def shapes(*groups):
    return {name: shape for names, shape in groups for name in names.split()}


PROJECTED = (
    ("x", (1, 2, 32)),
    ("gain", (32,)),
    ("cosine sine", (1, 2, 4)),
    ("start", (1,)),
    ("queries cache", (1, 2, 4)),
)
CODES, RANGES = (32, 16), (32, 2)
# For the pipelines that no one shape for all their tensors suits.
OWN_SHAPES = {
    "add_heads": shapes(("x", (1, 2, 4)), ("found", (1, 2, 2, 2)), ("w", (4, 4))),
    "add_heads_int4": shapes(
        ("x", (1, 2, 32)), ("found", (1, 1, 2, 32)), ("w", CODES), ("ranges", RANGES)
    ),
    "conv_bn_add": {"residual": (4, 3, 3, 4)},
    "conv_bn_add_relu": {"residual": (4, 3, 3, 4)},
    "embedding_backward": {"index": (4,)},
    "group_norm_silu": shapes(("gain bias", (4,))),
    "linear_int4": shapes(("x", (2, 128)), ("codes", (4, 64)), ("scale", (4, 1))),
    "mlp_int4": shapes(
        ("x", (2, 32)),
        ("gain", (32,)),
        ("gate up down", CODES),
        ("gate_ranges up_ranges down_ranges", RANGES),
    ),
    "project": shapes(*PROJECTED, ("firsts seconds", (4, 32))),
    "project_int4": shapes(
        *PROJECTED, ("firsts seconds", (4, 16)), ("first_ranges second_ranges", (4, 2))
    ),
}


def fitting_operands(name):
    """Small operands that the pipeline takes, from the types and extents that its documentation gives."""
    function, failure = getattr(kfuse, name), None
    described = re.findall(r"^ +(\w+): (\w+)(?: of (\w+))?", function.__doc__, re.MULTILINE)
    arrays = {operand: (extent, dtype) for operand, extent, dtype in described}

    def made(parameter, full, precision):
        if parameter.name not in arrays:
            return {"float": 0.5, "int": 1, "bool": True}[parameter.annotation]
        extent, dtype = arrays[parameter.name]
        usual = {"Tensor": full, "PerRow": full[:-1], "PerColumn": full[-1:], "Scalar": ()}[extent]
        shape = OWN_SHAPES.get(name, {}).get(parameter.name, usual)
        return (0.25 + 0.5 * torch.rand(shape)).to(DEVICE, getattr(torch, dtype or precision))

    parameters = inspect.signature(function).parameters.values()
    for precision in ("float32", "bfloat16", "float16", "float64"):
        for full in [(4,) * 2, (4,) * 3, (4,) * 4]:
            try:
                function(*(given := [made(it, full, precision) for it in parameters]))
                return given
            except (TypeError, ValueError) as cause:
                failure = cause if isinstance(cause, ValueError) or not failure else failure
    raise failure


def is_trained(operand):
    return torch.is_tensor(operand) and operand.requires_grad


def with_gradients(function, given):
    out = function(*given)
    grad = torch.arange(out.numel(), device=DEVICE).sin().bfloat16().view(out.shape).to(out.dtype)
    return [out, *torch.autograd.grad(out, list(filter(is_trained, given)), grad)]


def train_in_parallel(rank, meeting):
    class Norm(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.gain = torch.nn.Parameter(torch.ones(8))

        def forward(self, x):
            return kfuse.rms_norm(x, self.gain, EPS)

    torch.distributed.init_process_group("gloo", f"file://{meeting}", rank=rank, world_size=2)
    model, batches = torch.nn.parallel.DistributedDataParallel(Norm()), torch.arange(48.0).sin()
    model(batches.view(2, 3, 8)[rank]).sum().backward()
    expected = rms_norm(batches.view(6, 8), torch.ones(8), EPS).sum(0) / 2
    torch.testing.assert_close(model.module.gain.grad, expected)
    torch.distributed.destroy_process_group()


class InPyTorch(unittest.TestCase):
    def test_gradients_are_as_close_to_f64_as_autograds_and_the_same_on_every_run(self):
        for name, (plain, _) in TRAINED.items():
            for dtype in (torch.float32, torch.float16, torch.bfloat16):
                given = operands(name, dtype)
                wide = [it.double() if is_trained(it) else it for it in given]
                runs = [(getattr(kfuse, name), given)] * 2 + [(plain, given), (plain, wide)]
                for at, found in enumerate(zip(*(with_gradients(*run) for run in runs))):
                    with self.subTest(name=name, dtype=dtype, result=at):
                        ours, again, theirs, exact = (it.double() for it in found)
                        self.assertTrue(torch.equal(ours, again))
                        least = torch.finfo(dtype).eps * exact.norm()
                        self.assertLess((ours - exact).norm(), 2 * (theirs - exact).norm() + least)

    def test_every_operator_passes_opcheck(self):
        cases = {name: fitting_operands(name) for name in OPERATORS}
        for name, given in (cases | {name: operands(name) for name in TRAINED}).items():
            # The test of the schema compares operands, which PyTorch cannot do in FP8.
            others = "test_autograd_registration", "test_faketensor", "test_aot_dispatch_dynamic"
            options = {"test_utils": others} if name == "linear_fp8" else {}
            with self.subTest(name=name):
                torch.library.opcheck(
                    getattr(torch.ops.kfuse, name).default, tuple(given), **options
                )
        torch.library.opcheck(torch.ops.kfuse.adamw_step.lists, (*optimizer_state(), *ADAMW))

    def test_lists_give_the_bits_of_their_members_joined(self):
        lists, again = optimizer_state(), optimizer_state()
        joined = [torch.cat([it.flatten() for it in members]) for members in lists]
        norms = [kfuse.adamw_step(*it, *ADAMW) for it in (joined, lists)]
        norms.append(torch.compile(kfuse.adamw_step, fullgraph=True)(*again, *ADAMW))
        for members in (lists[0], again[0]):
            self.assertTrue(torch.equal(torch.cat([it.flatten() for it in members]), joined[0]))
        self.assertEqual(len({float(it) for it in norms}), 1)

    def test_a_write_is_seen_by_autograd(self):
        lists, x = optimizer_state(), torch.ones(7, device=DEVICE, requires_grad=True)
        loss = (x * lists[0][1]).sum()
        kfuse.adamw_step(*lists, *ADAMW)
        with self.assertRaisesRegex(RuntimeError, "modified by an inplace operation"):
            loss.backward()

    def test_a_wrong_list_is_named(self):
        weights, m, v, grads = optimizer_state()
        for kind, words, *given in [
            (TypeError, "`m` must be a list", weights, m[0], v, grads),
            (TypeError, "`weight` must be a list that is not empty", [], [], [], []),
            (TypeError, "`grad` must be a tensor, and is NoneType", weights, m, v, [None] * 3),
            (TypeError, "`v` holds f64", weights, m, [*v[:2], v[2].double()], grads),
            (ValueError, "`m` is on meta", weights, [*m[:2], m[2].to("meta")], v, grads),
            (ValueError, "`grad` has 2 members", weights, m, v, grads[:2]),
            (ValueError, "`v` is written, and overlaps `m`", weights, m, m, grads),
        ]:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                kfuse.adamw_step(*given, *ADAMW)

    def test_they_compile_into_one_graph(self):
        def both(x, gain, eps):
            return kfuse.softmax(2 * kfuse.rms_norm(x, gain, eps=eps))

        given = operands("rms_norm")
        compiled = with_gradients(torch.compile(both, fullgraph=True), given)
        torch.testing.assert_close(compiled, with_gradients(both, given), rtol=0, atol=0)

    def test_kept_stages_are_saved_and_change_no_bit(self):
        given = operands("mlp")
        out = kfuse.mlp(*given)
        self.assertEqual([it.shape for it in out.grad_fn.saved_tensors[5:]], [(2, 70, 136)] * 2)
        recomputed = with_gradients(torch.ops.kfuse.mlp, given)
        for function in (kfuse.mlp, torch.compile(kfuse.mlp, fullgraph=True)):
            torch.testing.assert_close(with_gradients(function, given), recomputed, rtol=0, atol=0)
        torch.library.opcheck(torch.ops.kfuse.mlp_keep.default, tuple(given))

    def test_two_processes_average_their_gradients(self):
        with tempfile.TemporaryDirectory() as folder:
            torch.multiprocessing.spawn(train_in_parallel, (f"{folder}/meeting",), nprocs=2)

    def test_an_operand_with_no_gradient_is_not_left_untrained(self):
        x = torch.ones(2, 3, device=DEVICE, requires_grad=True)
        with self.assertRaisesRegex(RuntimeError, "autograd"):
            kfuse.row_sums(x).sum().backward()
        with self.assertRaisesRegex(TypeError, "`eps` must be a number"):
            kfuse.rms_norm(x, x[0], x[0, 0])
        with self.assertRaisesRegex(ValueError, "`weight` requires a gradient"):
            kfuse.adam_step(x * 2, *torch.ones(3, 2, 3, device=DEVICE), *[0.5] * 5)
        with self.assertRaisesRegex(ValueError, "no forward mode"):
            torch.func.jvp(kfuse.softmax, (x.detach(),), (x.detach(),))

    def test_the_manuals_examples_run(self):
        here = Path(__file__).parent
        page = next(it for it in (here / "python.md", here / "../docs/python.md") if it.exists())
        examples = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
        self.assertEqual(len(examples), 4)
        for example in examples:
            exec(example, {})

    @on_a_gpu
    def test_a_side_stream_and_a_graph_give_the_same_bits(self):
        given, side = operands("mlp", torch.bfloat16), torch.cuda.Stream()
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)
            given[0] = (given[0].detach() * 2).requires_grad_()
            aside = [it.detach() for it in with_gradients(kfuse.mlp, given)]
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph(), stream=side):
            captured = with_gradients(kfuse.mlp, given)
        for _ in range(2):
            graph.replay()
        torch.cuda.synchronize()
        expected = with_gradients(kfuse.mlp, given)
        torch.testing.assert_close([aside, captured], [expected] * 2, rtol=0, atol=0)

    @on_a_gpu
    def test_a_graph_replays_a_call_on_lists(self):
        captured, plain = optimizer_state(), optimizer_state()
        kfuse.adamw_step(*optimizer_state(), *ADAMW)
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            kfuse.adamw_step(*captured, *ADAMW)
        for _ in range(2):
            kfuse.adamw_step(*plain, *ADAMW)
            graph.replay()
        torch.testing.assert_close(captured, plain, rtol=0, atol=0)

    @on_a_gpu
    def test_a_stray_index_is_reported_once_its_work_has_finished(self):
        kfuse.cross_entropy(torch.ones(2, 4, device="cuda"), torch.tensor([1, 4], device="cuda"))
        torch.cuda.synchronize()
        with self.assertRaisesRegex(RuntimeError, "index for `logits`"):
            kfuse.check_indices()
        kfuse.check_indices()

    @on_a_gpu
    def test_an_operand_on_another_device_is_named(self):
        with self.assertRaisesRegex(ValueError, "`gain` is on the CPU"):
            kfuse.rms_norm(torch.ones(2, 4, device="cuda"), torch.ones(4), EPS)


class OnArrays(unittest.TestCase):
    x, gain = numpy.arange(24, dtype="float32").reshape(4, 6), numpy.ones(6, "float32")

    def assert_sums(self, found, x):
        numpy.testing.assert_array_equal(found, x.sum(-1))

    def test_any_view_is_read_where_it_lies(self):
        shared = numpy.broadcast_to(self.gain, (3, 6))
        for view in (self.x, self.x.T, self.x[1:, ::2], shared, self.x[:0], self.x[2]):
            self.assert_sums(kfuse.row_sums(view), view)

    def test_several_results_are_a_tuple_and_operands_go_by_name(self):
        values, indices = kfuse.top_k(k=2, x=self.x.astype("float16"))
        self.assertEqual((values.dtype, values[0].tolist()), ("float16", [5, 4]))
        self.assertEqual((indices.dtype, indices[3].tolist()), ("int64", [5, 4]))

    def test_a_written_operand_changes_in_place_unless_that_is_unsafe(self):
        adam = inspect.signature(kfuse.adam_step).parameters.values()
        given = {it.name: self.x + 1 if it.annotation == "Array" else 0.5 for it in adam}
        written = re.search(r"(\w+): Tensor[^\n]*overwritten", kfuse.adam_step.__doc__)[1]
        frozen = numpy.broadcast_to(given[written], (4, 6))
        for change, words in [({written: frozen}, "read-only"), ({"grad": frozen}, "overlaps")]:
            with self.assertRaisesRegex(ValueError, f"`{written}` is.*{words}"):
                kfuse.adam_step(**given | change)
        numpy.testing.assert_array_equal(given[written], self.x + 1)
        self.assertIsNone(kfuse.adam_step(**given))
        self.assertTrue((given[written] != self.x + 1).all())

    def test_lists_of_arrays_change_in_place(self):
        lists = [[self.x + 1, self.gain.copy()] for _ in range(4)]
        self.assertAlmostEqual(float(kfuse.adamw_step(*lists, *ADAMW)), (4900 + 6) ** 0.5, 4)
        self.assertTrue((lists[0][1] < 1).all())

    def test_a_wrong_operand_is_named(self):
        x, gain, norm = self.x, self.gain, kfuse.rms_norm
        askew = numpy.frombuffer(bytearray(25), "float32", offset=1)
        for kind, words, function, *given in [
            (TypeError, "`x` holds f64", norm, x.astype(float), gain, EPS),
            (TypeError, "`gain` holds f16", norm, x, gain.astype("float16"), EPS),
            (TypeError, "`x` must be an array", norm, [1.0], gain, EPS),
            (TypeError, "`gain` must be an array", norm, x, torch.ones(6), EPS),
            (TypeError, "`gain` must be a tensor", norm, torch.ones(6), gain, EPS),
            (TypeError, "`gain` cannot be shared", norm, x, gain.astype(">f4"), EPS),
            (TypeError, "`eps` must be a number", norm, x, gain, "small"),
            (TypeError, "takes x, gain, eps", norm, x, gain),
            (TypeError, "`k` must be a number that fits u32", kfuse.top_k, x, -1),
            (ValueError, r"`gain` has shape \[5\]", norm, x, gain[1:], EPS),
            (ValueError, "`x` has a negative stride", norm, x[::-1], gain, EPS),
            (ValueError, "`gain`.*not aligned", norm, x, askew, EPS),
            (ValueError, "`x` is too large", norm, x.reshape((1,) * 8 + x.shape), gain, EPS),
            (RuntimeError, "index for `logits`", kfuse.cross_entropy, x, numpy.full(4, 6)),
        ]:
            with self.subTest(words), self.assertRaisesRegex(kind, words):
                function(*given)

    def test_a_stray_index_is_raised_in_its_own_thread(self):
        def fails(target):
            try:
                kfuse.cross_entropy(self.x, numpy.full(4, target))
            except RuntimeError:
                return True
            return False

        with ThreadPoolExecutor(4) as threads:
            self.assertEqual(list(threads.map(fails, [0, 6] * 500)), [False, True] * 500)

    def test_a_forked_process_can_call(self):
        x = numpy.ones((512, 4096), "float32")
        self.assert_sums(kfuse.row_sums(x), x)
        with multiprocessing.get_context("fork").Pool(1) as child:
            self.assert_sums(child.apply_async(kfuse.row_sums, (x,)).get(60), x)

    def test_functions_are_typed_and_documented(self):
        self.assertRegex(kfuse.layer_norm.__doc__, "(?s)mean 0.*gain: PerColumn.*for x, gain, bias")
        stubs = {it.name: it for it in ast.parse(kfuse.type_stubs()).body if hasattr(it, "name")}
        self.assertEqual(ast.unparse(stubs["top_k"].args), "x: 'Array', k: 'int'")

    @with_library("jax")
    def test_jax(self):
        import jax

        # Each result must have memory of its own, so all are made before any is read.
        given = (self.x, self.x[1], self.x[2])
        for x, found in zip(given, [kfuse.row_sums(jax.numpy.asarray(it)) for it in given]):
            self.assertIsInstance(found, jax.Array)
            self.assert_sums(found, x)

    @on_a_gpu
    @with_library("cupy")
    def test_cupy(self):
        import cupy

        with cupy.cuda.Stream(non_blocking=True):
            self.assert_sums(kfuse.row_sums(cupy.asarray(self.x).T).get(), self.x.T)


if __name__ == "__main__":
    unittest.main()
