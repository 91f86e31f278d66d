//! `run`, on files as NumPy, PyTorch and cameras save them.

use std::{fs, path::Path};

use image::{GrayImage, Luma, Rgb, RgbImage};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};
use tempfile::tempdir;

use crate::program::{Outcome, kfuse};

fn npy(version: u8, descr: &str, is_fortran: bool, shape: &str, data: &[u8]) -> Vec<u8> {
    let order = if is_fortran { "True" } else { "False" };
    let header =
        format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n");
    let length = (header.len() as u32).to_le_bytes();
    [
        b"\x93NUMPY",
        &[version, 0][..],
        &length[..if version == 1 { 2 } else { 4 }],
        header.as_bytes(),
        data,
    ]
    .concat()
}

fn safetensors(tensors: &[(&str, Dtype, &[usize], &[u8])]) -> Vec<u8> {
    let views = tensors.iter().map(|&(name, dtype, shape, data)| {
        (name, TensorView::new(dtype, shape.to_vec(), data).unwrap())
    });
    safetensors::serialize(views, None).unwrap()
}

fn npz(members: &[(&str, &[u8])]) -> Vec<u8> {
    let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        archive.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut archive, bytes).unwrap();
    }
    archive.finish().unwrap().into_inner()
}

fn run(folder: &Path, arguments: &str) -> Outcome {
    kfuse(folder, &format!("run {arguments} --backend cpu --out out"))
}

/// The header and the values of an f32 output.
fn output(folder: &Path, name: &str) -> (String, Vec<f32>) {
    let bytes = fs::read(folder.join(format!("out/{name}.npy"))).unwrap();
    let (header, data) =
        bytes[10..].split_at(usize::from(u16::from_le_bytes([bytes[8], bytes[9]])));
    (
        String::from_utf8_lossy(header).replace(' ', ""),
        data.chunks(4).map(bytemuck::pod_read_unaligned).collect(),
    )
}

const VALUES: [f32; 6] = [1.0, 2.0, 3.0, 4.0, 5.0, 6.0];

#[test]
fn every_way_to_save_one_matrix_reads_the_same() {
    let (folder, plain) = (tempdir().unwrap(), bytemuck::cast_slice(&VALUES));
    let big_endian: Vec<u8> =
        VALUES.iter().flat_map(|&value| f64::from(value).to_be_bytes()).collect();
    let beside_unknown = br#"{"new":{"dtype":"F3","shape":[0],"data_offsets":[0,0]},"x":{"dtype":"F32","shape":[2,3],"data_offsets":[0,24]}}"#;
    let as_ml_dtypes: Vec<u8> =
        VALUES.iter().flat_map(|&it| kfuse::bf16::from_f32(it).to_le_bytes()).collect();
    for (file, note) in [
        ([&(beside_unknown.len() as u64).to_le_bytes()[..], beside_unknown, plain].concat(), ""),
        (npz(&[("y.npy", b""), ("x.npy", &npy(1, "<f4", false, "2, 3", plain))]), ""),
        (npy(1, "<V2", false, "2, 3", &as_ml_dtypes), ""),
        (npy(1, "<f4", false, "2, 3", plain), ""),
        (npy(2, "<f4", true, "2, 3", bytemuck::cast_slice(&[1.0f32, 4.0, 2.0, 5.0, 3.0, 6.0])), ""),
        (npy(3, ">f8", false, "2, 3", &big_endian), "converted from f64 to f32"),
        (npy(1, "|i1", false, "2, 3", &[1, 2, 3, 4, 5, 6]), "converted from i8"),
        (safetensors(&[("anything", Dtype::F32, &[2, 3], plain)]), ""),
        (safetensors(&[("other", Dtype::U8, &[1], &[0]), ("x", Dtype::F32, &[2, 3], plain)]), ""),
    ] {
        fs::write(folder.path().join("x"), file).unwrap();
        run(folder.path(), "row_sums --in x=x").assert(0, &[note]);
        let (header, sums) = output(folder.path(), "out");
        assert!(header.contains("'<f4'") && header.contains("(2,)"), "{header}");
        assert_eq!(sums, [6.0, 15.0]);
    }
}

#[test]
fn numbers_0_d_arrays_and_several_outputs_work() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("x.npy"), npy(1, "<f4", false, "", &3.0f32.to_le_bytes()))
        .unwrap();
    run(folder.path(), "add_scale --in x=x.npy --in add=-1e0 --in mul=x.npy --plan unfused")
        .assert(0, &["= 6.0"]);
    assert!(output(folder.path(), "out").0.contains("'shape':()"));
    fs::write(
        folder.path().join("v.npy"),
        npy(1, "<f4", false, "6,", bytemuck::cast_slice(&VALUES)),
    )
    .unwrap();
    run(folder.path(), "two_shapes --in a=v.npy --in b=v.npy")
        .assert(0, &["total.npy", "negated.npy"]);
    assert_eq!(output(folder.path(), "negated").1, VALUES.map(|value| -value));
}

#[test]
fn a_named_bf16_tensor_sets_the_precision_and_comes_back_as_safetensors() {
    let (folder, one) = (tempdir().unwrap(), kfuse::bf16::ONE.to_le_bytes());
    fs::write(
        folder.path().join("w.safetensors"),
        safetensors(&[("a.b", Dtype::BF16, &[1], &one), ("c", Dtype::F16, &[1], &one)]),
    )
    .unwrap();
    run(folder.path(), "add --in a=w.safetensors:a.b --in b=w.safetensors:a.b")
        .assert(0, &["out.safetensors"]);
    let written = fs::read(folder.path().join("out/out.safetensors")).unwrap();
    let out = SafeTensors::deserialize(&written).unwrap().tensor("out").unwrap();
    assert_eq!(
        (out.dtype(), out.data()),
        (Dtype::BF16, &kfuse::bf16::from_f32(2.0).to_le_bytes()[..])
    );
    run(folder.path(), "add --in a=w.safetensors:a.b --in b=w.safetensors:c")
        .assert(2, &["bf16", "f16", "--precision"]);
    run(folder.path(), "softmax --in x=w.safetensors").assert(2, &["no tensor `x`", "a.b, c"]);
}

#[test]
fn pictures_go_in_and_come_out() {
    let folder = tempdir().unwrap();
    GrayImage::from_fn(16, 8, |x, _| Luma([if x < 8 { 0 } else { 200 }]))
        .save(folder.path().join("step.png"))
        .unwrap();
    run(folder.path(), "edges --in image=step.png --format png").assert(0, &["[8, 16]"]);
    let edges = image::open(folder.path().join("out/out.png")).unwrap().into_luma8();
    assert_eq!([0, 7, 8, 15].map(|x| edges.get_pixel(x, 3)[0]), [0, 255, 255, 0]);

    RgbImage::from_fn(16, 8, |x, _| Rgb([x as u8 * 15, 90, 200]))
        .save(folder.path().join("ramp.jpg"))
        .unwrap();
    run(folder.path(), "edges --in image=ramp.jpg --format jpeg").assert(0, &["[3, 8, 16]"]);
    assert_eq!(image::image_dimensions(folder.path().join("out/out.jpg")).unwrap(), (16, 8));
    for name in ["step.png", "ramp.jpg"] {
        let whole = fs::read(folder.path().join(name)).unwrap();
        fs::write(folder.path().join("cut"), &whole[..whole.len() - 20]).unwrap();
        run(folder.path(), "edges --in image=cut").assert(2, &["cut off"]);
    }
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let (folder, plain) = (tempdir().unwrap(), bytemuck::cast_slice(&VALUES));
    let good = npy(1, "<f4", false, "2, 3", plain);
    for (file, words) in [
        (good[..good.len() - 1].to_vec(), &["cut off"][..]),
        (good[..20].to_vec(), &["cut off"]),
        (Vec::new(), &["no .npy"]),
        (npy(1, "<f4", false, "1000000, 1000000", plain), &["cut off", "4000000000"]),
        (npy(1, "<f4", false, "4294967296, 4294967296, 3", plain), &["too large"]),
        (npy(1, "<c8", false, "3,", plain), &["c8", "floats or integers"]),
        ([b"\x93NUMPY\x02\x00\xff\xff\xff\xff", plain].concat(), &["damaged"]),
        ([&u64::MAX.to_le_bytes()[..], b"{}"].concat(), &["damaged"]),
        (
            safetensors(&[("x", Dtype::F32, &[6], plain)]).split_last().unwrap().1.to_vec(),
            &["cut off"],
        ),
        (b"PK\x03\x04".to_vec(), &["numpy.save"]),
        (npy(1, "|O", false, "3,", plain), &["Python objects"]),
        (npz(&[("data.pkl", plain)]), &[".pt", "numpy.save"]),
    ] {
        fs::write(folder.path().join("bad"), file).unwrap();
        run(folder.path(), "softmax --in x=bad").assert(2, words).assert(2, &["`x`", "bad"]);
    }
    fs::write(folder.path().join("x.npy"), good).unwrap();
    for (arguments, words) in [
        ("softmax", &["`x` is missing", "--in x="][..]),
        ("rms_norm --in x=x.npy --in gain=x.npy --in eps=0,001", &["no number", "0.001"]),
        ("rms_norm --in x=x.npy --in gain=x.npy --in eps=1e", &["neither a number nor a file"]),
        ("softmax --in x=gone.npy", &["no file gone.npy"]),
        ("softmax --in x=x.npy --in y=1", &["no operand `y`"]),
        ("softmax --in x=x.npy --plan best", &["no plan `best`", "unfused"]),
        ("bias_relu --in x=x.npy --in bias=x.npy", &["`bias`", "[2, 3]", "[3]"]),
        ("edges --in image=x.npy", &["takes u8", "f32"]),
        ("row_sums --in x=x.npy --format png", &["a picture is"]),
    ] {
        run(folder.path(), arguments).assert(2, words);
    }
    assert!(!folder.path().join("out").exists());
}

#[test]
fn a_narrower_type_is_reached_by_one_rounding() {
    let folder = tempdir().unwrap();
    let just_over = |power: u32| (1u64 << power) + (1 << (power - 24)) + 1;
    for (descr, bytes, precision, expected) in [
        ("<f4", &2049.0002f32.to_le_bytes()[..], "f16", 2050.0),
        ("<f4", &257.00003f32.to_le_bytes(), "bf16", 258.0),
        ("<f8", &(-2049.0 - 1e-9f64).to_le_bytes(), "f16", -2050.0),
        ("<u8", &just_over(60).to_le_bytes(), "f32", just_over(60) as f32),
    ] {
        fs::write(folder.path().join("x"), npy(1, descr, false, "1,", bytes)).unwrap();
        run(folder.path(), &format!("add --in a=x --in b=0 --precision {precision}"))
            .assert(0, &[&format!("= {expected:?},")]);
    }
    run(folder.path(), "add --in a=2049.00001 --in b=0 --precision f16").assert(0, &["= 2050.0"]);
}

#[test]
fn a_value_that_its_type_or_its_domain_does_not_hold_gets_a_warning() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("half"), npy(1, "<f2", false, "1,", &[0, 0x3c])).unwrap();
    fs::write(folder.path().join("huge"), npy(1, "<f8", false, "1,", &1e300f64.to_le_bytes()))
        .unwrap();
    for (arguments, warning) in [
        ("add --in a=half --in b=100000", "`b` has values too large for f16"),
        ("add --in a=half --in b=1e-9", "`b` is too small for f16"),
        ("add --in a=huge --in b=0", "`a` has values too large for f32"),
        (
            "standardize --in x=half --in eps=-1",
            "`eps` holds -1.0, outside its domain of 1e-6 to 0.001",
        ),
        ("standardize --in x=half --in eps=0.001", ""),
        ("add --in a=half --in b=-inf", ""),
    ] {
        let said = run(folder.path(), arguments).assert(0, &[warning]).stderr;
        assert_eq!(said.contains("warning"), !warning.is_empty(), "{arguments}: {said}");
    }
}

#[test]
fn a_mask_that_is_added_refuses_booleans() {
    let folder = tempdir().unwrap();
    for descr in ["|b1", "|u1"] {
        fs::write(folder.path().join("keep"), npy(1, descr, false, "3,", &[1, 1, 0])).unwrap();
        run(folder.path(), "masked_softmax --in x=5 --in mask=keep --in scale=1")
            .assert(2, &["`mask` is added", "-inf"]);
        run(folder.path(), "row_sums --in x=keep").assert(0, &["= 2.0"]);
    }
}

#[test]
fn a_picture_of_16_bits_keeps_them() {
    let folder = tempdir().unwrap();
    let step =
        image::ImageBuffer::from_fn(16, 8, |x, _| Luma([if x < 8 { 1000u16 } else { 1100 }]));
    step.save(folder.path().join("step.png")).unwrap();
    run(folder.path(), "edges --in image=step.png").assert(0, &["`edges_f32` runs"]);
    let row = &output(folder.path(), "out").1[..16];
    assert!(row[0] == 0.0 && (0.9999..=1.0).contains(&row[7]), "{row:?}");
    run(folder.path(), "long_stencil --in image=step.png").assert(0, &["loses the lower 8"]);
}

#[test]
#[cfg(target_os = "linux")]
fn run_holds_twice_its_file_and_says_so_if_that_is_too_much() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("x"), npy(1, "<f4", false, "16777216,", &vec![0; 64 << 20]))
        .unwrap();
    let within = |mebibytes| {
        crate::program::kfuse_within(
            folder.path(),
            "run chain_2 --in x=x --backend cpu --out out",
            mebibytes,
        )
    };
    within(170).assert(0, &[]);
    for mebibytes in [50, 110] {
        within(mebibytes).assert(1, &["error: ", "memory"]);
    }
}
