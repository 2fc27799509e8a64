//! Tests the scheduling rules in virtual time. The `script` module explains the `.scenario` files.

mod checks;
mod faults;
mod random;
mod script;
mod work;
mod world;

macro_rules! scenarios {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            script::run(include_str!(concat!(stringify!($name), ".scenario")));
        }
    )*};
}

scenarios!(
    arrays,
    authority,
    backfill,
    control,
    dependencies,
    failed_starts,
    fair_share,
    found,
    host_failure,
    limits,
    multifactor,
    placement,
    preemption,
    priority,
    qos_preemption,
    queues,
    reservation,
    resources,
    several_queues,
    sizes,
    thresholds,
    time_slices,
    trial_runs
);

/// Checks that each file in `docs/examples` does what it was written for.
#[test]
fn examples() {
    let with_file = |line: &str| match line.strip_prefix("| docs/") {
        Some(path) => {
            let text =
                std::fs::read_to_string(crate::harness::repository().join("docs").join(path))
                    .unwrap();
            text.lines().map(|line| format!("|{line}\n")).collect()
        }
        None => format!("{line}\n"),
    };
    script::run(&include_str!("examples.scenario").lines().map(with_file).collect::<String>());
}
