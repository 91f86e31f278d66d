//! `generate`, on a small seeded model that plain Rust also runs.

use std::{collections::BTreeMap, fs, path::Path};

use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use crate::{
    program::kfuse,
    support::{assert_bits, noise},
};

const WIDTH: usize = 32;
const HIDDEN: usize = 64;
const SIZE: usize = 8;
const WORDS: usize = 40;

type Weights = BTreeMap<String, (Vec<usize>, Vec<f32>)>;

/// Two layers, with four heads in two groups.
fn weights() -> Weights {
    let layer = [
        ("input_layernorm", vec![WIDTH]),
        ("post_attention_layernorm", vec![WIDTH]),
        ("self_attn.q_proj", vec![4 * SIZE, WIDTH]),
        ("self_attn.k_proj", vec![2 * SIZE, WIDTH]),
        ("self_attn.v_proj", vec![2 * SIZE, WIDTH]),
        ("self_attn.o_proj", vec![WIDTH, 4 * SIZE]),
        ("mlp.gate_proj", vec![HIDDEN, WIDTH]),
        ("mlp.up_proj", vec![HIDDEN, WIDTH]),
        ("mlp.down_proj", vec![WIDTH, HIDDEN]),
    ];
    let layers = (0..2).flat_map(|at| {
        layer.clone().map(|(name, shape)| (format!("model.layers.{at}.{name}"), shape))
    });
    let others = [
        ("model.embed_tokens", vec![WORDS, WIDTH]),
        ("model.norm", vec![WIDTH]),
        ("lm_head", vec![WORDS, WIDTH]),
    ];
    let all = layers.chain(others.map(|(name, shape)| (name.to_owned(), shape))).zip(1..);
    all.map(|((name, shape), seed)| {
        let values = noise(shape.iter().product(), seed)
            .iter()
            .map(|it| 0.4 * it + f32::from(shape.len() == 1))
            .collect();
        (format!("{name}.weight"), (shape, values))
    })
    .collect()
}

/// The logits after `tokens`, computed from the start with no cache.
fn logits_after(weights: &Weights, tokens: &[usize]) -> Vec<f64> {
    let get = |name: &str| {
        weights[&format!("{name}.weight")].1.iter().map(|&it| f64::from(it)).collect::<Vec<_>>()
    };
    let dot = |a: &[f64], b: &[f64]| a.iter().zip(b).map(|(a, b)| a * b).sum::<f64>();
    let linear = |name: &str, x: &[f64]| {
        get(name).chunks(x.len()).map(|row| dot(row, x)).collect::<Vec<_>>()
    };
    let norm = |name: &str, x: &[f64]| {
        get(name)
            .iter()
            .zip(x)
            .map(|(gain, it)| gain * it / (dot(x, x) / WIDTH as f64 + 1e-5).sqrt())
            .collect::<Vec<_>>()
    };
    let mut states: Vec<Vec<f64>> = tokens
        .iter()
        .map(|token| get("model.embed_tokens")[token * WIDTH..][..WIDTH].to_vec())
        .collect();
    for layer in 0..2 {
        let (name, mut seen) = (|part: &str| format!("model.layers.{layer}.{part}"), Vec::new());
        for (position, x) in states.iter_mut().enumerate() {
            let normed = norm(&name("input_layernorm"), x);
            let [mut q, mut k, v] =
                ["q", "k", "v"].map(|it| linear(&name(&format!("self_attn.{it}_proj")), &normed));
            for (head, at) in q.chunks_mut(SIZE).chain(k.chunks_mut(SIZE)).flat_map(|head| {
                let (first, second) = head.split_at_mut(SIZE / 2);
                first.iter_mut().zip(second).zip(0..)
            }) {
                let (sin, cos) =
                    (position as f64 * 100f64.powf(-2.0 * f64::from(at) / SIZE as f64)).sin_cos();
                (*head.0, *head.1) = (*head.0 * cos - *head.1 * sin, *head.1 * cos + *head.0 * sin);
            }
            seen.push((k, v));
            let found = (0..4 * SIZE).map(|at| {
                let (query, group) = (&q[at / SIZE * SIZE..][..SIZE], at / SIZE / 2 * SIZE);
                let chances = seen
                    .iter()
                    .map(|(k, _)| (dot(query, &k[group..]) / (SIZE as f64).sqrt()).exp());
                chances
                    .clone()
                    .zip(&seen)
                    .map(|(chance, (_, v))| chance * v[group + at % SIZE])
                    .sum::<f64>()
                    / chances.sum::<f64>()
            });
            let attended = linear(&name("self_attn.o_proj"), &found.collect::<Vec<_>>());
            x.iter_mut().zip(attended).for_each(|(x, more)| *x += more);
            let normed = norm(&name("post_attention_layernorm"), x);
            let [gate, up] = ["mlp.gate_proj", "mlp.up_proj"].map(|it| linear(&name(it), &normed));
            let hidden: Vec<f64> =
                gate.iter().zip(up).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up).collect();
            x.iter_mut()
                .zip(linear(&name("mlp.down_proj"), &hidden))
                .for_each(|(x, more)| *x += more);
        }
    }
    linear("lm_head", &norm("model.norm", &states[tokens.len() - 1]))
}

fn likeliest(weights: &Weights, tokens: &[usize]) -> usize {
    let logits = logits_after(weights, tokens);
    (0..WORDS).max_by(|&a, &b| logits[a].total_cmp(&logits[b])).unwrap()
}

fn save<'a>(path: &Path, tensors: impl Iterator<Item = (&'a String, &'a (Vec<usize>, Vec<f32>))>) {
    let views = tensors.map(|(name, (shape, values))| {
        (name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values)).unwrap())
    });
    safetensors::serialize_to_file(views, None, path).unwrap();
}

/// A folder with the model, whose tokens are `w0` to `w39`. `changes` go into its config.json.
fn model(changes: Value) -> TempDir {
    let mut config = json!({
        "model_type": "llama", "hidden_size": WIDTH, "intermediate_size": HIDDEN, "num_hidden_layers": 2, "vocab_size": WORDS,
        "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": SIZE, "rms_norm_eps": 1e-5, "rope_theta": 100, "max_position_embeddings": 280,
    });
    config.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    let vocabulary: BTreeMap<_, _> = (0..WORDS).map(|id| (format!("w{id}"), id)).collect();
    let tokenizer = json!({
        "version": "1.0", "added_tokens": [], "normalizer": null, "post_processor": null, "decoder": null,
        "pre_tokenizer": {"type": "Split", "pattern": {"String": ","}, "behavior": "Removed", "invert": false},
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"},
    });
    let template = "{{ bos_token }},{% for message in messages %}{{ message['content'].strip() }}{% endfor %}{% if add_generation_prompt %},w2{% endif %}";
    let settings = json!({"bos_token": {"content": "w1"}, "chat_template": template});
    let folder = tempdir().unwrap();
    for (file, content) in
        [("config", config), ("tokenizer", tokenizer), ("tokenizer_config", settings)]
    {
        fs::write(folder.path().join(format!("{file}.json")), content.to_string()).unwrap();
    }
    save(&folder.path().join("model.safetensors"), weights().iter());
    folder
}

/// The tokens of each prompt, and those that follow it.
fn tokens(folder: &TempDir, options: &str) -> Vec<[Vec<usize>; 2]> {
    let said = kfuse(folder.path(), &format!("generate . --json --max-tokens 12 {options}"))
        .assert(0, &[])
        .stdout;
    let report: Value = serde_json::from_str(&said[said.find('{').unwrap()..]).unwrap();
    let of = |prompt: &Value| {
        ["prompt_tokens", "tokens"].map(|key| serde_json::from_value(prompt[key].clone()).unwrap())
    };
    report["prompts"].as_array().unwrap().iter().map(of).collect()
}

/// Each prompt's logits, after every token of it and of its answer.
fn logits(folder: &TempDir, options: &str) -> Vec<Vec<f32>> {
    let count =
        tokens(folder, &format!("--raw --temperature 0 --logits l.safetensors {options}")).len();
    let bytes = fs::read(folder.path().join("l.safetensors")).unwrap();
    let file = SafeTensors::deserialize(&bytes).unwrap();
    let of = |at: usize| bytemuck::pod_collect_to_vec(file.tensor(&at.to_string()).unwrap().data());
    (0..count).map(of).collect()
}

fn assert_near(found: &[f32], expected: &[f64], bound: f64) {
    let near = found.iter().zip(expected).all(|(&a, b)| (f64::from(a) - b).abs() < bound);
    assert!(near && found.len() >= WORDS, "{found:?} is not {expected:?}");
}

fn words(count: usize) -> String {
    (0..count).map(|at| format!("w{}", at * at % WORDS)).collect::<Vec<_>>().join(",")
}

on_backends! { [cpu, cuda]
    fn a_ragged_batch_gets_the_tokens_of_plain_rust_under_each_plan(on) {
        // The longest one's answer meets the end of the context.
        let (folder, weights) = (model(json!({})), weights());
        let options = format!("--backend {} --precision f32 --temperature 0 --prompt w7 --prompt {} --prompt {}", on.catalogue.backend(), words(9), words(275));
        let answers = tokens(&folder, &format!("{options} --plan fused"));
        assert_eq!(answers, tokens(&folder, &format!("{options} --plan unfused")));
        assert_eq!((&answers[0][0][..], answers.iter().map(|it| it[1].len()).collect()), (&[1, 7, 2][..], vec![12, 12, 3]));
        for [mut known, new] in answers {
            for token in new {
                assert_eq!(token, likeliest(&weights, &known), "after {known:?}");
                known.push(token);
            }
        }
    }

    fn logits_have_the_same_bits_alone_and_among_64_fused_and_unfused(on) {
        let folder = model(json!({}));
        let others: String = (1..64).map(|count| format!("--prompt {} ", words(count))).collect();
        for kind in ["--precision f32", "--precision bf16", "--precision bf16 --quantize int4"] {
            let options = format!("--backend {} {kind} --prompt {}", on.catalogue.backend(), words(150));
            let alone = logits(&folder, &format!("{options} --plan fused")).remove(0);
            assert_eq!(alone.len(), (150 + 11) * WORDS);
            assert_bits(&logits(&folder, &format!("{options} --plan unfused"))[0], &alone);
            assert_bits(&logits(&folder, &format!("{others}{options} --plan fused"))[63], &alone);
        }
    }

    fn a_prompt_longer_than_one_call_takes_in_has_the_logits_of_plain_rust(on) {
        let folder = model(json!({"max_position_embeddings": 4096}));
        let options = format!("--backend {} --precision f32 --prompt {}", on.catalogue.backend(), words(2100));
        let known: Vec<usize> = (0..2100).map(|at| at * at % WORDS).collect();
        assert_near(&logits(&folder, &options)[0][2099 * WORDS..], &logits_after(&weights(), &known), 2e-3);
    }

    fn int4_keeps_weights_that_have_16_even_steps(on) {
        let (folder, mut weights) = (model(json!({})), weights());
        for (_, (_, values)) in weights.iter_mut().filter(|it| it.0.contains("_proj")) {
            for run in values.chunks_mut(32) {
                run.iter_mut().for_each(|it| *it = (*it * 16.0).round().clamp(-8.0, 7.0) / 16.0);
                (run[3], run[20]) = (-0.5, 0.4375);
            }
        }
        save(&folder.path().join("model.safetensors"), weights.iter());
        let options = format!("--backend {} --precision f32 --quantize int4 --prompt w3,w1,w4", on.catalogue.backend());
        assert_near(&logits(&folder, &options)[0][2 * WORDS..], &logits_after(&weights, &[3, 1, 4]), 2e-4);
    }
}

#[test]
fn seeds_stops_shards_and_raw_prompts_do_what_they_say() {
    let folder = model(json!({}));
    let drawn = |folder: &TempDir, options: &str| {
        tokens(folder, &format!("--backend cpu --raw --prompt w5,w6 {options}")).remove(0)
    };
    let [prompt, greedy] = drawn(&folder, "--temperature 0");
    assert_eq!((prompt, &drawn(&folder, "--temperature 9 --top-p 0")[1]), (vec![5, 6], &greedy));
    let [first, again, other] =
        [1, 1, 2].map(|seed| drawn(&folder, &format!("--temperature 9 --top-k 0 --seed {seed}")));
    assert!(first == again && first != other);
    let said = kfuse(
        folder.path(),
        "generate . --backend cpu --raw --prompt w5,w6 --temperature 0 --max-tokens 2",
    );
    said.assert(
        0,
        &[&format!("w{} w{}", greedy[0], greedy[1]), "tokens a second", "launches a token"],
    );

    let (split, weights) = (model(json!({"eos_token_id": [99, greedy[3]]})), weights());
    fs::remove_file(split.path().join("model.safetensors")).unwrap();
    let files: BTreeMap<_, _> = weights.keys().zip(["a", "b"].into_iter().cycle()).collect();
    for file in ["a", "b"] {
        save(&split.path().join(file), weights.iter().filter(|it| files[it.0] == file));
    }
    fs::write(
        split.path().join("model.safetensors.index.json"),
        json!({"weight_map": files}).to_string(),
    )
    .unwrap();
    let end = greedy.iter().position(|&it| it == greedy[3]).unwrap();
    assert_eq!(drawn(&split, "--temperature 0")[1], greedy[..=end]);
}

#[test]
fn what_cannot_run_gets_a_message_that_names_the_cause() {
    let refuses = |folder: &TempDir, prompt: &str, status, words: &[&str]| {
        kfuse(folder.path(), &format!("generate . --backend cpu --prompt {prompt}"))
            .assert(status, words);
    };
    for (changes, words) in [
        (json!({"model_type": "gpt2"}), ["gpt2", "Llama"]),
        (json!({"attention_bias": true}), ["attention_bias", "no biases"]),
        (json!({"rope_scaling": {"rope_type": "yarn"}}), ["yarn", "llama3"]),
        (json!({"num_attention_heads": 0}), ["config.json", "sizes"]),
        (json!({"num_hidden_layers": 3}), ["model.layers.2", "config.json"]),
        (json!({"intermediate_size": 21}), ["[64, 32]", "[21, 32]"]),
        (json!({"vocab_size": 2}), ["tokenizer", "lacks"]),
    ] {
        refuses(&model(changes), "w3", 2, &words);
    }
    refuses(
        &model(json!({"hidden_size": 1 << 20, "intermediate_size": 1 << 20})),
        "w3",
        1,
        &["GB", "smaller model"],
    );
    let (narrow, mut cut) = (model(json!({"intermediate_size": 16})), weights());
    for (_, (shape, values)) in cut.iter_mut().filter(|it| it.0.contains("mlp")) {
        shape.iter_mut().filter(|it| **it == HIDDEN).for_each(|it| *it = 16);
        values.truncate(16 * WIDTH);
    }
    save(&narrow.path().join("model.safetensors"), cut.iter());
    refuses(&narrow, "w3 --quantize int4", 2, &["multiples of 32", "16"]);
    let (folder, mut weights) = (model(json!({})), weights());
    refuses(&folder, &words(278), 2, &["280 tokens", "context"]);
    let path = folder.path().join("model.safetensors");
    weights.get_mut("lm_head.weight").unwrap().1[5] = f32::NAN;
    save(&path, weights.iter());
    refuses(&folder, "w3", 2, &["lm_head", "NaN"]);
    fs::write(&path, &fs::read(&path).unwrap()[..9000]).unwrap();
    refuses(&folder, "w3", 2, &["model.safetensors", "cut off"]);
    fs::remove_file(&path).unwrap();
    refuses(&folder, "w3", 2, &["has no model.safetensors"]);
}
