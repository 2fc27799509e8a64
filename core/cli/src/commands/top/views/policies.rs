//! This module has the view of policies, with their faults and shadows.

use capstan_api::v1::{PolicyInfo, ShadowInfo};
use capstan_cli_kit::output::{Column, local_time, or_dash};

use super::table::{Key, Table, TableRow};
use crate::commands::{
    listing::cells::fields,
    top::{source::Snapshot, text::Tone},
};

const COLUMNS: [Column<PolicyInfo>; 8] = [
    Column::left("QUEUE", |it| it.queue.clone()),
    Column::left("KIND", |it| it.kind.clone()),
    Column::left("STATUS", |it| it.status.clone()),
    Column::right("FAULTS", |it| it.faults.to_string()),
    Column::right("CALLS", |it| it.calls.to_string()),
    Column::right("TIME", |it| time(it.time_s)),
    Column::left("MODULE", |it| it.module.clone()),
    Column::left("SHADOW", |it| or_dash(it.shadow.as_deref().map(shadow))),
];

fn time(seconds: f64) -> String {
    match seconds {
        ..1e-3 => format!("{:.0}us", seconds * 1e6),
        ..1.0 => format!("{:.1}ms", seconds * 1e3),
        _ => format!("{seconds:.1}s"),
    }
}

fn shadow(shadow: &ShadowInfo) -> String {
    let own = shadow.policy.as_deref().cloned().unwrap_or_default();
    let faults = if own.faults > 0 { format!(", faults {}", own.faults) } else { String::new() };
    format!("{}: differs in {} of {}{faults}", own.module, shadow.disagreed, shadow.compared)
}

impl TableRow for PolicyInfo {
    fn key(&self) -> Key {
        Key::Named(format!("{} {}", self.queue, self.kind))
    }

    fn tone(&self) -> Tone {
        match (&*self.status, self.faults) {
            ("ok", 0) => Tone::Plain,
            ("ok", _) => Tone::Warning,
            _ => Tone::Bad,
        }
    }
}

pub(super) fn table(data: &Snapshot) -> Table {
    Table::new(&COLUMNS, data.policies.as_deref(), "There is no queue that you may use.")
}

fn health(policy: &PolicyInfo) -> impl Iterator<Item = String> {
    let PolicyInfo { calls, rows, time_s, .. } = *policy;
    let each = (calls > 0).then(|| format!(", {} each, {rows} rows", time(time_s / calls as f64)));
    let replay = policy.fault_file.as_ref().map(|file| format!("capstan policy replay {file}"));
    let params: Vec<_> =
        policy.params.iter().map(|it| format!("{}={}", it.key, it.value)).collect();
    fields([
        (
            "  Benched until",
            policy.benched_until_time.map(|it| local_time(it, "%T")).unwrap_or_default(),
        ),
        ("  Last fault", policy.last_fault().into()),
        ("  To replay it", replay.unwrap_or_default()),
        ("  Calls", format!("{calls}{}", each.unwrap_or_default())),
        ("  Params", params.join(" ")),
        ("  Digest", format!("{:.12}", policy.digest)),
    ])
}

pub(super) fn details(policy: &PolicyInfo) -> Vec<String> {
    let PolicyInfo { queue, kind, module, status, .. } = policy;
    let mut lines = vec![format!("The {kind} policy of queue {queue}, {module}, is {status}")];
    lines.extend(health(policy));
    if let Some(it) = policy.shadow.as_deref() {
        lines.push(format!("Its shadow {}, and skipped {}", shadow(it), it.skipped));
        let events = it.disagreements.iter();
        lines.extend(
            events.map(|event| format!("  {} {}", local_time(event.time, "%T"), event.text)),
        );
        lines.extend(it.policy.as_deref().into_iter().flat_map(health));
    }
    lines
}
