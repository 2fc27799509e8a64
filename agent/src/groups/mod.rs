//! Gives each launch its owner's groups. A directory server may be slow, or hang, so only the orders
//! of that user's new jobs wait for it. A job whose groups cannot be found is postponed.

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

/// What the end of a look-up sets free.
#[derive(Debug, Default, PartialEq)]
pub(crate) struct Released {
    /// For the supervisor.
    pub(crate) orders: Vec<Order>,
    /// For the controller: the attempts that are not to start here.
    pub(crate) failures: Vec<v1::Ended>,
}

#[derive(Default)]
pub(crate) struct Groups {
    directory: Arc<Directory>,
    cache: BTreeMap<Owner, (Instant, Vec<u32>)>,
    /// For each look-up under way, the launches that need it and whatever has followed them.
    held: BTreeMap<Owner, Vec<Order>>,
    lookups: JoinSet<(Owner, Result<Vec<u32>, String>)>,
}

impl Groups {
    /// Gives an order back, unless it must wait for [`Self::released`].
    pub(crate) fn pass_or_hold(&mut self, mut order: Order) -> Option<Order> {
        let attempt = attempt_of(&order);
        let is_about_it = |held: &Order| attempt_of(held) == attempt;
        if let Some(held) = self.held.values_mut().find(|held| held.iter().any(is_about_it)) {
            held.push(order);
            return None;
        }
        let Order::Launch(launch) = &mut order else { return Some(order) };
        let owner = Owner { name: launch.user.clone(), uid: launch.uid, gid: launch.gid };
        self.cache.retain(|_, (found, _)| found.elapsed() < CACHE_TTL);
        if let Some((_, groups)) = self.cache.get(&owner) {
            launch.groups.clone_from(groups);
            return Some(order);
        }
        if !self.held.contains_key(&owner) {
            let (directory, owner) = (self.directory.clone(), owner.clone());
            self.lookups.spawn_blocking(move || {
                // Only root can set groups. Any other agent's jobs inherit its own.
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

    /// Waits for the next look-up to end. It may be cancelled and called again.
    pub(crate) async fn released(&mut self) -> Released {
        let Some(Ok((owner, found))) = self.lookups.join_next().await else {
            return std::future::pending().await;
        };
        let mut released = Released::default();
        for order in self.held.remove(&owner).unwrap_or_default() {
            match (order, &found) {
                (Order::Launch(launch), Ok(groups)) => released
                    .orders
                    .push(Order::Launch(v1::Launch { groups: groups.clone(), ..launch })),
                (Order::Launch(launch), Err(why)) => {
                    let outcome = Outcome::of(EndCause::Postponed(why.clone()));
                    released
                        .failures
                        .push(v1::Ended::of(v1::Attempt::read(launch.attempt), outcome));
                }
                (order, _) => released.orders.push(order),
            }
        }
        if let Ok(groups) = found {
            self.cache.insert(owner, (Instant::now(), groups));
        }
        released
    }

    pub(crate) fn drop_held(&mut self) {
        self.held.values_mut().for_each(Vec::clear);
    }
}

#[tokio::test]
async fn only_a_new_job_and_its_own_orders_wait_for_a_look_up() {
    let attempt = |number| v1::Attempt { number, ..Default::default() };
    let launch = |number, groups| {
        let (attempt, uid, gid) = (Some(attempt(number)), 4_000_001, 7);
        Order::Launch(v1::Launch {
            attempt,
            user: uid.to_string(),
            uid,
            gid,
            groups,
            ..Default::default()
        })
    };
    let (mut groups, renewal) = (Groups::default(), Order::Renewal(Default::default()));
    let orders = [launch(1, vec![]), Order::Forget(attempt(1)), Order::Forget(attempt(2)), renewal];
    let passed: Vec<_> =
        orders.iter().filter_map(|order| groups.pass_or_hold(order.clone())).collect();
    assert_eq!(passed, orders[2..]);
    assert_eq!(groups.released().await.orders, [launch(1, vec![7]), Order::Forget(attempt(1))]);
    assert_eq!(groups.pass_or_hold(launch(3, vec![])), Some(launch(3, vec![7])));
}
