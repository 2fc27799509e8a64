//! The share tree of a queue, and the factors that its policy makes of it.

use std::collections::BTreeMap;

use capstan_config::{Config, ShareEntry, ShareHolder};
use capstan_model::{Name, Owner, Timestamp};

use crate::{
    Engine, ShareView,
    policy::{ShareColumn, Value},
    state::{QueueId, SlotCounts},
};

struct Node {
    parent: Option<usize>,
    is_user: bool,
    /// `None` if it stands with its parent.
    shares: Option<u32>,
    name: Name,
    slot_seconds: f64,
    counts: SlotCounts,
}

impl Node {
    fn new(parent: Option<usize>, name: Name, is_user: bool, shares: Option<u32>) -> Self {
        Self { parent, is_user, shares, name, slot_seconds: 0.0, counts: SlotCounts::default() }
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
    /// A queue with a `fairshare:` list weighs only the use of that queue, and a user whom the list
    /// does not cover has no shares. Any other queue weighs the whole cluster's, in equal shares.
    fn share_tree(&self, queue: QueueId, now: Timestamp) -> Vec<Node> {
        let queue = &self.queues[queue];
        let mut tree = vec![Node::new(None, "root".into(), false, Some(1))];
        let mut rows = BTreeMap::<(bool, Name), usize>::new();
        let mut row_of = |node: Node, tree: &mut Vec<Node>| {
            *rows.entry((node.is_user, node.name.clone())).or_insert_with(|| {
                tree.push(node);
                tree.len() - 1
            })
        };
        for account in self.ledger.accounts(queue.has_shares().then_some(&queue.config.name)) {
            let user = &account.usage.user;
            let entry = entry_of(&self.config, &queue.config.shares, user);
            let shares = Some(entry.map_or(u32::from(!queue.has_shares()), |entry| entry.shares));
            let joint = match entry.map(|entry| &entry.holder) {
                Some(ShareHolder::Group(group)) => Some(group.clone()),
                Some(ShareHolder::Others) => Some("others".into()),
                _ => None,
            };
            let group =
                joint.map(|name| row_of(Node::new(Some(0), name, false, shares), &mut tree));
            let own = Node::new(
                group.or(Some(0)),
                user.name.clone(),
                true,
                shares.filter(|_| group.is_none()),
            );
            let (mut row, slot_seconds) = (Some(row_of(own, &mut tree)), account.slot_seconds(now));
            while let Some(node) = row.map(|row| &mut tree[row]) {
                node.slot_seconds += slot_seconds;
                node.counts = [node.counts, account.counts].into_iter().sum();
                row = node.parent;
            }
        }
        tree
    }

    fn weigh(
        &mut self,
        queue: QueueId,
        now: Timestamp,
    ) -> impl Iterator<Item = (Node, f64)> + use<> {
        let tree = self.share_tree(queue, now);
        let facts = self.facts(&self.queues[queue].fair_share.needs.facts, queue, None, now);
        let decider =
            self.queues[queue].fair_share.gather(&facts, &tree, |column, node| match column {
                ShareColumn::Parent => Value::Number(node.parent.map_or(-1.0, |row| row as f64)),
                ShareColumn::IsUser => node.is_user.into(),
                ShareColumn::Name => Value::Text(&node.name),
                ShareColumn::Shares => Value::Number(node.shares.unwrap_or(0).into()),
                ShareColumn::Inherits => node.shares.is_none().into(),
                ShareColumn::Usage => Value::Number(node.slot_seconds),
                ShareColumn::RunningSlots => Value::Number(node.counts.running as f64),
            });
        let factors = decider.decide(now).unwrap_or_else(|| vec![1.0; tree.len()]);
        tree.into_iter().zip(factors)
    }

    /// The present factor of each user who has had a job in the queue.
    pub(crate) fn factors(&mut self, queue: QueueId, now: Timestamp) -> BTreeMap<Name, f64> {
        let users = self.weigh(queue, now).filter(|(node, _)| node.is_user);
        users.map(|(node, factor)| (node.name, factor)).collect()
    }

    /// The share tree of a queue that has a `fairshare:` list, less its root.
    pub fn shares(&mut self, queue: &str, now: Timestamp) -> Vec<ShareView> {
        let listed =
            self.queues.iter().position(|own| *own.config.name == *queue && own.has_shares());
        let view = |(Node { name, is_user, shares, slot_seconds, counts, .. }, factor)| ShareView {
            name,
            is_user,
            shares,
            factor,
            slot_seconds,
            counts,
        };
        listed.map(|queue| self.weigh(queue, now).skip(1).map(view).collect()).unwrap_or_default()
    }
}
