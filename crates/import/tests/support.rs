//! What the tests share.

use std::{fs, path::Path};

use kfuse_import::{Advice, Card, Place, Request, suggest};

pub fn advise(path: &Path, verify: Option<Place>) -> Result<Advice, String> {
    let card = Card {
        name: "card".into(),
        multiprocessors: 100,
        cache_bytes: 1 << 25,
        memory_gb_per_s: 3e3,
        cache_gb_per_s: 6e3,
        call_us: 3.0,
    };
    suggest(Request { path, within: None, copies: None, chain: &[], card: &card, verify })
}

/// The advice for a folder that holds just `text`.
pub fn advise_on(name: &str, text: impl AsRef<[u8]>) -> Result<Advice, String> {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join(name), text).unwrap();
    advise(folder.path(), None)
}

/// From `KFUSE_SEED`, or 1.
pub fn seeded() -> fastrand::Rng {
    fastrand::Rng::with_seed(std::env::var("KFUSE_SEED").map_or(1, |it| it.parse().unwrap()))
}
