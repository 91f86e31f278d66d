"""What is raced: each operation, with its types and shapes."""

from dataclasses import dataclass


# What each length of a shape means, as in the catalogue's `sizes`.
_SIZES = {
    "group_norm_silu": "n h w groups each",
    "preprocess": "h w height width",
    "embedding_backward": "rows width count",
    "top_k": "rows k others",
    "sample": "rows k others",
    "asian_option": "paths steps",
    "moving_average": "rows columns length",
}


@dataclass(frozen=True)
class Case:
    """The names are those of `results.csv`."""

    op: str
    style: str
    precision: str
    shape: str

    @property
    def lengths(self) -> tuple[int, ...]:
        return tuple(int(length) for length in self.shape.split("x"))

    @property
    def sizes(self) -> dict[str, int]:
        """The lengths by name, for an operation of several shapes."""
        return dict(zip(_SIZES.get(self.op, "").split(), self.lengths))

    def __str__(self) -> str:
        return f"{self.op} {self.style} in {self.precision} at {self.shape}"


MODELS = {
    "resnet18": "resnet18",
    "resnet50": "resnet50",
    "mobilenet_v2": "mobilenetv2_100",
    "efficientnet_b0": "efficientnet_b0",
}

# Each list starts with a small shape, one that fits in the cache, and a large one.
_FLAT = "1024 1024000 102400000"
_MATRIX = "4x256 1024x1024 16384x4096"
_ROWS = f"{_MATRIX} 524288x128 2048x32768 512x131072 1336x50257"
_VOCABULARIES = "4x256 1024x1024 4096x50257 2048x128256"

# Operations, style, precisions, shapes.
_MATRICES = [
    ("add fma scaled_add_relu dot add_scale", "tuned", "f32 f16", _FLAT),
    ("swiglu bias_relu bias_gelu standardize masked_softmax", "tuned", "bf16", _MATRIX),
    ("log_sum_exp row_sums add_rms_norm rms_norm_backward", "tuned", "bf16", _MATRIX),
    ("adam_step portfolio_value", "tuned", "f32", _MATRIX),
    ("softmax layer_norm rms_norm", "tuned", "bf16", _ROWS),
    ("batch_norm_relu", "tuned", "bf16", "4x256 4096x256 262144x256"),
    ("rope", "tuned", "bf16", "1x8x128 256x32x128 16384x32x128"),
    ("cross_entropy argmax", "tuned", "bf16", _VOCABULARIES),
    ("edges", "tuned", "f32", "32x32 1024x1024 8192x8192"),
    ("linear_relu", "tuned", "f16", "16x4096x4096 256x1024x1024 4096x4096x4096"),
    ("linear_relu", "tuned", "f32", "4096x4096x4096"),
    ("linear_gelu_residual", "tuned", "f16", "16x256x256 256x1024x1024 16384x1024x1024"),
    ("expected_loss", "tuned", "f16", "64x64x64 1024x512x1024 65536x512x1024"),
    ("mlp", "tuned", "bf16", "1x576x1536 16x2048x8192 2048x2048x8192"),
    ("batched_matmul", "tuned", "bf16", "8x64x64x64 64x512x64x512 8x2048x2048x2048"),
    ("group_norm_silu", "tuned", "f16", "1x8x8x32x4 2x32x32x32x10 8x256x256x32x8"),
    ("channel_softmax", "tuned", "f16", "1x21x8x8 1x21x256x256 8x21x512x512"),
    ("transpose_add", "tuned", "f32", "32x32 1024x1024 8192x8192"),
    ("preprocess", "tuned", "f16", "48x64x32x32 480x640x224x224 1080x1920x640x640"),
    ("cumsum", "tuned", "f32", f"{_MATRIX} 102400000"),
    ("column_cumsum max_drawdown ewma histogram", "tuned", "f32", _MATRIX),
    ("embedding_backward", "tuned", "bf16", "16x64x100 1024x1024x50257 16384x1024x50257"),
    ("jacobi_step", "tuned", "f64", "8x8x8 100x100x100 512x512x512"),
    ("dropout_add_norm", "tuned", "bf16", _MATRIX),
    ("asian_option", "tuned", "f32", "4096x16 65536x64 1048576x256"),
    ("top_k sample", "tuned", "f32", "4x8x248 1x50x128206 256x50x128206"),
    ("attention causal_attention", "tuned", "bf16", "1x8x128x64 16x32x1024x64 4x16x4096x128"),
    ("alibi_attention capped_attention", "tuned", "bf16", "16x32x1024x64 4x16x4096x128"),
    ("windowed_attention", "tuned", "bf16", "16x32x1024x64x256 4x16x4096x128x1024"),
    ("linear_fp8 linear_int8", "tuned", "bf16", "32x4096x4096 4096x4096x4096"),
    ("linear_int4", "tuned", "bf16", "1x224x8192 16x224x8192"),
    ("layer_norm_backward", "tuned", "f32", "16384x1024"),
    ("jacobi_step_2d focal_loss local_range", "tuned", "f32", "4096x4096"),
    ("moving_average", "tuned", "f32", "4096x2520x20"),
    ("kl_divergence", "tuned", "f32", "2048x8192"),
    ("softmax_backward", "tuned", "bf16", "16384x2048"),
    ("adaptive_norm", "tuned", "bf16", "16x1024x1152"),
    ("quantize_int8", "tuned", "bf16", "8192x4096"),
    ("haversine", "tuned", "f32", "16777216"),
    ("channels_last", "tuned", "f16", "32x256x56x56"),
    ("embed_with_places", "tuned", "bf16", "16384x768x50257"),
    ("clip_outliers", "tuned", "f32", "131072x128"),
    ("compound", "tuned", "f32", "8192x2520"),
    ("capped_logits", "tuned", "bf16", "2048x1024x8192"),
    ("add fma scaled_add_relu", "baseline", "f32 f16", _FLAT),
    ("dot", "block", "f32 f16 mixed", _FLAT),
    # At the largest size one launch of these takes most of a second.
    ("dot", "atomic", "f32 f16 mixed", "1024 102400 1024000"),
    *((name, "tuned", "f32 f16", "1x224x224x3 32x224x224x3") for name in MODELS),
]


def groups(ops: list[str]) -> list[list[Case]]:
    """The cases of `ops`, or all, in groups that one command of kfuse's times."""
    found = [
        [
            Case(op, style, precision, shape)
            for op in names.split()
            if op in ops or not ops
            for precision in precisions.split()
            for shape in shapes.split()
        ]
        for names, style, precisions, shapes in _MATRICES
    ]
    return [group for group in found if group]
