//! Runs a private PostgreSQL server for one test. Over TCP, the server accepts only TLS with a
//! password.

use std::{
    fs,
    net::TcpListener,
    os::unix::fs::PermissionsExt,
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use nix::sys::signal::Signal;

use super::{Daemon, Run, has_prerequisite, wait_for};

/// A shell assignment that adds Debian's directory of PostgreSQL programs to `PATH`.
const ADD_TO_PATH: &str = "PATH=$(ls -d /usr/lib/postgresql/*/bin 2>/dev/null | tail -n 1):$PATH";

pub(crate) fn has_postgres() -> bool {
    has_prerequisite("PostgreSQL", &format!("{ADD_TO_PATH}; command -v initdb"))
}

pub(crate) struct Postgres {
    server: Option<Daemon>,
    pub(crate) dir: tempfile::TempDir,
    /// The words that come before every PostgreSQL command, such as a way into a namespace.
    wrapper: Vec<String>,
    address: &'static str,
    port: u16,
    databases: AtomicU32,
}

impl Postgres {
    pub(crate) fn on_loopback() -> Self {
        Self::new(Vec::new(), "127.0.0.1", |_| {})
    }

    /// Creates and starts a server. `prepare` is first given the empty directory that will hold the
    /// data, so that it can mount a file system there.
    pub(crate) fn new(
        wrapper: Vec<String>,
        address: &'static str,
        prepare: impl FnOnce(&str),
    ) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let dir = tempfile::tempdir().unwrap();
        fs::set_permissions(&dir, PermissionsExt::from_mode(0o777)).unwrap();
        let certificate = rcgen::generate_simple_self_signed([address.to_owned()]).unwrap();
        fs::write(dir.path().join("cert.pem"), certificate.cert.pem()).unwrap();
        fs::write(dir.path().join("key.pem"), certificate.signing_key.serialize_pem()).unwrap();
        let mut postgres = Self { server: None, dir, wrapper, address, port, databases: 0.into() };
        postgres.shell("mkdir disk").run().ok();
        prepare(postgres.dir.path().join("disk").to_str().unwrap());
        let setup = "echo hush > password && initdb -N -U capstan --pwfile password -E UTF8 --wal-segsize 1 -D disk/data \
            && install -m 600 key.pem disk/data/server.key && cp cert.pem disk/data/server.crt \
            && printf 'local all all trust\\nhostssl all all all scram-sha-256\\n' > disk/data/pg_hba.conf";
        postgres.shell(setup).run().ok();
        postgres.start();
        postgres
    }

    /// Builds a command that runs a shell line in the server's directory. Root runs the line as
    /// `nobody`, because PostgreSQL refuses to run as root.
    pub(crate) fn shell(&self, line: &str) -> Command {
        let mut words = self.wrapper.clone();
        if nix::unistd::geteuid().is_root() {
            let as_nobody = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"];
            words.extend(as_nobody.map(String::from));
        }
        let line = format!("{ADD_TO_PATH}; cd {} || exit; {line}", self.dir.path().display());
        words.extend(["sh", "-c", &line].map(String::from));
        let mut command = Command::new(&words[0]);
        command
            .args(&words[1..])
            .env("PGHOST", self.dir.path())
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", "capstan");
        command
    }

    /// Starts the server unless it is running, and waits until it answers.
    pub(crate) fn start(&mut self) {
        let line = format!(
            "exec postgres -D disk/data -k $PWD -l -h {} -c shared_buffers=16MB",
            self.address
        );
        wait_for("PostgreSQL", || {
            if !self.server.as_mut().is_some_and(Daemon::is_running) {
                self.server = Some(self.shell(&line).start());
            }
            self.shell("pg_isready -d postgres").run().code == Some(0)
        });
    }

    /// Stops the server as a crash would: it writes nothing more.
    pub(crate) fn stop(&mut self) {
        if let Some(server) = self.server.take_if(|server| server.is_running()) {
            server.signal(Signal::SIGQUIT);
            server.finish();
        }
    }

    pub(crate) fn sql(&self, database: &str, sql: &str) -> String {
        self.shell(&format!("psql -XAtq -v ON_ERROR_STOP=1 -d {database} -c \"{sql}\"")).run().ok()
    }

    /// Creates an empty database, and returns its URL. The databases are called `db1`, `db2` and so
    /// on.
    pub(crate) fn database(&self) -> String {
        let name = format!("db{}", 1 + self.databases.fetch_add(1, Ordering::Relaxed));
        self.sql("postgres", &format!("CREATE DATABASE {name}"));
        let Self { address, port, dir, .. } = self;
        format!(
            "postgres://capstan:hush@{address}:{port}/{name}?sslmode=verify-full&sslrootcert={}/cert.pem",
            dir.path().display()
        )
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop();
    }
}
