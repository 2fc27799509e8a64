//! Adds the owner's supplementary groups to each launch.
//!
//! A directory server may be slow, or hang, so lookups run on other threads, and only the orders
//! for that user's new jobs wait. A job whose groups cannot be found is postponed.

mod directory;

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use capstan_api::v1::{self, order::Order};
use capstan_model::{EndCause, Outcome};
use tokio::task::JoinSet;

use directory::{Directory, Owner};

/// How long a user's groups are reused before they are looked up again.
const CACHE_TTL: Duration = Duration::from_secs(30);

fn attempt_of(order: &Order) -> Option<v1::Attempt> {
    match order {
        Order::Launch(v1::Launch { attempt, .. })
        | Order::Steer(v1::Steer { attempt, .. })
        | Order::Signal(v1::Signal { attempt, .. })
        | Order::Frame(v1::TaskFrame { attempt, .. }) => *attempt,
        Order::Forget(attempt) => Some(*attempt),
        Order::Renewal(_) | Order::Poll(_) => None,
    }
}

/// The messages to send when a lookup ends.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Released {
    /// The orders that were held, for the supervisor.
    pub(crate) orders: Vec<Order>,
    /// The attempts that cannot start here, for the controller.
    pub(crate) failures: Vec<v1::Ended>,
}

/// Caches users' groups, and holds orders back while a lookup runs.
#[derive(Default)]
pub(crate) struct Groups {
    directory: Arc<Directory>,
    /// When each owner's groups were found, and their ids.
    cache: BTreeMap<Owner, (Instant, Vec<u32>)>,
    /// For each lookup under way, the launches that need it and later orders for the same attempts.
    held: BTreeMap<Owner, Vec<Order>>,
    lookups: JoinSet<(Owner, Result<Vec<u32>, String>)>,
}

impl Groups {
    /// Returns the order if it can go to the supervisor now. Otherwise [`Self::released`] returns
    /// it later.
    pub(crate) fn pass_or_hold(&mut self, mut order: Order) -> Option<Order> {
        let attempt = attempt_of(&order);
        let is_same_attempt = |held: &Order| attempt_of(held) == attempt;
        if let Some(held) = self.held.values_mut().find(|held| held.iter().any(is_same_attempt)) {
            held.push(order);
            return None;
        }
        let Order::Launch(launch) = &mut order else { return Some(order) };
        let owner = Owner { name: launch.user.clone(), uid: launch.uid, gid: launch.gid };
        self.cache.retain(|_, (found_at, _)| found_at.elapsed() < CACHE_TTL);
        if let Some((_, groups)) = self.cache.get(&owner) {
            launch.groups.clone_from(groups);
            return Some(order);
        }
        if !self.held.contains_key(&owner) {
            let directory = self.directory.clone();
            let owner = owner.clone();
            self.lookups.spawn_blocking(move || {
                // Only root can set groups. The jobs of any other agent inherit the agent's groups.
                let is_root = nix::unistd::geteuid().is_root();
                let found = if is_root {
                    directory.groups_with_retries(&owner)
                } else {
                    Ok(vec![owner.gid])
                };
                (owner, found)
            });
        }
        self.held.entry(owner).or_default().push(order);
        None
    }

    /// Waits for the next lookup to end. Nothing is lost if the wait is cancelled.
    pub(crate) async fn released(&mut self) -> Released {
        let Some(Ok((owner, found))) = self.lookups.join_next().await else {
            return std::future::pending().await;
        };
        let mut released = Released::default();
        for order in self.held.remove(&owner).unwrap_or_default() {
            match (order, &found) {
                (Order::Launch(mut launch), Ok(groups)) => {
                    launch.groups.clone_from(groups);
                    released.orders.push(Order::Launch(launch));
                }
                (Order::Launch(launch), Err(why)) => {
                    let attempt = v1::Attempt::read(launch.attempt);
                    let outcome = Outcome::of(EndCause::Postponed(why.clone()));
                    released.failures.push(v1::Ended::of(attempt, outcome));
                }
                (order, _) => released.orders.push(order),
            }
        }
        if let Ok(groups) = found {
            self.cache.insert(owner, (Instant::now(), groups));
        }
        released
    }

    /// Discards the held orders. The lookups go on, and still fill the cache.
    pub(crate) fn drop_held(&mut self) {
        for orders in self.held.values_mut() {
            orders.clear();
        }
    }
}

#[tokio::test]
async fn only_a_new_job_and_its_own_orders_wait_for_a_look_up() {
    let attempt = |number| v1::Attempt { number, ..Default::default() };
    let launch = |number, groups| {
        let uid = 4_000_001;
        Order::Launch(v1::Launch {
            attempt: Some(attempt(number)),
            user: uid.to_string(),
            uid,
            gid: 7,
            groups,
            ..Default::default()
        })
    };
    let mut groups = Groups::default();
    let renewal = Order::Renewal(Default::default());
    let orders = [launch(1, vec![]), Order::Forget(attempt(1)), Order::Forget(attempt(2)), renewal];
    let passed: Vec<_> =
        orders.iter().filter_map(|order| groups.pass_or_hold(order.clone())).collect();
    assert_eq!(passed, orders[2..]);
    assert_eq!(groups.released().await.orders, [launch(1, vec![7]), Order::Forget(attempt(1))]);
    assert_eq!(groups.pass_or_hold(launch(3, vec![])), Some(launch(3, vec![7])));
}
