//! Timing a program's own work, such as a whole model, into the files that `bench` writes.

use std::path::{Path, PathBuf};

use kfuse_plan::Precision;
use kfuse_runtime::{Backend, Device, Graph, Plan, Ptx, Result, require, timing::Method};

use crate::{
    bench::{Bench, sampling::Rule, shape_name},
    files::prepare_folder,
    output::{self, table},
    results::{Results, Row},
};

/// Times captured work, and writes `results.json`, `results.csv` and `report.html`.
#[derive(Debug)]
pub struct Recorder {
    device: Device,
    results: Results,
    rule: Rule,
    folder: PathBuf,
}

/// The same work under each of its plans.
#[derive(Clone, Copy, Debug)]
pub struct Workload<'a> {
    name: &'a str,
    precision: Precision,
    shape: &'a [usize],
    plans: &'a [(Plan, &'a Graph)],
}

impl<'a> Workload<'a> {
    /// `name`, `precision` and `shape` label its rows. Speedups are over the first of `plans`.
    pub fn new(
        name: &'a str,
        precision: Precision,
        shape: &'a [usize],
        plans: &'a [(Plan, &'a Graph)],
    ) -> Self {
        Self { name, precision, shape, plans }
    }
}

impl Recorder {
    /// A recorder that saves in `folder`, which is made and tried now. `is_quick` takes few samples.
    pub fn new(device: &Device, ptx: Ptx, folder: &Path, is_quick: bool) -> Result<Self> {
        require!(
            device.backend() != Backend::Emulator,
            "the emulator is never timed: use the cpu or cuda back end"
        );
        prepare_folder(folder)?;
        let (results, rule) =
            (Results::new(device, ptx, 1), if is_quick { Rule::QUICK } else { Rule::FULL });
        Ok(Self { device: device.clone(), results, rule, folder: folder.to_owned() })
    }

    /// Times `workload` by `stream`, and on a GPU by `graph` too, and keeps the rows. Check it first.
    pub fn record(&mut self, workload: Workload) -> Result<()> {
        let methods = [Method::Stream, Method::Graph];
        for &method in &methods[..if self.device.backend() == Backend::Cuda { 2 } else { 1 }] {
            let rows = self.race(workload, method, self.rule)?;
            self.results.rows.extend(rows);
        }
        Ok(())
    }

    /// Each plan's time in microseconds, from a few samples, in a graph on a GPU. No row is kept.
    pub fn glance(&self, workload: Workload) -> Result<Vec<f64>> {
        Ok(self
            .race(workload, Method::Graph, Rule::QUICK)?
            .iter()
            .map(|row| row.median_us)
            .collect())
    }

    /// Writes the files, and gives the table that `bench` would print.
    pub fn save(&self) -> Result<String> {
        output::save(&self.results, &self.folder).map(|()| self.table())
    }

    /// Writes the files so far, marked as interrupted until [`Self::save`] writes them again.
    pub fn save_so_far(&self) -> Result<()> {
        let mut results = self.results.clone();
        results.set_not_reached(["the rest".to_owned()]);
        output::save(&results, &self.folder)
    }

    /// The table that `bench` would print.
    pub fn table(&self) -> String {
        table::render(&self.results)
    }

    fn race(&self, workload: Workload, method: Method, rule: Rule) -> Result<Vec<Row>> {
        require!(!workload.plans.is_empty(), "`{}` has no plan to time", workload.name);
        let rows = workload.plans.iter().map(|(plan, work)| Row {
            backend: self.device.backend().to_string(),
            op: workload.name.to_owned(),
            style: "tuned".into(),
            precision: workload.precision.to_string(),
            shape: shape_name(workload.shape),
            plan: plan.to_string(),
            launches: work.launches(),
            bytes: work.bytes(),
            ..Row::default()
        });
        let contenders = workload.plans.iter().map(|(_, work)| rule.contender(work, method));
        let bench = Bench {
            device: &self.device,
            methods: Vec::new(),
            rule,
            peers: &[],
            copy_elements: 0,
            tunes: false,
        };
        let (rows, throttle) =
            (rows.collect::<Vec<_>>(), kfuse_runtime::gpu::throttle(self.device.info()));
        let mut rows = bench.race(
            method,
            &mut contenders.collect::<Result<Vec<_>>>()?,
            &rows,
            throttle.as_ref(),
        )?;
        let first = rows[0].median_us;
        rows.iter_mut().for_each(|row| row.speedup = Some(first / row.median_us));
        Ok(rows)
    }
}
