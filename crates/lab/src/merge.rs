//! Joining the result files of one card.

use std::collections::{HashMap, HashSet};

use kfuse_runtime::{Result, require};

use crate::results::{Results, Row, Run};

fn key(row: &Row) -> ([String; 4], [String; 3]) {
    (row.case().map(String::from), [&row.backend, &row.plan, &row.method].map(String::clone))
}

impl Results {
    /// Takes in `other`. What it says of a case, by a row or by a failure, replaces what this says.
    pub fn merge(&mut self, mut other: Self) -> Result<()> {
        require!(
            other.run.device == self.run.device,
            "it is from {}, and the first file from {}: use `report` to draw several cards together",
            other.run.device,
            self.run.device
        );
        let is_own = |row: &Row| row.backend == other.run.backend;
        let newer: HashSet<_> = other.rows.iter().map(key).collect();
        let timed: HashSet<String> =
            other.rows.iter().filter(|row| is_own(row)).flat_map(Row::case_names).collect();
        let has_failed =
            |name: &String| other.left_out.iter().any(|it| it.is_failure && it.case == *name);
        self.rows.retain(|row| {
            !(newer.contains(&key(row)) || is_own(row) && row.case_names().iter().any(has_failed))
        });
        // A case that the later run did not reach says nothing new.
        let kept: HashSet<String> =
            self.rows.iter().filter(|row| is_own(row)).flat_map(Row::case_names).collect();
        let has_failed_before =
            |name: &String| self.left_out.iter().any(|it| it.is_failure && it.case == *name);
        other.left_out.retain(|it| {
            !(it.was_not_reached && (kept.contains(&it.case) || has_failed_before(&it.case)))
        });
        self.left_out.retain(|old| {
            !timed.contains(&old.case) && other.left_out.iter().all(|new| new.case != old.case)
        });
        self.left_out.append(&mut other.left_out);
        self.interrupted = self.left_out.iter().any(|case| case.was_not_reached);

        let first_new = self.runs().count();
        let mut runs: Vec<Run> = self.runs().chain(other.runs()).cloned().collect();
        self.rows.extend(other.rows.into_iter().map(|row| Row { run: first_new + row.run, ..row }));
        let kept = self.keep_used(&runs);
        let peers = runs.iter_mut().flat_map(|run| std::mem::take(&mut run.peers)).collect();
        let copy_gb_per_s = other.run.copy_gb_per_s.or(self.run.copy_gb_per_s);
        if let Some((first, rest)) = kept.split_first() {
            (self.run, self.other_runs) = (first.clone(), rest.to_vec());
        }
        (self.run.peers, self.run.copy_gb_per_s) = (peers, copy_gb_per_s);

        // Printers take the rows of a case together.
        let mut places = HashMap::new();
        self.rows.sort_by_cached_key(|row| {
            let next = places.len();
            *places.entry(key(row).0).or_insert(next)
        });
        self.graphs.extend(other.graphs);
        Ok(())
    }

    /// One of each environment among `runs` that a row is from. The rows then point into that list.
    fn keep_used(&mut self, runs: &[Run]) -> Vec<Run> {
        let mut kept: Vec<Run> = Vec::new();
        for (index, run) in runs.iter().enumerate() {
            let known = kept.iter().position(|it| it.environment() == run.environment());
            let place = known.unwrap_or(kept.len());
            let rows = self.rows.iter_mut().filter(|row| row.run == index);
            if rows.map(|row| row.run = place).count() > 0 && known.is_none() {
                kept.push(run.clone());
            }
        }
        kept
    }
}
