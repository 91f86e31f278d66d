//! The PTX that brings an entry's parameters into the constant cache.
//!
//! Rust cannot say this: a parameter that is indexed at run time is first copied to the stack.

/// The constant cache's line.
const LINE: usize = 64;
/// Past this, a kernel has so many operands that a miss no longer shows.
const MOST_BYTES: usize = 1024;
/// Later blocks find the lines in their multiprocessor already.
const FIRST_BLOCKS: usize = 1024;

/// Reads a word from each line of the first parameter of `entry`, if that is a struct.
///
/// `%tid.z` is 0, which `ptxas` cannot know. So the loads stay, they overlap, and the event that
/// uses them never fires. A branch on their values would cost the kernel its uniform registers.
pub(crate) fn fetch(entry: &str) -> Option<String> {
    let (before, after) = entry.split_once('[')?;
    let name = before.split_once(".entry")?.1.rsplit(' ').next()?;
    let bytes = after.split(']').next()?.parse::<usize>().ok()?.min(MOST_BYTES);
    let offsets = (0..bytes).step_by(LINE).chain([bytes.checked_sub(4)?]);
    let loads: String = offsets
        .map(|at| format!(" ld.param.b32 word, [base+{at}]; or.b32 bits, bits, word;"))
        .collect();
    Some(format!(
        "\t{{ .reg .pred p; .reg .b32 zero, word, bits; .reg .b64 base, skip; mov.u32 word, %ctaid.x; \
         setp.ge.u32 p, word, {FIRST_BLOCKS}; @p bra.uni fetched; mov.u32 zero, %tid.z; mov.b32 bits, 0; \
         cvt.u64.u32 skip, zero; mov.b64 base, {name}; add.s64 base, base, skip;{loads} \
         and.b32 bits, bits, zero; setp.ne.u32 p, bits, 0; @p pmevent 0; fetched: }}\n"
    ))
}

#[cfg(test)]
mod tests {
    use super::fetch;

    fn offsets(bytes: usize) -> Vec<usize> {
        let entry =
            format!(".visible .entry k(\n\t.param .align 8 .b8 k_param_0[{bytes}]\n)\n{{\n");
        let code = fetch(&entry).unwrap();
        assert!(code.contains("mov.b64 base, k_param_0;"));
        code.split("[base+")
            .skip(1)
            .map(|it| it.split(']').next().unwrap().parse().unwrap())
            .collect()
    }

    #[test]
    fn every_line_is_read_wherever_it_starts_and_nothing_past_the_end() {
        assert_eq!(offsets(136), [0, 64, 128, 132]);
        assert_eq!(offsets(128), [0, 64, 124]);
        assert_eq!(offsets(4000).last(), Some(&1020));
    }

    #[test]
    fn only_an_entry_with_a_struct_has_anything_to_fetch() {
        assert_eq!(fetch(".func f(\n\t.param .align 8 .b8 f_param_0[16]\n)\n{\n"), None);
        assert_eq!(fetch(".visible .entry k()\n{\n\tld.global.b32 %r1, [%rd1];\n"), None);
    }
}
