//! The files in `cases`, each of which shows one idiom of C++ or Rust.

use std::path::Path;

use kfuse_import::Advice;

use crate::support::advise;

fn case(name: &str) -> Advice {
    advise(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases").join(name), None).unwrap()
}

#[test]
fn hidden_hazards_are_refused() {
    for (name, why) in [
        ("unguarded_before_reduction.cu", "only its own grid"),
        ("short_grid_before_reduction.cu", "only its own grid"),
        ("local_array_carried.cu", "carries `acc`"),
        ("one_thread_made_parallel.cu", "needs its own grid"),
        ("local_shadows_parameter.cu", "declares one name twice"),
        ("local_shadows_index.cu", "declares one name twice"),
        ("two_clones.rs", "overlap"),
        ("argument_reads_result.cu", "in between, at `maxof"),
        ("constructor_between.cu", "in between"),
        ("vector_copy_between.cu", "may use their data"),
        ("tensor_operator_between.cu", "may use their data"),
        ("managed_global_written.cu", "changes `c`"),
        ("managed_global_read.cu", "in between"),
        ("managed_global_as_argument.cu", "neighbour"),
        ("argument_getter.cu", "changes `g_lr`"),
        ("argument_reference.cu", "changes `s`"),
        ("argument_rand.cu", "may change something"),
        ("macro_redefined.cu", "`K` may mean"),
        ("macro_per_file", "needs `GAIN`"),
        ("namespace_hides.cu", "`G` may mean"),
        ("virtual_hook.cu", "`hook()`"),
        ("moved_between.rs", "let kept"),
        ("struct_of_pointers.cu", "not understood"),
    ] {
        let advice = case(name);
        assert!(
            advice.changed.is_empty() && advice.chains[0].reason.contains(why),
            "{name}: {advice}"
        );
    }
}

#[test]
fn copies_keep_every_array_type_and_name() {
    for (name, text) in [
        ("bound_changed_in_declaration.cu", "int q=(n*=h);\n        if(i<n) x[i]+=1;"),
        ("ldg_after_write.cu", "y[i]=(*(t+i));"),
        ("bound_shadows_parameter.rs", "< (n_2 / 2)"),
        ("index_retyped.rs", "let i = i_2 as u32;"),
        ("index_shadows_parameter.rs", "let mut n = n_2;"),
        ("index_shadows_local.rs", "let i = i_2;"),
        ("let_n_as_usize.rs", "< (n_2 as usize)"),
        ("same_ctor_argument.cu", "c[i] = b[i] + k;"),
        ("copies_of_one_vector.cu", "b[i] = a[i] * s;"),
        ("lambda_reads_dropped.cu", "t[i] = a[i] * s;"),
        ("format_reads_dropped.rs", "t.write("),
        ("index_helper_unsigned.cu", "x[i] = i - n/2;"),
        ("typedef_under_ifdef.cu", "real t_value{};"),
        ("unsigned_template.cu", "% ((unsigned)10)"),
        ("at_dispatch.cu", "a_b<scalar_t><<<"),
        ("local_constexpr.cu", "template <int K2>"),
        ("local_using.cu", "template <typename real>"),
        ("namespaced_type.cu", "(::k::P*"),
        ("extern_c_block.cu", "extern \"C++\" template"),
        ("kernel_in_one_ifdef_arm.cu", "void mul_relu_fused("),
    ] {
        let advice = case(name);
        assert!(
            advice.changed.first().is_some_and(|it| it.text.contains(text)),
            "{name}: {advice}"
        );
    }
}

#[test]
fn common_styles_merge() {
    for name in [
        "ping_pong.cu",
        "member_changed.cu",
        "current_stream.cu",
        "pitch.cu",
        "idivup.cu",
        "template_block_size.cu",
        "index_assigned_later.cu",
        "keyword_name.cu",
        "alloc_by_reference.cu",
    ] {
        assert!(case(name).chains[0].fusable, "{name}");
    }
}

#[test]
fn pipelines_keep_the_meaning_or_are_not_written() {
    for (name, text) in [
        ("reads_its_own_write.cu", "let mut new_y = *y;"),
        ("parameter_changed_in_reduction.cu", "not known to be a plain sum"),
        ("term_in_inner_loop.cu", "not known to be a plain sum"),
        ("overwrite_as_sum.cu", "not known to be a plain sum"),
        ("scan_as_sum.cu", "not known to be a plain sum"),
        ("row_sums_as_sum.cu", "not known to be a plain sum"),
        ("literal_suffix.cu", "*x as i64 * 48271_i64"),
        ("unsigned_suffix.cu", "2654435761_u32"),
        ("max_from_minus_one.cu", "not known to be a plain sum"),
        ("half_round_trip.cu", "f16::narrow(*x).widen()"),
        ("unsigned_template.cu", "10_u32"),
    ] {
        let advice = case(name).to_string();
        assert!(advice.contains(text), "{name}: {advice}");
    }
}
