//! `model`: its logits against timm's, and what it makes of pictures and weights.

use std::{collections::BTreeMap, fs, path::Path};

use image::{DynamicImage, ImageEncoder, Rgb, RgbImage, codecs::png::PngEncoder};
use kfuse::lab::read_floats;
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tempfile::tempdir;

use crate::program::kfuse;

const QUICK: &str = "--quick --backend cpu --precision f32";

fn exported(folder: &Path, name: &str) -> Vec<f32> {
    read_floats(&format!("{}:{name}", folder.join("all").display()), name).unwrap().1
}

on_backends! { [cpu, cuda]
    fn seeded_logits_agree_with_timms_in_half_the_launches(on) {
        // `timm_agreement.py --store` makes the file: every 16th logit of the first image.
        let stored: BTreeMap<String, Vec<f32>> = serde_json::from_str(include_str!("../fixtures/timm_logits.json")).unwrap();
        assert_eq!(stored.len(), 4);
        for (name, expected) in stored {
            let folder = tempdir().unwrap();
            let arguments = format!("model {name} --quick --backend {} --export all", on.catalogue.backend());
            let said = kfuse(folder.path(), &arguments).assert(0, &["seeded", "the same bits"]).stdout;
            let words: Vec<&str> = said.split_once("batch 1: ").unwrap().1.split(' ').collect();
            assert!(words[0].parse::<u32>().unwrap() >= 2 * words[4].parse::<u32>().unwrap(), "{said}");
            let largest = expected.iter().fold(0.0f32, |most, logit| most.max(logit.abs()));
            assert!((0.1..1000.0).contains(&largest), "{name}'s activations vanish or grow: {largest}");
            for (precision, bound) in [("f32", 1e-3), ("f16", 2e-2)] {
                let logits = exported(folder.path(), &format!("logits.{precision}"));
                let gaps = logits.iter().step_by(16).zip(&expected).map(|(ours, timms)| (ours - timms).abs() / largest);
                let gap = gaps.fold(0.0, f32::max);
                assert!(gap <= bound, "{name} in {precision} is off by {gap}");
            }
            assert!(fs::read_to_string(folder.path().join("results/results.csv")).unwrap().contains(&name));
        }
    }
}

#[test]
fn every_kind_of_picture_becomes_the_same_input() {
    let folder = tempdir().unwrap();
    let input = |bytes: Vec<u8>| {
        fs::write(folder.path().join("picture"), bytes).unwrap();
        let said = kfuse(
            folder.path(),
            &format!("model mobilenet_v2 {QUICK} --image picture --export all"),
        );
        assert!(!said.assert(0, &["no classes are named"]).stdout.contains("%  "));
        exported(folder.path(), "input")
    };
    let png = |picture: DynamicImage, exif: &[u8]| {
        let mut bytes = Vec::new();
        let mut encoder = PngEncoder::new(&mut bytes);
        encoder.set_exif_metadata(exif.to_vec()).unwrap();
        picture.write_with_encoder(encoder).unwrap();
        bytes
    };
    // White above and black below, between grey margins that the crop must drop.
    let shade =
        |x: u32, y: u32| if !(100..400).contains(&x) { 128 } else { 255 * u8::from(y < 150) };
    let upright = DynamicImage::from(RgbImage::from_fn(500, 300, |x, y| Rgb([shade(x, y); 3])));
    let expected = input(png(upright.clone(), &[]));
    assert!((expected[0] - (1.0 - 0.485) / 0.229).abs() < 1e-4);
    assert!((expected[224 * 224 * 3 - 1] + 0.406 / 0.225).abs() < 1e-4);

    let turn_clockwise = b"II*\0\x08\0\0\0\x01\0\x12\x01\x03\0\x01\0\0\0\x06\0\0\0\0\0\0\0";
    for bytes in [
        png(upright.to_luma8().into(), &[]),
        png(upright.to_rgba8().into(), &[]),
        png(upright.to_rgb16().into(), &[]),
        png(upright.rotate270(), turn_clockwise),
    ] {
        assert!(input(bytes) == expected);
    }
}

#[test]
fn weights_and_pictures_that_do_not_fit_are_named() {
    let folder = tempdir().unwrap();
    let model = |arguments: &str| kfuse(folder.path(), &format!("model {arguments} {QUICK}"));
    model("mobilenet_v2 --export all").assert(0, &[]);
    let bytes = fs::read(folder.path().join("all")).unwrap();
    let all = SafeTensors::deserialize(&bytes).unwrap();
    let with = |dropped: &str, added: Option<&str>| {
        let kept = all.iter().filter(|(name, _)| ![dropped, "input", "logits.f32"].contains(name));
        let small =
            added.map(|name| (name, TensorView::new(Dtype::F32, vec![1], &[0; 4]).unwrap()));
        let file = safetensors::serialize(kept.chain(small), None).unwrap();
        fs::write(folder.path().join("weights"), file).unwrap();
        model("mobilenet_v2 --weights weights")
    };
    with("bn2.bias", None).assert(2, &["`bn2.bias` is missing"]);
    with("bn2.bias", Some("bn2.bias")).assert(2, &["`bn2.bias` has shape [1], not [1280]"]);
    with("", Some("blocks.7.0.bn1.bias")).assert(2, &["has no `blocks.7.0.bn1.bias`"]);
    with("", None).assert(0, &[]);
    model("resnet18 --weights weights").assert(2, &["not hold timm's weights for resnet18"]);

    // The configuration beside the weights decides the input's size.
    let configure = |side: u32| {
        let text = format!(
            r#"{{"pretrained_cfg": {{"input_size": [3, {side}, {side}], "crop_pct": 1, "interpolation": "bilinear", "mean": [0, 0, 0], "std": [1, 1, 1]}}}}"#
        );
        fs::write(folder.path().join("config.json"), text).unwrap();
        model("mobilenet_v2 --weights weights --image picture.png")
    };
    RgbImage::new(1, 3000).save(folder.path().join("picture.png")).unwrap();
    configure(64).assert(0, &["1x64x64x3", "%  "]);
    configure(100_000).assert(2, &["config.json", "32 to 2048"]);
    fs::remove_file(folder.path().join("config.json")).unwrap();

    fs::write(folder.path().join("weights"), &bytes[..bytes.len() / 2]).unwrap();
    model("mobilenet_v2 --weights weights").assert(2, &["cut off", "download it again"]);
    fs::write(folder.path().join("text.png"), "This is no picture.").unwrap();
    model("resnet18 --image text.png").assert(2, &["text.png", "PNG or JPEG"]);
    kfuse::lab::write_floats(&folder.path().join("array"), &[("x", &[2, 2], &[0.0; 4])]).unwrap();
    model("resnet18 --image array").assert(2, &["is no picture"]);
    model("resnet18 --export nowhere/all").assert(2, &["cannot write nowhere/all"]);
    model("resnet18 --precision bf16").assert(2, &["f32 and f16"]);
    model("resnet19").assert(2, &["resnet18", "efficientnet_b0"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_batch_or_a_picture_beyond_the_memory_is_an_error() {
    let folder = tempdir().unwrap();
    image::GrayImage::new(6000, 6000).save(folder.path().join("large.png")).unwrap();
    for (arguments, mebibytes) in
        [("--batch 256", 250), ("--batch 2048", 250), ("--image large.png", 400)]
    {
        crate::program::kfuse_within(
            folder.path(),
            &format!("model mobilenet_v2 {QUICK} {arguments}"),
            mebibytes,
        )
        .assert(1, &["error: ", "memory"]);
    }
}
