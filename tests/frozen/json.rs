//! The JSON that commands print of a release's cluster has all that it had then.

use serde_json::{Value, json};

use super::{releases, stored::open};

/// Fields whose values are prose, or depend on the clock, the machine, or how much work was done.
const LOOSE: &str = "reason text detail load agent cpus host_type run_time_s suspended_time_s expected_start_time \
    room_time calls rows time_s digest compared disagreed skipped disagreements remedy \
    ruled_out settings changes warnings";

/// Each snapshot's name and command. Of those that start with `~`, only the shape is kept.
const LISTINGS: [(&str, &str); 17] = [
    ("chist", "chist -u all -n 0 --json"),
    ("cjobs", "cjobs -u all -l --json"),
    ("cjobs-why", "cjobs --why --json $(cjobs -u all -J wide -o jobid -noheader)"),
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
    ("~csadmin-reconfig", "csadmin rollback --dry-run --json"),
    ("~doctor", "capstan doctor --json"),
    ("~policy-check", "capstan policy check --json dir/c.wasm"),
];
const SIM: &str = "printf '%s 0 0 9 1 -1 -1 1 9 -1 1 1 1 1 1 1 -1 -1\\n' 1 2 3 \
    | capstan sim - --slots 2 --priority fifo,dir/c.wasm --json";

/// What `new` has lost or changed. It may have more fields. Where it `is_loose`, only types must agree.
fn losses(old: &Value, new: Option<&Value>, is_loose: bool, path: &str) -> Vec<String> {
    let is_kept = match (old, new) {
        (Value::Object(old), Some(Value::Object(new))) => {
            let field = |(key, old): (&String, &Value)| {
                let is_loose = is_loose || LOOSE.split_whitespace().any(|loose| loose == key);
                losses(old, new.get(key), is_loose, &format!("{path}.{key}"))
            };
            return old.iter().flat_map(field).collect();
        }
        (Value::Array(old), Some(Value::Array(new))) if is_loose || old.len() == new.len() => {
            let item =
                |(nth, (old, new))| losses(old, Some(new), is_loose, &format!("{path}[{nth}]"));
            return old.iter().zip(new).enumerate().flat_map(item).collect();
        }
        (Value::Number(old), Some(Value::Number(new))) => {
            let [a, b] = [old, new].map(|number| number.as_f64().unwrap());
            old.is_f64() == new.is_f64() && (is_loose || (a - b).abs() < 1e-3)
        }
        (Value::Null, Some(_)) | (_, Some(Value::Null)) if is_loose => true,
        (Value::String(_), Some(Value::String(_))) | (Value::Bool(_), Some(Value::Bool(_)))
            if is_loose =>
        {
            true
        }
        _ => Some(old) == new,
    };
    let now = || new.map_or("missing".into(), Value::to_string);
    Vec::from_iter((!is_kept).then(|| format!("{path} was {old}, and is {}", now())))
}

/// The same with no text, which could name this machine's files.
fn shape(value: &Value) -> Value {
    match value {
        Value::String(_) => "".into(),
        Value::Array(items) => items.iter().map(shape).collect(),
        Value::Object(fields) => fields.iter().map(|(key, it)| (key, shape(it))).collect(),
        other => other.clone(),
    }
}

#[test]
fn only_additions_pass() {
    let old = json!([{"id": 1, "hosts": ["a"], "reason": "why", "code": null}]);
    let count = |new: Value| losses(&old, Some(&new), false, "").len();
    assert_eq!(
        count(json!([{"id": 1, "hosts": ["a"], "reason": "new", "code": null, "more": 1}])),
        0
    );
    assert_eq!(count(json!([{"id": 2, "hosts": [], "reason": 1}])), 4);
    assert_eq!(count(json!([{"id": 1.0, "hosts": ["b"], "code": 0}])), 4);
}

#[test]
fn every_listing_has_what_it_had() {
    for release in releases() {
        let (mut cluster, mut lost) = (open(&release), Vec::new());
        for (name, line) in LISTINGS.into_iter().chain([("sim", SIM)]) {
            // The jobs of a host that returns would change the rest.
            if name == "chosts" {
                cluster.start_agent("h3");
            }
            let (ran, file) =
                (cluster.run(line), format!("json/{}.json", name.trim_start_matches('~')));
            let new: Value =
                serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{ran:?}"));
            let kept = if name.starts_with('~') { shape(&new) } else { new.clone() };
            let old = release.snapshot(
                &file,
                &format!(
                    "{kept:#}
"
                ),
            );
            let old: Value = serde_json::from_str(&old).unwrap();
            assert!(old.to_string().len() > 40, "{name} shows nothing");
            lost.extend(losses(&old, Some(&new), name.starts_with('~'), name));
        }
        assert!(lost.is_empty(), "{lost:#?}");
    }
}
