//! Runs a matrix of cases, and keeps every row that it finishes.

mod case;
mod peer;
pub(crate) mod sampling;
pub(crate) mod throttle;

use std::{
    path::Path,
    sync::atomic::{AtomicBool, Ordering},
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use kfuse_runtime::{Device, ErrorKind, Result, Shape, timing::Method};
pub(crate) use {case::refuse_too_large, peer::CpuPeer};

use self::{sampling::Rule, throttle::Throttle};
use crate::{
    output,
    results::{LeftOut, Results},
    subject::Variant,
};

/// How often finished rows are saved, in case the program is killed.
const SAVE_INTERVAL: Duration = Duration::from_secs(20);

/// Set by Ctrl-C. The case in hand is dropped, and the others are kept.
static INTERRUPTED: AtomicBool = AtomicBool::new(false);

pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

pub(crate) struct Bench<'a> {
    pub device: &'a Device,
    pub methods: Vec<Method>,
    pub rule: Rule,
    pub peers: &'a [CpuPeer],
    /// The f32 elements of the copy that sets the limit.
    pub copy_elements: usize,
}

pub(crate) fn method_name(method: Method) -> &'static str {
    match method {
        Method::Stream => "stream",
        Method::Graph => "graph",
        Method::Cold => "cold",
    }
}

pub(crate) fn shape_name(shape: &[usize]) -> String {
    shape.iter().map(usize::to_string).collect::<Vec<_>>().join("x")
}

impl Bench<'_> {
    /// Adds rows to `results`, and saves them in `folder`, which keeps its files if there are none.
    pub fn run(
        &self,
        cases: &[(Variant, Shape)],
        results: &mut Results,
        folder: &Path,
    ) -> Result<()> {
        // A second Ctrl-C means now. Saving is atomic, so the last files stay whole.
        let _ = ctrlc::set_handler(|| {
            if INTERRUPTED.swap(true, Ordering::Relaxed) {
                std::process::exit(1);
            }
        });
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
        let progress = ProgressBar::new(cases.len() as u64)
            .with_style(style.unwrap_or(ProgressStyle::default_bar()));
        let throttle = Throttle::new(self.device);
        match self.copy(&throttle) {
            Ok(row) => {
                results.run.copy_gb_per_s = Some(row.gb_per_s);
                results.rows.push(row);
            }
            Err(error) => results.left_out.push(left_out("the copy".into(), &error)),
        }
        let (without_cases, mut last_save) = (results.rows.len(), Instant::now());
        for (variant, shape) in cases {
            let case = format!("{} at {}", variant.label(), shape_name(shape));
            progress.set_message(case.clone());
            match self.measure(variant, *shape, &results.run, &throttle) {
                Ok(rows) => {
                    results.rows.extend(rows);
                    let graph = variant
                        .subject
                        .pipeline()
                        .map(|it| (it.name().to_owned(), crate::explain::stages(it.program())));
                    results.graphs.extend(graph);
                }
                Err(_) if is_interrupted() => break,
                Err(error) => {
                    progress.suspend(|| eprintln!("{case}: {error}"));
                    results.left_out.push(left_out(case, &error));
                }
            }
            progress.inc(1);
            // After a fault a GPU refuses everything.
            if self.device.synchronize().is_err() {
                break;
            }
            if last_save.elapsed() > SAVE_INTERVAL && results.rows.len() > without_cases {
                output::save(results, folder)?;
                last_save = Instant::now();
                // A log gets no bar.
                if progress.is_hidden() {
                    eprintln!("{} of {} cases are done", progress.position(), cases.len());
                }
            }
        }
        progress.finish_and_clear();
        if results.rows.len() == without_cases {
            results.rows.clear();
            return Ok(());
        }
        output::save(results, folder)
    }
}

fn left_out(case: String, error: &kfuse_runtime::Error) -> LeftOut {
    LeftOut { case, reason: error.to_string(), is_failure: error.kind() != ErrorKind::OutOfMemory }
}
