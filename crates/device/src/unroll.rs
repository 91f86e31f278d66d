//! Loops that are certain to unroll on the GPU, where a rolled one puts its arrays on the stack.

/// Runs `$body` for each `$index` below the constant `$count`, which is at most 16.
#[cfg(target_arch = "nvptx64")]
macro_rules! unroll {
    ($index:ident in $count:expr => $body:expr) => {
        $crate::unroll::repeat::<{ $count }>(
            #[inline(always)]
            |$index| {
                $body;
            },
        )
    };
}

#[cfg(not(target_arch = "nvptx64"))]
macro_rules! unroll {
    ($index:ident in $count:expr => $body:expr) => {
        // An opaque count keeps the emulator's copy of each kernel small.
        for $index in 0..core::hint::black_box($count) {
            $body;
        }
    };
}

pub(crate) use unroll;

#[cfg(target_arch = "nvptx64")]
#[inline(always)]
pub(crate) fn repeat<const COUNT: usize>(mut body: impl FnMut(usize)) {
    const { assert!(COUNT <= 16) };
    macro_rules! steps {
        ($($index:literal)*) => {
            $(if const { $index < COUNT } {
                body($index);
            })*
        };
    }
    steps!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// Folds the `terms` of a series in order. On the host the loop stays plain, so that it vectorises.
#[inline(always)]
pub(crate) fn series<const N: usize>(
    terms: [f64; N],
    first: f64,
    step: impl Fn(f64, f64) -> f64,
) -> f64 {
    let mut value = first;
    #[cfg(target_arch = "nvptx64")]
    unroll!(at in N => value = step(value, terms[at]));
    #[cfg(not(target_arch = "nvptx64"))]
    for term in terms {
        value = step(value, term);
    }
    value
}
