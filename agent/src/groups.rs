//! Gives each launch its owner's groups. A directory server may be slow, or hang, so only the orders
//! of that user's new jobs wait for it.

use std::{
    collections::BTreeMap,
    ffi::CString,
    time::{Duration, Instant},
};

use capstan_api::v1::{self, order::Order};
use nix::unistd::{Gid, Uid, User, getgrouplist};
use tokio::task::JoinSet;

const KEPT_FOR: Duration = Duration::from_secs(30);

/// A uid and a gid.
type Owner = (u32, u32);

/// A user whom the system does not know has only the one group.
fn look_up((uid, gid): Owner) -> nix::Result<Vec<u32>> {
    let name = User::from_uid(Uid::from_raw(uid))?.and_then(|user| CString::new(user.name).ok());
    let Some(name) = name else { return Ok(vec![gid]) };
    Ok(getgrouplist(&name, Gid::from_raw(gid))?.into_iter().map(Gid::as_raw).collect())
}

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

#[derive(Default)]
pub(crate) struct Groups {
    known: BTreeMap<Owner, (Instant, Vec<u32>)>,
    /// For each look-up under way, the launches that need it and whatever has followed them.
    held: BTreeMap<Owner, Vec<Order>>,
    look_ups: JoinSet<(Owner, nix::Result<Vec<u32>>)>,
}

impl Groups {
    /// Gives an order back, unless it must wait for [`Self::released`].
    pub(crate) fn pass(&mut self, mut order: Order) -> Option<Order> {
        let attempt = attempt_of(&order);
        let is_about_it = |held: &Order| attempt_of(held) == attempt;
        if let Some(held) = self.held.values_mut().find(|held| held.iter().any(is_about_it)) {
            held.push(order);
            return None;
        }
        let Order::Launch(launch) = &mut order else { return Some(order) };
        let owner = (launch.uid, launch.gid);
        self.known.retain(|_, (found, _)| found.elapsed() < KEPT_FOR);
        if let Some((_, groups)) = self.known.get(&owner) {
            launch.groups.clone_from(groups);
            return Some(order);
        }
        let begin = || {
            self.look_ups.spawn_blocking(move || (owner, look_up(owner)));
            Vec::new()
        };
        self.held.entry(owner).or_insert_with(begin).push(order);
        None
    }

    /// The orders that the next look-up to end sets free. It may be cancelled and called again.
    pub(crate) async fn released(&mut self) -> Vec<Order> {
        let Some(Ok((owner @ (uid, gid), found))) = self.look_ups.join_next().await else {
            return std::future::pending().await;
        };
        match &found {
            Ok(groups) => _ = self.known.insert(owner, (Instant::now(), groups.clone())),
            Err(error) => tracing::warn!(
                "jobs of uid {uid} have only their own group, since the others cannot be looked up: {error}"
            ),
        }
        let (groups, mut orders) =
            (found.unwrap_or(vec![gid]), self.held.remove(&owner).unwrap_or_default());
        for order in &mut orders {
            if let Order::Launch(launch) = order {
                launch.groups.clone_from(&groups);
            }
        }
        orders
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
        Order::Launch(v1::Launch { attempt, uid, gid, groups, ..Default::default() })
    };
    let (mut groups, renewal) = (Groups::default(), Order::Renewal(Default::default()));
    let orders = [launch(1, vec![]), Order::Forget(attempt(1)), Order::Forget(attempt(2)), renewal];
    let passed: Vec<_> = orders.iter().filter_map(|order| groups.pass(order.clone())).collect();
    assert_eq!(passed, orders[2..]);
    assert_eq!(groups.released().await, [launch(1, vec![7]), Order::Forget(attempt(1))]);
    assert_eq!(groups.pass(launch(3, vec![])), Some(launch(3, vec![7])));
}
