//! A warp's tensor core instructions. The whole warp must reach each.

use core::arch::asm;

/// Turing's tensor cores have no bf16.
#[inline(always)]
pub(crate) const fn has_mma(is_bf16: bool) -> bool {
    cfg!(kfuse_sm80) || !is_bf16
}

/// Loads four 8×8 matrices of 16-bit elements. Each lane gives the shared address of one row.
///
/// # Safety
/// The whole warp is here, and each `row` is 16 aligned bytes that no thread is writing.
#[inline(always)]
pub(crate) unsafe fn load_four(row: u64) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: the caller brings the whole warp, and each lane's `row` is 16 aligned shared bytes.
    unsafe {
        asm!(
            "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) row as u32,
            options(nostack)
        );
    }
    [a, b, c, d]
}

/// As [`load_four`], but each matrix comes transposed.
#[inline(always)]
pub(crate) unsafe fn load_four_transposed(row: u64) -> [u32; 4] {
    let (a, b, c, d);
    // SAFETY: the caller brings the whole warp, and each lane's `row` is 16 aligned shared bytes.
    unsafe {
        asm!(
            "ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {{{}, {}, {}, {}}}, [{}];",
            out(reg32) a, out(reg32) b, out(reg32) c, out(reg32) d, in(reg32) row as u32,
            options(nostack)
        );
    }
    [a, b, c, d]
}

/// `sums` plus the product of 16×16 `rows` and 16×8 `columns`.
#[inline(always)]
pub(crate) unsafe fn multiply_add(
    is_bf16: bool,
    rows: [u32; 4],
    columns: [u32; 2],
    mut sums: [f32; 4],
) -> [f32; 4] {
    macro_rules! mma {
        ($($template:literal),*) => {
            asm!(
                $($template),*,
                inout(reg32) sums[0], inout(reg32) sums[1], inout(reg32) sums[2], inout(reg32) sums[3],
                in(reg32) rows[0], in(reg32) rows[1], in(reg32) rows[2], in(reg32) rows[3],
                in(reg32) columns[0], in(reg32) columns[1], options(nomem, nostack)
            )
        };
    }
    // SAFETY: the caller brings the whole warp, and the instructions touch registers only.
    unsafe {
        match (cfg!(kfuse_sm80), is_bf16) {
            (true, true) => mma!(
                "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};"
            ),
            (true, false) => mma!(
                "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {{{0}, {1}, {2}, {3}}}, {{{4}, {5}, {6}, {7}}}, {{{8}, {9}}}, {{{0}, {1}, {2}, {3}}};"
            ),
            // The first result must not overwrite the second instruction's operands.
            (false, _) => mma!(
                "{{ .reg .f32 s<4>;",
                "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{s0, s1, s2, s3}}, {{{4}, {5}}}, {{{8}}}, {{{0}, {1}, {2}, {3}}};",
                "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {{{0}, {1}, {2}, {3}}}, {{{6}, {7}}}, {{{9}}}, {{s0, s1, s2, s3}}; }}"
            ),
        }
    }
    sums
}
