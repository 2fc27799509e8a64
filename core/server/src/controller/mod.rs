//! The thread that owns the engine and the store.
//!
//! It runs the commands that have queued up, lets the engine make one pass over their effects,
//! commits once, and only then answers them and sends orders to agents.

mod handle;

use std::{
    collections::{BTreeMap, VecDeque},
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use capstan_api::{patient::MAX_PATIENCE, v1};
use capstan_config::Config;
use capstan_engine::{Engine, Order};
use capstan_model::{EndCause, Job, JobId, Name, Outcome, Payload, Phase, Record, Timestamp};
use capstan_sandbox::{Monitor, Sandbox};
use capstan_store::{Store, Term};
use tokio::sync::{oneshot, watch};
use tonic::Status;

pub(crate) use handle::Handle;

use crate::{
    Error, Mode,
    agents::AgentConnections,
    downlink::Outgoing,
    launch::Messages,
    mail::Mailer,
    metrics::{Metrics, timed},
    pace::ReadThrottle,
    requests::{JobNames, UserNames},
    setup::Setup,
    tasks::{Router, Users},
};

/// How long commands may go on joining a batch.
const LONGEST_BATCH: Duration = Duration::from_millis(20);
/// The pause after a failed commit, so that a full disk does not make the controller spin.
const AFTER_FAILURE: Duration = Duration::from_millis(500);

/// It wakes this often, in case the clock has been stepped.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);

type Command = Box<dyn FnOnce(&mut Controller) + Send>;
type Reply = Box<dyn FnOnce(Result<(), Status>) + Send>;
type Condition = Box<dyn Fn(&Engine) -> bool + Send>;
/// A controller's handle, its configurations, and the error that it stops with.
type Spawned = (Handle, watch::Receiver<Arc<Config>>, oneshot::Receiver<Error>);

/// Drops something large, away from the controller's thread if it can.
pub(crate) fn discard(large: impl Send + 'static) {
    _ = thread::Builder::new().spawn(|| drop(large));
}

/// What waits on the next commit.
#[derive(Default)]
struct Batch {
    replies: Vec<Reply>,
    orders: Vec<(Name, Outgoing)>,
    ended: Vec<Job>,
    waits: Vec<(Name, Duration)>,
    /// The first error from the store. The database may have rolled back by itself after any of them.
    failure: Option<capstan_store::Error>,
}

pub(crate) struct Controller {
    pub(crate) engine: Engine,
    store: Store,
    sandbox: Arc<Sandbox>,
    pub(crate) monitors: Vec<Arc<Monitor>>,
    pub(crate) meters: Metrics,
    pub(crate) mode: Mode,
    /// The host that it runs on.
    pub(crate) host: Name,
    pub(crate) names: JobNames,
    pub(crate) user_names: UserNames,
    /// When old replies were last forgotten.
    tidied: Option<Instant>,
    /// The time of the present command.
    pub(crate) now: Timestamp,
    pub(crate) links: AgentConnections,
    pub(crate) router: Router,
    pub(crate) task_users: Users,
    /// Those who wait for a submission to end.
    pub(crate) waiters: BTreeMap<JobId, Vec<oneshot::Sender<()>>>,
    conditions: Vec<(Condition, oneshot::Sender<()>)>,
    configs: watch::Sender<Arc<Config>>,
    mailer: Mailer,
    batch: Batch,
    last_payload: Option<(JobId, Arc<Payload>)>,
    listings: VecDeque<Command>,
    pace: ReadThrottle,
    handle: Handle,
}

impl Controller {
    pub(crate) fn spawn(
        mut store: Store,
        sandbox: Arc<Sandbox>,
        setup: Setup,
        mode: Mode,
        host: Name,
        router: Router,
    ) -> Result<Spawned, Error> {
        let now = capstan_api::now();
        let engine = Engine::new(setup.config.clone(), setup.policies, store.recover(now)?, now);
        for job in engine.live_jobs(None).filter(|job| job.spec.interactive) {
            router.expect_command(job.reference);
        }
        let (commands, inbox) = mpsc::channel();
        let ((configs, config_changes), (stop, stopped)) =
            (watch::channel(setup.config), oneshot::channel());
        let controller = Self {
            router,
            task_users: Users::default(),
            engine,
            store,
            sandbox,
            monitors: setup.monitors,
            meters: Metrics::new(),
            mode,
            host,
            names: JobNames::default(),
            user_names: UserNames::default(),
            tidied: None,
            now,
            links: AgentConnections::default(),
            waiters: BTreeMap::new(),
            conditions: Vec::new(),
            configs,
            mailer: Mailer::spawn(),
            batch: Batch::default(),
            last_payload: None,
            listings: VecDeque::new(),
            pace: ReadThrottle::new(Instant::now()),
            handle: Handle(commands.clone()),
        };
        let thread = thread::Builder::new()
            .name("engine".into())
            .spawn(move || controller.run(&inbox, stop));
        thread.map(|_| (Handle(commands), config_changes, stopped)).map_err(|_| Error::Stopped)
    }

    /// It says why it has stopped before it lets go of the store.
    fn run(mut self, inbox: &mpsc::Receiver<Command>, stop: oneshot::Sender<Error>) {
        _ = stop.send(self.work(inbox));
    }

    fn work(&mut self, inbox: &mpsc::Receiver<Command>) -> Error {
        loop {
            let idle = self.engine.next_deadline().since(capstan_api::now());
            let rest =
                self.listings.front().map_or(LONGEST_SLEEP, |_| self.pace.wait(Instant::now()));
            let first = inbox.recv_timeout(idle.min(rest));
            let began = Instant::now();
            let more = std::iter::from_fn(|| {
                (began.elapsed() < LONGEST_BATCH).then(|| inbox.try_recv().ok())?
            });
            for command in first.into_iter().chain(more) {
                self.now = capstan_api::now();
                command(self);
            }
            self.now = capstan_api::now();
            self.hang_up_abandoned();
            self.forget_old_replies();
            self.advance();
            if let Err(error) = self.commit() {
                return error;
            }
            self.refresh_scores();
            self.pace.note_work(began, Instant::now());
            if let Err(error) = self.serve_listings() {
                return error;
            }
        }
    }

    /// Lets the engine make a pass.
    pub(crate) fn advance(&mut self) {
        timed(&self.meters.passes, || self.engine.advance(self.now));
    }

    fn forget_old_replies(&mut self) {
        if self.tidied.get_or_insert_with(Instant::now).elapsed() > MAX_PATIENCE / 4 {
            let before =
                Timestamp(self.now.0.saturating_sub(capstan_api::millis(2 * MAX_PATIENCE)));
            self.tidied = None;
            _ = self.store_only(|store| store.forget_replies(before));
        }
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.store.epoch()
    }

    /// Where the master candidates are, with commas between; nothing on SQLite.
    pub(crate) fn candidates(&self) -> String {
        let addresses =
            |term: &Arc<Term>| crate::standby::addresses(self.engine.config(), &term.addresses());
        self.store.term().map(addresses).unwrap_or_default()
    }

    fn serve_listings(&mut self) -> Result<(), Error> {
        let (first, mut began) = (Instant::now(), Instant::now());
        while began - first < LONGEST_BATCH / 4
            && let Some(step) = self.listings.pop_front_if(|_| self.pace.wait(began).is_zero())
        {
            self.now = capstan_api::now();
            step(self);
            self.commit()?;
            let now = Instant::now();
            self.pace.note_step(std::mem::replace(&mut began, now), now);
        }
        Ok(())
    }

    /// The store, with all that the engine has decided so far written to it.
    pub(crate) fn store<T>(
        &mut self,
        action: impl FnOnce(&mut Store) -> capstan_store::Result<T>,
    ) -> Result<T, Status> {
        self.store_beside_engine(|store, _| action(store))
    }

    /// The same, for something that must ask the engine meanwhile.
    pub(crate) fn store_beside_engine<T>(
        &mut self,
        action: impl FnOnce(&mut Store, &Engine) -> capstan_store::Result<T>,
    ) -> Result<T, Status> {
        if let Err(error) = self.flush() {
            self.batch.failure.get_or_insert(error);
        }
        let result = action(&mut self.store, &self.engine);
        self.store_only(|_| result)
    }

    /// The store, for something that does not depend on the engine's latest records.
    pub(crate) fn store_only<T>(
        &mut self,
        action: impl FnOnce(&mut Store) -> capstan_store::Result<T>,
    ) -> Result<T, Status> {
        action(&mut self.store).map_err(|error| {
            // A damaged record fails only the request that reads it, and would fail it again.
            if matches!(error, capstan_store::Error::Damaged(_)) {
                return Status::data_loss(error.to_string());
            }
            let status = Status::internal(error.to_string());
            self.batch.failure.get_or_insert(error);
            status
        })
    }

    fn flush(&mut self) -> capstan_store::Result<()> {
        let output = self.engine.take_output();
        self.batch.waits.extend(output.waits);
        for record in output.records {
            self.store.put(&record)?;
            if let Record::Job(job @ Job { phase: Phase::Ended(_), .. }) = record {
                self.batch.ended.push(job);
            }
        }
        let mut messages = Messages::new(&self.engine, &self.store, &mut self.last_payload);
        let mut unlaunchable = Vec::new();
        for (host, order) in output.orders {
            match (messages.of(&order), order) {
                (Err(error @ capstan_store::Error::Damaged(_)), Order::Launch(job, _)) => {
                    unlaunchable.push((host, job.attempt(), error.to_string()));
                }
                (message, _) => self.batch.orders.push((host, message?)),
            }
        }
        if unlaunchable.is_empty() {
            return Ok(());
        }
        for (host, attempt, why) in unlaunchable {
            tracing::error!("job {} has failed, because {why}", attempt.job);
            let outcome = Outcome::of(EndCause::NotStarted(why));
            self.engine.attempt_ended(&host, attempt, outcome, self.now);
        }
        // Their ends join the same commit as their starts.
        self.flush()
    }

    /// Sends an order after the commit, and after all that the engine has ordered so far.
    pub(crate) fn order(&mut self, host: Name, order: v1::order::Order) {
        _ = self.store(|_| Ok(()));
        self.batch.orders.push((host, order.into()));
    }

    /// Puts another engine in this one's place.
    pub(crate) fn adopt(&mut self, engine: Engine) {
        discard(std::mem::replace(&mut self.engine, engine));
        self.links.retain(|host| self.engine.host(host).is_some());
    }

    fn commit(&mut self) -> Result<(), Error> {
        let flushed = self.flush();
        let Batch { replies, orders, ended, waits, failure } = std::mem::take(&mut self.batch);
        let commit = |()| match self.store.has_writes() {
            true => timed(&self.meters.commits, || self.store.commit()),
            false => self.store.commit(),
        };
        if let Err(error) = failure.map_or(flushed, Err).and_then(commit) {
            self.meters.failed_commits.inc();
            if self.store.term().is_some() {
                // The commit may have been made, and another controller may be in charge.
                let stepped_down = Error::SteppedDown(error);
                replies
                    .into_iter()
                    .for_each(|reply| reply(Err(Status::unavailable(stepped_down.to_string()))));
                return Err(stepped_down);
            }
            tracing::error!("{error}; going back to the last commit");
            let status = Status::internal(format!("nothing was changed, because {error}"));
            replies.into_iter().for_each(|reply| reply(Err(status.clone())));
            return self.reload();
        }
        orders.into_iter().for_each(|(host, order)| self.links.send(&host, order));
        replies.into_iter().for_each(|reply| reply(Ok(())));
        self.router.reroute(&self.engine, &self.links);
        waits.iter().for_each(|(queue, waited)| self.meters.note_start(queue, *waited));
        for job in &ended {
            self.meters.note_end(job);
            if self.engine.live_jobs(Some(job.reference.id)).next().is_none() {
                self.waiters
                    .remove(&job.reference.id)
                    .into_iter()
                    .flatten()
                    .for_each(|waiter| _ = waiter.send(()));
            }
            self.mailer.tell_of(job, self.engine.config());
        }
        let met = self.conditions.extract_if(.., |(holds, _)| holds(&self.engine));
        met.for_each(|(_, waiter)| _ = waiter.send(()));
        let config = self.engine.config();
        self.configs.send_if_modified(|known| {
            !Arc::ptr_eq(&std::mem::replace(known, config.clone()), config)
        });
        Ok(())
    }

    /// Drops all that was not committed. Agents connect again, and repeat what they had reported.
    fn reload(&mut self) -> Result<(), Error> {
        self.store.roll_back()?;
        (self.last_payload, self.names) = Default::default();
        self.links.retain(|_| false);
        thread::sleep(AFTER_FAILURE);
        let setup = Setup::from_store(
            self.store.config()?.unwrap_or_default(),
            &self.sandbox,
            &self.monitors,
        )
        .map_err(Error::Config)?;
        let now = capstan_api::now();
        let saved = self.store.recover(now)?;
        self.adopt(Engine::new(setup.config, setup.policies, saved, now));
        self.monitors = setup.monitors;
        Ok(())
    }

    /// Builds the next generation of scores on a thread of its own, if one is due.
    fn refresh_scores(&mut self) {
        let Some(refresh) = self.engine.begin_refresh(self.now) else { return };
        let handle = self.handle.clone();
        thread::spawn(move || {
            let refreshed = refresh.finish();
            handle.post(|controller| discard(controller.engine.install(refreshed, controller.now)));
        });
    }
}
