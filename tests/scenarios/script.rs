//! Runs the `.scenario` scripts beside this file.
//!
//! `== title` starts a scenario on a new cluster. The first block of lines that start with `|` is
//! the cluster's cb.yaml, and each later block is a reconfig. Jobs are numbered from 1, and `1-3`
//! and `4[1-2]` are lists of jobs.
//!
//! | Line | Meaning |
//! |---|---|
//! | `USER submit [xN] OPTIONS` | options as for `csub`; `-J 1-5%2` is an array, `--name` gives a name, and `--max-hosts` the most hosts. `admin` is an administrator |
//! | `USER kill\|stop\|uhold\|resume\|requeue\|requeuehold\|top\|bottom JOB [N]`, `USER mod JOB OPTIONS` | job control |
//! | `USER revive JOB` | requeues a job that has ended |
//! | `USER hclose\|hopen\|qclose\|qopen\|qinact\|qact NAME` | closes or opens a host or queue; stops or resumes a queue's starts |
//! | `USER sacctmgr COMMAND [; COMMAND...]` | accounts and QOS |
//! | `booked JOB TIME`, `charged ACCOUNT SECONDS` | asserts the time until a job's reserved start; asserts an account's usage |
//! | `awaits JOB TIME JOBS` | asserts when `cjobs --why` expects resources for a job, and which jobs must end first |
//! | `... => TEXT` | the request must be refused, with this text |
//! | `A & B` | both lines take effect before the next pass |
//! | `finish JOBS`, `fail JOB CODE`, `drain` | jobs exit with 0; a job exits with a code; the jobs that were told to stop exit |
//! | `break HOST`, `decline HOST`, `postpone HOST`, `pre-exec-fails JOB` | the attempts on that host, or of that job, could not start |
//! | `down HOST`, `up HOST`, `reboot HOST`, `load HOST INDEX VALUE`, `use JOB SIZE` | a host changes state, reports a load, or reports a job's memory |
//! | `report HOST JOB ATTEMPT` | a host reports that this attempt exited with 1, whether or not it has the attempt |
//! | `wait TIME`, `jump TIME`, `rewind TIME` | time passes; the clock steps forward, or back |
//! | `restart`, `reconfig [xN]` | the controller restarts, or loads the same cb.yaml again |
//! | `edit OLD NEW` | a reconfig in which one text of cb.yaml is replaced by another |
//! | `running JOBS`, `stopping JOBS`, `paused JOBS` | asserts that exactly these jobs are in that state on their agents |
//! | `trying JOBS`, `queued JOB QUEUES` | asserts that exactly these jobs are in a trial run; asserts a job's queues |
//! | `order JOBS` | asserts which jobs are pending, and their order |
//! | `state JOBS STATE`, `reason JOB TEXT`, `logged JOB TEXT`, `on JOB HOSTS`, `gpus JOB PARTS`, `size JOB SLOTS`, `attempts JOB N`, `ran JOB TIME`, `limit JOB TIME` | asserts a fact about a job |
//! | `records ID N` | asserts how many records the unended elements of an array take |
//! | `usage QUEUE USER HOURS`, `slots HOST N`, `rows QUEUE KIND N` | asserts a user's usage; a host's slots; the number of rows that a policy has been given |

use std::{collections::BTreeSet, panic::AssertUnwindSafe, sync::Arc, time::Duration};

use capstan_engine::{Action, Caller, Changes, History, RequestError, Submission};
use capstan_model::*;

use super::world::World;

/// Runs every scenario in a script. A failure names the scenario and the line.
pub(super) fn run(text: &str) {
    let mut world = None::<World>;
    let mut title = "";
    let mut lines = text
        .lines()
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'))
        .peekable();
    while let Some((line, number)) = lines.next() {
        let mut yaml = None;
        if let Some(first) = line.strip_prefix('|') {
            let mut block = format!("{first}\n");
            while let Some((more, _)) = lines.next_if(|(next, _)| next.starts_with('|')) {
                block += &format!("{}\n", &more[1..]);
            }
            yaml = Some(block);
        }
        let run_line = || match (line.strip_prefix("== "), &yaml, &mut world) {
            (Some(next), ..) => {
                world = None;
                title = next;
            }
            (_, Some(yaml), None) => world = Some(World::new(yaml)),
            (_, Some(yaml), Some(world)) => world.reconfigure(yaml),
            (.., world) => step(world.as_mut().unwrap(), line),
        };
        assert!(
            std::panic::catch_unwind(AssertUnwindSafe(run_line)).is_ok(),
            "`{title}` failed at line {number}: {line}"
        );
    }
}

/// Runs one line, which must be refused if it ends in `=> TEXT`, and accepted otherwise.
pub(crate) fn step(world: &mut World, line: &str) {
    let (line, refusal) =
        line.split_once(" => ").map_or((line, None), |(line, text)| (line, Some(text)));
    match (try_step(world, line), refusal) {
        (Err(found), Some(expected)) => {
            assert!(found.to_string().contains(expected), "it was refused with: {found}")
        }
        (result, _) => assert_eq!((result, refusal), (Ok(()), None)),
    }
}

/// Runs one line, lets the engine come to rest, and returns the refusal if there was any.
pub(crate) fn try_step(world: &mut World, line: &str) -> Result<(), RequestError> {
    let result = run_parts(world, line);
    world.settle();
    super::checks::check_against_store(&world.engine, &world.store, world.now);
    result
}

/// Runs the parts of `A & B` in order, and stops at the first part that is refused.
fn run_parts(world: &mut World, line: &str) -> Result<(), RequestError> {
    for part in line.split(" & ") {
        let words = shlex::split(part).unwrap();
        let words: Vec<_> = words.iter().map(String::as_str).collect();
        let is_handled = apply_event(world, &words) || check_expectation(world, &words);
        if !is_handled {
            make_request(world, &words)?;
        }
    }
    Ok(())
}

fn time(text: &str) -> Duration {
    parse_duration(text, TimeUnit::Minutes).unwrap()
}

/// Expands lists of jobs such as `1-3` and `4[1-2]`.
fn jobs(words: &[&str]) -> Vec<JobRef> {
    let mut jobs = Vec::new();
    for word in words {
        if let Ok(JobSelector { id, indices: Some(indices) }) = word.parse::<JobSelector>() {
            jobs.extend(indices.iter().map(|index| JobRef { id, index: Some(index) }));
        } else {
            let ids = word.parse::<Indices>().unwrap();
            jobs.extend(ids.iter().map(|id| JobRef::plain(id.into())));
        }
    }
    jobs
}

/// Parses a repeat count, `xN`.
fn repeat_count(word: Option<&&str>) -> Option<usize> {
    word?.strip_prefix('x')?.parse().ok()
}

/// Applies a line about jobs' ends, hosts, time or the controller. Returns false for any other
/// line.
fn apply_event(world: &mut World, words: &[&str]) -> bool {
    match *words {
        ["finish", ref list @ ..] => world.finish(&jobs(list).into_iter().collect(), 0),
        ["fail", job, code] => {
            world.finish(&jobs(&[job]).into_iter().collect(), code.parse().unwrap())
        }
        ["drain"] => world.drain(|_| true),
        ["decline", name] => {
            let outcome = Outcome::of(EndCause::Declined("no room".into()));
            assert!(world.end(|host, _, _| host == name, &outcome) > 0);
        }
        ["postpone", name] => {
            let outcome = Outcome::of(EndCause::Postponed("no groups".into()));
            assert!(world.end(|host, _, _| host == name, &outcome) > 0);
        }
        ["break", name] => {
            let outcome = Outcome::of(EndCause::HostFailed("no fork".into()));
            assert!(world.end(|host, _, _| host == name, &outcome) > 0);
        }
        ["pre-exec-fails", job] => {
            let outcome = Outcome::of(EndCause::PreExecFailed(3));
            assert!(world.end(|_, attempt, _| attempt.job == jobs(&[job])[0], &outcome) > 0);
        }
        ["report", host, job, attempt] => {
            let attempt = Attempt { job: jobs(&[job])[0], number: attempt.parse().unwrap() };
            world.engine.attempt_ended(
                host,
                attempt,
                Outcome { exit: Some(Exit::Code(1)), ..Outcome::of(EndCause::Finished) },
                world.now,
            );
        }
        [change @ ("down" | "up" | "reboot"), host] => {
            let agent = world.agents.get_mut(host).unwrap();
            agent.is_down = change == "down";
            if change == "reboot" {
                agent.supervisor += 1;
                agent.attempts.clear();
            }
            world.engine.host_left(host);
            world.connect_all();
        }
        ["load", host, index, value] => {
            world.agents.get_mut(host).unwrap().load[LoadIndex::from_name(index).unwrap()] =
                value.parse().unwrap();
            world.report();
        }
        ["use", job, size] => {
            let all = world.agents.values_mut().flat_map(|agent| &mut agent.attempts);
            for (attempt, (_, memory)) in all {
                if attempt.job == jobs(&[job])[0] {
                    *memory = size.parse().unwrap();
                }
            }
            world.report();
        }
        ["wait", span] => world.wait(time(span)),
        ["jump", span] => world.now = world.now + time(span),
        ["rewind", span] => world.now.0 -= time(span).as_millis() as u64,
        ["edit", old, new] => {
            let [old, new] = [old, new].map(|text| text.replace("\\n", "\n"));
            assert!(world.yaml.contains(&old));
            world.reconfigure(&world.yaml.replacen(&old, &new, 1));
        }
        ["restart"] => world.restart(),
        ["reconfig", ..] => {
            for _ in 0..repeat_count(words.get(1)).unwrap_or(1) {
                world.reconfigure(&world.yaml.clone());
            }
        }
        _ => return false,
    }
    true
}

/// Asserts a line that states an expectation. Returns false for any other line.
fn check_expectation(world: &mut World, words: &[&str]) -> bool {
    let find = |job: &str| world.find(jobs(&[job])[0]);
    let run = |job: &str| find(job).0.latest_run().expect("it has not started").clone();
    let on_agents = |wanted: fn(DesiredState) -> bool| {
        let all =
            world.agents.values().filter(|agent| !agent.is_down).flat_map(|agent| &agent.attempts);
        all.filter(|(_, (desired, _))| wanted(*desired))
            .map(|(attempt, _)| attempt.job.to_string())
            .collect::<BTreeSet<_>>()
    };
    let listed =
        |list: &[&str]| jobs(list).iter().map(ToString::to_string).collect::<BTreeSet<_>>();
    match *words {
        ["running", ref list @ ..] => {
            assert_eq!(on_agents(|desired| !desired.stop && !desired.paused), listed(list))
        }
        ["stopping", ref list @ ..] => assert_eq!(on_agents(|desired| desired.stop), listed(list)),
        ["paused", ref list @ ..] => assert_eq!(on_agents(|desired| desired.paused), listed(list)),
        ["order", ref list @ ..] => {
            let pending = world.live().into_iter().filter(|view| view.state == JobState::Pend);
            let mut order = Vec::new();
            for view in pending {
                order.extend(view.job.references());
            }
            assert_eq!(order, jobs(list));
        }
        ["state", ref list @ .., state] => {
            for job in jobs(list) {
                assert_eq!(world.find(job).1.name(), state, "job {job}");
            }
        }
        ["reason", job, text] => assert_eq!(find(job).2, text),
        ["logged", job, text] => {
            let events = world.store.events(jobs(&[job])[0]).unwrap();
            assert!(events.iter().any(|(_, line)| line == text), "its history is {events:?}");
        }
        ["on", job, ref hosts @ ..] => assert_eq!(
            capstan_model::JobEvent::start_of(&run(job)).to_string().replace(['<', '>'], ""),
            format!("Started on {}", hosts.join(" "))
        ),
        ["gpus", job, ref parts @ ..] => assert_eq!(
            run(job).allocations[0]
                .gpus
                .iter()
                .map(|(device, part)| format!("{device}={part}"))
                .collect::<Vec<_>>(),
            parts
        ),
        ["records", id, count] => {
            let records = world.engine.active_jobs(Some(jobs(&[id])[0].id)).count();
            assert_eq!(records.to_string(), count);
        }
        ["size", job, slots] => assert_eq!(find(job).0.request.slots.to_string(), slots),
        ["trying", ref list @ ..] => {
            let on_trial = world
                .engine
                .active_jobs(None)
                .filter(|job| job.is_on_trial() && !job.run().unwrap().is_terminating());
            assert_eq!(on_trial.map(|job| job.reference).collect::<Vec<_>>(), jobs(list));
        }
        ["queued", job, queues] => assert_eq!(find(job).0.queues().join(","), queues),
        ["attempts", job, count] => assert_eq!(find(job).0.attempts.to_string(), count),
        ["ran", job, span] => assert_eq!(run(job).run_time(world.now), time(span)),
        ["limit", job, span] => assert_eq!(run(job).limits.run, Some(time(span))),
        ["booked", job, span] => {
            let view = world
                .live()
                .into_iter()
                .find(|view| view.job.reference == jobs(&[job])[0])
                .unwrap();
            assert_eq!(
                view.expected_start.map(|start| start.since(world.now)),
                (span != "never").then(|| time(span))
            );
        }
        ["awaits", job, span, ref others @ ..] => {
            let now = world.now;
            let why = world.engine.why(jobs(&[job])[0], now).unwrap();
            assert_eq!(Vec::from_iter(why.blocking_jobs), jobs(others));
            assert_eq!(
                why.expected_start.map(|at| at.since(now)),
                (span != "never").then(|| time(span))
            );
        }
        ["charged", account, seconds] => {
            let share = world
                .engine
                .account_shares(|_| false, world.now)
                .into_iter()
                .find(|share| *share.name == *account)
                .unwrap();
            assert_eq!(share.slot_seconds.to_string(), seconds);
        }
        ["slots", name, count] => {
            let host =
                world.engine.hosts().into_iter().find(|host| *host.config.name == *name).unwrap();
            assert_eq!(host.max_slots, count.parse().ok());
        }
        ["usage", queue, user, hours] => {
            let share = world
                .engine
                .shares(queue, world.now)
                .into_iter()
                .find(|share| *share.name == *user)
                .unwrap();
            assert_eq!(
                (&*format!("{:.4}", share.slot_seconds / 3600.0), share.factor.is_finite()),
                (hours, true)
            );
        }
        ["rows", queue, kind, count] => {
            let monitor = world
                .monitors
                .iter()
                .find(|monitor| *monitor.queue == *queue && monitor.kind.key() == kind)
                .unwrap();
            assert_eq!(monitor.health().rows.to_string(), count);
        }
        _ => return false,
    }
    true
}

/// Returns the user of this name, with a uid that is derived from the name.
fn caller(name: &str) -> Caller {
    let uid =
        name.bytes().fold(7, |sum: u32, byte| sum.wrapping_mul(31) + u32::from(byte)) % 60_000 + 1;
    Caller {
        user: Owner { name: name.into(), uid: if name == "root" { 0 } else { uid }, gid: 100 },
        is_operator: name == "admin",
        started_cluster: false,
    }
}

/// Reads what has ended of the jobs that a dependency names.
fn history(world: &World, dependency: &Dependency) -> History {
    let counts = world.store.history(dependency.targets().into_iter().copied()).unwrap();
    let ended = |id| (id, Arc::new(world.store.ended_of(id).unwrap().iter().collect()));
    History { counts, elements: dependency.paired_arrays().into_iter().map(ended).collect() }
}

/// Parses `csub` options. Returns the settings, an array's indices, and whether the job is held.
fn options(world: &World, mut words: &[&str]) -> (Changes, Indices, bool) {
    let mut changes = Changes::default();
    let mut indices = Indices::default();
    let mut is_held = false;
    while let Some(option) = words.split_off_first() {
        let mut value = || *words.split_off_first().unwrap();
        match *option {
            "-q" => changes.queues = value().split(',').map(Name::from).collect(),
            "-P" => changes.project = Some(value().into()),
            "--account" => changes.account = Some(value().into()),
            "--qos" => changes.qos = Some(value().into()),
            "--nice" => changes.nice = Some(value().parse().unwrap()),
            "--site-factor" => changes.site_factor = Some(value().parse().unwrap()),
            "--requeue" | "--no-requeue" => changes.requeue = Some(*option == "--requeue"),
            "-n" => {
                let mut counts = value().split(',').map(|count| count.parse().unwrap());
                changes.slots = counts.next();
                changes.max_slots = counts.next();
            }
            "--max-hosts" => changes.max_hosts = Some(value().parse().unwrap()),
            "-R" => changes.requirement = Some(value().parse().unwrap()),
            "-W" => changes.run_limit = Some(Some(time(value()))),
            "-b" => changes.begin = Some(Some(world.now + time(value()))),
            "-m" => changes.hosts = Some(names::split_list(value()).map(Name::from).collect()),
            "-x" => changes.exclusive = Some(true),
            "-r" | "-rn" => changes.rerunnable = Some(*option == "-r"),
            "-H" => is_held = true,
            "-wn" => changes.dependency = Some(None),
            "-ti" | "-tin" => changes.kill_invalid_depend = Some(*option == "-ti"),
            "--name" => changes.name = Some(value().into()),
            "--label" => {
                if let Some((key, value)) = value().split_once('=') {
                    changes.labels.insert(key.into(), value.into());
                }
            }
            "-J" => {
                let text = value();
                let (list, limit) = text.split_once('%').unwrap_or((text, ""));
                indices = list.parse().unwrap_or_default();
                changes.array_limit = Some(limit.parse().ok());
            }
            "-w" => {
                let by_id = |target: &Target| {
                    if let Target::Job(job) = target { Ok(vec![*job]) } else { Err(()) }
                };
                let after = value().parse::<Dependency<Target>>().unwrap().resolve(by_id).unwrap();
                changes.history = history(world, &after);
                changes.dependency = Some(Some(after));
            }
            other => panic!("`{other}` is not an option"),
        }
    }
    (changes, indices, is_held)
}

fn submit(world: &mut World, caller: &Caller, words: &[&str]) -> Result<(), RequestError> {
    let (changes, indices, is_held) = options(world, words);
    let mut request = Request {
        queue: Name::default(),
        queues: Vec::new(),
        owner: caller.user.clone(),
        project: changes.project.unwrap_or_default(),
        account: changes.account.unwrap_or_default(),
        qos: changes.qos.unwrap_or_default(),
        slots: changes.slots.unwrap_or(1),
        range: None,
        requirement: changes.requirement.unwrap_or_default(),
        run_limit: changes.run_limit.flatten(),
        hosts: changes.hosts.unwrap_or_default(),
        exclusive: changes.exclusive.is_some(),
        avoided_hosts: Vec::new(),
    };
    request.set_range(changes.max_slots, changes.max_hosts).map_err(RequestError::Invalid)?;
    let begin = changes.begin.flatten();
    let after = changes.dependency.flatten();
    let array_limit = changes.array_limit.flatten();
    let spec = JobSpec {
        begin,
        name: changes.name.unwrap_or_default(),
        dependency: after,
        kill_invalid_depend: changes.kill_invalid_depend,
        array_limit,
        rerunnable: changes.rerunnable,
        labels: changes.labels,
        requeue: changes.requeue,
        nice: changes.nice.unwrap_or(0),
        site_factor: changes.site_factor.unwrap_or(0),
        ..JobSpec::default()
    };
    let submission = Submission {
        queues: changes.queues,
        request,
        spec,
        indices,
        is_held,
        history: changes.history,
    };
    world.engine.submit(caller, submission, world.now).map(drop)
}

/// Makes the request of a line that starts with a user's name.
fn make_request(world: &mut World, words: &[&str]) -> Result<(), RequestError> {
    let caller = caller(words[0]);
    let verb = words[1];
    let rest = &words[2..];
    let mut set_switch = |switch, is_on: bool| {
        world.engine.switch(&caller, switch, rest, is_on.then(String::new)).map(drop)
    };
    let action = match verb {
        "hclose" | "hopen" => return set_switch(Switch::HostClosed, verb == "hclose"),
        "qclose" | "qopen" => return set_switch(Switch::QueueClosed, verb == "qclose"),
        "qinact" | "qact" => return set_switch(Switch::QueueInactive, verb == "qinact"),
        "sacctmgr" => {
            let words: Vec<_> = rest.iter().map(ToString::to_string).collect();
            let commands = words
                .split(|word| word == ";")
                .map(accounting::Command::parse)
                .collect::<Result<Vec<_>, _>>()
                .map_err(RequestError::Invalid)?;
            world.settle();
            return world
                .engine
                .edit_accounting(&caller, &commands, world.now)
                .map(drop)
                .map_err(|(_, refusal)| refusal);
        }
        "submit" => {
            let count = repeat_count(rest.first());
            let words = if count.is_some() { &rest[1..] } else { rest };
            for _ in 0..count.unwrap_or(1) {
                submit(world, &caller, words)?;
            }
            return Ok(());
        }
        "revive" => {
            let ended = world.find(jobs(rest)[0]).0;
            let history = ended.spec.dependency.as_ref().map(|after| history(world, after));
            let history = history.unwrap_or_default();
            return world.engine.revive(&caller, ended, false, false, history, world.now);
        }
        "kill" => Action::Kill { hurried: false },
        "remove" => Action::Remove,
        "stop" => Action::Stop,
        "resume" => Action::Resume,
        "requeue" => Action::Requeue { held: false, only_requeueable: false },
        "requeuehold" => Action::Requeue { held: true, only_requeueable: true },
        "uhold" => Action::HoldAsOwner,
        "top" | "bottom" => Action::Move {
            from_top: verb == "top",
            position: rest.get(1).map_or(1, |n| n.parse().unwrap()),
        },
        "mod" => Action::Modify(Box::new(options(world, &rest[1..]).0)),
        other => panic!("`{other}` is not a command"),
    };
    world.engine.control(&caller, &rest[0].parse().unwrap(), &action, world.now)
}
