//! Runs the checks for a kind of policy, by calling the policy with sample inputs.
//!
//! Priority and host-order policies are *divisible*: the engine may split their rows into batches
//! as it likes. A share tree, or the set of possible victims, always comes whole.

use std::time::Duration;

use capstan_model::PolicyKind;

use super::{Outcome, Problem, list_or_none, samples};
use crate::{
    Input,
    monitor::{MAX_ROWS, MIN_ROWS},
    trial::Trial,
};

/// The number of rows in most samples. Every policy must manage this many within its deadline.
const ROWS: usize = MIN_ROWS;
/// A policy that is not divisible fails the check unless it manages this many rows.
const REQUIRED_WHOLE_ROWS: usize = 1024;
/// A policy that is not divisible gets a warning unless it manages this many rows.
const ADVISED_WHOLE_ROWS: usize = 16_384;
/// The row that a policy is asked to explain.
const EXPLAINED_ROW: usize = 2;
/// How many calls are made between two measurements of a policy's memory.
const CALLS_PER_ROUND: usize = 100;

/// Checks a policy that has been configured.
pub(super) struct Checker {
    trial: Trial,
}

impl Checker {
    pub(super) fn new(trial: Trial) -> Self {
        Self { trial }
    }

    /// Runs the checks, and returns the name and the outcome of each.
    pub(super) fn run(mut self) -> Vec<(&'static str, Outcome)> {
        let columns = list_or_none(&self.trial.requested.columns);
        let facts = list_or_none(&self.trial.requested.facts);
        let mut outcomes = vec![("configure", Ok(format!("columns: {columns}; facts: {facts}")))];
        let usual = self.check_usual_input();
        let answers_at_all = usual.is_ok();
        outcomes.push(("usual input", usual));
        if !answers_at_all {
            return outcomes;
        }
        outcomes.push(("clock", self.check_clock()));
        outcomes.push(("same answers", self.check_same_answers()));
        if self.trial.kind().is_divisible() {
            outcomes.push(("independent rows", self.check_independent_rows()));
        }
        outcomes.push(("empty input", self.check_empty_input()));
        outcomes.push(("extreme inputs", self.check_extreme_inputs()));
        outcomes.push(("growth", self.check_growth()));
        outcomes.push(("steady memory", self.check_steady_memory()));
        outcomes
    }

    fn sample(&self, rows: usize, seed: u64) -> Input {
        samples::typical(self.trial.kind(), &self.trial.requested, rows, seed)
    }

    /// Asks for a decision, and returns the answer for each row as text.
    fn answers(&mut self, input: &Input) -> Result<Vec<String>, Problem> {
        let answer = self.trial.decide(input).map_err(Problem::failure)?;
        Ok(answer.describe(0..input.rows).collect())
    }

    fn check_usual_input(&mut self) -> Outcome {
        let input = self.sample(ROWS, 0);
        self.answers(&input)?;
        let terms = self
            .trial
            .explain(&input, EXPLAINED_ROW)
            .map_err(|fault| Problem::failure(format!("when asked to explain, {fault}")))?;
        let names: Vec<_> = terms.iter().map(|(name, _)| name).collect();
        Ok(format!("it explains itself with: {}", list_or_none(&names)))
    }

    fn check_clock(&mut self) -> Outcome {
        self.answers(&self.sample(ROWS, 0))?;
        if self.trial.has_read_clock() {
            return Err(Problem::warning(
                "it reads the clock, which stands still here; the time is the fact `now`",
            ));
        }
        Ok("it does not read it".into())
    }

    /// Checks that the policy keeps no state, by asking about the same input in three situations.
    fn check_same_answers(&mut self) -> Outcome {
        let input = self.sample(ROWS, 1);
        let other_input = self.sample(ROWS, 2);
        self.trial.restart();
        let first = self.answers(&input)?;
        self.expect_answers(&input, &first, "asked again")?;
        self.answers(&other_input)?;
        self.expect_answers(&input, &first, "asked after another input")?;
        self.trial.restart();
        self.answers(&other_input)?;
        self.expect_answers(&input, &first, "asked in a fresh instance")?;
        Ok("again, after another input, and in a fresh instance".into())
    }

    fn expect_answers(
        &mut self,
        input: &Input,
        expected: &[String],
        situation: &str,
    ) -> Result<(), Problem> {
        for (row, (expected, answer)) in expected.iter().zip(self.answers(input)?).enumerate() {
            if answer != *expected {
                return Err(Problem::failure(format!(
                    "row {row} had {expected}, and {answer} when {situation}; a policy must keep no state"
                )));
            }
        }
        Ok(())
    }

    /// Checks that a row's answer depends neither on the other rows nor on their order.
    fn check_independent_rows(&mut self) -> Outcome {
        let input = self.sample(ROWS, 3);
        let together = self.answers(&input)?;
        let mut selections: Vec<_> = (0..ROWS).map(|row| ("alone", vec![row])).collect();
        selections.push(("in reverse order", (0..ROWS).rev().collect()));
        for (how, rows) in selections {
            let answers = self.answers(&input.select_rows(&rows))?;
            for (row, answer) in rows.into_iter().zip(answers) {
                if answer != together[row] {
                    return Err(Problem::failure(format!(
                        "row {row} has {} among others, and {answer} {how}; Capstan divides rows as it likes",
                        together[row]
                    )));
                }
            }
        }
        Ok("each has the same answer alone, and in reverse order".into())
    }

    fn check_empty_input(&mut self) -> Outcome {
        // A share tree always has its root.
        let (rows, description) = match self.trial.kind() {
            PolicyKind::FairShare => (1, "the root alone"),
            _ => (0, "no rows"),
        };
        self.answers(&self.sample(rows, 0))?;
        Ok(description.into())
    }

    fn check_extreme_inputs(&mut self) -> Outcome {
        let inputs = samples::extreme(self.trial.kind(), &self.trial.requested, ROWS);
        for (description, input) in &inputs {
            let failure = |fault| Problem::failure(format!("when {description}, {fault}"));
            self.trial.decide(input).map_err(failure)?;
            self.trial.explain(input, EXPLAINED_ROW).map_err(failure)?;
        }
        Ok(format!("{} of them", inputs.len()))
    }

    /// Measures time and memory on inputs that grow fourfold. The engine gives a divisible policy
    /// no more rows than it can afford, so the check stops when the next batch would be too slow.
    fn check_growth(&mut self) -> Outcome {
        let is_divisible = self.trial.kind().is_divisible();
        let max_rows = if is_divisible { MAX_ROWS } else { ADVISED_WHOLE_ROWS };
        let mut notes = Vec::new();
        let mut rows = ROWS;
        while rows <= max_rows {
            let input = self.sample(rows, 4);
            let mut best_time = Duration::MAX;
            for _ in 0..3 {
                if let Err(fault) = self.trial.decide(&input) {
                    notes.push(format!("{rows} rows: {fault}"));
                    return Err(if is_divisible || rows <= REQUIRED_WHOLE_ROWS {
                        Problem::failure(notes.join("; "))
                    } else {
                        Problem::warning(notes.join("; "))
                    });
                }
                best_time = best_time.min(self.trial.last_call_time);
            }
            if is_divisible {
                self.check_last_rows_alone(&input)?;
            }
            let time_per_row = best_time / rows as u32;
            notes.push(format!("{rows} rows: {time_per_row:.1?} a row, {}", self.trial.memory()));
            // The engine aims at a tenth of the deadline, which four times these rows would exceed.
            if is_divisible && best_time > self.trial.deadline() / 40 {
                notes.push("it will be given few rows at a time".into());
                break;
            }
            rows *= 4;
        }
        Ok(notes.join("; "))
    }

    /// Checks that the last rows of a large input get the same answers without the earlier rows.
    fn check_last_rows_alone(&mut self, input: &Input) -> Result<(), Problem> {
        let together = self.answers(input)?;
        let last_rows: Vec<_> = (input.rows - ROWS..input.rows).collect();
        let answers = self.answers(&input.select_rows(&last_rows))?;
        for (row, answer) in last_rows.into_iter().zip(answers) {
            if answer != together[row] {
                return Err(Problem::failure(format!(
                    "row {row} has {} among {} rows, and {answer} among {ROWS}; Capstan divides rows as it likes",
                    together[row], input.rows
                )));
            }
        }
        Ok(())
    }

    /// Looks for a leak: memory that keeps growing through three rounds of calls with one input.
    fn check_steady_memory(&mut self) -> Outcome {
        let input = self.sample(ROWS, 5);
        self.trial.restart();
        let expected = self.answers(&input)?;
        let mut sizes = Vec::new();
        for _ in 0..3 {
            self.repeat_call(&input, &expected)?;
            sizes.push(self.trial.memory());
        }
        if sizes[0] < sizes[1] && sizes[1] < sizes[2] {
            return Err(Problem::warning(format!(
                "it grew from {} to {} on the same input, and will fault at its limit",
                sizes[0], sizes[2]
            )));
        }
        Ok(format!("{} after repeated calls", sizes[2]))
    }

    /// Makes a round of identical calls. For a slow policy the round ends after a deadline's time.
    fn repeat_call(&mut self, input: &Input, expected: &[String]) -> Result<(), Problem> {
        let mut time_spent = Duration::ZERO;
        for _ in 0..CALLS_PER_ROUND {
            if self.answers(input)? != expected {
                return Err(Problem::failure(
                    "its answers to one input changed after many calls; a policy must keep no state",
                ));
            }
            time_spent += self.trial.last_call_time;
            if time_spent > self.trial.deadline() {
                break;
            }
        }
        Ok(())
    }
}
