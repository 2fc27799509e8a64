//! Share trees, and the factors that a queue's policy makes of them.

use std::collections::BTreeMap;

use capstan_config::{Config, ShareEntry, ShareHolder};
use capstan_model::{
    Name, Owner, Timestamp,
    accounting::{Accounting, ROOT},
};

use crate::{
    Engine, ShareView,
    policy::{Decider, FairShare, ShareColumn, Term, Value},
    state::{Account, QueueId, SlotCounts, member},
};

/// Nodes with their parents first, and the row of each group or user under its key.
#[derive(Default)]
struct Tree {
    nodes: Vec<ShareView>,
    rows: BTreeMap<(bool, Name), usize>,
}

impl Tree {
    /// The row of a node, which is added if it is not there.
    fn row(
        &mut self,
        key: Name,
        parent: Option<usize>,
        name: &Name,
        is_user: bool,
        shares: Option<u32>,
    ) -> usize {
        *self.rows.entry((is_user, key)).or_insert_with(|| {
            let (name, counts) = (name.clone(), SlotCounts::default());
            self.nodes.push(ShareView {
                name,
                parent,
                is_user,
                shares,
                factor: 1.0,
                slot_seconds: 0.0,
                counts,
                terms: Vec::new(),
            });
            self.nodes.len() - 1
        })
    }

    fn charge(&mut self, row: usize, account: &Account, now: Timestamp) {
        let (mut row, slot_seconds) = (Some(row), account.slot_seconds(now));
        while let Some(node) = row.map(|row| &mut self.nodes[row]) {
            node.slot_seconds += slot_seconds;
            node.counts = [node.counts, account.counts].into_iter().sum();
            row = node.parent;
        }
    }
}

/// The entry that a user comes under: the most specific that fits, and of those the first.
fn entry_of<'a>(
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
    entries
        .iter()
        .filter_map(|entry| Some((precedence(entry)?, entry)))
        .min_by_key(|(rank, _)| *rank)
        .map(|(_, entry)| entry)
}

impl Engine {
    /// A queue's `fairshare:` list, with the use of that queue. A user whom it does not cover has no shares.
    fn listed_tree(&self, queue: QueueId, now: Timestamp) -> Tree {
        let (queue, mut tree) = (&self.queues[queue].config, Tree::default());
        let root = Some(tree.row(Name::default(), None, &ROOT.into(), false, Some(1)));
        for account in self.ledger.accounts(Some(&queue.name)) {
            let (user, entry) = (
                &account.usage.user.name,
                entry_of(&self.config, &queue.shares, &account.usage.user),
            );
            let shares = Some(entry.map_or(0, |entry| entry.shares));
            let joint = match entry.map(|entry| &entry.holder) {
                Some(ShareHolder::Group(group)) => Some(group.clone()),
                Some(ShareHolder::Others) => Some("others".into()),
                _ => None,
            };
            let group = joint.map(|name| tree.row(name.clone(), root, &name, false, shares));
            let row = tree.row(
                user.clone(),
                group.or(root),
                user,
                true,
                shares.filter(|_| group.is_none()),
            );
            tree.charge(row, account, now);
        }
        tree
    }

    /// The accounts, with the use of the whole cluster. A user who is in none has one share at the top.
    fn account_tree(&self, now: Timestamp) -> Tree {
        let (accounting, mut tree) = (self.accounting.as_deref(), Tree::default());
        let root = tree.row(ROOT.into(), None, &ROOT.into(), false, Some(1));
        for (_, name, account) in accounting.map(Accounting::in_tree_order).unwrap_or_default() {
            let parent = account.parent.clone().map(|parent| tree.rows[&(false, parent)]);
            let row = tree.row(name.clone(), parent, name, false, account.own.shares);
            account.users.iter().for_each(|(user, own)| {
                _ = tree.row(member(user, name), Some(row), user, true, own.shares)
            });
        }
        for account in self.ledger.accounts(None) {
            let (user, key) = (
                &account.usage.user.name,
                member(&account.usage.user.name, &account.usage.account),
            );
            let has_jobs = account.counts != SlotCounts::default();
            let is_loose = account.usage.account.is_empty()
                && (has_jobs || accounting.is_none_or(|all| !all.users.contains_key(user)));
            // An account keeps the usage of a user who has left it.
            let known = tree
                .rows
                .get(&(true, key.clone()))
                .or(tree.rows.get(&(false, account.usage.account.clone())))
                .copied();
            let row =
                if is_loose { Some(tree.row(key, Some(root), user, true, Some(1))) } else { known };
            row.into_iter().for_each(|row| tree.charge(row, account, now));
        }
        tree
    }

    fn gather_tree(
        &mut self,
        queue: QueueId,
        tree: &Tree,
        now: Timestamp,
    ) -> &mut Decider<FairShare> {
        let facts =
            self.facts(&self.queues[queue].deciders.fair_share.needs.facts, queue, None, now);
        self.queues[queue].deciders.fair_share.gather(&facts, &tree.nodes, |column, node| {
            match column {
                ShareColumn::Parent => Value::Number(node.parent.map_or(-1.0, |row| row as f64)),
                ShareColumn::IsUser => node.is_user.into(),
                ShareColumn::Name => Value::Text(&node.name),
                ShareColumn::Shares => Value::Number(node.shares.unwrap_or(0).into()),
                ShareColumn::Inherits => node.shares.is_none().into(),
                ShareColumn::Usage => Value::Number(node.slot_seconds),
                ShareColumn::RunningSlots => Value::Number(node.counts.running as f64),
            }
        })
    }

    fn weighed(&mut self, queue: QueueId, is_listed: bool, now: Timestamp) -> Tree {
        let mut tree =
            if is_listed { self.listed_tree(queue, now) } else { self.account_tree(now) };
        let factors = self.gather_tree(queue, &tree, now).decide(now).unwrap_or_default();
        tree.nodes.iter_mut().zip(factors).for_each(|(node, factor)| node.factor = factor);
        tree
    }

    /// The present factor of everyone in the queue's tree, under the keys of [`crate::state::ResolvedRequest::member`].
    pub(crate) fn factors(&mut self, queue: QueueId, now: Timestamp) -> BTreeMap<Name, f64> {
        let Tree { nodes, rows } = self.weighed(queue, self.queues[queue].has_shares(), now);
        rows.into_iter()
            .filter(|((is_user, _), _)| *is_user)
            .map(|((_, key), row)| (key, nodes[row].factor))
            .collect()
    }

    /// The share tree of a queue that has a `fairshare:` list, less its root.
    pub fn shares(&mut self, queue: &str, now: Timestamp) -> Vec<ShareView> {
        let listed =
            self.queues.iter().position(|own| *own.config.name == *queue && own.has_shares());
        listed.map(|queue| self.weighed(queue, true, now).nodes.split_off(1)).unwrap_or_default()
    }

    /// The tree of accounts, as the policy of the first queue that goes by it weighs it. The nodes
    /// that are `explained` have its terms; each costs a call.
    pub fn account_shares(
        &mut self,
        mut explained: impl FnMut(&ShareView) -> bool,
        now: Timestamp,
    ) -> Vec<ShareView> {
        let queue = self.queues.iter().position(|queue| !queue.has_shares()).unwrap_or(0);
        let mut tree = self.weighed(queue, false, now);
        let decider = self.gather_tree(queue, &tree, now);
        let terms = |(row, node)| {
            explained(node).then(|| decider.explain(row, now)).flatten().unwrap_or_default()
        };
        let terms: Vec<Vec<Term>> = tree.nodes.iter().enumerate().map(terms).collect();
        tree.nodes.iter_mut().zip(terms).for_each(|(node, terms)| node.terms = terms);
        tree.nodes
    }
}
