//! Share trees, and the factors that a queue's fair-share policy makes of them.
//!
//! A queue with a `fairshare:` list has a tree of its own, with the usage of that queue. Every other
//! queue uses the tree of accounts, with the usage of the whole cluster.

use std::collections::BTreeMap;

use capstan_config::{Config, ShareEntry, ShareHolder};
use capstan_model::{
    Name, Owner, Timestamp,
    accounting::{Accounting, ROOT},
};

use super::policy_input::fact_values;
use crate::{
    cluster::{Cluster, SlotCounts, UsageEntry, share_key},
    ids::QueueId,
    policy::{Policies, ShareColumn, Term, Value},
};

/// A user, a group or an account in a share tree.
#[derive(Debug, Clone)]
pub struct ShareView {
    /// The node's name.
    pub name: Name,
    /// The row of the node's parent in its tree.
    pub parent: Option<usize>,
    /// The policy's explanation of the factor, where that was asked for.
    pub terms: Vec<Term>,
    /// Whether the node is a user.
    pub is_user: bool,
    /// The node's shares, or `None` if it uses its parent's.
    pub shares: Option<u32>,
    /// The fair-share factor that the policy gives the node.
    pub factor: f64,
    /// The decayed usage of the node and all beneath it.
    pub slot_seconds: f64,
    /// The slots of their jobs.
    pub counts: SlotCounts,
}

/// A share tree, as the rows that a policy reads. Each parent comes before its children.
#[derive(Default)]
struct ShareTree {
    nodes: Vec<ShareView>,
    /// The row of each account or group, by its name.
    groups: BTreeMap<Name, usize>,
    /// The row of each user, by share key.
    users: BTreeMap<Name, usize>,
}

impl ShareTree {
    /// The tree of a queue's `fairshare:` list. A user whom the list does not cover has no shares.
    fn of_queue(cluster: &Cluster, queue: QueueId, now: Timestamp) -> Self {
        let queue = &cluster.queue(queue).config;
        let mut tree = Self::default();
        let root = tree.add_node(&ROOT.into(), None, false, Some(1));
        for usage in cluster.usage().entries(Some(&queue.name)) {
            let user = &usage.record.user;
            let entry = share_entry_of(cluster.config(), &queue.shares, user);
            let shares = Some(entry.map_or(0, |entry| entry.shares));
            let joint_group = match entry.map(|entry| &entry.holder) {
                Some(ShareHolder::Group(group)) => Some(group.clone()),
                Some(ShareHolder::Others) => Some("others".into()),
                _ => None,
            };
            let row = match joint_group {
                Some(group) => {
                    let group = tree.group(&group, Some(root), shares);
                    tree.user(user.name.clone(), &user.name, group, None)
                }
                None => tree.user(user.name.clone(), &user.name, root, shares),
            };
            tree.charge(row, usage, now);
        }
        tree
    }

    /// The tree of accounts. A user who is in no account has one share at the top.
    fn of_accounts(cluster: &Cluster, now: Timestamp) -> Self {
        let accounting = cluster.accounting().map(|accounting| &**accounting);
        let mut tree = Self::default();
        let root = tree.group(&ROOT.into(), None, Some(1));
        for (_, name, account) in accounting.map(Accounting::in_tree_order).unwrap_or_default() {
            let parent = account.parent.as_ref().map(|parent| tree.groups[parent]);
            let row = tree.group(name, parent, account.own.shares);
            for (user, association) in &account.users {
                tree.user(share_key(user, name), user, row, association.shares);
            }
        }
        for usage in cluster.usage().entries(None) {
            let user = &usage.record.user.name;
            let account = &usage.record.account;
            let key = share_key(user, account);
            let has_jobs = usage.counts != SlotCounts::default();
            let has_joined_account = accounting.is_some_and(|all| all.users.contains_key(user));
            let row = if account.is_empty() && (has_jobs || !has_joined_account) {
                Some(tree.user(key, user, root, Some(1)))
            } else {
                // An account keeps the usage of a user who has left it.
                tree.users.get(&key).or(tree.groups.get(account)).copied()
            };
            if let Some(row) = row {
                tree.charge(row, usage, now);
            }
        }
        tree
    }

    /// The row of an account or group, which is added if it is not there.
    fn group(&mut self, name: &Name, parent: Option<usize>, shares: Option<u32>) -> usize {
        if let Some(row) = self.groups.get(name) {
            return *row;
        }
        let row = self.add_node(name, parent, false, shares);
        self.groups.insert(name.clone(), row);
        row
    }

    /// The row of a user, which is added if it is not there.
    fn user(&mut self, key: Name, name: &Name, parent: usize, shares: Option<u32>) -> usize {
        let next_row = self.nodes.len();
        let row = *self.users.entry(key).or_insert(next_row);
        if row == next_row {
            self.add_node(name, Some(parent), true, shares);
        }
        row
    }

    fn add_node(
        &mut self,
        name: &Name,
        parent: Option<usize>,
        is_user: bool,
        shares: Option<u32>,
    ) -> usize {
        self.nodes.push(ShareView {
            name: name.clone(),
            parent,
            is_user,
            shares,
            factor: 1.0,
            slot_seconds: 0.0,
            counts: SlotCounts::default(),
            terms: Vec::new(),
        });
        self.nodes.len() - 1
    }

    /// Adds usage to a node and to all its ancestors.
    fn charge(&mut self, row: usize, usage: &UsageEntry, now: Timestamp) {
        let slot_seconds = usage.slot_seconds(now);
        let mut next = Some(row);
        while let Some(row) = next {
            let node = &mut self.nodes[row];
            node.slot_seconds += slot_seconds;
            node.counts += usage.counts;
            next = node.parent;
        }
    }

    /// Has a queue's policy give every node its factor. After a fault, every factor stays 1.
    fn compute_factors(
        &mut self,
        cluster: &Cluster,
        policies: &mut Policies,
        queue: QueueId,
        now: Timestamp,
    ) {
        let policy = &mut policies.of_mut(queue).fair_share;
        let facts = fact_values(cluster, &policy.needs().facts, queue, None, now);
        policy.fill_table(&facts, &self.nodes, |column, node| match column {
            ShareColumn::Parent => Value::Number(node.parent.map_or(-1.0, |row| row as f64)),
            ShareColumn::IsUser => node.is_user.into(),
            ShareColumn::Name => Value::Text(&node.name),
            ShareColumn::Shares => Value::Number(node.shares.unwrap_or(0).into()),
            ShareColumn::Inherits => node.shares.is_none().into(),
            ShareColumn::Usage => Value::Number(node.slot_seconds),
            ShareColumn::RunningSlots => Value::Number(node.counts.charged() as f64),
        });
        let factors = policy.decide(now).unwrap_or_default();
        for (node, factor) in self.nodes.iter_mut().zip(factors) {
            node.factor = factor;
        }
    }
}

/// The entry of a `fairshare:` list that a user comes under: the most specific, and then the first.
fn share_entry_of<'a>(
    config: &Config,
    entries: &'a [ShareEntry],
    user: &Owner,
) -> Option<&'a ShareEntry> {
    let precedence = |entry: &ShareEntry| match &entry.holder {
        ShareHolder::User(name) => (*name == user.name).then_some(0),
        ShareHolder::EachOf(group) | ShareHolder::Group(group) => {
            config.names_user(group, user).then_some(1)
        }
        ShareHolder::Default | ShareHolder::Others => Some(2),
    };
    let matching = entries.iter().filter_map(|entry| Some((precedence(entry)?, entry)));
    matching.min_by_key(|(precedence, _)| *precedence).map(|(_, entry)| entry)
}

/// The present factor of every user in a queue's share tree, by share key.
pub(crate) fn factors(
    cluster: &Cluster,
    policies: &mut Policies,
    queue: QueueId,
    now: Timestamp,
) -> BTreeMap<Name, f64> {
    let mut tree = if cluster.queue(queue).has_shares() {
        ShareTree::of_queue(cluster, queue, now)
    } else {
        ShareTree::of_accounts(cluster, now)
    };
    tree.compute_factors(cluster, policies, queue, now);
    tree.users.into_iter().map(|(key, row)| (key, tree.nodes[row].factor)).collect()
}

/// The share tree of a queue, without its root. It is empty unless the queue has a `fairshare:` list.
pub(crate) fn queue_shares(
    cluster: &Cluster,
    policies: &mut Policies,
    queue: &str,
    now: Timestamp,
) -> Vec<ShareView> {
    let queue = cluster.queue_id(queue).filter(|id| cluster.queue(*id).has_shares());
    let Some(queue) = queue else { return Vec::new() };
    let mut tree = ShareTree::of_queue(cluster, queue, now);
    tree.compute_factors(cluster, policies, queue, now);
    tree.nodes.split_off(1)
}

/// The tree of accounts, with factors from the policy of the first queue that uses that tree. The
/// nodes that are `explained` get the policy's terms too, at the cost of one call each.
pub(crate) fn account_shares(
    cluster: &Cluster,
    policies: &mut Policies,
    mut explained: impl FnMut(&ShareView) -> bool,
    now: Timestamp,
) -> Vec<ShareView> {
    let first_user_of_tree = cluster.queues().ids().find(|id| !cluster.queue(*id).has_shares());
    let queue = first_user_of_tree.unwrap_or(QueueId::FIRST);
    let mut tree = ShareTree::of_accounts(cluster, now);
    tree.compute_factors(cluster, policies, queue, now);
    // The policy's table still holds the tree.
    let policy = &mut policies.of_mut(queue).fair_share;
    for (row, node) in tree.nodes.iter_mut().enumerate() {
        if explained(node) {
            node.terms = policy.explain(row, now).unwrap_or_default();
        }
    }
    tree.nodes
}
