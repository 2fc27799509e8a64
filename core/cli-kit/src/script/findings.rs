//! This module collects the mistakes in a script's directives, including the names that the cluster
//! does not know.

use std::time::Duration;

use anyhow::Result;
use capstan_api::v1::{self, JobOptions};
use capstan_client::Client;
use capstan_model::{
    Requirement, names,
    requirement::Attribute,
    text::{Mistakes, Place},
};
use tonic::Code;

use crate::draft::Draft;

/// How long a script that will be refused anyway waits for its names to be looked up.
const NAMES_PATIENCE: Duration = Duration::from_secs(5);

/// Lists the names in a job's options that only the cluster can check, as pairs of kind and name.
pub(super) fn cluster_names(options: &JobOptions) -> Vec<(&'static str, String)> {
    let queues = options.queues.iter().map(|name| ("queue", name));
    let hosts = options.hosts.iter().flat_map(|hosts| &hosts.names).map(|name| ("host", name));
    let account = options.account.iter().map(|name| ("account", name));
    let qos = options.qos.iter().map(|name| ("QOS", name));
    let requirement = options.requirement().parse::<Requirement>().unwrap_or_default();
    let resources = requirement.site_names().into_iter().map(|name| ("resource", name.to_string()));
    let named = queues.chain(hosts).chain(account).chain(qos);
    named.map(|(kind, name)| (kind, name.clone())).chain(resources).collect()
}

/// Looks a name up, and returns a message if the cluster says that it has no such thing. A failed
/// call returns `None`.
async fn look_up(client: &Client, kind: &str, name: &str) -> Option<String> {
    let column = async |entity: &str, field: &str| {
        let (_, rows) =
            client.accounting_rows(vec!["show".into(), entity.into()], false).await.ok()?;
        rows.into_iter().map(|mut row| row.remove(field)).collect::<Option<Vec<_>>>()
    };
    let (what, known) = match kind {
        "host" => {
            let request = v1::ListHostsRequest { names: vec![name.into()] };
            let refusal = client.api().list_hosts(request).await.err()?;
            return (refusal.code() == Code::NotFound).then(|| refusal.message().into());
        }
        "queue" => (
            "queue that you may use",
            client.queues().await.ok()?.into_iter().map(|it| it.name).collect(),
        ),
        "resource" => {
            let site = client.resources().await.ok()?.into_iter().map(|it| it.name);
            ("resource or tag", site.chain(Attribute::built_in_names().map(String::from)).collect())
        }
        "QOS" => (kind, column("qos", "Name").await?),
        _ => (kind, column("account", "Account").await?),
    };
    let is_it = |own: &String| own == name || (what == kind && own.eq_ignore_ascii_case(name));
    let near = names::did_you_mean(name, &known);
    (!known.iter().any(is_it)).then(|| format!("no {what} is called `{name}`{near}"))
}

/// Returns the names that directives gave and that no later option has overridden, the last
/// first.
fn names_of_directives(draft: &Draft) -> impl Iterator<Item = &((&'static str, String), Place)> {
    let current = cluster_names(&draft.options);
    draft.directives.origins.iter().rev().filter(move |(name, _)| current.contains(name))
}

/// Fails with all the mistakes in the directives, if there are any. Such a job never reaches
/// the controller, so its names are looked up here, to report every mistake at once.
pub async fn check_directives(draft: &mut Draft, client: &Client, command: &str) -> Result<()> {
    let mut mistakes = std::mem::take(&mut draft.directives.mistakes);
    if mistakes.is_empty() {
        return Ok(());
    }
    draft.print_warnings(command);
    for (place, why) in unknown_names(draft, client).await {
        mistakes.add(place, why);
    }
    Err(mistakes.into())
}

/// Lists the names in the directives that the cluster does not have, as far as the cluster
/// answers in time.
async fn unknown_names<'a>(draft: &'a Draft, client: &Client) -> Vec<(&'a Place, String)> {
    let no_retry = Client::with_patience(client.dir.clone(), Duration::ZERO);
    let mut found = Vec::new();
    let ask = async {
        for ((kind, name), place) in names_of_directives(draft) {
            found.extend(look_up(&no_retry, kind, name).await.map(|why| (place, why)));
        }
    };
    capstan_api::runtime::await_runtime().await;
    _ = tokio::time::timeout(NAMES_PATIENCE, ask).await;
    found
}

/// Prefixes the controller's refusal with the place of the directive whose name it is about.
/// The controller stops at the first wrong name, so if the directives have several wrong names,
/// all of them are listed instead.
pub async fn locate_refusal(draft: &Draft, client: &Client, refusal: &str) -> String {
    if let all @ [_, _, ..] = &unknown_names(draft, client).await[..] {
        let mut mistakes = Mistakes::default();
        for (place, why) in all {
            mistakes.add(place, why);
        }
        return mistakes.to_string();
    }
    // No field of a refusal says which name it is about, so the name is taken from its words.
    // If the words change, only the place is lost.
    let (cause, subject) = refusal.split_once('`').unwrap_or_default();
    let subject = subject.split('`').next().unwrap_or_default();
    let is_about = |((kind, name), _): &&((&str, String), Place)| {
        cause.contains(kind) && name.eq_ignore_ascii_case(subject)
    };
    let origin = names_of_directives(draft).find(is_about);
    origin.map_or(refusal.into(), |(_, place)| format!("{place}: {refusal}"))
}
