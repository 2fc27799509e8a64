//! Every name that a release offered to programs, a line each. None may go.

use std::collections::BTreeSet;

use super::{releases, stored::open};
use crate::harness::{Cluster, repository};

/// Those between agents and the controller too, since a supervisor outlives an upgrade.
fn api() -> Vec<String> {
    let names = ["capstan/v1/scheduler.proto", "capstan/v1/agents.proto"];
    let mut lines = Vec::new();
    for file in protox::compile(names, [repository().join("core/api/proto")]).unwrap().file {
        let package = file.package().to_owned();
        for service in &file.service {
            for call in &service.method {
                let (takes, gives) = (call.input_type(), call.output_type());
                let [first, second] = [call.client_streaming(), call.server_streaming()]
                    .map(|streams| if streams { "stream " } else { "" });
                let name = format!("{package}.{}.{}", service.name(), call.name());
                lines.push(format!("rpc {name}({first}{takes}) {second}{gives}"));
            }
        }
        let mut enums: Vec<_> = file.enum_type.iter().map(|it| (package.clone(), it)).collect();
        let mut messages: Vec<_> =
            file.message_type.iter().map(|it| (package.clone(), it)).collect();
        while let Some((outer, message)) = messages.pop() {
            let name = format!("{outer}.{}", message.name());
            for field in &message.field {
                let oneof = field.oneof_index.map(|nth| message.oneof_decl[nth as usize].name());
                let (label, kind) = (field.label(), field.r#type());
                let kind = field.type_name.clone().unwrap_or(format!("{kind:?}"));
                let within = oneof.map(|oneof| format!(" in {oneof}")).unwrap_or_default();
                lines.push(format!(
                    "field {name}.{} = {} {label:?} {kind}{within}",
                    field.name(),
                    field.number()
                ));
            }
            enums.extend(message.enum_type.iter().map(|it| (name.clone(), it)));
            messages.extend(message.nested_type.iter().map(|it| (name.clone(), it)));
        }
        for (outer, choice) in enums {
            let values = choice.value.iter();
            lines.extend(values.map(|it| {
                format!("value {outer}.{}.{} = {}", choice.name(), it.name(), it.number())
            }));
        }
    }
    lines
}

/// The digests of each contract's declarations and of each migration, and the contracts' columns and facts.
fn files(place: &Cluster) -> Vec<String> {
    let script = r#"
        for file in wit/*/policy.wit; do
          echo "digest $file $(grep -v '^ *\(//.*\)\?$' $file | sha256sum)"
          grep '^/// | `' $file | cut -d '|' -f 2 | grep -o '`[^`]*`' | sed "s|^|name $file |"
        done
        for file in core/store/src/migrations/*; do echo "digest $file $(sha256sum < $file)"; done"#;
    let text = place.ok(&format!("cd {} && {script}", repository().display()));
    text.lines().map(|line| line.trim_end_matches([' ', '-']).replace('`', "")).collect()
}

fn options(place: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    for command in crate::processes::help::commands(place) {
        let help = place.ok(&format!("capstan {} --help", command.trim_start_matches("capstan")));
        lines.push(format!("command {command}"));
        for line in
            help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"))
        {
            let names = line.split([' ', ',', '=', '[']).filter(|word| !word.is_empty());
            let names = names.take_while(|word| word.starts_with('-'));
            lines.extend(names.map(|name| format!("command {command} {name}")));
        }
    }
    lines
}

/// Each series, with the names of its labels.
fn metrics(cluster: &Cluster) -> Vec<String> {
    let series = |line: &str| {
        let names: String = line.rsplit_once(' ').unwrap().0.split('"').step_by(2).collect();
        format!("metric {}", names.replace('=', ""))
    };
    cluster
        .ok("csadmin metrics")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(series)
        .collect()
}

#[test]
fn nothing_that_a_release_offered_has_gone_or_changed() {
    for release in releases() {
        let cluster = open(&release);
        let all = [api(), files(&cluster), options(&cluster), metrics(&cluster)].concat();
        let present: BTreeSet<_> = all.iter().map(String::as_str).collect();
        let text: String = present.iter().flat_map(|line| [line, "\n"]).collect();
        let frozen = release.snapshot("surface.txt", &text);
        let gone: Vec<_> = frozen.lines().filter(|line| !present.contains(line)).collect();
        assert!(gone.is_empty() && frozen.lines().count() > 1000, "{gone:#?}");
    }
}
