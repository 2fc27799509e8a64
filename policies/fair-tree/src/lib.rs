//! Implements Slurm's Fair Tree: if an account has been served better than its sibling, all of its
//! users rank below all of the sibling's users.
//!
//! Siblings are ordered by their *level factor* (Slurm's LevelFS), which is their fraction of the
//! shares divided by their fraction of the usage. A walk of the tree in that order ranks the users,
//! and a user's factor is rank / number of users.

use capstan_policy::{Column, FairShare, Result, Row, Setup, Table, Term};

/// The `fair-tree` fair-share policy, which takes no params.
pub struct FairTree {
    parent: Column,
    is_user: Column,
    shares: Column,
    inherits: Column,
    usage: Column,
}

/// A user or an account, as compared with its siblings.
#[derive(Clone, Default)]
struct Node {
    is_user: bool,
    /// The node's fraction of the shares of itself and its siblings: Slurm's NormShares.
    share_fraction: f64,
    /// The node's fraction of its account's usage: Slurm's EffectvUsage.
    usage_fraction: f64,
    level_factor: f64,
    children: Vec<usize>,
    /// The sum of the children's shares.
    children_shares: f64,
}

impl FairTree {
    /// Whether a row is an account that inherits its shares. Such an account is skipped, and its
    /// children compete one level up.
    fn is_skipped(&self, row: Row<'_>) -> bool {
        row.is(self.inherits) && !row.is(self.is_user)
    }

    /// Builds a node for each row. The root is row 0, and parents come before their children.
    fn nodes(&self, tree: &Table) -> Vec<Node> {
        let mut nodes = vec![Node::default(); tree.rows().len()];
        // For each row, the nearest account above it that is not skipped.
        let mut account_of = vec![0; nodes.len()];
        for row in tree.rows().skip(1) {
            let parent = row[self.parent] as usize;
            let account =
                if self.is_skipped(tree.row(parent)) { account_of[parent] } else { parent };
            account_of[row.number()] = account;
            if !self.is_skipped(row) {
                nodes[account].children.push(row.number());
            }
            nodes[account].children_shares += row[self.shares];
        }
        for row in tree.rows().skip(1) {
            let account = account_of[row.number()];
            let all_shares = nodes[account].children_shares;
            let all_usage = tree.row(account)[self.usage];
            let account_share_fraction = nodes[account].share_fraction;
            let node = &mut nodes[row.number()];
            node.is_user = row.is(self.is_user);
            node.usage_fraction = fraction(row[self.usage], all_usage);
            if row.is(self.inherits) {
                node.share_fraction = account_share_fraction;
                node.level_factor = f64::INFINITY;
            } else {
                node.share_fraction = fraction(row[self.shares], all_shares);
                node.level_factor =
                    level_factor(row[self.shares], all_shares, row[self.usage], all_usage);
            }
        }
        nodes
    }
}

fn fraction(own: f64, all: f64) -> f64 {
    if all > 0.0 { own / all } else { 0.0 }
}

fn level_factor(shares: f64, all_shares: f64, usage: f64, all_usage: f64) -> f64 {
    if shares == 0.0 {
        0.0
    } else if usage == 0.0 {
        f64::INFINITY
    } else {
        // Divided in this order, siblings whose shares and usage are in the same proportion tie
        // exactly.
        shares / usage * (all_usage / all_shares)
    }
}

/// The state of the walk that ranks the users. The first user's rank is the number of users.
struct Ranking {
    /// The rank of the user who was ranked last.
    latest: usize,
    /// How many users have no rank yet.
    remaining: usize,
    /// Each node's rank, which stays 0 for an account.
    ranks: Vec<usize>,
}

impl Ranking {
    /// Ranks the users among and beneath `siblings`. If `is_tied`, the first of them shares the
    /// latest rank.
    ///
    /// Users with equal level factors share a rank. Accounts with equal level factors pool their
    /// children, and if a user is equal to those accounts, the best user in the pool shares that
    /// rank.
    fn rank(&mut self, nodes: &[Node], mut siblings: Vec<usize>, mut is_tied: bool) {
        siblings.sort_by(|a, b| nodes[*b].level_factor.total_cmp(&nodes[*a].level_factor));
        for equals in siblings.chunk_by(|a, b| nodes[*a].level_factor == nodes[*b].level_factor) {
            let mut children = Vec::new();
            for &node in equals {
                if nodes[node].is_user {
                    if !is_tied {
                        self.latest = self.remaining;
                    }
                    is_tied = true;
                    self.ranks[node] = self.latest;
                    self.remaining -= 1;
                }
                children.extend(&nodes[node].children);
            }
            self.rank(nodes, children, is_tied);
            is_tied = false;
        }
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
        let mut ranking = Ranking { latest: users, remaining: users, ranks: vec![0; nodes.len()] };
        if let Some(root) = nodes.first() {
            ranking.rank(&nodes, root.children.clone(), false);
        }
        Ok(ranking.ranks.into_iter().map(|rank| rank as f64 / users.max(1) as f64).collect())
    }

    fn explain(&self, row: Row<'_>) -> Vec<Term> {
        let node = &self.nodes(row.table())[row.number()];
        let mut terms = vec![
            Term::new("NormShares", node.share_fraction),
            Term::new("EffectvUsage", node.usage_fraction),
        ];
        if !row.is(self.inherits) {
            terms.push(Term::new("LevelFS", node.level_factor));
        }
        terms
    }
}

capstan_policy::export_fair_share!(FairTree);

#[test]
fn a_parent_user_ranks_first_and_a_parent_account_is_skipped() {
    // Beneath the root is one account. It has a busy user who inherits its shares, a light user,
    // and a subaccount that inherits its shares and has a third user.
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
