//! Checks that the JSON which commands print about a release's cluster still has every field and
//! value that it had in that release.

use serde_json::{Value, json};

use super::{releases, stored::open};

/// Fields whose values are prose, or depend on the clock, the machine or the amount of work done.
/// Only the types of these "loose" fields are compared.
const LOOSE: &str = "reason text detail remedy settings changes warnings last_fault fault_file load agent \
    cpus host_type run_time_s suspended_time_s expected_start_time room_time calls rows time_s digest shadow";
/// The loose lists that may be empty on another machine, though the snapshot has items.
const OPTIONAL: [&str; 3] = [".enforces", ".disagreements", ".warnings"];
/// The checks of `capstan doctor` and `capstan policy check` whose verdicts, and numbers of rows,
/// depend on the machine.
const MACHINE_CHECKS: [&str; 6] =
    ["directory", "agent", "cgroups", "gpus", "growth", "steady memory"];

/// Each snapshot's name and command. The last three commands change the cluster.
const LISTINGS: [(&str, &str); 19] = [
    ("chist", "chist -u all -n 0 --json"),
    ("cjobs", "cjobs -u all -l --json"),
    ("cjobs-why", "cjobs --why --json $(cjobs -u all -p -o jobid -noheader | sort -un)"),
    ("cqueues", "cqueues --json"),
    ("chosts", "chosts --json"),
    ("cinfo", "cinfo --json"),
    ("bjobs", "bjobs -json -o 'jobid stat user queue job_name exit_code' 1 2"),
    ("sprio", "sprio --json"),
    ("sshare", "sshare -a --json"),
    ("sacctmgr-associations", "sacctmgr --json show association"),
    ("sacctmgr-qos", "sacctmgr --json show qos"),
    ("csadmin-policies", "csadmin policies --json"),
    ("csadmin-history", "csadmin history --json"),
    ("csadmin-certificates", "csadmin certificates --json"),
    ("policy-check", "capstan policy check --json dir/c.wasm"),
    (
        "sim",
        "printf '%s 0 0 9 1 -1 -1 1 9 -1 1 1 1 1 1 1 -1 -1\\n' 1 2 3 \
         | capstan sim - --slots 2 --priority fifo,dir/c.wasm --json",
    ),
    ("csadmin-reconfig", "sed -i s/c.wasm/fifo/ dir/cb.yaml; csadmin reconfig --dry-run --json"),
    ("doctor", "chmod o+w dir/cb.yaml; capstan doctor --json"),
    (
        "csadmin-policies-faulty",
        "{ csadmin qopen broken; csub -K -m h1 -q broken true; } > /dev/null; csadmin policies --json",
    ),
];

fn is_loose_field(key: &str) -> bool {
    LOOSE.split_whitespace().any(|loose| loose == key)
}

/// Returns `value` without what varies between machines. Loose strings are emptied, since they
/// could name local files. Each check keeps one row, and a machine-dependent check keeps only its
/// name.
fn normalized(value: Value, is_loose: bool) -> Value {
    match value {
        Value::String(_) if is_loose => "".into(),
        Value::Array(mut items) => {
            items.dedup_by(|a, b| a["check"].is_string() && a["check"] == b["check"]);
            items.into_iter().map(|item| normalized(item, is_loose)).collect()
        }
        Value::Object(mut fields) => {
            if fields
                .get("check")
                .is_some_and(|name| MACHINE_CHECKS.iter().any(|check| name == check))
            {
                fields.retain(|key, _| key == "check");
            }
            let field = |(key, value): (String, Value)| {
                let value = normalized(value, is_loose || is_loose_field(&key));
                (key, value)
            };
            fields.into_iter().map(field).collect()
        }
        other => other,
    }
}

/// Lists what `new` has lost or changed from `old`. Added fields are allowed. Where `is_loose` is
/// set, only the types must agree.
fn losses(old: &Value, new: Option<&Value>, is_loose: bool, path: &str) -> Vec<String> {
    let is_comparable = |old: &[Value], new: &[Value]| {
        if is_loose {
            old.is_empty()
                || !new.is_empty()
                || OPTIONAL.iter().any(|suffix| path.ends_with(suffix))
        } else {
            old.len() == new.len()
        }
    };
    let is_kept = match (old, new) {
        (Value::Object(old), Some(Value::Object(new))) => {
            let field = |(key, old): (&String, &Value)| {
                losses(old, new.get(key), is_loose || is_loose_field(key), &format!("{path}.{key}"))
            };
            return old.iter().flat_map(field).collect();
        }
        (Value::Array(old), Some(Value::Array(new))) if is_comparable(old, new) => {
            let item =
                |(nth, (old, new))| losses(old, Some(new), is_loose, &format!("{path}[{nth}]"));
            return old.iter().zip(new).enumerate().flat_map(item).collect();
        }
        (Value::Number(old), Some(Value::Number(new))) => {
            let [a, b] = [old, new].map(|number| number.as_f64().unwrap());
            old.is_f64() == new.is_f64() && (is_loose || (a - b).abs() < 1e-3)
        }
        (Value::Null, Some(_)) | (Value::Bool(_), Some(Value::Bool(_))) if is_loose => true,
        _ => Some(old) == new,
    };
    if is_kept {
        return Vec::new();
    }
    let now = new.map_or("missing".into(), Value::to_string);
    vec![format!("{path} was {old}, and is {now}")]
}

#[test]
fn only_additions_pass() {
    let old = json!([{"id": 1, "hosts": ["a"], "reason": "", "code": null, "changes": [""]}]);
    let count = |new: Value| losses(&old, Some(&normalized(new, false)), false, "").len();
    let more = json!([{"id": 1, "hosts": ["a"], "reason": "b", "code": null, "changes": ["c", "d"], "new": 1}]);
    assert_eq!((count(more), count(json!([])), count(Value::Null)), (0, 1, 1));
    assert_eq!(count(json!([{"id": 2, "hosts": [], "reason": 1, "changes": []}])), 5);
    assert_eq!(count(json!([{"id": 1.0, "hosts": ["b"], "reason": null, "code": 0}])), 5);
}

#[test]
fn every_listing_has_what_it_had() {
    for release in releases() {
        let mut cluster = open(&release);
        let mut lost = Vec::new();
        for (name, line) in LISTINGS {
            // h3 has no jobs, so starting its agent changes no other listing.
            match name {
                "chosts" => cluster.start_agent("h3"),
                "csadmin-policies-faulty" => cluster.start_agent("h1"),
                _ => {}
            }
            let result = cluster.run(line);
            let new = serde_json::from_str(&result.stdout).unwrap_or_else(|_| panic!("{result:?}"));
            let new = normalized(new, false);
            let old = release.snapshot(&format!("json/{name}.json"), &format!("{new:#}\n"));
            assert!(old.len() > 60, "{name} shows nothing");
            lost.extend(losses(&serde_json::from_str(&old).unwrap(), Some(&new), false, name));
        }
        assert!(lost.is_empty(), "{lost:#?}");
    }
}
