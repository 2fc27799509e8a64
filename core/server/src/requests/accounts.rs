//! Accounts, QOS and their shares.

use capstan_api::v1;
use capstan_engine::ShareView;
use capstan_model::accounting::{Command, Verb};
use tonic::Status;

use super::{Client, invalid};
use crate::controller::Controller;

/// Each explanation is a call with the whole tree, so a listing gets only so many nodes times rows.
const EXPLAINED_CELLS: usize = 4_000_000;

impl Controller {
    pub(crate) fn edit_accounting(
        &mut self,
        client: &Client,
        request: v1::EditAccountingRequest,
    ) -> Result<v1::EditAccountingReply, Status> {
        let parse = |(nth, command): (usize, &v1::AccountingCommand)| match Command::parse(
            &command.words,
        ) {
            Ok(command) if command.verb == Verb::Show => {
                Err((Some(nth), "it changes nothing".into()))
            }
            parsed => parsed.map_err(|why| (Some(nth), why)),
        };
        self.store(|_| Ok(()))?;
        let commands =
            request.commands.iter().enumerate().map(parse).collect::<Result<Vec<_>, _>>();
        let missing = self.engine.missing_names();
        let edit = |commands: Vec<_>| {
            self.engine
                .edit_accounting(&client.caller, &commands, self.now)
                .map_err(|(nth, why)| (nth, why.to_string()))
        };
        Ok(match commands.and_then(edit) {
            Ok(touched) => {
                let warnings = self.engine.missing_names().difference(&missing).cloned().collect();
                v1::EditAccountingReply { touched, warnings, ..Default::default() }
            }
            Err((nth, why)) => v1::EditAccountingReply {
                refusal: Some(why),
                command: nth.map(|nth| nth as u32),
                ..Default::default()
            },
        })
    }

    pub(crate) fn list_accounting(
        &mut self,
        _: &Client,
        request: v1::ListAccountingRequest,
    ) -> Result<v1::ListAccountingReply, Status> {
        let command =
            Command::parse(&request.command.unwrap_or_default().words).map_err(invalid)?;
        let rows = self
            .engine
            .accounting()
            .rows(&command, !request.own_only)
            .into_iter()
            .map(|fields| v1::AccountingRow { fields });
        Ok(v1::ListAccountingReply {
            cluster: self.engine.config().cluster.name.to_string(),
            rows: rows.collect(),
        })
    }

    pub(crate) fn list_shares(
        &mut self,
        client: &Client,
        request: v1::ListSharesRequest,
    ) -> Result<v1::ListSharesReply, Status> {
        let users = if request.users.is_empty() {
            vec![client.caller.user.name.to_string()]
        } else {
            request.users
        };
        let is_listed = |node: &ShareView| {
            !node.is_user || users.iter().any(|user| user == "all" || *user == *node.name)
        };
        let size: usize =
            self.engine.accounting().accounts.values().map(|account| 1 + account.users.len()).sum();
        let mut budget = 0..EXPLAINED_CELLS / size;
        let nodes =
            self.engine.account_shares(|node| is_listed(node) && budget.next().is_some(), self.now);
        let above = |node: &ShareView| node.parent.map(|row| &nodes[row]);
        let share = |node: &ShareView| v1::AccountShare {
            account: above(node).filter(|_| node.is_user).unwrap_or(node).name.to_string(),
            user: node.is_user.then(|| node.name.to_string()),
            depth: std::iter::successors(above(node), |node| above(node)).count() as u32,
            shares: node.shares,
            slot_seconds: node.slot_seconds,
            factor: node.is_user.then_some(node.factor),
            terms: node
                .terms
                .iter()
                .map(|(name, value)| v1::Term { name: name.clone(), value: *value })
                .collect(),
        };
        Ok(v1::ListSharesReply {
            shares: nodes.iter().filter(|node| is_listed(node)).map(share).collect(),
        })
    }
}
