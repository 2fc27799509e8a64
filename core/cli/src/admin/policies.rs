//! `csadmin policies`.

use anyhow::Result;
use capstan_api::v1::{self, PolicyInfo, ShadowInfo};

use crate::{
    client::Client,
    output::{self, Column, local_time},
};

const COLUMNS: [Column<PolicyInfo>; 8] = [
    Column("QUEUE", |policy| policy.queue.clone()),
    Column("KIND", |policy| policy.kind.clone()),
    Column("MODULE", |policy| policy.module.clone()),
    Column("DIGEST", |policy| format!("{:.12}", policy.digest)),
    Column(" CALLS", |policy| policy.calls.to_string()),
    Column(" TIME", |policy| format!("{:.2}ms", policy.time_s * 1e3)),
    Column(" FAULTS", |policy| policy.faults.to_string()),
    Column("STATUS", |policy| policy.status.clone()),
];

fn fault(policy: &PolicyInfo) -> impl Iterator<Item = String> {
    let cause = policy
        .last_fault
        .iter()
        .map(|cause| format!("Last fault of {} {}: {cause}", policy.queue, policy.kind));
    cause.chain(policy.fault_file.iter().map(|file| format!("  capstan policy replay {file}")))
}

fn comparison((live, shadow): (&PolicyInfo, &ShadowInfo)) -> impl Iterator<Item = String> {
    let (queue, kind, ShadowInfo { compared, disagreed, skipped, .. }) =
        (&live.queue, &live.kind, shadow);
    let missed =
        if *skipped > 0 { format!(", and was too slow for {skipped} more") } else { String::new() };
    let examples = shadow
        .disagreements
        .iter()
        .map(|event| format!("  {}: {}", local_time(event.time, "%b %e %T"), event.text));
    [format!("The shadow of {queue} {kind} disagreed in {disagreed} of {compared} calls{missed}")]
        .into_iter()
        .chain(examples)
}

pub(super) async fn list(client: Client, json: bool) -> Result<u8> {
    let policies =
        client.check(client.api().list_policies(v1::ListPoliciesRequest {}).await)?.policies;
    if json {
        return output::json(&policies).map(|()| 0);
    }
    let with_shadow = |live: &PolicyInfo| {
        let shadow = live.shadow.as_ref().and_then(|shadow| shadow.policy.clone());
        [live.clone()]
            .into_iter()
            .chain(shadow.map(|own| PolicyInfo { kind: format!("{} shadow", own.kind), ..*own }))
    };
    let rows: Vec<_> = policies.iter().flat_map(with_shadow).collect();
    let shadows = policies.iter().filter_map(|live| Some((live, live.shadow.as_deref()?)));
    let lines = output::table(&COLUMNS, &rows)
        .into_iter()
        .chain(rows.iter().flat_map(fault))
        .chain(shadows.flat_map(comparison));
    output::say_all(lines).map(|()| 0)
}
