//! Source that is broken, huge or odd gets a message, and never a panic.

use std::{fs, panic, path::Path};

use crate::support::{advise, advise_on, seeded};

const GOOD: &str = include_str!("../../../tests/cuda/bias_relu.cu");

#[test]
fn a_bad_file_is_named_and_the_rest_are_still_read() {
    let deep = format!("int x = {}1{};", "(".repeat(5000), ")".repeat(5000));
    let bomb: String = (0..40).map(|it| format!("#define M{} M{it} M{it}\n", it + 1)).collect();
    let cases: [(&str, Vec<u8>, &str); 9] = [
        ("bad.cu", GOOD.replace('\n', "\r").into(), "bad.cu ends a line with CR alone"),
        ("bad.cu", "\n__global__ void k( {{ ]\n".into(), "bad.cu:2 does not parse"),
        ("bad.cu", b"// one\n// caf\xe9\n".into(), "bad.cu is not UTF-8 at line 2"),
        ("bad.cu", b"\xff\xfei\0n\0t\0".into(), "bad.cu is not UTF-8"),
        ("bad.cu", deep.clone().into(), "bad.cu:1 nests brackets more than 128 deep"),
        ("bad.rs", format!("// kernel\n{deep}").into(), "bad.rs:2 nests brackets"),
        ("bad.cu", format!("int x = 1{};", " + 1".repeat(9000)).into(), "more than 4096 tokens"),
        (
            "bad.cu",
            format!("{bomb}M40").into(),
            "bad.cu:41 has macros that expand to more than 4 MiB",
        ),
        ("bad.cuh", vec![b' '; 5 << 20], "bad.cuh is over 4 MiB"),
    ];
    for (name, bytes, message) in cases {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join(name), bytes).unwrap();
        let alone = advise(&folder.path().join(name), None).unwrap_err();
        fs::write(folder.path().join("good.cu"), GOOD).unwrap();
        let advice = advise(folder.path(), None).unwrap();
        assert!(alone.contains(message) && advice.notes[0].contains(message), "{alone}\n{advice}");
        assert!(advice.chains[0].fusable);
    }
}

#[test]
fn a_file_as_windows_saves_it_gives_the_same_merge_with_its_own_line_ends() {
    let plain = advise_on("a.cu", GOOD).unwrap().changed.remove(0).text;
    let windows = |text: &str| format!("\u{feff}{}", text.replace('\n', "\r\n"));
    assert_eq!(advise_on("a.cu", windows(GOOD)).unwrap().changed[0].text, windows(&plain));
}

#[test]
fn code_that_would_take_for_ever_to_follow_is_left_alone() {
    let calls: String = (0..8)
        .map(|it| {
            format!("void f{}() {{ {} }}\n", it + 1, format!("f{it}(1 + 1); f{it}();").repeat(20))
        })
        .collect();
    let calling = |at: &str| {
        format!("void f0() {{ int x = 1; }}\n{calls}{}", GOOD.replace(at, &format!("f8(); {at}")))
    };
    assert!(advise_on("a.cu", calling("report(data")).unwrap().chains[0].fusable);
    assert!(advise_on("a.cu", calling("relu<<<")).unwrap().chains[0].reason.contains("`f8()`"));
    let loops = GOOD.replace("report(data, n);", &format!("{} n++;", "while (n) ".repeat(40)));
    assert!(advise_on("a.cu", loops).unwrap().notes[0].contains("too long to follow"));
}

/// `KFUSE_FUZZ` sets the rounds. Each damages every program once.
#[test]
fn damaged_programs_cause_no_panic() {
    let (mut random, corpus) =
        (seeded(), Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/cuda"));
    let mut paths: Vec<_> = fs::read_dir(&corpus).unwrap().map(|it| it.unwrap().path()).collect();
    paths.sort();
    let header = fs::read_to_string(corpus.join("demo.h")).unwrap();
    let mut programs: Vec<_> = paths
        .iter()
        .filter(|it| it.extension().is_some_and(|it| it == "cu"))
        .map(|it| ("a.cu", fs::read_to_string(it).unwrap()))
        .collect();
    programs.extend(
        [
            include_str!("../../../tests/suggest/kfuse.rs"),
            include_str!("../../../tests/suggest/rust_cuda.rs"),
        ]
        .map(|it| ("a.rs", it.to_owned())),
    );
    let cut = |text: &'_ str| {
        text.split_inclusive(|it: char| !it.is_alphanumeric() && it != '_')
            .map(str::to_owned)
            .collect::<Vec<_>>()
    };
    let odd = [
        "é",
        "\u{feff}",
        "'",
        "\"",
        "\\\n",
        "/*",
        "\n#define i ",
        "\n#if 0\n",
        "\n#endif\n",
        "9223372036854775807",
        "0",
        "-1",
        "<<<",
        "...",
        "##",
        "&",
        "*",
        "/ 0",
        "<< 70",
    ];
    let (mut read, rounds) = (0, std::env::var("KFUSE_FUZZ").map_or(12, |it| it.parse().unwrap()));
    for (name, program) in programs.iter().cycle().take(rounds * programs.len()) {
        let mut parts = cut(program);
        for _ in 0..random.usize(1..4) {
            let (at, other) = (random.usize(..parts.len()), random.usize(..parts.len()));
            let word =
                |text: &str| text.trim_end_matches(|it: char| !it.is_alphanumeric()).to_owned();
            match random.u8(..6) {
                0 => parts[at].clear(),
                1 => parts.swap(at, other),
                2 => parts[at] += random.choice(odd).unwrap(),
                3 => parts[at] = parts[other..parts.len().min(other + 12)].concat(),
                _ => parts[at] = parts[at].replacen(&word(&parts[at]), &word(&parts[other]), 1),
            }
        }
        let text = parts.concat().replacen("#include \"demo.h\"", &header, 1);
        let outcome = panic::catch_unwind(|| advise_on(name, &text));
        read += usize::from(
            outcome.unwrap_or_else(|_| panic!("{}", text.replace(&header, ""))).is_ok(),
        );
    }
    assert!(read > rounds * programs.len() / 2);
}
