//! Changing the configuration, as a transaction: any failure leaves everything as it was.

use std::sync::Arc;

use capstan_api::v1;
use capstan_engine::Engine;
use capstan_sandbox::Monitor;
use tonic::Status;

use crate::{
    Findings,
    controller::Controller,
    listener::Listener,
    service::Service,
    setup::{Setup, look_up_groups},
};

impl From<Findings> for v1::ReconfigureReply {
    fn from(Findings { errors, warnings }: Findings) -> Self {
        Self { errors, warnings, changes: Vec::new() }
    }
}

fn swap(old: &Monitor, new: &Monitor) -> String {
    let (queue, kind, module) = (&new.queue, new.kind, &new.choice.module);
    match () {
        () if old.choice.module != *module => {
            format!("Queue {queue}: {kind} policy {} -> {module}", old.choice.module)
        }
        () if old.digest != new.digest => format!(
            "Queue {queue}: {kind} policy {module} {:.12} -> {:.12}",
            old.digest, new.digest
        ),
        () => format!("Queue {queue}: {kind} policy {module} has new params"),
    }
}

/// What the new configuration has removed from under jobs.
fn strays(engine: &Engine) -> impl Iterator<Item = String> {
    let queues = engine.queues().into_iter().filter(|queue| queue.config.is_none()).map(|queue| {
        format!("queue `{}` is gone but has jobs: those that run will finish, and the rest wait until it is back or `cswitch` moves them", queue.name)
    });
    let hosts = engine.hosts().into_iter().filter(|host| host.is_retired);
    queues.chain(hosts.map(|host| {
        format!("host `{}` is gone but has running jobs, which will finish", host.config.name)
    }))
}

impl Controller {
    /// Tries a configuration on the jobs in hand, and puts it in force if no new policy fails.
    fn apply(&mut self, setup: Setup) -> Result<v1::ReconfigureReply, Status> {
        let Setup { files, config, policies, monitors, findings } = setup;
        let (mut reply, now) = (v1::ReconfigureReply::from(findings), self.now);
        self.store(|_| Ok(()))?;
        let next = self.engine.reconfigured(config, policies, now);
        for new in
            monitors.iter().filter(|new| !self.monitors.iter().any(|old| Arc::ptr_eq(old, new)))
        {
            let old =
                self.monitors.iter().find(|old| (&old.queue, old.kind) == (&new.queue, new.kind));
            let swapped =
                old.filter(|old| (&old.choice, &old.digest) != (&new.choice, &new.digest));
            reply.changes.extend(swapped.map(|old| swap(old, new)));
            let fault = new.health().last_fault.filter(|_| !new.health().is_broken);
            reply.errors.extend(fault.map(|(_, why)| {
                format!("{new} failed when it was tried on the waiting jobs: {why}")
            }));
        }
        if reply.errors.is_empty() {
            self.store(|store| store.put_config(&files, capstan_sandbox::digest, now))?;
            reply.warnings.extend(strays(&next));
            self.adopt(next, monitors);
        } else {
            reply.changes.clear();
        }
        Ok(reply)
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T, Status> {
    tokio::task::spawn_blocking(work).await.map_err(|error| Status::internal(error.to_string()))
}

impl Service {
    /// Applies cb.yaml. It is read and compiled here, while the engine goes on with its work.
    pub(crate) async fn apply_file(self) -> Result<v1::ReconfigureReply, Status> {
        // Holding the listener also keeps to one change at a time.
        let mut listener = self.listener.lock().await;
        let earlier = self.handle.call(|controller| Ok(controller.monitors.clone())).await?;
        let (path, sandbox) = (self.dir.config(), self.sandbox.clone());
        let setup = match blocking(move || Setup::from_file(&path, &sandbox, &earlier)).await? {
            Ok(setup) => setup,
            Err(findings) => return Ok(findings.into()),
        };
        let address = Some(setup.config.cluster.listen)
            .filter(|new| *new != self.configs.borrow().cluster.listen);
        let incoming = match address.map(Listener::bind).transpose() {
            Ok(incoming) => incoming,
            Err(error) => return Ok(Findings::error(error).into()),
        };
        let mut reply = self.handle.call(|controller| controller.apply(setup)).await?;
        if reply.errors.is_empty() {
            tracing::info!("the configuration has been replaced");
            if let Some(incoming) = incoming {
                reply.warnings.extend(listener.serve(incoming, &self).await.err());
            }
        }
        Ok(reply)
    }

    /// Looks up the members of `@system` groups whenever no reconfig has for a while.
    pub(crate) async fn follow_system_groups(mut self) {
        loop {
            let interval = self.configs.borrow_and_update().general.system_group_interval;
            match tokio::time::timeout(interval, self.configs.changed()).await {
                Ok(Ok(())) => continue,
                Ok(Err(_)) => return,
                Err(_) => {}
            }
            if let Err(status) = self.renew_system_groups().await {
                tracing::warn!(
                    "the members of @system groups stay as they were: {}",
                    status.message()
                );
            }
        }
    }

    async fn renew_system_groups(&self) -> Result<(), Status> {
        let _one_at_a_time = self.listener.lock().await;
        let stored = |controller: &mut Controller| {
            Ok((controller.store(|store| store.config())?, controller.monitors.clone()))
        };
        let ((files, earlier), sandbox) = (self.handle.call(stored).await?, self.sandbox.clone());
        let config = self.configs.borrow().clone();
        let changed = blocking(move || {
            let mut now = (*config).clone();
            look_up_groups(&mut now).map_err(|error| Status::unavailable(error.to_string()))?;
            Ok::<_, Status>(
                (now != *config)
                    .then(|| Setup::from_store(files?, &sandbox, &earlier).ok())
                    .flatten(),
            )
        });
        let Some(mut setup) = changed.await?? else { return Ok(()) };
        setup.findings = Findings::default();
        self.handle.call(|controller| controller.apply(setup)).await.map(drop)
    }
}
