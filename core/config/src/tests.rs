//! Tests the reading of whole files: what a valid file means, and what a wrong file is told.

use std::time::Duration;

use capstan_model::PolicyKind;

use super::*;

const HOSTS: &str = "cluster:
  hosts:
  - name: head
    maxslots: 0
  - name: n[01-04]
    tags: ssd
  - name: default
    maxslots: 8
";

fn parse_with_hosts(rest: &str) -> Result<(Config, Vec<Diagnostic>), Vec<Diagnostic>> {
    parse(format!("{HOSTS}{rest}").as_bytes())
}

fn config(rest: &str) -> Config {
    let (config, warnings) = parse_with_hosts(rest).unwrap();
    assert_eq!(warnings, []);
    config
}

fn errors(rest: &str) -> Vec<String> {
    parse_with_hosts(rest).unwrap_err().iter().map(Diagnostic::to_string).collect()
}

fn show(hosts: &HostSet) -> String {
    hosts.iter().map(|(host, level)| format!("{host}+{level}")).collect::<Vec<_>>().join(" ")
}

#[test]
fn the_default_host_fills_in_what_others_leave_out() {
    let hosts = config("queues: {name: q}").cluster.hosts;
    let slots: Vec<_> = hosts.iter().map(|host| (&*host.name, host.max_slots)).collect();
    assert_eq!(slots[..2], [("head", MaxSlots::Fixed(0)), ("n01", MaxSlots::Fixed(8))]);
    assert_eq!(hosts.len(), 5);
}

#[test]
fn host_lists_add_subtract_and_prefer() {
    let config = config(
        "hostgroups:
- {name: batch, members: all ~login ~head}
- {name: login, members: 'n[01-02]'}
queues:
- {name: a, hosts: batch}
- {name: b, hosts: n03+2 login+ others ~head}",
    );
    assert_eq!(show(config.queues[0].hosts.as_ref().unwrap()), "n03+0 n04+0");
    assert_eq!(show(config.queues[1].hosts.as_ref().unwrap()), "n01+1 n02+1 n03+2 n04+0");
}

#[test]
fn a_queue_inherits_policies_kind_by_kind() {
    let config = config(
        "general: {policies: {priority: shortest-first}}
queues:
- name: a
- name: b
  policies:
    host-order: {module: site/x.wasm, params: {w: {age: 2}, avoid: [n01, n02]}}",
    );
    let policy = |queue: usize, kind| config.queues[queue].policy(kind);
    assert_eq!(policy(1, PolicyKind::Priority).module, Module::BuiltIn("shortest-first".into()));
    assert_eq!(policy(0, PolicyKind::HostOrder).module, Module::BuiltIn("resource-order".into()));
    let params = [("avoid", "n01"), ("avoid", "n02"), ("w.age", "2")];
    assert_eq!(policy(1, PolicyKind::HostOrder).params, params.map(|(k, v)| (k.into(), v.into())));
    assert_eq!(config.module_files(), ["site/x.wasm"]);
}

#[test]
fn a_share_list_means_the_same_however_it_is_written() {
    let shares = |list: &str| {
        let groups = "usergroups: {name: eda, members: ann}";
        config(&format!("{groups}\nqueues:\n- name: q\n  fairshare: {list}"))
            .queues
            .remove(0)
            .shares
    };
    let expected = [(ShareHolder::EachOf("eda".into()), 4), (ShareHolder::Default, 1)]
        .map(|(holder, shares)| ShareEntry { holder, shares });
    for list in
        ["'[eda@,4] [default, 1]'", "[[eda@, 4], [default, 1]]", "['[eda@,4]', '[default,1]']"]
    {
        assert_eq!(shares(list), expected, "{list}");
    }
}

#[test]
fn a_file_means_the_same_as_windows_and_people_save_it() {
    let clean = "general:\n  rootcanrun: yes\nqueues:\n- name: q\n  priority: 3\n  users: a b\n";
    let other = "General:\n  RootCanRun: Y\nhostgroups:\nqueues:\n- Name: q\n  priority: '3'\n  users: [a, b]\n";
    let saved = format!("\u{feff}{HOSTS}{other}").replace('\n', "\r\n");
    assert_eq!(parse(saved.as_bytes()).unwrap(), (config(clean), vec![]));
}

#[test]
fn run_limits_are_minutes_unless_they_say_otherwise() {
    let limit = config("queues: {name: q, runlimit: 30 2h}").queues[0].run_limit.unwrap();
    assert_eq!((limit.default, limit.max), (Duration::from_secs(1800), Duration::from_secs(7200)));
}

#[test]
fn a_misindented_line_is_named() {
    let errors = errors(" enterprise: yes\nqueues: {name: q}");
    assert!(errors[0].starts_with("line 9: `enterprise: yes` does not line up"), "{errors:?}");
}

#[test]
fn a_line_that_is_not_yaml_is_named_and_hides_no_later_mistake() {
    for (line, cause) in [
        ("priority:3", "is not `key: value`"),
        ("priority = 3", "is not `key: value`"),
        ("hosts: [n[01-02], head]", "has a range within a list"),
        ("users: @lab", "has characters that mean something"),
    ] {
        let errors = errors(&format!("queues:\n- name: q\n  {line}\n  backfill: x"));
        assert!(errors[0].starts_with(&format!("line 11: `{line}` {cause}")), "{errors:?}");
        assert_eq!(errors[1..], ["line 12: queues.backfill: `x` is not a whole number in range"]);
    }
    assert!(errors("queues:\n- name: 'q\n  backfill: 1")[0].starts_with("line 10: not valid YAML"));
}

#[test]
fn numbers_in_params_are_kept_as_they_are_written() {
    let text = "queues: {name: q, policies: {priority: {module: a.wasm, params: {v: 1.10}}}}";
    let params = config(text).queues[0].policy(PolicyKind::Priority).params.clone();
    assert_eq!(params, [("v".into(), "1.10".into())]);
}

#[test]
fn a_tab_and_another_encoding_are_named() {
    assert!(
        errors("queues:\n\t- name: q")[0]
            .starts_with("line 10: `- name: q` is indented with a tab")
    );
    assert!(
        errors("queues:\n- name:\u{a0}q\n  priority: 3")[0]
            .starts_with("line 10: `- name:\u{a0}q` has a no-break space")
    );
    let gbk = parse(b"queues:\n- description: \xb6\xd3\xc1\xd0").unwrap_err();
    assert!(gbk.iter().any(|it| it.to_string().starts_with("line 2: it is not UTF-8")), "{gbk:?}");
}

#[test]
fn every_mistake_is_reported_at_once_with_its_line() {
    let errors = errors(
        "usergroups:
- name: lab
- name: lab
queues:
- name: short
  priority: high
  hosts: n05
  resspec: select[sdd]
general:
  default_queue: shrot",
    );
    assert_eq!(
        errors,
        [
            "line 11: usergroups.name: user group `lab` is defined twice",
            "line 14: queues.priority: `high` is not a whole number in range",
            "line 15: queues.hosts: no host or host group is called `n05`; did you mean `n01`?",
            "line 16: queues.resspec: no resource or tag is called `sdd`; did you mean `ssd`?",
            "line 18: general.default_queue: no queue is called `shrot`; did you mean `short`?",
        ]
    );
}

#[test]
fn a_mistake_in_an_aliased_merged_or_repeated_key_has_its_line() {
    let errors = errors(
        "queues:
- &first
  name: a
  users: &users
  - ann
  - b;b
  backfill: x
- name: b
  users: *users
  qos: one
  qos: two
  <<: *first",
    );
    let places: Vec<_> = errors.iter().map(|error| error.split(": `").next().unwrap()).collect();
    assert_eq!(
        places,
        [
            "line 14: queues.users",
            "line 14: queues.users",
            "line 15: queues.backfill",
            "line 16: queues.backfill",
            "line 19: queues.qos",
        ]
    );
}

/// `serde_yaml` accepts each of these texts, and the parser that gives positions does not.
#[test]
fn a_mistake_after_loosely_written_yaml_has_its_line() {
    for loose in [
        "  users: [ann,\nbob,\n]",
        "  users: [\n\tann,\n\tbob]",
        "  description: \"one\ntwo\nthree\"",
        "  description:\n    'one\ntwo'",
        "  description: 'one'#two\n  users: [ann]#bob\n",
        "  description: one\u{feff}two\n\n",
        "  users: [ann, -]\n\u{feff}\n",
    ] {
        assert_eq!(
            errors(&format!("queues:\n- name: q\n{loose}\n  backfill: x")),
            ["line 14: queues.backfill: `x` is not a whole number in range"],
            "{loose}"
        );
    }
}

#[test]
fn no_key_is_ignored_in_silence() {
    let (_, warnings) =
        parse_with_hosts("queues:\n- name: q\n  priorty: 3\npower: {idle_time: 5}").unwrap();
    assert_eq!(
        warnings.iter().map(Diagnostic::to_string).collect::<Vec<_>>(),
        [
            "line 11: queues.priorty: unknown key, ignored; did you mean `priority`?",
            "line 12: power: Capstan does not act on this key",
        ]
    );
}

#[test]
fn preemption_that_could_go_back_and_forth_is_refused() {
    for (a, b, cause) in [
        ("preemption: a", "", "itself"),
        ("preemption: b", "priority: 9", "higher priority"),
        ("preemption: b", "preemption: a", "same priority"),
        ("preemption: b, ownership_hosts: n01", "ownership_hosts: n01 n02", "both own n01"),
    ] {
        let errors = errors(&format!("queues:\n- {{name: a, {a}}}\n- {{name: b, {b}}}"));
        assert!(errors[0].contains(cause), "{errors:?}");
    }
}

#[test]
fn groups_that_contain_each_other_are_refused() {
    let errors =
        errors("queues: {name: q}\nhostgroups: [{name: a, members: b}, {name: b, members: a}]");
    assert!(errors[0].contains("group `a` leads back to itself"), "{errors:?}");
}

#[test]
fn a_file_of_the_wrong_shape_is_an_error() {
    for text in
        ["", "just text", "- a\n- list", "cluster: 3\nqueues: 4", "cluster: {hosts: default}"]
    {
        assert!(parse(text.as_bytes()).unwrap_err().iter().any(|found| found.is_error), "{text}");
    }
}
