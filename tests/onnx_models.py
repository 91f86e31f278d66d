"""The models of `onnx_agreement.py`: some written by hand, and seeded random ones."""

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

LAST = 2**63 - 1


class Model:
    """Builds a graph. Each operator is a method, and an array among its inputs becomes a weight."""

    def __init__(self, seed=0, opset=18):
        self.rng, self.opset = np.random.default_rng(seed), opset
        self.nodes, self.weights, self.inputs, self.feeds, self.outputs = [], [], [], {}, []

    def normal(self, *shape):
        return (self.rng.standard_normal(shape) / 2).astype(np.float32)

    def input(self, name, values, declared=None):
        element = helper.np_dtype_to_tensor_dtype(values.dtype)
        self.inputs.append(helper.make_tensor_value_info(name, element, declared or values.shape))
        self.feeds[name] = values
        return name

    def name(self, value):
        if isinstance(value, str):
            return value
        array = np.asarray(value, np.float32 if isinstance(value, float) else None)
        self.weights.append(numpy_helper.from_array(array, f"weight_{len(self.weights)}"))
        return self.weights[-1].name

    def __getattr__(self, operator):
        def add(*inputs, count=1, is_inner=False, **attributes):
            outputs = [f"{operator}_{len(self.nodes)}_{at}" for at in range(count)]
            if is_inner:
                outputs = [f"val_{len(self.nodes)}"]
            names = [self.name(it) for it in inputs]
            self.nodes.append(helper.make_node(operator, names, outputs, **attributes))
            return outputs if count > 1 else outputs[0]

        return add

    def proto(self, outputs=None):
        values = [helper.make_empty_tensor_value_info(it) for it in outputs or self.outputs]
        graph = helper.make_graph(self.nodes, "test", self.inputs, values, self.weights)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def expected(self, outputs=None):
        options = onnxruntime.SessionOptions()
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        options.log_severity_level, options.intra_op_num_threads = 4, 1
        session = onnxruntime.InferenceSession(self.proto(outputs).SerializeToString(), options)
        return session.run(None, self.feeds)


def images():
    m = Model()
    x = m.input("image", m.normal(2, 3, 13, 11), ["batch", 3, "height", "width"])
    x = m.Conv(x, m.normal(8, 3, 3, 3), m.normal(8), strides=[2, 1], pads=[1, 0, 2, 1])
    x = m.BatchNormalization(x, m.normal(8), m.normal(8), m.normal(8), abs(m.normal(8)) + 0.5)
    for _ in range(3):
        wide = m.HardSwish(m.Conv(x, m.normal(8, 1, 3, 3), m.normal(8), group=8, pads=[1] * 4))
        x = m.Add(x, m.Conv(m.Tanh(m.Conv(wide, m.normal(4, 8, 1, 1))), m.normal(8, 4, 1, 1)))
    groups = m.Reshape(x, [0, 2, -1])
    plain = m.InstanceNormalization(groups, np.ones(2, np.float32), np.zeros(2, np.float32))
    x = m.Mul(m.Reshape(plain, m.Shape(x)), m.normal(8, 1, 1))
    pooled = m.Flatten(m.GlobalAveragePool(m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])))
    m.outputs = [m.Softmax(x, axis=1), m.Gemm(pooled, m.normal(5, 8), m.normal(5), transB=1)]
    return m


def normed():
    """Instance norms with and without weights, and reductions over the channels among other axes."""
    m = Model()
    x = m.Conv(m.input("image", m.normal(2, 3, 9, 8), ["batch", 3, 9, 8]), m.normal(16, 3, 2, 2))
    ones = np.ones(16, np.float32)
    m.outputs = [m.InstanceNormalization(x, ones, it) for it in (0 * ones, m.normal(16))]
    m.outputs += [m.ReduceMean(x, [1, 2, 3]), m.ReduceLogSumExp(x, [1, 3])]
    return m


def rounded():
    """Named as PyTorch exports it; and what PyTorch computes for it in f16, on a GPU."""
    m = Model()
    x, weight, bias, gain = (
        m.normal(*it).astype(np.float16).astype(np.float32) for it in [(64, 8), (8, 32), [32], [32]]
    )
    y = m.Gemm(m.input("x", x), weight, bias)
    y = m.Reshape(m.Mul(m.Sigmoid(y), y), [0, 2, -1], is_inner=True)
    y = m.InstanceNormalization(y, np.ones(2, np.float32), np.zeros(2, np.float32), is_inner=True)
    y = m.Add(m.Mul(m.Reshape(y, [0, -1], is_inner=True), gain, is_inner=True), bias)
    m.outputs = [y, m.ReduceLogSumExp(y, [1])]

    def half(values):
        return values.astype(np.float16).astype(np.float64)

    y = half(half(x) @ weight + bias)
    y = half(half(1 / (1 + np.exp(-y))) * y).reshape(64, 2, 16)
    y = (y - half(y.mean(2, keepdims=True))) * half((y.var(2, keepdims=True) + 1e-5) ** -0.5)
    y = half(y.reshape(64, 32) * gain + bias)
    top = y.max(1, keepdims=True)
    total = half(half(np.exp(half(y - top))).sum(1, keepdims=True))
    return m, [y, half(half(np.log(total)) + top)]


def ordered():
    """Layers whose sums PyTorch orders; and its results for the first three, which show the order."""
    m = Model()

    def cancelling(channels, large, opposite):
        """Two taps of ones. An f32 sum loses each term between the large one and its opposite."""
        x, weight = np.ones((2, 1, channels, 2), np.float32)
        x[0][large], x[0][opposite] = 2**14, -(2**14)
        weight[0][large] = weight[0][opposite] = 2**14
        return m.input(f"cancelling_{channels}", x), weight

    m.outputs = [m.Conv(*cancelling(3, (0, 0), (0, 1))), m.Conv(*cancelling(64, (0, 0), (0, 1)))]
    x, weight = cancelling(2, (0, 0), (1, 0))
    m.outputs.append(m.ConvTranspose(x, weight.reshape(2, 1, 2)[..., ::-1], pads=[1, 1]))

    x = m.input("image", m.normal(2, 3, 7, 6), ["batch", 3, 7, 6])
    x = m.Conv(x, m.normal(40, 3, 3, 2), m.normal(40), pads=[2, 0, 1, 1], dilations=[2, 1])
    gain, bias, mean, variance = m.normal(4, 40)
    x = m.BatchNormalization(x, gain, bias, mean, variance**2 + 0.5)
    x = m.ConvTranspose(x, m.normal(40, 12, 3, 3), strides=[2, 1], pads=[1, 0, 0, 1])
    x = m.Conv(x, m.normal(8, 12, 3, 2), strides=[3, 2])
    for groups in (1, 12):
        rows = m.Reshape(m.Reshape(x, [0, 48, 2]), [0, groups, -1], is_inner=True)
        plain = np.ones(groups, np.float32), np.zeros(groups, np.float32)
        normed = m.InstanceNormalization(rows, *plain, is_inner=True)
        m.outputs.append(m.Reshape(normed, [0, 48, 2]))
    return m, [4, 95, 0]


def volumes():
    m = Model()
    x = m.input("volume", m.normal(2, 4, 3, 4, 5), ["batch", 4, 3, 4, 5])
    settings = {"strides": [2, 1, 3], "pads": [1, 0, 1, 0, 1, 1], "dilations": [1, 2, 2]}
    x = m.ConvTranspose(x, m.normal(4, 3, 3, 2, 2), m.normal(6), group=2, **settings)
    x = m.Conv(m.Mish(x), m.normal(2, 6, 2, 3, 1), pads=[1, 1, 0, 1, 1, 0], strides=[2, 1, 1])
    pool = {"kernel_shape": [2, 3, 2], "strides": [2, 2, 2], "pads": [0, 1, 0] * 2}
    m.outputs = [m.AveragePool(x, ceil_mode=1, **pool)]
    return m


def decoder():
    """Transposed convolutions that interleave their own phases, and pools that tile a dense axis."""
    m = Model()
    x = m.input("volume", m.normal(2, 3, 3, 4, 5), ["batch", 3, "depth", 4, 5])
    settings = {"strides": [2, 1, 3], "pads": [1, 0, 1, 0, 1, 2], "output_padding": [1, 0, 1]}
    x = m.ConvTranspose(x, m.normal(3, 8, 3, 2, 4), m.normal(8), **settings)
    x = m.Conv(m.Tanh(x), m.normal(4, 8, 2, 1, 3), dilations=[2, 1, 1])
    image = m.ConvTranspose(
        m.ReduceMean(x, [2], keepdims=0), m.normal(4, 8, 3, 3), strides=[2, 2], pads=[1] * 4
    )
    line = m.ConvTranspose(m.ReduceMax(image, [2], keepdims=0), m.normal(8, 1, 4), strides=[2])
    pooled = m.AveragePool(line, kernel_shape=[2], strides=[2])
    m.outputs = [m.Relu(image), pooled, m.MaxPool(line, kernel_shape=[4], strides=[4])]
    return m


def encoder():
    m = Model(opset=13)
    ids = m.input("input.1", m.rng.integers(-9, 9, (2, 5)), ["batch", "tokens"])
    mask = m.input("attention_mask", np.array([[1] * 5, [1, 1, 1, 0, 0]]), ["rows", "columns"])
    hidden = m.Mul(m.Sub(1.0, m.Cast(m.Unsqueeze(mask, [1, 2]), to=1)), -1e30)
    lengths = m.Slice(m.Shape(ids), [0], [2])
    positions = m.Slice(m.normal(7, 16), [0], m.Slice(lengths, [1], [2]), [0])
    x = m.Add(m.Gather(m.normal(9, 16), ids), positions)

    def heads(x, order):
        split = m.Reshape(m.MatMul(x, m.normal(16, 16)), m.Concat(lengths, [2, -1], axis=0))
        return m.Transpose(split, perm=order)

    for _ in range(2):
        centered = m.Sub(x, m.ReduceMean(x, axes=[-1]))
        spread = m.Sqrt(m.Add(m.ReduceMean(m.Pow(centered, 2.0), axes=[-1]), 1e-5))
        y = m.Mul(m.Div(centered, spread), m.normal(16))
        scores = m.Div(m.MatMul(heads(y, [0, 2, 1, 3]), heads(y, [0, 2, 3, 1])), 3.0)
        y = m.MatMul(m.Softmax(m.Add(scores, hidden)), heads(y, [0, 2, 1, 3]))
        y = m.MatMul(m.Reshape(m.Transpose(y, perm=[0, 2, 1, 3]), [0, 0, -1]), m.normal(16, 16))
        x = m.Add(x, m.Mul(m.Mul(y, m.Add(m.Erf(m.Div(y, 2**0.5)), 1.0)), 0.5))
    m.outputs = [x]
    return m


def masked():
    """Layers that share an input, and constant masks of which only the first three are plain."""
    m = Model()
    x = m.input("x", m.normal(2, 6, 8), ["batch", 6, 8])
    causal, lowest = np.tri(6, dtype=bool), float(np.finfo(np.float32).min)

    def heads(x, order=(0, 2, 1, 3)):
        return m.Transpose(m.Reshape(x, [0, 0, 2, -1]), perm=order)

    q = heads(m.Mul(m.Add(m.normal(8), m.MatMul(x, m.normal(8, 8))), 0.25))
    k = heads(m.MatMul(x, m.normal(8, 8)), (0, 2, 3, 1))
    v = heads(m.Add(m.MatMul(x, m.normal(8, 16)), m.normal(16)))
    scores, almost = m.MatMul(q, k), causal | (np.arange(36).reshape(6, 6) == 17)
    adjusted = [m.Where(causal, scores, lowest)]
    for seen in (causal, np.ones((6, 1), bool), almost, causal[:1], causal.T):
        adjusted.append(m.Add(scores, m.Where(seen, 0.0, lowest)))
    adjusted.append(m.Add(scores, m.Where(causal, 0.0, -1.0)))
    padding = m.input("padding", np.float32([lowest] * 2 + [0] * 4))
    adjusted.append(m.Where(causal, m.Add(scores, padding), lowest))
    m.outputs = [m.MatMul(m.Softmax(it), v) for it in adjusted]
    for weight in (0.044715, 0.05):
        cubic = m.Add(x, m.Mul(m.Pow(x, 3.0), weight))
        gate = m.Add(m.Tanh(m.Mul(cubic, (2 / np.pi) ** 0.5)), 1.0)
        m.outputs.append(m.Mul(m.Mul(x, 0.5), gate))
    for threshold in (20.0, 0.5):
        m.outputs.append(m.Mul(m.Tanh(m.Where(m.Greater(x, threshold), x, m.Softplus(x))), x))
    return m


def corners():
    """Reductions that are read as tensors, and slices whose bounds depend on an open length."""
    m = Model()
    x = m.input("x", m.normal(5, 4), ["rows", 4])
    sums = m.ReduceSum(x, [1])
    m.outputs = [
        m.MatMul(m.Expand(sums, m.Shape(x)), m.normal(4, 3)),
        *m.TopK(sums, [2], axis=0, count=2),
        m.Neg(m.Slice(x, [-3], [LAST], [0])),
        m.Neg(m.Slice(x, [1], [10**9], [0])),
        m.Pow(m.Where(m.Less(x, 0.0), 2.0, 3.0), 0.3),
    ]
    return m


def halves():
    """A root mean square in f16, whose squares overflow f16."""
    m = Model()
    x = m.input("x", (m.normal(3, 8) * 1000).astype(np.float16))
    wide = m.Cast(x, to=1)
    spread = m.Sqrt(m.ReduceMean(m.Mul(wide, wide), [1]))
    m.outputs = [m.Cast(m.Div(wide, spread), to=10)]
    return m


def random_step(m, x, shape, others):
    """One operator on `x`, with random settings. ONNX Runtime refuses those that do not fit."""
    rng, rank = m.rng, len(shape)

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def numbers(low, high, count):
        return [int(it) for it in rng.integers(low, high + 1, count)]

    axis, other, spatial = numbers(-rank, rank - 1, 1)[0], pick(*others), max(rank - 2, 1)
    axes = [int(it) for it in rng.permutation(rank)[: rng.integers(1, rank + 1)]]
    narrow = [pick(1, length) for length in shape[rng.integers(rank) :]]
    channels, filters = shape[min(1, rank - 1)], numbers(1, 3, spatial)
    groups = pick(1, *(it for it in range(1, channels + 1) if channels % it == 0))
    sweep = {"strides": numbers(1, 3, spatial), "pads": numbers(0, 1, 2 * spatial)}
    dilated = sweep | {"dilations": numbers(1, 2, spatial), "group": groups}
    sizes = [min(pair) for pair in zip(filters, shape[-spatial:], strict=True)]
    pool = sweep | {"kernel_shape": sizes, "ceil_mode": pick(0, 1)}
    reduction = pick(m.ReduceSum, m.ReduceMean, m.ReduceMax, m.ReduceLogSumExp, m.ReduceL2)
    steps = [
        lambda: pick(m.Tanh, m.Relu, m.Neg, m.Softplus, m.Elu, m.Identity)(x),
        lambda: pick(m.Add, m.Mul, m.Sub, m.Max)(x, other),
        lambda: pick(m.Add, m.Mul, m.Sub)(m.Sin(other), x),
        lambda: pick(m.Add, m.Mul, m.PRelu)(x, m.normal(*narrow)),
        lambda: m.Where(m.Less(m.normal(*narrow), 0.0), x, other),
        lambda: reduction(x, axes, keepdims=pick(0, 1, 1)),
        lambda: m.Sub(x, m.Tanh(reduction(x, pick([-1], axes)))),
        lambda: pick(m.Softmax, m.LogSoftmax)(x, axis=axis),
        lambda: m.LayerNormalization(x, m.normal(*shape[axis:]), axis=axis, epsilon=0.1),
        lambda: m.InstanceNormalization(x, m.normal(channels), m.normal(channels), epsilon=0.1),
        lambda: m.CumSum(x, axis, reverse=pick(0, 1), exclusive=pick(0, 1)),
        lambda: m.TopK(x, [pick(1, 2)], axis=axis, count=2)[0],
        lambda: m.Transpose(x, perm=[int(it) for it in rng.permutation(rank)]),
        lambda: m.Reshape(x, [0] * (axis % rank) + pick([-1], [2, -1], [-1, shape[-1]])),
        lambda: m.Reshape(x, m.Shape(other)),
        lambda: m.Unsqueeze(x, [axis]),
        lambda: m.Expand(x, m.Shape(other)),
        lambda: m.Slice(x, [pick(0, 1, -1, -2)], [pick(LAST, -1, 2)], [axis], [pick(1, 2)]),
        lambda: m.Slice(x, [pick(LAST, 1, -1, -2)], [pick(-LAST, 0)], [axis], [pick(-1, -2)]),
        lambda: m.Concat(x, other, axis=axis),
        lambda: m.Split(x, axis=axis, num_outputs=2, count=2)[pick(0, 1)],
        lambda: m.Gather(x, rng.integers(-2, 2, pick((), (3,), (2, 2))), axis=axis),
        lambda: m.Pad(x, numbers(0, 1, 2 * rank), mode=pick("constant", "edge", "reflect")),
        lambda: m.Tile(x, numbers(1, 2, rank)),
        lambda: m.Trilu(x, upper=pick(0, 1)),
        lambda: m.MatMul(x, m.normal(*pick((shape[-1], 3), (shape[-1],)))),
        lambda: m.MatMul(x, pick(other, m.Transpose(other))),
        lambda: m.Conv(x, m.normal(groups * pick(1, 2), channels // groups, *filters), **dilated),
        lambda: m.ConvTranspose(x, m.normal(channels, pick(1, 2), *filters), **dilated),
        lambda: m.MaxPool(x, **pool),
        lambda: m.AveragePool(x, count_include_pad=pick(0, 1), **pool),
        lambda: m.Resize(
            x, "", np.float32([1, 1, 2, pick(0.5, 3)]), mode=pick("nearest", "linear")
        ),
    ]
    return pick(*steps)()


def random(seed):
    m = Model(seed)
    shape = [int(it) for it in m.rng.choice([1, 2, 3, 4, 4, 6], m.rng.integers(2, 6))]
    shapes = {m.input("x", m.normal(*shape)): shape}
    # With half of the seeds, the first length is left open.
    if seed % 2 and shape[0] > 1:
        m.inputs[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    while len(shapes) < 9:
        known, count = list(shapes), len(m.nodes)
        x = m.rng.choice([it for it in known if shapes[it]][-2:])
        made = random_step(m, str(x), shapes[x], known)
        try:
            (values,) = m.expected([made])
        except Exception:
            values = np.zeros(0)
        if 0 < values.size < 5000 and values.ndim < 6 and np.abs(values).max() < 100:
            shapes[made] = list(values.shape)
        else:
            del m.nodes[count:]
    read = {name for node in m.nodes for name in node.input}
    m.outputs = [it for it in list(shapes)[1:] if it not in read or m.rng.random() < 0.1]
    return m
