//! How tasks give the controller's thread work, and hear back.

use std::sync::mpsc;

use capstan_engine::Engine;
use tokio::sync::oneshot;
use tonic::Status;

use super::{Command, Controller};
use crate::Error;

/// A command that keeps its result for the commit, and the way to hear of that.
fn answering<T: Send + 'static>(
    command: impl FnOnce(&mut Controller) -> Result<T, Status> + Send + 'static,
) -> (impl FnOnce(&mut Controller) + Send, impl Future<Output = Result<T, Status>>) {
    let (sender, receiver) = oneshot::channel();
    let run = |controller: &mut Controller| {
        let result = command(controller);
        controller.batch.replies.push(Box::new(|committed| _ = sender.send(committed.and(result))));
    };
    let stopped = |_| Err(Status::unavailable(Error::Stopped.to_string()));
    (run, async move { receiver.await.unwrap_or_else(stopped) })
}

/// The way to the controller's thread.
#[derive(Clone)]
pub(crate) struct Handle(pub(super) mpsc::Sender<Command>);

impl Handle {
    pub(crate) fn post(&self, command: impl FnOnce(&mut Controller) + Send + 'static) {
        // If the thread has gone, the process is on its way out.
        _ = self.0.send(Box::new(command));
    }

    /// Runs `command`, and gives its result once all that it did and saw is durable.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        command: impl FnOnce(&mut Controller) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (command, answer) = answering(command);
        self.post(command);
        answer.await
    }

    /// The same for a step of a listing. It runs after a pass, at the pace that other work allows.
    pub(crate) async fn list<T: Send + 'static>(
        &self,
        step: impl FnOnce(&mut Controller) -> Result<T, Status> + Send + 'static,
    ) -> Result<T, Status> {
        let (step, answer) = answering(step);
        self.post(|controller| controller.listings.push_back(Box::new(step)));
        answer.await
    }

    pub(crate) async fn until(
        &self,
        condition: impl Fn(&Engine) -> bool + Send + 'static,
    ) -> Result<(), Error> {
        let (sender, receiver) = oneshot::channel();
        self.post(|controller| controller.conditions.push((Box::new(condition), sender)));
        receiver.await.map_err(|_| Error::Stopped)
    }
}
