//! Implements Slurm's Fair Tree: if an account is better served than its sibling, all its users rank below the sibling's.
//!
//! Siblings are ordered by their *level factor* (Slurm's LevelFS), which is their fraction of the shares divided by their
//! fraction of the usage. A walk of the tree in that order ranks the users, and a user's factor is rank / number of users.

use capstan_policy::{Column, FairShare, Result, Row, Setup, Table, Term};

/// The `fair-tree` fair-share policy, which takes no params.
pub struct FairTree {
    parent: Column,
    is_user: Column,
    shares: Column,
    inherits: Column,
    usage: Column,
}

#[derive(Clone, Default)]
struct Node {
    is_user: bool,
    part_of_shares: f64,
    part_of_usage: f64,
    level: f64,
    children: Vec<usize>,
    children_shares: f64,
}

/// The rank given to the latest user, the number of users still to rank, and the rank of each node.
struct Ranks(usize, usize, Vec<usize>);

impl FairTree {
    /// Builds the tree's nodes. An account that inherits its shares dissolves, so that its children compete one level up.
    fn nodes(&self, tree: &Table) -> Vec<Node> {
        let part = |own: f64, all: f64| if all > 0.0 { own / all } else { 0.0 };
        let dissolves = |row: Row<'_>| row.is(self.inherits) && !row.is(self.is_user);
        let mut nodes = vec![Node::default(); tree.rows().len()];
        // For each row, the nearest account above it that does not dissolve.
        let mut above = vec![0; nodes.len()];
        for row in tree.rows().skip(1) {
            let parent = row[self.parent] as usize;
            above[row.number()] = if dissolves(tree.row(parent)) { above[parent] } else { parent };
            let account = &mut nodes[above[row.number()]];
            account.children.extend((!dissolves(row)).then_some(row.number()));
            account.children_shares += row[self.shares];
        }
        for row in tree.rows().skip(1) {
            let (shares, usage, account) = (row[self.shares], row[self.usage], above[row.number()]);
            let Node { children_shares: all_shares, part_of_shares: inherited, .. } =
                nodes[account];
            let (all_usage, node) = (tree.row(account)[self.usage], &mut nodes[row.number()]);
            node.is_user = row.is(self.is_user);
            node.part_of_shares =
                if row.is(self.inherits) { inherited } else { part(shares, all_shares) };
            node.part_of_usage = part(usage, all_usage);
            node.level = match () {
                () if row.is(self.inherits) => f64::INFINITY,
                () if shares == 0.0 => 0.0,
                () if usage == 0.0 => f64::INFINITY,
                // In this order, siblings with shares and usage in the same proportion tie exactly.
                () => shares / usage * (all_usage / all_shares),
            };
        }
        nodes
    }
}

/// Ranks the users beneath these siblings. Siblings with equal level factors share a rank. Equal accounts pool their
/// children, and the best user among those ties with any user who is equal to the accounts.
fn rank(nodes: &[Node], mut siblings: Vec<usize>, mut is_tied: bool, ranks: &mut Ranks) {
    siblings.sort_by(|a, b| nodes[*b].level.total_cmp(&nodes[*a].level));
    for equals in siblings.chunk_by(|a, b| nodes[*a].level == nodes[*b].level) {
        let Ranks(last, left, all) = ranks;
        for user in equals.iter().filter(|node| nodes[**node].is_user) {
            *last = if std::mem::replace(&mut is_tied, true) { *last } else { *left };
            (all[*user], *left) = (*last, *left - 1);
        }
        rank(
            nodes,
            equals.iter().flat_map(|node| nodes[*node].children.iter().copied()).collect(),
            is_tied,
            ranks,
        );
        is_tied = false;
    }
}

impl FairShare for FairTree {
    fn configure(setup: &mut Setup) -> Result<Self> {
        let [parent, is_user, shares, inherits, usage] =
            ["parent", "is-user", "shares", "inherits", "usage"].map(|name| setup.column(name));
        Ok(Self { parent, is_user, shares, inherits, usage })
    }

    fn factors(&self, tree: &Table) -> Result<Vec<f64>> {
        let nodes = self.nodes(tree);
        let users = nodes.iter().filter(|node| node.is_user).count();
        let mut ranks = Ranks(users, users, vec![0; nodes.len()]);
        rank(
            &nodes,
            nodes.first().map(|root| root.children.clone()).unwrap_or_default(),
            false,
            &mut ranks,
        );
        Ok(ranks.2.into_iter().map(|rank| rank as f64 / users.max(1) as f64).collect())
    }

    fn explain(&self, row: Row<'_>) -> Vec<Term> {
        let node = &self.nodes(row.table())[row.number()];
        let parts = [
            Term::new("NormShares", node.part_of_shares),
            Term::new("EffectvUsage", node.part_of_usage),
        ];
        parts
            .into_iter()
            .chain((!row.is(self.inherits)).then(|| Term::new("LevelFS", node.level)))
            .collect()
    }
}

capstan_policy::export_fair_share!(FairTree);

#[test]
fn a_parent_user_ranks_first_and_a_parent_account_dissolves() {
    // The root; an account with a busy `parent` user and a light one; a `parent` account with one user between those.
    let trial = capstan_policy::testing::Trial::new(FairTree::configure, &[]).unwrap();
    let tree = trial.table(&[
        ("parent", &[-1.0, 0.0, 1.0, 1.0, 1.0, 4.0]),
        ("is-user", &[0.0, 0.0, 1.0, 1.0, 0.0, 1.0]),
        ("shares", &[1.0, 1.0, 0.0, 1.0, 0.0, 4.0]),
        ("inherits", &[0.0, 0.0, 1.0, 0.0, 1.0, 0.0]),
        ("usage", &[93.0, 93.0, 90.0, 1.0, 2.0, 2.0]),
    ]);
    assert_eq!(trial.policy.factors(&tree).unwrap(), [0.0, 0.0, 1.0, 1.0 / 3.0, 0.0, 2.0 / 3.0]);
}
