//! This module has the view of fair shares: each queue's own list, and then the tree of accounts.

use capstan_api::v1::{AccountShare, QueueInfo, ShareInfo, Term};
use capstan_cli_kit::output::{Column, number, or_dash};

use super::table::{Key, Table, TableRow};
use crate::commands::top::{source::Snapshot, text::Tone};

pub(super) struct Share {
    /// The tree that the share belongs to: `queue NAME`, or `accounts`.
    tree: String,
    /// The account of a user in the tree of accounts.
    account: Option<String>,
    depth: usize,
    has_factor: bool,
    info: ShareInfo,
    terms: Vec<Term>,
}

const COLUMNS: [Column<Share>; 7] = [
    Column::left("SHARES OF", |share| share.tree.clone()),
    Column::left("USER/GROUP", |share| " ".repeat(share.depth) + &share.name()),
    Column::right("SHARES", |share| or_dash(share.info.shares)),
    Column::right("FACTOR", |it| or_dash(it.has_factor.then(|| format!("{:.3}", it.info.factor)))),
    Column::right("SLOT_HOURS", |share| format!("{:.3}", share.info.slot_seconds / 3600.0)),
    Column::right("PEND", |share| or_dash(share.info.slots.map(|slots| slots.pending))),
    Column::right("RUN", |share| or_dash(share.info.slots.map(|slots| slots.running))),
];

impl Share {
    fn of_queue(queue: &QueueInfo, info: &ShareInfo) -> Self {
        let tree = format!("queue {}", queue.name);
        let info = info.clone();
        Self { tree, account: None, depth: 0, has_factor: true, info, terms: Vec::new() }
    }

    fn of_account(share: &AccountShare) -> Self {
        Self {
            tree: "accounts".into(),
            account: share.user.as_ref().map(|_| share.account.clone()),
            depth: share.depth as usize,
            has_factor: share.factor.is_some(),
            info: ShareInfo {
                name: share.user.as_ref().unwrap_or(&share.account).clone(),
                is_user: share.user.is_some(),
                shares: if share.depth > 0 { share.shares } else { None },
                factor: share.factor(),
                slot_seconds: share.slot_seconds,
                slots: None,
            },
            terms: share.terms.clone(),
        }
    }

    fn name(&self) -> String {
        self.info.name.clone() + if self.info.is_user { "" } else { "/" }
    }

    fn title(&self) -> String {
        let account = self.account.as_ref().map(|account| format!("account {account}"));
        format!("{} in {}", self.name(), account.as_ref().unwrap_or(&self.tree))
    }
}

impl TableRow for Share {
    fn key(&self) -> Key {
        Key::Named(self.title())
    }

    fn tone(&self) -> Tone {
        Tone::Plain
    }
}

pub(super) fn all(data: &Snapshot) -> Vec<Share> {
    let of_queues = data
        .queues
        .iter()
        .flat_map(|queue| queue.shares.iter().map(move |share| Share::of_queue(queue, share)));
    of_queues.chain(data.accounts.iter().flatten().map(Share::of_account)).collect()
}

pub(super) fn table(data: &Snapshot) -> Table {
    let shares = data.accounts.as_ref().map(|_| all(data));
    Table::new(&COLUMNS, shares.as_deref(), "No queue has shares, and there is no account.")
}

pub(super) fn details(share: &Share) -> Vec<String> {
    let factor = share.has_factor.then_some(("Factor", share.info.factor));
    let terms = share.terms.iter().map(|term| (&*term.name, term.value));
    let values =
        [("Slot-hours, decayed", share.info.slot_seconds / 3600.0)].into_iter().chain(factor);
    let lines = values.chain(terms).map(|(name, value)| format!("  {name}: {}", number(value)));
    [share.title()].into_iter().chain(lines).collect()
}
