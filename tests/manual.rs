//! The manual's code, compiled and run as doctests.

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/pipelines.md")]
struct Pipelines;

#[cfg(doctest)]
#[doc = include_str!("../docs/kernels.md")]
struct Kernels;

#[cfg(doctest)]
#[doc = include_str!("../docs/testing.md")]
struct Testing;

#[cfg(doctest)]
#[doc = include_str!("../docs/products.md")]
struct Products;

#[cfg(doctest)]
#[doc = include_str!("../docs/attention.md")]
struct Attention;

#[cfg(doctest)]
#[doc = include_str!("../docs/low-precision.md")]
struct LowPrecision;

#[cfg(doctest)]
#[doc = include_str!("../docs/embedding.md")]
struct Embedding;

#[cfg(doctest)]
#[doc = include_str!("../docs/shapes.md")]
struct Shapes;

#[cfg(doctest)]
#[doc = include_str!("../docs/operations.md")]
struct Operations;

#[cfg(doctest)]
#[doc = include_str!("../docs/gradients.md")]
struct Gradients;
