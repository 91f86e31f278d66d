//! Runs a matrix of cases, and keeps every row that it finishes.

mod case;
pub(crate) mod kernel;
mod peer;
pub(crate) mod sampling;

use std::{
    path::Path,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use indicatif::{ProgressBar, ProgressStyle};
use kfuse_runtime::{Device, ErrorKind, Result, Shape, harness::Harness, note, timing::Method};
use signal_hook::{
    consts::{SIGINT, SIGTERM},
    flag,
};
pub(crate) use {case::refuse_too_large, peer::CpuPeer};

use self::sampling::Rule;
use crate::{
    output,
    results::{LeftOut, Results},
    subject::Variant,
};

/// How often finished rows are saved, in case the program is killed.
const SAVE_INTERVAL: Duration = Duration::from_secs(20);

/// Set by Ctrl-C and by SIGTERM. The case in hand is dropped, and the others are kept.
static INTERRUPTED: OnceLock<Arc<AtomicBool>> = OnceLock::new();

pub(crate) fn is_interrupted() -> bool {
    INTERRUPTED.get().is_some_and(|flag| flag.load(Ordering::Relaxed))
}

fn listen_for_signals() -> Arc<AtomicBool> {
    let flag = Arc::new(AtomicBool::new(false));
    // A second Ctrl-C means now; saving is atomic, so the last files stay whole. A second SIGTERM
    // does not, since `timeout` sends two.
    let _ = flag::register_conditional_shutdown(SIGINT, 1, flag.clone());
    let _ = [SIGINT, SIGTERM].map(|signal| flag::register(signal, flag.clone()));
    flag
}

pub(crate) struct Bench<'a> {
    pub device: &'a Device,
    pub methods: Vec<Method>,
    pub rule: Rule,
    pub peers: &'a [CpuPeer],
    /// The f32 elements of the copy that sets the limit.
    pub copy_elements: usize,
    /// Whether each pipeline also gets a row at the settings that `tune` would store.
    pub tunes: bool,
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
        kernels: &[(&'static Harness, Shape)],
        results: &mut Results,
        folder: &Path,
    ) -> Result<()> {
        INTERRUPTED.get_or_init(listen_for_signals);
        let style = ProgressStyle::with_template("{bar:30} {pos}/{len} {elapsed} {wide_msg}");
        let progress = ProgressBar::new((cases.len() + kernels.len()) as u64)
            .with_style(style.unwrap_or(ProgressStyle::default_bar()));
        let throttle = kfuse_runtime::gpu::throttle(self.device.info());
        match self.copy(throttle.as_ref()) {
            Ok(row) => {
                results.run.copy_gb_per_s = Some(row.gb_per_s);
                results.rows.push(row);
            }
            Err(_) if is_interrupted() => {}
            Err(error) => results.left_out.push(left_out("the copy".into(), &error)),
        }
        let (without_cases, mut last_save) = (results.rows.len(), Instant::now());
        let kernel_labels = kernels.iter().map(|(it, shape)| {
            let (name, precision) = (it.description().name, kernel::precision_name(it));
            (format!("`{name}` ({}) in {precision}", kernel::STYLE), shape)
        });
        let labels = cases.iter().map(|(it, shape)| (it.label(), shape)).chain(kernel_labels);
        let names: Vec<String> =
            labels.map(|(label, shape)| format!("{label} at {}", shape_name(shape))).collect();
        let remaining = || names[progress.position() as usize..].iter().cloned();
        for (index, case) in names.iter().cloned().enumerate() {
            progress.set_message(case.clone());
            let measured = match cases.get(index) {
                Some((it, shape)) => self.measure(it, *shape, &results.run, throttle.as_ref()),
                None => {
                    let (it, sizes) = kernels[index - cases.len()];
                    self.measure_kernel(it, sizes, &results.run, throttle.as_ref())
                }
            };
            match measured {
                Ok(rows) => {
                    results.rows.extend(rows);
                    let graph = cases
                        .get(index)
                        .and_then(|(variant, _)| variant.subject.pipeline())
                        .map(|it| (it.name().to_owned(), crate::explain::stages(it.program())));
                    results.graphs.extend(graph);
                }
                Err(_) if is_interrupted() => break,
                Err(error) => {
                    progress.suspend(|| note!("{case}: {error}"));
                    results.left_out.push(left_out(case, &error));
                }
            }
            progress.inc(1);
            // After a fault a GPU refuses everything.
            if self.device.synchronize().is_err() {
                break;
            }
            if last_save.elapsed() > SAVE_INTERVAL && results.rows.len() > without_cases {
                results.set_not_reached(remaining());
                // The rows are safe in memory, and the last save may yet find room.
                let _ = output::save(results, folder);
                last_save = Instant::now();
                // A log gets no bar.
                if progress.is_hidden() {
                    note!("{} of {} cases are done", progress.position(), names.len());
                }
            }
        }
        results.set_not_reached(remaining());
        progress.finish_and_clear();
        if results.rows.len() == without_cases {
            results.rows.clear();
            return Ok(());
        }
        output::save(results, folder)
    }
}

fn left_out(case: String, error: &kfuse_runtime::Error) -> LeftOut {
    let is_failure = error.kind() != ErrorKind::OutOfMemory;
    LeftOut { case, reason: error.to_string(), is_failure, was_not_reached: false }
}
