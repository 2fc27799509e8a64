//! Compares Fair Tree and the decay of usage with real Slurm's.

use std::time::Duration;

use crate::{
    harness::Cluster,
    scenarios::world::World,
    site::{entries, import, items, read, recorded_folder, recordings, sacctmgr, text, tree},
};

const SMALL: [&str; 2] = ["NodeName=n1", "PartitionName=p Nodes=n1"];

/// Returns the rows of `sshare -a -l -P` on a real controller, each with its fields by name.
fn sshare(input: &serde_json::Value) -> Vec<serde_json::Value> {
    // Recorded usage is that of one moment, so it must not decay while the test runs.
    let conf = [SMALL[0], SMALL[1], "PriorityDecayHalfLife=0"].map(String::from);
    let mut cluster = Cluster::empty();
    cluster.write("dir/cb.yaml", import(&conf));
    cluster.start_server();
    for command in tree(input) {
        cluster.ok(&format!("sacctmgr -i {command}"));
    }
    let listing = cluster.ok("sshare -a -l -P");
    let mut lines = listing.lines().map(|line| line.split('|').map(str::trim));
    let headings = lines.next().unwrap();
    lines.map(|cells| headings.clone().zip(cells).collect()).collect()
}

#[test]
fn fairtree_has_every_value_of_sshare() {
    for (name, recording) in recordings("fairtree") {
        let rows = sshare(&recording["input"]);
        let recorded = items(&recording["output"]);
        assert_eq!(rows.len(), recorded.len(), "{name}: the number of rows");
        for expected in recorded {
            let who = [text(&expected["account"]), text(&expected["user"])];
            let row = rows.iter().find(|row| who == [text(&row["Account"]), text(&row["User"])]);
            let row = row.unwrap_or_else(|| panic!("{name}: no row for {who:?}"));
            for (field, value) in
                entries(expected).filter(|(key, _)| !["account", "user"].contains(&key.as_str()))
            {
                assert_eq!(row[field], text(value), "{name}: {field} of {who:?}");
            }
        }
    }
}

/// Slurm ranks all users of account `q` before all users of `p`, though its manual says that tied
/// accounts are pooled. Capstan follows the manual.
#[test]
fn fairtree_pools_tied_accounts() {
    let rows = sshare(&read(recorded_folder().join("quirks/fairtree-tied-accounts.json"))["input"]);
    let factor =
        |user: &str| text(&rows.iter().find(|row| row["User"] == user).unwrap()["FairShare"]);
    assert_eq!(
        ["u01", "u04", "u02", "u05", "u06", "u03"].map(factor),
        ["0.900000", "0.800000", "0.700000", "0.600000", "0.500000", "0.400000"]
    );
}

#[test]
fn decay_leaves_the_usage_that_slurm_has() {
    for (name, recording) in recordings("decay") {
        let input = &recording["input"];
        let half_life = format!("PriorityDecayHalfLife={}", text(&input["PriorityDecayHalfLife"]));
        let mut world = World::new(&import(&[SMALL[0].into(), SMALL[1].into(), half_life]));
        let users = items(&input["raw_usage"]).iter().enumerate();
        let users =
            users.map(|(nth, usage)| format!("add user u{nth:09} account=root RawUsage={usage}"));
        sacctmgr(&mut world, &users.collect::<Vec<_>>());
        world.now = world.now + Duration::from_secs_f64(input["elapsed_secs"].as_f64().unwrap());
        world.restart();
        let shares = world.engine.account_shares(|_| false, world.now).into_iter();
        let usage = shares
            .filter(|share| share.name.starts_with('u'))
            .map(|share| share.slot_seconds as u64);
        assert_eq!(
            usage.collect::<serde_json::Value>(),
            recording["output"]["raw_usage"],
            "{name}"
        );
    }
}
