//! Edits and lists accounts and QOS, and lists their fair shares.

use capstan_api::{peer::Peer, v1};
use capstan_engine::ShareView;
use capstan_model::accounting::{Command, Verb};

use super::{App, RequestId};
use crate::error::{OperationError, Result};

/// Explaining one node's share calls the policy with the whole tree. So the number of nodes that a
/// listing explains, times the size of the tree, is kept under this bound.
const MAX_EXPLAINED_CELLS: usize = 4_000_000;

/// The reply to an edit that was refused. `command` is the number of the command at fault, if any is.
fn refused(command: Option<usize>, why: String) -> v1::EditAccountingReply {
    let command = command.map(|nth| nth as u32);
    v1::EditAccountingReply { refusal: Some(why), command, ..Default::default() }
}

/// Carries out `sacctmgr` commands: all of them, or none.
pub(crate) async fn edit_accounting(
    app: &App,
    caller: Peer,
    request_id: Option<RequestId>,
    request: v1::EditAccountingRequest,
) -> Result<v1::EditAccountingReply> {
    app.write_once(caller, "accounting", request_id, move |txn, client| {
        let mut commands = Vec::new();
        for (nth, command) in request.commands.iter().enumerate() {
            match Command::parse(&command.words) {
                Ok(command) if command.verb == Verb::Show => {
                    return Ok(refused(Some(nth), "it changes nothing".into()));
                }
                Ok(command) => commands.push(command),
                Err(why) => return Ok(refused(Some(nth), why)),
            }
        }
        let missing_before = txn.engine().missing_names();
        let now = txn.now();
        match txn.engine_mut().edit_accounting(&client.caller, &commands, now) {
            Ok(touched) => {
                let missing = txn.engine().missing_names();
                let warnings = missing.difference(&missing_before).cloned().collect();
                Ok(v1::EditAccountingReply { touched, warnings, ..Default::default() })
            }
            Err((nth, why)) => Ok(refused(nth, why.to_string())),
        }
    })
    .await
}

/// Returns the rows of a `sacctmgr show` command.
pub(crate) async fn list_accounting(
    app: &App,
    caller: Peer,
    request: v1::ListAccountingRequest,
) -> Result<v1::ListAccountingReply> {
    app.read_as(caller, move |view, _| {
        let words = request.command.unwrap_or_default().words;
        let command = Command::parse(&words).map_err(OperationError::invalid)?;
        let rows = view.engine().accounting().rows(&command, !request.own_only);
        Ok(v1::ListAccountingReply {
            cluster: view.config().cluster.name.to_string(),
            rows: rows.into_iter().map(|fields| v1::AccountingRow { fields }).collect(),
        })
    })
    .await
}

/// Lists the fair shares of every account, and of the users that the request names or else the caller.
pub(crate) async fn list_shares(
    app: &App,
    caller: Peer,
    request: v1::ListSharesRequest,
) -> Result<v1::ListSharesReply> {
    app.read_as(caller, move |view, client| {
        let mut users = request.users;
        if users.is_empty() {
            users.push(client.caller.user.name.to_string());
        }
        let is_listed = |node: &ShareView| {
            !node.is_user || users.iter().any(|user| user == "all" || *user == *node.name)
        };
        let accounting = view.engine().accounting();
        let tree_size: usize =
            accounting.accounts.values().map(|account| 1 + account.users.len()).sum();
        let mut explanations_left = MAX_EXPLAINED_CELLS / tree_size;
        let nodes = view.account_shares(|node| {
            if explanations_left == 0 || !is_listed(node) {
                return false;
            }
            explanations_left -= 1;
            true
        });
        let listed = nodes.iter().filter(|node| is_listed(node));
        Ok(v1::ListSharesReply { shares: listed.map(|node| account_share(node, &nodes)).collect() })
    })
    .await
}

fn account_share(node: &ShareView, tree: &[ShareView]) -> v1::AccountShare {
    let parent = |node: &ShareView| node.parent.map(|row| &tree[row]);
    let account = match parent(node) {
        Some(account) if node.is_user => account,
        _ => node,
    };
    let terms =
        node.terms.iter().map(|(name, value)| v1::Term { name: name.clone(), value: *value });
    v1::AccountShare {
        account: account.name.to_string(),
        user: node.is_user.then(|| node.name.to_string()),
        depth: std::iter::successors(parent(node), |node| parent(node)).count() as u32,
        shares: node.shares,
        slot_seconds: node.slot_seconds,
        factor: node.is_user.then_some(node.factor),
        terms: terms.collect(),
    }
}
