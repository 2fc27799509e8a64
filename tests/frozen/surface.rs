//! Checks that every name which a release offered to programs still exists.
//!
//! Each function here lists one kind of name, a line for each, as in the release's `surface.txt`.

use std::collections::BTreeSet;

use super::{releases, stored::open};
use crate::harness::{Cluster, repository};

/// Lists the gRPC methods, fields and enum values. The protocol between agents and the controller
/// is included, because a supervisor outlives an upgrade.
fn api() -> Vec<String> {
    let names = ["capstan/v1/scheduler.proto", "capstan/v1/agents.proto"];
    let mut lines = Vec::new();
    for file in protox::compile(names, [repository().join("core/api/proto")]).unwrap().file {
        let package = file.package().to_owned();
        for service in &file.service {
            for call in &service.method {
                let input = call.input_type();
                let output = call.output_type();
                let [input_stream, output_stream] =
                    [call.client_streaming(), call.server_streaming()]
                        .map(|streams| if streams { "stream " } else { "" });
                let name = format!("{package}.{}.{}", service.name(), call.name());
                lines.push(format!("rpc {name}({input_stream}{input}) {output_stream}{output}"));
            }
        }
        let mut enums: Vec<_> =
            file.enum_type.iter().map(|enum_type| (package.clone(), enum_type)).collect();
        let mut messages: Vec<_> =
            file.message_type.iter().map(|message| (package.clone(), message)).collect();
        while let Some((outer, message)) = messages.pop() {
            let name = format!("{outer}.{}", message.name());
            for field in &message.field {
                let oneof = field.oneof_index.map(|nth| message.oneof_decl[nth as usize].name());
                let label = field.label();
                let kind = field.r#type();
                let kind = field.type_name.clone().unwrap_or(format!("{kind:?}"));
                let within = oneof.map(|oneof| format!(" in {oneof}")).unwrap_or_default();
                lines.push(format!(
                    "field {name}.{} = {} {label:?} {kind}{within}",
                    field.name(),
                    field.number()
                ));
            }
            enums.extend(message.enum_type.iter().map(|enum_type| (name.clone(), enum_type)));
            messages.extend(message.nested_type.iter().map(|nested| (name.clone(), nested)));
        }
        for (outer, enum_type) in enums {
            let values = enum_type.value.iter();
            lines.extend(values.map(|value| {
                format!("value {outer}.{}.{} = {}", enum_type.name(), value.name(), value.number())
            }));
        }
    }
    lines
}

/// Lists the digest of each policy contract's declarations and of each store migration, and the
/// contracts' columns and facts.
fn files(workdir: &Cluster) -> Vec<String> {
    let script = r#"
        for file in wit/*/policy.wit; do
          echo "digest $file $(grep -v '^ *\(//.*\)\?$' $file | sha256sum)"
          tac $file | awk -F '|' -v file=$file '/^interface/ { split($0, words, " ") }
            /^... . `/ { n = split($2, names, "`"); for (i = 2; i < n; i += 2) print "name", file, words[2], names[i] }'
        done
        for file in core/store/src/migrations/*; do echo "digest $file $(sha256sum < $file)"; done"#;
    let text = workdir.ok(&format!("cd {} && {script}", repository().display()));
    text.lines().map(|line| line.trim_end_matches([' ', '-']).into()).collect()
}

/// Lists every command and each of its options.
fn options(workdir: &Cluster) -> Vec<String> {
    let mut lines = Vec::new();
    for command in crate::processes::help::commands(workdir) {
        let help = workdir.ok(&format!("capstan {} --help", command.trim_start_matches("capstan")));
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

/// Lists each metric series, without its `version` label and its histogram bucket.
fn metrics(cluster: &Cluster) -> Vec<String> {
    let series = |line: &str| {
        let parts = line.rsplit_once(' ').unwrap().0.split(['{', ',', '}']);
        let kept = parts.filter(|part| {
            !part.is_empty() && !part.starts_with("le=") && !part.starts_with("version=")
        });
        format!("metric {}", kept.collect::<Vec<_>>().join(" "))
    };
    cluster
        .ok("csadmin metrics")
        .lines()
        .filter(|line| !line.starts_with('#'))
        .map(series)
        .collect()
}

/// Lists the environment variables that an array element is given in each dialect.
fn variables(cluster: &Cluster) -> Vec<String> {
    let lines = [
        "csub -K -m h1 -n 2 -J 'a[1]' -oo env env",
        "bsub -K -m h1 -n 2 -J 'a[1]' -oo env env",
        "sbatch -W -w h1 -n 2 -c 1 -a 1 -t 5 --mem 100M -o env --wrap env",
    ];
    cluster.ok("sacctmgr -i add user $(id -un 2> /dev/null) Account=lab");
    let given = |line: &str| {
        cluster.ok(&format!("env -i PATH=$PATH CB_ENVDIR=$CB_ENVDIR {line}"));
        let text = cluster.read("env");
        let command = line.split(' ').next().unwrap();
        let names = text.lines().filter_map(|line| Some(line.split_once('=')?.0));
        let ours = names
            .filter(|name| ["CB_", "LS", "SLURM"].iter().any(|prefix| name.starts_with(prefix)));
        ours.map(|name| format!("variable {command} {name}")).collect::<Vec<_>>()
    };
    lines.into_iter().flat_map(given).collect()
}

/// Lists the keys of a JSON log line. A second controller in the same directory refuses to start,
/// and so logs just one line.
fn log(cluster: &Cluster) -> Vec<String> {
    let line = cluster.run("capstan server --log-format json").stderr;
    let fields: serde_json::Map<_, _> = serde_json::from_str(&line).unwrap();
    fields.keys().map(|key| format!("log {key}")).collect()
}

#[test]
fn nothing_that_a_release_offered_has_gone_or_changed() {
    for release in releases() {
        let mut cluster = open(&release);
        cluster.start_agent("h1");
        let all = [
            api(),
            files(&cluster),
            options(&cluster),
            metrics(&cluster),
            variables(&cluster),
            log(&cluster),
        ]
        .concat();
        let present: BTreeSet<_> = all.iter().map(String::as_str).collect();
        let text: String = present.iter().flat_map(|line| [line, "\n"]).collect();
        let frozen = release.snapshot("surface.txt", &text);
        let gone: Vec<_> = frozen.lines().filter(|line| !present.contains(line)).collect();
        assert!(gone.is_empty() && frozen.lines().count() > 1000, "{gone:#?}");
    }
}
