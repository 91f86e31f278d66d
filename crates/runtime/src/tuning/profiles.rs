//! Finds a device's profile: the user's own calibration, one that is shipped, or an estimate.

use std::path::{Path, PathBuf};

use kfuse_plan::Profile;

use super::store;
use crate::{Device, Result, error};

const SHIPPED: &[(&str, &str)] = &[
    ("h100", include_str!("../../profiles/h100.json")),
    ("h200", include_str!("../../profiles/h200.json")),
    ("a100", include_str!("../../profiles/a100.json")),
    ("t4", include_str!("../../profiles/t4.json")),
];

fn shipped() -> impl Iterator<Item = (&'static str, Profile)> {
    SHIPPED
        .iter()
        .map(|&(name, text)| (name, serde_json::from_str(text).expect("a test reads each")))
}

fn read(path: &Path) -> Result<Option<Profile>, String> {
    match store::read::<Profile>(path, Profile::FORMAT)? {
        Some(profile) if !profile.is_plausible() => {
            Err("is damaged (a figure is not positive)".into())
        }
        found => Ok(found),
    }
}

/// The best profile that there is for `device`.
pub fn profile_of(device: &Device) -> Profile {
    let (info, path) = (device.info(), store::path("profiles", &device.info().name));
    let own = read(&path).inspect_err(|why| store::set_aside(&path, why, "run `calibrate` again"));
    let found = own.ok().flatten().or_else(|| {
        shipped().map(|(_, profile)| profile).find(|profile| profile.name == info.name)
    });
    found.unwrap_or_else(|| {
        let peak = info.bandwidth.filter(|&rate| rate > 0.0).map_or(50.0, |rate| rate / 1e9);
        Profile::estimate(
            &info.name,
            info.capability.unwrap_or(90),
            info.multiprocessors,
            info.cache_bytes,
            peak,
        )
    })
}

/// A shipped profile by its short name, or the one in a file.
pub fn profile_named(name: &str) -> Result<Profile> {
    if let Some((_, profile)) = shipped().find(|(short, _)| short.eq_ignore_ascii_case(name)) {
        return Ok(profile);
    }
    let names: Vec<&str> = SHIPPED.iter().map(|&(name, _)| name).collect();
    let remedy = format!("use {}, or a file from `calibrate`", names.join(", "));
    let found =
        read(name.as_ref()).map_err(|why| error!(Input, "the profile {name} {why}: {remedy}"))?;
    found.ok_or_else(|| error!(Input, "there is no profile `{name}`: {remedy}"))
}

/// Stores `profile` as the one for cards of its name, and says where.
pub fn save_profile(profile: &Profile) -> Result<PathBuf> {
    let path = store::path("profiles", &profile.name);
    store::write(&path, &store::lock(&path)?, profile).map(|()| path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shipped_profiles_and_a_stored_one_of_format_1_open() {
        assert!(shipped().all(|(_, profile)| profile.is_plausible()));
        let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/fixtures/profile-1.json");
        let written = serde_json::to_value(profile_named(fixture).unwrap()).unwrap();
        assert_eq!(
            written,
            std::fs::read_to_string(fixture).unwrap().parse::<serde_json::Value>().unwrap()
        );
    }
}
