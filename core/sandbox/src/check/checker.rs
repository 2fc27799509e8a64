//! Runs the checks of one kind of policy.

use std::time::Duration;

use capstan_model::PolicyKind;

use super::{Outcome, Verdict, failed, listed, samples};
use crate::{
    Input,
    monitor::{FEWEST_ROWS, MAX_ROWS},
    trial::Trial,
};

/// Rows in most of the inputs. Every policy must manage so many within its deadline.
const ROWS: usize = FEWEST_ROWS;
/// A tree, or the running jobs, cannot be divided. A policy must manage the first of these, and should the second.
const WHOLE_ROWS: [usize; 2] = [1024, 16_384];
const REPEATS: usize = 100;

pub(super) struct Checker(pub(super) Trial);

impl Checker {
    pub(super) fn run(mut self, note: &mut impl FnMut(&'static str, Outcome)) {
        let named = &self.0.named;
        note(
            "configure",
            Ok(format!("columns: {}; facts: {}", listed(&named.columns), listed(&named.facts))),
        );
        let usual = self.usual();
        let is_sound = usual.is_ok();
        note("usual input", usual);
        if is_sound {
            note("clock", self.clock());
            note("same answers", self.repeatable());
            if self.0.kind().is_divisible() {
                note("independent rows", self.independent());
            }
            note("empty input", self.empty());
            note("extreme inputs", self.extremes());
            note("growth", self.growth());
            note("steady memory", self.steady());
        }
    }

    fn input(&self, rows: usize, seed: u64) -> Input {
        samples::typical(self.0.kind(), &self.0.named, rows, seed)
    }

    /// What an input's rows get, a line each.
    fn answers(&mut self, input: &Input) -> Result<Vec<String>, (Verdict, String)> {
        Ok(self.0.decide(input).map_err(failed)?.describe(0..input.rows).collect())
    }

    fn usual(&mut self) -> Outcome {
        let input = self.input(ROWS, 0);
        self.answers(&input)?;
        let terms = self
            .0
            .explain(&input, 2)
            .map_err(|fault| failed(format!("when asked to explain, {fault}")))?;
        Ok(format!(
            "it explains itself with: {}",
            listed(&terms.iter().map(|(name, _)| name).collect::<Vec<_>>())
        ))
    }

    fn clock(&mut self) -> Outcome {
        self.answers(&self.input(ROWS, 0))?;
        match self.0.has_read_clock() {
            true => Err((
                Verdict::Warning,
                "it reads the clock, which stands still here; the time is the fact `now`".into(),
            )),
            false => Ok("it does not read it".into()),
        }
    }

    /// Says so if the last rows of a large input get other answers without those before them.
    fn same_apart(&mut self, input: &Input) -> Result<(), (Verdict, String)> {
        let (whole, from) = (self.answers(input)?, input.rows - ROWS);
        let apart = self.answers(&input.select(&(from..input.rows).collect::<Vec<_>>()))?;
        match (from..).zip(apart).find(|(row, own)| whole[*row] != *own) {
            Some((row, own)) => Err(failed(format!(
                "row {row} has {} among {} rows, and {own} among {ROWS}; Capstan divides rows as it likes",
                whole[row], input.rows
            ))),
            None => Ok(()),
        }
    }

    fn repeatable(&mut self) -> Outcome {
        let (input, other) = (self.input(ROWS, 1), self.input(ROWS, 2));
        self.0.restart();
        let first = self.answers(&input)?;
        for when in ["asked again", "asked after another input", "asked in a fresh instance"] {
            if when.contains("fresh") {
                self.0.restart();
            }
            if when != "asked again" {
                self.answers(&other)?;
            }
            let again = self.answers(&input)?;
            if let Some(row) = (0..ROWS).find(|row| first[*row] != again[*row]) {
                return Err(failed(format!(
                    "row {row} had {}, and {} when {when}; a policy must keep no state",
                    first[row], again[row]
                )));
            }
        }
        Ok("again, after another input, and in a fresh instance".into())
    }

    fn independent(&mut self) -> Outcome {
        let input = self.input(ROWS, 3);
        let whole = self.answers(&input)?;
        let alone = (0..ROWS).map(|row| ("alone", vec![row]));
        for (how, rows) in alone.chain([("in reverse order", (0..ROWS).rev().collect())]) {
            let part = self.answers(&input.select(&rows))?;
            if let Some((row, own)) = rows.iter().zip(part).find(|(row, own)| whole[**row] != *own)
            {
                return Err(failed(format!(
                    "row {row} has {} among others, and {own} {how}; Capstan divides rows as it likes",
                    whole[*row]
                )));
            }
        }
        Ok("each has the same answer alone, and in reverse order".into())
    }

    fn empty(&mut self) -> Outcome {
        let is_tree = self.0.kind() == PolicyKind::FairShare;
        self.answers(&self.input(is_tree.into(), 0))?;
        Ok(if is_tree { "the root alone" } else { "no rows" }.into())
    }

    fn extremes(&mut self) -> Outcome {
        let inputs = samples::extreme(self.0.kind(), &self.0.named, ROWS);
        for (words, input) in &inputs {
            let both = self.0.decide(input).and_then(|_| self.0.explain(input, 2));
            both.map_err(|fault| failed(format!("when {words}, {fault}")))?;
        }
        Ok(format!("{} of them", inputs.len()))
    }

    /// A policy that takes rows in batches is given no more than it can afford, so it only needs to get that far.
    fn growth(&mut self) -> Outcome {
        let (is_divisible, mut seen) = (self.0.kind().is_divisible(), Vec::new());
        let most = if is_divisible { MAX_ROWS } else { WHOLE_ROWS[1] };
        for rows in
            std::iter::successors(Some(ROWS), |rows| Some(rows * 4).filter(|next| *next <= most))
        {
            let (input, mut least) = (self.input(rows, 4), Duration::MAX);
            for _ in 0..3 {
                if let Err(fault) = self.0.decide(&input) {
                    let verdict = if is_divisible || rows <= WHOLE_ROWS[0] {
                        Verdict::Failed
                    } else {
                        Verdict::Warning
                    };
                    seen.push(format!("{rows} rows: {fault}"));
                    return Err((verdict, seen.join("; ")));
                }
                least = least.min(self.0.took);
            }
            is_divisible.then(|| self.same_apart(&input)).transpose()?;
            seen.push(format!(
                "{rows} rows: {:.1?} a row, {}",
                least / rows as u32,
                self.0.memory()
            ));
            if is_divisible && least > self.0.deadline() / 40 {
                seen.push("it will be given few rows at a time".into());
                break;
            }
        }
        Ok(seen.join("; "))
    }

    fn steady(&mut self) -> Outcome {
        let (input, mut sizes) = (self.input(ROWS, 5), Vec::new());
        self.0.restart();
        let first = self.answers(&input)?;
        for _ in 0..3 {
            let mut spent = Duration::ZERO;
            for _ in 0..REPEATS {
                if self.answers(&input)? != first {
                    return Err(failed(
                        "its answers to one input changed after many calls; a policy must keep no state",
                    ));
                }
                spent += self.0.took;
                if spent > self.0.deadline() {
                    break;
                }
            }
            sizes.push(self.0.memory());
        }
        match sizes.is_sorted_by(|a, b| a < b) {
            true => Err((
                Verdict::Warning,
                format!(
                    "it grew from {} to {} on the same input, and will fault at its limit",
                    sizes[0], sizes[2]
                ),
            )),
            false => Ok(format!("{} after repeated calls", sizes[2])),
        }
    }
}
