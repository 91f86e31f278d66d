//! The winners that `tune` stores, for one device, driver and PTX.

use std::path::PathBuf;

use kfuse_plan::Precision;
use serde::{Deserialize, Serialize};

use super::{SizeClass, Tuning, store};
use crate::{Device, Pipeline, Plan, Result};

const FORMAT: u32 = 1;

/// A tuning cache.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cache {
    format: u32,
    device: String,
    driver: Option<u32>,
    ptx_hash: String,
    entries: Vec<Entry>,
}

/// One winner.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    /// The pipeline's name, with a hash of its source.
    pipeline: String,
    precision: String,
    size_class: SizeClass,
    plan: String,
    tuning: Tuning,
}

impl Entry {
    /// The winner for a pipeline, precision and size class.
    pub fn new(
        pipeline: &Pipeline,
        precision: Precision,
        size_class: SizeClass,
        plan: Plan,
        tuning: Tuning,
    ) -> Self {
        let pipeline = pipeline.definition().stem.to_owned();
        Self {
            pipeline,
            precision: precision.to_string(),
            size_class,
            plan: plan.to_string(),
            tuning,
        }
    }

    fn key(&self) -> (&str, &str, SizeClass) {
        (&self.pipeline, &self.precision, self.size_class)
    }
}

impl Cache {
    /// Where the cache of `device` is.
    pub fn path(device: &Device) -> PathBuf {
        store::path(
            "tuning",
            format!("{} {}", device.info().name, device.shared.ptx.name()).trim_end(),
        )
    }

    /// The cache of `device`. One that is stale or damaged is set aside, with a warning.
    pub fn load(device: &Device) -> Self {
        // A second look, under the lock, so that a cache just written is not the one set aside.
        Self::read(device).unwrap_or_else(|_| {
            let _lock = store::lock(&Self::path(device));
            Self::read_or_set_aside(device)
        })
    }

    /// Stores `entry`, keeping what other processes have stored meanwhile.
    pub fn store(device: &Device, entry: Entry) -> Result<()> {
        let path = Self::path(device);
        let lock = store::lock(&path)?;
        let mut cache = Self::read_or_set_aside(device);
        cache.entries.retain(|old| old.key() != entry.key());
        cache.entries.push(entry);
        store::write(&path, &lock, &cache)?;
        let mut engine = device.engine();
        (engine.chooser, engine.remembered) = Default::default();
        Ok(())
    }

    pub(super) fn winner(
        &self,
        pipeline: &'static Pipeline,
        precision: Precision,
        class: SizeClass,
    ) -> Option<(Plan, Tuning)> {
        let entry = self
            .entries
            .iter()
            .find(|entry| entry.key() == (pipeline.definition().stem, precision.name(), class))?;
        Some((pipeline.plans().find(|plan| plan.name() == entry.plan)?, entry.tuning))
    }

    fn empty(device: &Device) -> Self {
        let (info, ptx_hash) = (device.info(), device.shared.ptx.hash().to_owned());
        Self {
            format: FORMAT,
            device: info.name.clone(),
            driver: info.driver,
            ptx_hash,
            entries: Vec::new(),
        }
    }

    fn read(device: &Device) -> Result<Self, String> {
        let empty = Self::empty(device);
        let Some(cache) = store::read::<Self>(&Self::path(device), FORMAT)? else {
            return Ok(empty);
        };
        if (&cache.device, cache.driver, &cache.ptx_hash)
            != (&empty.device, empty.driver, &empty.ptx_hash)
        {
            return Err("is stale, as the driver or the kernels have changed".into());
        }
        let is_valid = cache.entries.iter().all(|entry| entry.tuning.is_valid());
        if is_valid { Ok(cache) } else { Err("is damaged (a setting is out of range)".into()) }
    }

    fn read_or_set_aside(device: &Device) -> Self {
        Self::read(device).unwrap_or_else(|why| {
            store::set_aside(&Self::path(device), &why, "run `tune` again");
            Self::empty(device)
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_stored_cache_of_format_1_opens_whole() {
        let text = include_str!("../../fixtures/tuning-1.json");
        let cache: super::Cache = serde_json::from_str(text).unwrap();
        assert_eq!(
            serde_json::to_value(&cache).unwrap(),
            text.parse::<serde_json::Value>().unwrap()
        );
        assert!(!cache.entries.is_empty());
    }
}
