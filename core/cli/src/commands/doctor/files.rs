//! This module checks the cluster's directory: its disk, its permissions and its cb.yaml.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use capstan_api::ClusterDir;
use capstan_model::Size;
use nix::sys::statvfs::statvfs;

use super::{
    connection::Cluster,
    finding::{Check, Finding, quoted},
};

const LOW_SPACE: Size = Size(1 << 30);

const NO_SPACE: Size = Size(16 << 20);

pub(super) fn directory(dir: &ClusterDir) -> Vec<Finding> {
    let mut check = Check::new("directory");
    let path = dir.path().display();
    match fs::metadata(dir.path().join(".")) {
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return check.or_skipped(format!("there is no {path}"));
        }
        Err(error) => {
            let remedy = "its owner can let you in with `chmod o+x`, on it and on those above it";
            check.fail(format!("cannot enter {path}: {error}"), remedy);
            return check.findings;
        }
    }
    if let Err(error) = capstan_store::check_place(dir.path()) {
        if capstan_store::file_in(&dir.state()).exists() {
            check.fail(error.to_string(), "stop the daemons, and move it to a local disk");
        } else {
            let remedy = "give each host a DIR on its own disk";
            check.warn(format!("{path} is on a network file system"), remedy);
        }
    }
    let free = statvfs(dir.path()).map(|disk| Size(disk.blocks_available() * disk.fragment_size()));
    let remedy =
        "make room there; on a controller, `history_retention` in cb.yaml bounds the store";
    match free {
        Ok(free) if free < NO_SPACE => check.fail(format!("the disk of {path} is full"), remedy),
        Ok(free) if free < LOW_SPACE => {
            check.warn(format!("the disk of {path} has only {:.0} MB free", free.as_mb()), remedy)
        }
        _ => {}
    }
    if dir.bin().exists() && !dir.bin().join("capstan").exists() {
        let text =
            format!("the links in {} lead to an executable that is gone", dir.bin().display());
        check.fail(text, "restart the daemon, which makes them anew");
    }
    check.or_ok(match (dir.state().exists(), dir.credentials().exists()) {
        (true, _) => format!("{path} is a controller's"),
        (_, true) => format!("{path} is a joined host's"),
        _ => format!("{path} has no cluster yet"),
    })
}

pub(super) fn permissions(dir: &ClusterDir) -> Vec<Finding> {
    let mut check = Check::new("permissions");
    let Ok(top) = fs::canonicalize(dir.path()) else {
        return check.or_skipped("there is no directory to look at");
    };
    let mode = |path: &Path| fs::metadata(path).ok().map(|found| found.mode());
    // The daemon made one of these directories, so its owner is the daemon's account.
    let own = [dir.state(), dir.agents(), top.clone()].iter().find_map(|it| fs::metadata(it).ok());
    let (uid, gid) = own.map_or((0, 0), |own| (own.uid(), own.gid()));
    let secrets = [(dir.state(), "the store"), (dir.credentials(), "this host's key")];
    for (path, what) in &secrets {
        if mode(path).is_some_and(|mode| mode & 0o077 != 0) {
            let text = format!("other users can reach {what}, {}", path.display());
            check.fail(text, format!("chmod go= {}", quoted(path)));
        }
    }
    // Whoever can change one of these paths can replace what the daemons and users run.
    let inside = [dir.config(), dir.bin(), dir.agents(), dir.state(), dir.credentials()];
    let above = top.ancestors().map(PathBuf::from);
    for path in inside.into_iter().chain(above) {
        let Ok(found) = fs::metadata(&path) else { continue };
        // In a sticky directory above the cluster's, other users can only add files of their own.
        let writers =
            if found.mode() & 0o1000 != 0 && !path.starts_with(&top) { 0 } else { found.mode() };
        let so = format!("{}, and so take over the cluster", path.display());
        if ![0, uid].contains(&found.uid()) {
            check.fail(
                format!("uid {} can change {so}", found.uid()),
                format!("chown {uid} {}", quoted(&path)),
            );
        } else if writers & 0o002 != 0 {
            check.fail(format!("anyone can write to {so}"), format!("chmod o-w {}", quoted(&path)));
        } else if writers & 0o020 != 0 && ![0, gid].contains(&found.gid()) {
            let remedy = format!("unless they are its administrators, chmod g-w {}", quoted(&path));
            check.warn(format!("the members of group {} can write to {so}", found.gid()), remedy);
        }
    }
    let has_password = fs::read(dir.config()).is_ok_and(|text| capstan_server::has_password(&text));
    if has_password && mode(&dir.config()).is_some_and(|mode| mode & 0o004 != 0) {
        let remedy = format!("chmod o= {}, or move it to PGPASSWORD", quoted(&dir.config()));
        check.fail("anyone can read the database's password in cb.yaml", remedy);
    }
    // A cluster that is not root's runs only its own user's jobs, so nobody else need reach it.
    let is_roots = fs::metadata(&top).is_ok_and(|found| found.uid() == 0);
    let closed = top.ancestors().filter(|it| mode(it).is_some_and(|mode| mode & 0o001 == 0)).last();
    if is_roots && let Some(closed) = closed {
        let text = format!("other users cannot enter {}, and so cannot submit", closed.display());
        check.warn(text, format!("use --dir /var/lib/capstan, or chmod o+x {}", quoted(closed)));
    }
    check.or_ok("nothing is open to more users than it should be")
}

pub(super) fn configuration(dir: &ClusterDir, cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut check = Check::new("cb.yaml");
    let text = match fs::read(dir.config()) {
        Ok(text) => text,
        Err(_) if dir.credentials().exists() => return check.or_skipped("it is on the controller"),
        Err(error) => return check.or_skipped(format!("it cannot be read: {error}")),
    };
    let diagnostics = capstan_config::parse(&text).map_or_else(|all| all, |(_, warnings)| warnings);
    let remedy = format!("mend {}, and run `csadmin reconfig`", dir.config().display());
    for diagnostic in diagnostics {
        if diagnostic.is_error {
            check.fail(diagnostic.to_string(), &remedy);
        } else {
            check.warn(diagnostic.to_string(), &remedy);
        }
    }
    let in_force = cluster.and_then(|cluster| cluster.in_force.as_ref());
    // On PostgreSQL each controller's cb.yaml has its own database URL, so the files may differ.
    if in_force.is_some_and(|digest| *digest != capstan_sandbox::digest(&text))
        && capstan_config::store_url(&text).is_none()
    {
        let remedy = "`csadmin reconfig --dry-run` shows how, and `csadmin reconfig` applies it";
        check.warn("it differs from the configuration in force", remedy);
    }
    check.or_ok("it has no mistakes; `csadmin ckconfig` tries its policies too")
}
