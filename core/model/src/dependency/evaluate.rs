//! Decides whether a dependency is met.

use super::{Dependency, Node, Question, StateCounts, Test};
use crate::{JobId, JobRef, Timestamp};

/// What one job's dependency is judged by.
pub trait Facts {
    /// The states of a job, a whole array or one element.
    fn counts(&self, target: JobRef) -> StateCounts;

    /// The state of the array's element that has the dependent's own index.
    fn counterpart(&self, array: JobId) -> StateCounts;

    /// Whether the dependent is the first of its owner's unended jobs of its name, and none of
    /// them has started.
    fn is_singleton(&self) -> bool;

    /// The present time.
    fn now(&self) -> Timestamp;
}

/// The present value of a condition.
#[derive(Clone, Copy)]
struct Truth {
    holds: bool,
    /// Whether `holds` can no longer change.
    is_final: bool,
}

impl Dependency {
    /// Returns `Some(true)` if the dependency is met, `None` if it is not met yet, and
    /// `Some(false)` if it never will be.
    pub fn verdict(&self, facts: &impl Facts) -> Option<bool> {
        let Truth { holds, is_final } = self.0.evaluate(facts);
        (holds || is_final).then_some(holds)
    }

    /// The next time at which the verdict may change though no job does.
    pub fn next_delay_end(&self, facts: &impl Facts) -> Option<Timestamp> {
        let ends = self.tests().filter_map(|(question, target)| {
            question.coming_delay_end(question.counts(*target, facts), facts.now())
        });
        ends.min()
    }

    /// A counterpart's state without the details that no test with `[*]` reads. Elements whose
    /// counterparts differ only in those details can share one record.
    pub fn observed(&self, mut state: StateCounts) -> StateCounts {
        let mut reads_time = false;
        let mut reads_only_ends = true;
        for (question, _) in self.tests().filter(|(question, _)| question.is_paired) {
            reads_time |= !question.delay.is_zero();
            reads_only_ends &= !matches!(
                question.test,
                Test::Started | Test::NumStart | Test::NumHold | Test::NumPend | Test::NumRun
            );
        }
        if !reads_time {
            state.last_start = Timestamp::default();
        }
        if reads_only_ends {
            state = StateCounts { pending: state.live(), ..state.ended() };
        }
        state
    }
}

impl Node<JobRef> {
    fn evaluate(&self, facts: &impl Facts) -> Truth {
        // One true part decides an `||`, and one false part an `&&`. The result is final if a
        // deciding part is final, or if every part is.
        let decided_by = |parts: &[Self], deciding: bool| {
            let values: Vec<_> = parts.iter().map(|part| part.evaluate(facts)).collect();
            let is_decided = values.iter().any(|part| part.holds == deciding);
            Truth {
                holds: if is_decided { deciding } else { !deciding },
                is_final: values.iter().any(|part| part.holds == deciding && part.is_final)
                    || values.iter().all(|part| part.is_final),
            }
        };
        match self {
            Self::Any(parts) => decided_by(parts, true),
            Self::All(parts) => decided_by(parts, false),
            Self::Not(inner) => {
                let inner = inner.evaluate(facts);
                Truth { holds: !inner.holds, ..inner }
            }
            Self::Test(question, target) => {
                question.evaluate(question.counts(*target, facts), facts.now())
            }
            Self::Singleton => Truth { holds: facts.is_singleton(), is_final: false },
        }
    }
}

impl Question {
    fn counts(self, target: JobRef, facts: &impl Facts) -> StateCounts {
        if self.is_paired { facts.counterpart(target.id) } else { facts.counts(target) }
    }

    /// When the test's delay ends, if it has begun and has yet to end.
    fn coming_delay_end(self, counts: StateCounts, now: Timestamp) -> Option<Timestamp> {
        let end = counts.last_start + self.delay;
        (!self.delay.is_zero() && counts.have_all_started() && now < end).then_some(end)
    }

    fn evaluate(self, counts: StateCounts, now: Timestamp) -> Truth {
        if self.coming_delay_end(counts, now).is_some() {
            return Truth { holds: false, is_final: false };
        }
        let ended = counts.done + counts.exited;
        let is_over = counts.live() == 0;
        let has_failed = counts.exited > 0;
        let count = match self.test {
            Test::Done => {
                return Truth { holds: is_over && !has_failed, is_final: is_over || has_failed };
            }
            Test::Exit => {
                let code_matches = match (self.bound, counts.exit_code) {
                    (None, _) => true,
                    (Some(_), None) => false,
                    (Some((operator, n)), Some(code)) => {
                        operator.holds(u64::from(code.unsigned_abs()).cmp(&n))
                    }
                };
                return Truth { holds: is_over && has_failed && code_matches, is_final: is_over };
            }
            Test::Ended | Test::NumEnded => ended,
            Test::Started | Test::NumStart => ended + counts.running,
            Test::NumDone => counts.done,
            Test::NumExit => counts.exited,
            Test::NumHold => counts.held,
            Test::NumPend => counts.pending,
            Test::NumRun => counts.running,
        };
        let holds = match self.bound {
            Some((operator, n)) => operator.holds(count.cmp(&n)),
            // Without a bound, the test must be true of every job of the target.
            None => count == ended + counts.live(),
        };
        Truth { holds, is_final: is_over }
    }
}
