//! This module implements `csadmin policies`.

use anyhow::Result;
use capstan_api::v1::{self, PolicyInfo, ShadowInfo};
use capstan_cli_kit::output::{self, Column, local_time};
use capstan_client::Client;

const COLUMNS: [Column<PolicyInfo>; 8] = [
    Column::left("QUEUE", |policy| policy.queue.clone()),
    Column::left("KIND", |policy| policy.kind.clone()),
    Column::left("MODULE", |policy| policy.module.clone()),
    Column::left("DIGEST", |policy| format!("{:.12}", policy.digest)),
    Column::right("CALLS", |policy| policy.calls.to_string()),
    Column::right("TIME", |policy| format!("{:.2}ms", policy.time_s * 1e3)),
    Column::right("FAULTS", |policy| policy.faults.to_string()),
    Column::left("STATUS", |policy| policy.status.clone()),
];

fn fault(policy: &PolicyInfo) -> impl Iterator<Item = String> {
    let cause = policy
        .last_fault
        .iter()
        .map(|cause| format!("Last fault of {} {}: {cause}", policy.queue, policy.kind));
    cause.chain(policy.fault_file.iter().map(|file| format!("  capstan policy replay {file}")))
}

/// Says how often a shadow policy disagreed with the live policy, with examples.
fn comparison(live: &PolicyInfo, shadow: &ShadowInfo) -> impl Iterator<Item = String> {
    let PolicyInfo { queue, kind, .. } = live;
    let ShadowInfo { compared, disagreed, skipped, .. } = shadow;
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
    let mut rows = Vec::new();
    let mut comparisons = Vec::new();
    for live in &policies {
        rows.push(live.clone());
        let Some(shadow) = &live.shadow else { continue };
        if let Some(policy) = shadow.policy.clone() {
            rows.push(PolicyInfo { kind: format!("{} shadow", policy.kind), ..*policy });
        }
        comparisons.extend(comparison(live, shadow));
    }
    let mut lines = output::table(&COLUMNS, &rows);
    lines.extend(rows.iter().flat_map(fault));
    lines.extend(comparisons);
    output::print_lines(lines).map(|()| 0)
}
