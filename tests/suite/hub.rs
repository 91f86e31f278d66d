//! `model`'s downloads, from a hub of the test's own.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    path::Path,
    process::Command,
    sync::mpsc::{self, Receiver},
    thread,
};

use tempfile::tempdir;

use crate::program::{command, finish};

const CONFIGURATION: &str = r#"{"pretrained_cfg": {"input_size": [3, 64, 64], "crop_pct": 1,
    "interpolation": "bilinear", "mean": [0, 0, 0], "std": [1, 1, 1]}}"#;

fn file(body: &str, length: usize) -> String {
    let commit = "a".repeat(40);
    format!(
        "200 OK\r\nx-repo-commit: {commit}\r\netag: \"{length}\"\r\ncontent-length: {length}\r\n\r\n{body}"
    )
}

/// `model`, against a hub that gives each request the `reply` to its first line; and the requests.
fn with_hub(folder: &Path, reply: fn(&str) -> String) -> (impl Fn() -> Command, Receiver<String>) {
    let (hub, (sender, requests)) = (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let endpoint = format!("http://{}", hub.local_addr().unwrap());
    thread::spawn(move || {
        for mut client in hub.incoming().flatten() {
            let lines = BufReader::new(&client).lines().map_while(Result::ok);
            let request: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
            let _ = sender.send(request.join("\n").to_lowercase());
            let reply = reply(&request[0]).replacen("\r\n", "\r\nconnection: close\r\n", 1);
            let _ = write!(client, "HTTP/1.1 {reply}");
        }
    });
    let program = move || {
        let mut program = command(folder, "model resnet18 --backend cpu");
        for name in ["HF_HOME", "HF_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"] {
            program.env_remove(name);
        }
        program
            .env("HF_ENDPOINT", &endpoint)
            .env("XDG_CACHE_HOME", folder)
            .env("NO_PROXY", "127.0.0.1");
        program
    };
    (program, requests)
}

#[test]
fn a_broken_download_is_named_and_never_kept() {
    let folder = tempdir().unwrap();
    let (program, _) = with_hub(folder.path(), |_| file("{", 900));
    for _ in ["the first time", "the second"] {
        finish(&mut program()).assert(2, &["download of timm/resnet18", "--weights"]);
    }
    let (program, _) =
        with_hub(folder.path(), |_| "404 Not Found\r\ncontent-length: 0\r\n\r\n".into());
    finish(&mut program()).assert(2, &["config.json", "not found"]);
}

#[test]
fn a_redirect_a_token_and_the_offline_switch_are_followed_and_damage_is_named() {
    let folder = tempdir().unwrap();
    let (program, requests) = with_hub(folder.path(), |request| match request {
        _ if request.contains("/moved") => file(CONFIGURATION, CONFIGURATION.len()),
        _ if request.contains("config.json") => {
            "307 Moved\r\nlocation: /moved\r\ncontent-length: 0\r\n\r\n".into()
        }
        _ => file("<html>Sign in</html>", 20),
    });
    finish(program().env("HF_HUB_OFFLINE", "1")).assert(2, &["config.json"]);
    assert!(requests.try_recv().is_err());

    let cached = folder.path().join("huggingface/hub/models--timm--resnet18.a1_in1k");
    let words = ["model.safetensors", "cache is damaged", &format!("delete {}", cached.display())];
    finish(program().env("HF_TOKEN", "secret")).assert(2, &words);
    assert!(requests.try_iter().any(|request| request.contains("authorization: bearer secret")));
    let stored = cached.join("snapshots").join("a".repeat(40)).join("config.json");
    assert_eq!(fs::read_to_string(stored).unwrap(), CONFIGURATION);

    requests.try_iter().for_each(drop);
    finish(program().env("HF_HUB_OFFLINE", "1")).assert(2, &words);
    assert!(requests.try_recv().is_err());
}
