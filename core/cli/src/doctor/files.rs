//! The checks of DIR.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use capstan_api::ClusterDir;
use capstan_model::Size;
use nix::sys::statvfs::statvfs;

use super::{Check, Finding};

const LITTLE_ROOM: Size = Size(1 << 30);
const NO_ROOM: Size = Size(16 << 20);

/// A path as a word of a command that is given as a remedy.
pub(super) fn quoted(path: &Path) -> String {
    let text = path.to_string_lossy();
    shlex::try_quote(&text).map_or(text.to_string(), String::from)
}

pub(super) fn directory(dir: &ClusterDir) -> Vec<Finding> {
    let (mut check, path) = (Check::new("directory"), dir.path().display());
    match fs::metadata(dir.path().join(".")) {
        Ok(_) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return check.or_skipped(format!("there is no {path}"));
        }
        Err(error) => {
            let remedy = "give --dir a directory that you can enter";
            check.fail(format!("cannot enter {path}: {error}"), remedy);
            return check.1;
        }
    }
    if let Err(error) = capstan_store::check_place(dir.path()) {
        match capstan_store::file_in(&dir.state()).exists() {
            true => check.fail(error.to_string(), "stop the daemons, and move it to a local disk"),
            false => check.warn(
                format!("{path} is on a network file system"),
                "give each host a DIR on its own disk",
            ),
        }
    }
    let free = statvfs(dir.path()).map(|disk| Size(disk.blocks_available() * disk.fragment_size()));
    let remedy =
        "make room there; on a controller, `history_retention` in cb.yaml bounds the store";
    match free {
        Ok(free) if free < NO_ROOM => check.fail(format!("the disk of {path} is full"), remedy),
        Ok(free) if free < LITTLE_ROOM => {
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
    for (path, what) in [(dir.state(), "the store"), (dir.credentials(), "this host's key")] {
        if mode(&path).is_some_and(|mode| mode & 0o077 != 0) {
            let text = format!("other users can reach {what}, {}", path.display());
            check.fail(text, format!("chmod go= {}", quoted(&path)));
        }
    }
    // Whoever can change one of these can put their own in the place of what the daemons and users run.
    let trusted = [dir.config(), dir.bin(), dir.agents(), top.clone()].into_iter();
    let above =
        top.ancestors().skip(1).filter(|it| mode(it).is_some_and(|mode| mode & 0o1000 == 0));
    for path in trusted.chain(above.map(PathBuf::from)) {
        if mode(&path).is_some_and(|mode| mode & 0o002 != 0) {
            let text =
                format!("anyone can write to {}, and so take over the cluster", path.display());
            check.fail(text, format!("chmod o-w {}", quoted(&path)));
        }
    }
    let has_password = fs::read(dir.config()).is_ok_and(|text| capstan_server::has_password(&text));
    if has_password && mode(&dir.config()).is_some_and(|mode| mode & 0o004 != 0) {
        let remedy = format!("chmod o= {}, or move it to PGPASSWORD", quoted(&dir.config()));
        check.fail("anyone can read the database's password in cb.yaml", remedy);
    }
    // A cluster that is not root's runs only its own user's jobs, so nobody else need reach it.
    let is_roots = fs::metadata(&top).is_ok_and(|found| found.uid() == 0);
    let shut = top.ancestors().filter(|it| mode(it).is_some_and(|mode| mode & 0o001 == 0)).last();
    if let Some(shut) = shut.filter(|_| is_roots) {
        let text = format!("other users cannot enter {}, and so cannot submit", shut.display());
        check.warn(text, format!("use --dir /var/lib/capstan, or chmod o+x {}", quoted(shut)));
    }
    check.or_ok("nothing is open to more users than it should be")
}

pub(super) fn configuration(dir: &ClusterDir) -> Vec<Finding> {
    let mut check = Check::new("cb.yaml");
    let text = match fs::read(dir.config()) {
        Ok(text) => text,
        Err(_) if dir.credentials().exists() => return check.or_skipped("it is on the controller"),
        Err(error) => return check.or_skipped(format!("it cannot be read: {error}")),
    };
    let diagnostics = capstan_config::parse(&text).map_or_else(|all| all, |(_, warnings)| warnings);
    let remedy = format!("mend {}, and run `csadmin reconfig`", dir.config().display());
    for diagnostic in diagnostics {
        let add = if diagnostic.is_error { Check::fail } else { Check::warn };
        add(&mut check, diagnostic.to_string(), &remedy);
    }
    check.or_ok("it has no mistakes; `csadmin ckconfig` tries its policies too")
}
