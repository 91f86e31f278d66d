//! Printing from a kernel. A GPU's text appears when the host next waits for it.

use core::fmt::Arguments;

#[cfg(target_arch = "nvptx64")]
unsafe extern "C" {
    fn vprintf(format: *const u8, arguments: *const *const u8) -> i32;
    fn __assertfail(text: *const u8, file: *const u8, line: u32, function: *const u8, unit: usize);
}

#[cfg(target_arch = "nvptx64")]
#[doc(hidden)]
pub fn print(text: Arguments) {
    // SAFETY: both strings end in NUL, and the format takes one string.
    unsafe {
        vprintf(c"%s".as_ptr().cast(), &alloc::format!("{text}\0").as_ptr());
    }
}

#[doc(hidden)]
#[cold]
#[cfg_attr(not(target_arch = "nvptx64"), track_caller, allow(unused_variables))]
pub fn fail(text: Arguments, file: &str, line: u32) -> ! {
    // SAFETY: the three strings end in NUL.
    #[cfg(target_arch = "nvptx64")]
    unsafe {
        let (text, file) = (alloc::format!("{text}\0"), alloc::format!("{file}\0"));
        __assertfail(text.as_ptr(), file.as_ptr(), line, c"".as_ptr().cast(), 1);
    }
    panic!("{text}")
}

/// Prints formatted text on the host's standard output.
#[cfg(target_arch = "nvptx64")]
#[macro_export]
macro_rules! print {
    ($($text:tt)*) => {
        $crate::io::print(::core::format_args!($($text)*))
    };
}

/// The same, and ends the line.
#[cfg(target_arch = "nvptx64")]
#[macro_export]
macro_rules! println {
    () => {
        $crate::print!("\n")
    };
    ($($text:tt)*) => {
        $crate::print!("{}\n", ::core::format_args!($($text)*))
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __compare {
    ($left:expr, $relation:tt, $right:expr) => {
        match (&$left, &$right) {
            (left, right) if *left $relation *right => {}
            (left, right) => $crate::io::fail(
                ::core::format_args!(
                    "{} {} {}, with {left:?} and {right:?}",
                    ::core::stringify!($left),
                    ::core::stringify!($relation),
                    ::core::stringify!($right),
                    left = left,
                    right = right,
                ),
                ::core::file!(),
                ::core::line!(),
            ),
        }
    };
}

/// Fails the launch, and prints both values, unless they are equal.
#[macro_export]
macro_rules! assert_eq {
    ($left:expr, $right:expr $(,)?) => {
        $crate::__compare!($left, ==, $right)
    };
}

/// Fails the launch, and prints both values, if they are equal.
#[macro_export]
macro_rules! assert_ne {
    ($left:expr, $right:expr $(,)?) => {
        $crate::__compare!($left, !=, $right)
    };
}
