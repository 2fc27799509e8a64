//! Runs the core's loop: a batch of requests, a pass, a commit, and then some steps of listings.

use std::{
    collections::VecDeque,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use capstan_api::{millis, retry::MAX_PATIENCE};
use capstan_config::Config;
use capstan_engine::{Engine, policy::PolicySet};
use capstan_model::Timestamp;
use capstan_store::{Store, StoredConfig};
use tokio::{
    runtime,
    sync::{OwnedSemaphorePermit, oneshot, watch},
};

use super::{
    Committed, CoreHandle, Subscriber, Timings, Transaction,
    inbox::{self, Action, Condition, Message, Reply, Work},
    throttle::ReadThrottle,
    writer::Effects,
};
use crate::{
    agents::AgentHub,
    error::{Error, OperationError, Result},
    sync::drop_in_background,
};

/// How long requests may go on joining a batch. This also bounds the replies that wait for a commit.
const MAX_BATCH_TIME: Duration = Duration::from_millis(20);
/// How long paced steps may run before the core looks at its inbox again.
const MAX_PACED_TIME: Duration = Duration::from_millis(5);
/// The pause after a failed commit, so that a full disk does not make the controller spin.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);
/// The core wakes at least this often, in case the clock has been stepped.
const MAX_SLEEP: Duration = Duration::from_secs(1);

/// Loads the stored configuration again, when a failed commit has made the core drop its engine.
pub(crate) trait ConfigLoader: Send {
    fn reload(&self, files: StoredConfig) -> Result<(Arc<Config>, Vec<PolicySet>), Error>;
}

/// The ways to reach a core that has started.
pub(crate) struct RunningCore {
    pub(crate) handle: CoreHandle,
    /// The latest configuration that has been committed.
    pub(crate) configs: watch::Receiver<Arc<Config>>,
    /// Receives the error that the core stops with.
    pub(crate) stopped: oneshot::Receiver<Error>,
}

pub(crate) struct TransactionCore {
    txn: Transaction,
    inbox: mpsc::Receiver<Message>,
    /// The replies that wait for the current batch's commit.
    replies: Vec<Reply>,
    /// The steps that wait for the throttle. Each keeps its place in the inbox, which bounds them.
    paced_steps: VecDeque<(Action, OwnedSemaphorePermit)>,
    throttle: ReadThrottle,
    /// Only the daemon's own start and shutdown wait on conditions, so there are few.
    conditions: Vec<Condition>,
    replies_purged_at: Instant,
    hub: AgentHub,
    subscribers: Vec<Box<dyn Subscriber>>,
    configs: watch::Sender<Arc<Config>>,
    loader: Box<dyn ConfigLoader>,
    /// The core's own inbox, by which background work returns its results.
    handle: CoreHandle,
    runtime: runtime::Handle,
}

impl TransactionCore {
    /// Starts the core's thread. `engine` must hold what `store` last committed.
    pub(crate) fn spawn(
        engine: Engine,
        store: Store,
        hub: AgentHub,
        loader: Box<dyn ConfigLoader>,
        subscribers: Vec<Box<dyn Subscriber>>,
    ) -> Result<RunningCore, Error> {
        let (handle, inbox) = inbox::new();
        let (config_sender, configs) = watch::channel(engine.config().clone());
        let (stop, stopped) = oneshot::channel();
        let mut core = Self {
            txn: Transaction::new(engine, store, hub.clone()),
            inbox,
            replies: Vec::new(),
            paced_steps: VecDeque::new(),
            throttle: ReadThrottle::new(Instant::now()),
            conditions: Vec::new(),
            replies_purged_at: Instant::now(),
            hub,
            subscribers,
            configs: config_sender,
            loader,
            handle: handle.clone(),
            runtime: runtime::Handle::current(),
        };
        let run = move || {
            // The error is sent before the store is closed, since closing it can be slow.
            _ = stop.send(core.run());
            core.hub.disconnect_all();
        };
        thread::Builder::new().name("engine".into()).spawn(run).map_err(|_| Error::Stopped)?;
        Ok(RunningCore { handle, configs, stopped })
    }

    /// Runs batches until the controller can go on no longer.
    fn run(&mut self) -> Error {
        loop {
            if let Err(error) = self.run_batch().and_then(|()| self.run_paced_steps()) {
                return error;
            }
        }
    }

    fn run_batch(&mut self) -> Result<(), Error> {
        let mut next = self.inbox.recv_timeout(self.time_to_sleep()).ok();
        let began = Instant::now();
        while let Some(message) = next.take() {
            self.accept(message);
            if began.elapsed() < MAX_BATCH_TIME {
                next = self.inbox.try_recv().ok();
            }
        }
        self.txn.read_clock();
        self.purge_stored_replies();
        self.txn.run_pass();
        self.commit()?;
        self.refresh_scores();
        self.throttle.note_work(began, Instant::now());
        Ok(())
    }

    fn time_to_sleep(&self) -> Duration {
        let until_deadline = self.txn.engine().next_deadline().since(capstan_api::now());
        if self.paced_steps.is_empty() {
            until_deadline.min(MAX_SLEEP)
        } else {
            until_deadline.min(self.throttle.wait(Instant::now()))
        }
    }

    fn accept(&mut self, (work, place): Message) {
        match work {
            Work::Batched(action) => self.run_action(action),
            Work::Paced(action) => self.paced_steps.push_back((action, place)),
            Work::Await(condition) => self.conditions.push(condition),
        }
    }

    fn run_action(&mut self, action: Action) {
        self.txn.read_clock();
        self.replies.extend(action(&mut self.txn));
    }

    fn run_paced_steps(&mut self) -> Result<(), Error> {
        let first = Instant::now();
        let mut began = first;
        while began - first < MAX_PACED_TIME && self.throttle.wait(began).is_zero() {
            let Some((step, _place)) = self.paced_steps.pop_front() else { break };
            self.run_action(step);
            self.commit()?;
            let ended = Instant::now();
            self.throttle.note_step(began, ended);
            began = ended;
        }
        Ok(())
    }

    /// Deletes the stored replies to requests that no command can still be sending again.
    fn purge_stored_replies(&mut self) {
        if self.replies_purged_at.elapsed() > MAX_PATIENCE / 4 {
            self.replies_purged_at = Instant::now();
            let before = Timestamp(self.txn.now().0.saturating_sub(millis(2 * MAX_PATIENCE)));
            // An error fails the batch, and is logged then.
            _ = self.txn.write_store_unflushed(|store| store.forget_replies(before));
        }
    }

    fn commit(&mut self) -> Result<(), Error> {
        let (effects, timings) = self.txn.commit();
        match effects {
            Ok(effects) => {
                self.publish(effects, &timings);
                Ok(())
            }
            Err(error) => self.fail_batch(error, &timings),
        }
    }

    fn answer_all(&mut self, commit: &Result<()>) {
        for reply in self.replies.drain(..) {
            reply(commit.clone());
        }
    }

    /// Lets the rest of the cluster learn of a batch, now that the batch is durable.
    fn publish(&mut self, effects: Effects, timings: &Timings) {
        let Effects { orders, started, changed, ended } = effects;
        self.hub.dispatch(orders);
        // The configuration goes before the replies, so that a reconfig's caller finds it in force.
        let config = self.txn.config();
        if !Arc::ptr_eq(&self.configs.borrow(), config) {
            self.configs.send_replace(config.clone());
        }
        self.answer_all(&Ok(()));

        let engine = self.txn.engine();
        let committed =
            Committed { started: &started, changed: &changed, ended: &ended, timings, engine };
        for subscriber in &self.subscribers {
            subscriber.committed(&committed);
        }
        for condition in self.conditions.extract_if(.., |condition| (condition.holds)(engine)) {
            _ = condition.met.send(());
        }
        for host in self.hub.take_overflowed() {
            self.txn.engine_mut().host_left(&host);
        }
    }

    fn fail_batch(&mut self, error: capstan_store::Error, timings: &Timings) -> Result<(), Error> {
        for subscriber in &self.subscribers {
            subscriber.commit_failed(timings);
        }
        if self.txn.has_lease() {
            // The commit may have been made after all, and another controller may be in charge.
            let stepped_down = Error::SteppedDown(error);
            self.answer_all(&Err(OperationError::Unavailable(stepped_down.to_string())));
            return Err(stepped_down);
        }
        tracing::error!("{error}; going back to the last commit");
        self.answer_all(&Err(OperationError::RolledBack(error.to_string())));
        self.reload()
    }

    /// Drops all that was not committed. Agents connect again, and repeat what they had reported.
    fn reload(&mut self) -> Result<(), Error> {
        let store = self.txn.roll_back()?;
        self.hub.disconnect_all();
        thread::sleep(PAUSE_AFTER_FAILURE);
        let (config, policies) = self.loader.reload(store.config()?.unwrap_or_default())?;
        let now = capstan_api::now();
        let saved = store.recover(now)?;
        self.txn.replace_engine(Engine::new(config, policies, saved, now));
        Ok(())
    }

    /// Computes the next generation of priority scores on a thread of its own, if that is due.
    fn refresh_scores(&mut self) {
        let now = self.txn.now();
        let Some(refresh) = self.txn.engine_mut().begin_refresh(now) else { return };
        let core = self.handle.clone();
        let runtime = self.runtime.clone();
        thread::spawn(move || {
            let scores = refresh.finish();
            let install = |txn: &mut Transaction| {
                let now = txn.now();
                drop_in_background(txn.engine_mut().install(scores, now));
            };
            runtime.spawn(async move { core.post(install).await });
        });
    }
}
