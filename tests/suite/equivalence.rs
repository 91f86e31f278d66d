//! Fused against unfused, by property tests: the study's pairs, the catalogue and the corpus.

use kfuse::lab::Check;
use kfuse_kernels::{language::*, layers::*, *};
use kfuse_test_kernels::corpus;

on_backends! { [emulator, cuda]
    fn the_studys_pairs_agree(on) {
        for pair in kfuse_cli::study::pairs() {
            Check::new(pair).run(&on.catalogue)?;
        }
    }
}

macro_rules! catalogue {
    ($($test:ident: $($pipeline:ident)*;)*) => {
        on_backends! { [emulator, cpu, cuda]
            $(fn $test(on) {
                $(Check::new($pipeline::pipeline()).run(&on.catalogue)?;)*
            })*
        }

        #[test]
        fn every_pipeline_of_the_catalogue_has_a_reference() {
            let all = [$($($pipeline::pipeline(),)*)* demo_many_moments::pipeline()];
            for pipeline in all {
                let forward = pipeline.forward().unwrap_or(pipeline);
                // One that keeps stages is held to the bits of the one that it comes from.
                let origin = all.into_iter().find(|it| it.keeping().is_some_and(|it| it.name() == forward.name()));
                assert!(origin.unwrap_or(forward).definition().reference.is_some(), "{pipeline:?}");
            }
        }

        #[test]
        fn no_pipeline_in_the_catalogues_ptx_is_left_out() {
            let mut checked = vec![$($($pipeline::pipeline().name()),*),*];
            checked.push(demo_many_moments::pipeline().name());
            checked.sort_unstable();
            let modules = kfuse_cli::ptx().modules(kfuse_cli::ptx().targets().next().unwrap()).unwrap();
            let is_compiled = |name: &&str| modules.iter().any(|(entry, _)| entry.rsplitn(4, '_').nth(3) == Some(name));
            let mut all: Vec<&str> = kfuse::Pipeline::all().iter().map(|pipeline| pipeline.name()).filter(is_compiled).collect();
            all.dedup();
            assert_eq!(checked, all);
        }
    };
}

catalogue! {
    element_wise_pipelines_agree: add fma scaled_add_relu add_scale swiglu bias_relu bias_gelu adam_step;
    whole_reductions_agree: dot standardize portfolio_value;
    row_reductions_agree: softmax masked_softmax log_sum_exp row_sums layer_norm rms_norm add_rms_norm;
    column_reductions_agree: batch_norm_relu rms_norm_backward layer_norm_backward;
    training_steps_agree: adamw_step linear_cross_entropy;
    look_ups_agree: rope cross_entropy argmax;
    matrix_products_agree: linear_relu linear_gelu_residual expected_loss batched_matmul linear squeeze excite;
    convolutions_agree: conv_bn conv_bn_relu conv_bn_relu6 conv_bn_silu conv_bn_add conv_bn_add_relu;
    channel_wise_layers_agree: depthwise_bn_relu6 depthwise_bn_silu max_pool mean_pixel gated;
    pipelines_of_several_shapes_agree: mlp group_norm_silu channel_softmax transpose_add preprocess;
    attention_agrees: attention causal_attention;
    variants_of_attention_agree: windowed_attention alibi_attention capped_attention;
    scans_agree: cumsum column_cumsum max_drawdown ewma moving_average;
    random_pipelines_agree: dropout_add_norm asian_option sample;
    sorts_and_scatters_agree: top_k histogram embedding_backward;
    stencils_agree: edges edges_f32 jacobi_step jacobi_step_2d;
    a_language_models_layers_agree: embed project attend_cached add_heads token_logits advance;
    its_int4_layers_agree: project_int4 add_heads_int4 mlp_int4;
    quantized_products_agree: linear_fp8 linear_int8 linear_int4;
    the_held_out_pipelines_agree: huber_loss cosine_similarity min_max_scale;
    untuned_reductions_agree: focal_loss kl_divergence softmax_backward adaptive_norm quantize_int8 clip_outliers;
    the_other_untuned_pipelines_agree: haversine channels_last embed_with_places compound capped_logits local_range;
    gradients_of_rows_agree: layer_norm_grad rms_norm_grad softmax_grad swiglu_grad cross_entropy_grad;
    the_gradient_of_an_mlp_agrees: mlp_grad mlp_keep mlp_keep_grad;
    the_gradient_of_attention_agrees: causal_attention_grad;
    the_guidelines_cases_agree: chain_1 chain_2 chain_8 chain_32 compute_bound;
}

on_backends! { [emulator, cpu, cuda]
    fn a_split_plan_agrees(on) {
        // Few columns, since every strip shuffles 300 values in each thread.
        // With more rows, the fused plan would take more shared memory than a T4 has.
        let rows = if on.catalogue.info().shared_bytes > 64 << 10 { 300 } else { 100 };
        Check::new(demo_many_moments::pipeline()).shape(&[rows, 9]).cases(3).run(&on.catalogue)?;
    }

    fn the_corpus_agrees(on) {
        for pipeline in corpus::all() {
            Check::new(pipeline).cases(16).run(&on.tests)?;
        }
    }
}

#[test]
fn the_corpus_has_diamonds_dead_stages_cuts_and_several_outputs() {
    let programs = corpus::all().map(|pipeline| pipeline.program());
    let count = |has: fn(&kfuse::__private::plan::Program) -> bool| {
        programs.iter().filter(|program| has(program)).count()
    };
    assert!(programs.len() >= 40);
    assert!(count(|it| it.graph.live_stages().len() < it.graph.stages.len()) >= 10);
    assert!(count(|it| it.graph.outputs.len() > 1) >= 10);
    assert!(count(|it| it.plans.len() > 2) >= 10);
    let diamonds = count(|it| {
        let readers = |value| {
            it.graph
                .live_stages()
                .into_iter()
                .filter(|&id| it.graph.stages[id].read_values().any(|read| read == value))
                .count()
        };
        it.graph.stages.iter().any(|stage| readers(stage.results[0]) > 1)
    });
    assert!(diamonds >= 10);
}

#[test]
fn the_corpus_has_views_axes_calls_and_computed_factors() {
    let count = |has: fn(&kfuse::__private::plan::Graph) -> bool| {
        corpus::all().iter().filter(|pipeline| has(&pipeline.program().graph)).count()
    };
    assert!(count(|it| (0..it.values.len()).any(|value| it.viewed(value).is_some())) >= 10);
    assert!(count(|it| it.stages.iter().any(|stage| stage.axes().is_some())) >= 5);
    assert!(
        count(|it| it
            .stages
            .iter()
            .any(|stage| stage.reduction.is_some_and(|it| it.scan().is_some())))
            >= 2
    );
    assert!(count(|it| it.values.iter().any(|value| value.name.starts_with("called."))) >= 3);
    assert!(count(|it| it.products().any(|(_, product)| !it.is_input(product.input))) >= 3);
}
