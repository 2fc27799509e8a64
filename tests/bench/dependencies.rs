//! Measures dependencies in the engine alone, on 1,000 elements or jobs and on 10,000.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, anyhow, ensure};
use capstan_engine::{Caller, Engine, History, Order, Registration, Submission};
use capstan_model::{
    Dependency, EndCause, Exit, JobSpec, Load, Outcome, Request, Saved, StateCounts, Timestamp,
};
use capstan_sandbox::Sandbox;

use crate::{fleet, measure::timed, site};

const NOW: Timestamp = Timestamp(1_800_000_000_000);
const SIZES: [u32; 2] = [1_000, 10_000];

/// How the jobs of one comparison run and end.
#[derive(Clone, Copy)]
enum Ends {
    /// Eight run at once, and end in the order of their starts with this exit code.
    InOrder(i32),
    /// All that may run do, and succeed in a scattered order.
    Scattered,
}

/// A job or an array, none of whose targets has ended when it is submitted.
#[derive(Default)]
struct Work {
    elements: u32,
    array_limit: Option<u32>,
    dependency: String,
    ends_if_lost: bool,
}

fn submit(engine: &mut Engine, work: &Work) -> Result<()> {
    let mut submission = Submission {
        request: Request { slots: 1, ..Request::default() },
        spec: JobSpec {
            array_limit: work.array_limit,
            kill_invalid_depend: Some(work.ends_if_lost),
            ..JobSpec::default()
        },
        indices: Vec::from_iter(1..=work.elements).into(),
        ..Submission::default()
    };
    if !work.dependency.is_empty() {
        let dependency =
            Dependency::parse_resolved(&work.dependency).map_err(|why| anyhow!(why))?;
        let counts = dependency.targets().into_iter().map(|job| (*job, StateCounts::default()));
        submission.history = History { counts: counts.collect(), ..History::default() };
        submission.spec.dependency = Some(dependency);
    }
    let caller = Caller { user: site::user(0), is_operator: false, started_cluster: false };
    engine.submit(&caller, submission, NOW)?;
    Ok(())
}

/// Submits all the work, and ends one job before each pass until none is left. Returns the seconds
/// that took, and how many records the engine wrote.
fn play(sandbox: &Sandbox, all: &[Work], ends: Ends) -> Result<(f64, usize)> {
    let (slots, exit_code, step) = match ends {
        Ends::InOrder(exit_code) => (8, exit_code, 0),
        Ends::Scattered => (100_000, 0, 7919),
    };
    let yaml =
        format!("{{cluster: {{hosts: [{{name: n1, maxslots: {slots}}}]}}, queues: [normal]}}");
    let (config, _) = capstan_config::parse(yaml.as_bytes()).map_err(|all| anyhow!("{all:?}"))?;
    let loaded = sandbox.load(&config, &Default::default(), &[]);
    let mut engine = Engine::new(Arc::new(config), loaded.policies, Saved::default(), NOW);
    let registration = Registration {
        hardware: fleet::hardware().into(),
        load: Load::default(),
        supervisor: 1,
        attempts: Default::default(),
    };
    engine.host_joined("n1", registration, NOW)?;
    let outcome = Outcome { exit: Some(Exit::Code(exit_code)), ..Outcome::of(EndCause::Finished) };
    timed(|| {
        for work in all {
            submit(&mut engine, work)?;
        }
        let mut running = VecDeque::new();
        let mut records = 0;
        for nth in 0_usize.. {
            engine.advance(NOW);
            let output = engine.take_output();
            records += output.records.len();
            for (_, order) in output.orders {
                if let Order::Launch(job, _) = order {
                    running.push_back(job.attempt());
                }
            }
            let position = (nth * step).checked_rem(running.len());
            let Some(attempt) = position.and_then(|at| running.swap_remove_front(at)) else {
                break;
            };
            engine.attempt_ended("n1", attempt, outcome.clone(), NOW);
        }
        ensure!(engine.active_jobs(None).next().is_none(), "some jobs never ended");
        Ok(records)
    })
}

fn array(elements: u32, dependency: &str) -> Work {
    Work { elements, dependency: dependency.into(), ..Work::default() }
}

pub(crate) fn growth() -> Result<()> {
    let sandbox = Sandbox::new(None)?;
    let compare = |what: &str, ends, work: fn(u32) -> Vec<Work>| {
        let (small, few) = play(&sandbox, &work(SIZES[0]), ends)?;
        let (large, many) = play(&sandbox, &work(SIZES[1]), ends)?;
        println!(
            "  {what}: {:.0} ms and {few} records; ten times as many take {:.1} times as long, \
             and {many} records",
            small * 1e3,
            large / small
        );
        anyhow::Ok(())
    };
    let in_order = Ends::InOrder(0);
    compare("1,000 paired elements", in_order, |size| vec![array(size, ""), array(size, "1[*]")])?;
    compare("the same, run two at a time", in_order, |size| {
        vec![array(size, ""), Work { array_limit: Some(2), ..array(size, "1[*]") }]
    })?;
    compare("the same, ending in a scattered order", Ends::Scattered, |size| {
        vec![array(size, ""), array(size, "1[*]")]
    })?;
    compare("1,000 jobs that each wait for one element", in_order, |size| {
        let each = (1..=size).map(|index| array(0, &format!("1[{index}]")));
        [array(size, "")].into_iter().chain(each).collect()
    })?;
    compare("1,000 singletons", in_order, |size| {
        (0..size).map(|_| array(0, "singleton()")).collect()
    })?;
    compare("a chain of 1,000 that one failure ends", Ends::InOrder(1), |size| {
        let links = (1..size).map(|id| Work { ends_if_lost: true, ..array(0, &id.to_string()) });
        [array(0, "")].into_iter().chain(links).collect()
    })
}
