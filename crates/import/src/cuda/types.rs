//! The types that C and CUDA define.

/// Each scalar type's spellings, the Rust type that holds it, and its size.
const SCALARS: &[(&[&str], &str, i64)] = &[
    (&["float"], "f32", 4),
    (&["double"], "f64", 8),
    (&["half", "__half"], "f16", 2),
    (&["nv_bfloat16", "__nv_bfloat16"], "bf16", 2),
    (&["bool"], "bool", 1),
    (&["unsigned char", "uint8_t", "uchar"], "u8", 1),
    (&["char", "signed char", "int8_t"], "i8", 1),
    (&["unsigned short", "uint16_t", "ushort"], "u16", 2),
    (&["short", "int16_t"], "i16", 2),
    (&["int", "int32_t", "signed", "signed int"], "i32", 4),
    (&["unsigned", "unsigned int", "uint32_t", "uint"], "u32", 4),
    (
        &[
            "long",
            "long int",
            "long long",
            "long long int",
            "int64_t",
            "ptrdiff_t",
            "longlong",
            "isize",
        ],
        "i64",
        8,
    ),
    (
        &[
            "unsigned long",
            "unsigned long long",
            "unsigned long long int",
            "uint64_t",
            "size_t",
            "ulong",
            "usize",
        ],
        "u64",
        8,
    ),
];

/// The Rust name and the size of a scalar type of either language.
pub(crate) fn scalar(name: &str) -> Option<(&'static str, i64)> {
    let name = name.trim_start_matches("std::");
    let found =
        SCALARS.iter().find(|(spellings, rust, _)| spellings.contains(&name) || *rust == name);
    found.map(|&(_, rust, size)| (rust, size))
}

/// The scalar type and the count of a vector such as `float4`. A scalar has one.
pub(crate) fn lanes(name: &str) -> Option<(&str, i64)> {
    let vector = || {
        let count = name.chars().last()?.to_digit(5).filter(|&count| count > 0)?;
        let element = &name[..name.len() - 1];
        scalar(element).map(|_| (element, i64::from(count)))
    };
    scalar(name).map(|_| (name, 1)).or_else(vector)
}

pub(crate) fn size(name: &str) -> Option<i64> {
    let (element, count) = lanes(name)?;
    Some(scalar(element)?.1 * count)
}

pub(crate) fn is_float(name: &str) -> bool {
    scalar(name).is_some_and(|(rust, _)| rust.contains('f'))
}

pub(crate) fn is_builtin(name: &str) -> bool {
    lanes(name).is_some() || name == "void"
}
