//! Decides which of the controllers that share a PostgreSQL database is in charge.
//!
//! The holder of the lease increments a counter at each heartbeat. A standby takes over once it has
//! itself seen the counter stand still for [`SILENCE`]. The holder gives up sooner than that, so no two
//! clocks are ever compared. Even if both are wrong, the epoch fences every write.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError, Weak},
    thread,
    time::{Duration, Instant},
};

use capstan_model::{Name, Timestamp};

use crate::{
    Result, Store, Url,
    database::{Database, Postgres, Value},
    values,
};

/// The time between the holder's heartbeats.
const BEAT: Duration = Duration::from_millis(500);
/// How long the holder counts on the lease, from the moment it sent a heartbeat that succeeded.
const HOLD: Duration = Duration::from_secs(4);
/// How long a standby must see no heartbeat before it takes over.
const SILENCE: Duration = Duration::from_millis(4500);

/// The epoch that follows `last`. An epoch is at least the current time, so that epochs keep rising
/// even when a store is restored or begun afresh.
fn epoch_after(last: u64, now: Timestamp) -> u64 {
    (last + 1).max(now.0)
}

/// Writes and returns the next epoch of a SQLite store, which needs no lease because its directory
/// is locked.
pub(crate) fn begin_epoch(db: &dyn Database, now: Timestamp) -> Result<u64> {
    let last = db.read_one("SELECT epoch FROM lease", &[], |row| row.count(0))?;
    let epoch = epoch_after(last.unwrap_or(0), now);
    db.write("UPDATE lease SET epoch = ?1", values![epoch])?;
    Ok(epoch)
}

/// Runs a statement as a transaction of its own, and returns whether it gave a row.
fn run(db: &dyn Database, sql: &str, values: &[Value<'_>]) -> Result<bool> {
    // `Database::write` would open a transaction and wait for a commit, which needs the lease.
    db.returns_a_row(sql, values)
}

fn addresses(db: &dyn Database) -> Result<BTreeMap<Name, String>> {
    let all = db.read_all("SELECT host, address FROM candidates", &[], |row| {
        Ok((row.text(0)?.into(), row.text(1)?.into()))
    })?;
    Ok(all.into_iter().collect())
}

/// One controller's time in charge of a PostgreSQL database.
pub struct Term {
    epoch: u64,
    /// The result of the latest heartbeat, or `None` once the term is over.
    renewal: Mutex<Option<Renewal>>,
    /// Heartbeats have their own connection, so that a long transaction does not delay them.
    connection: Mutex<Postgres>,
}

/// What a successful heartbeat established.
struct Renewal {
    expires: Instant,
    addresses: BTreeMap<Name, String>,
}

impl Term {
    /// Locks the latest renewal, and ends the term if that renewal has expired.
    fn renewal(&self) -> MutexGuard<'_, Option<Renewal>> {
        let mut renewal = self.renewal.lock().unwrap_or_else(PoisonError::into_inner);
        if renewal.as_ref().is_some_and(|renewal| renewal.expires <= Instant::now()) {
            *renewal = None;
        }
        renewal
    }

    fn connection(&self) -> MutexGuard<'_, Postgres> {
        self.connection.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether no other controller can have taken over. Once this is false, it stays false.
    pub fn is_held(&self) -> bool {
        self.renewal().is_some()
    }

    /// The address of each master candidate that has registered.
    pub fn addresses(&self) -> BTreeMap<Name, String> {
        self.renewal().as_ref().map(|renewal| renewal.addresses.clone()).unwrap_or_default()
    }

    /// Ends the term. If the database can be reached, a standby can then take over at once.
    pub fn resign(&self) {
        let was_held = self.renewal().take().is_some();
        if was_held {
            let sql = "UPDATE lease SET holder = NULL WHERE epoch = ?1";
            _ = run(&*self.connection(), sql, values![self.epoch]);
        }
    }

    /// Sends one heartbeat, and returns whether the term goes on.
    fn beat(&self) -> Result<bool> {
        let began = Instant::now();
        let db = self.connection();
        let sql = "UPDATE lease SET heartbeats = heartbeats + 1 WHERE epoch = ?1 RETURNING epoch";
        let is_own = run(&*db, sql, values![self.epoch])?;
        let renewed = Renewal { expires: began + HOLD, addresses: addresses(&*db)? };
        let mut renewal = self.renewal();
        if !is_own || renewal.is_none() {
            return Ok(false);
        }
        *renewal = Some(renewed);
        Ok(true)
    }

    /// Sends heartbeats until one fails or the term is dropped.
    fn keep_renewing(term: &Weak<Self>) {
        while let Some(term) = term.upgrade() {
            if !term.beat().unwrap_or(false) {
                *term.renewal() = None;
                return;
            }
            drop(term);
            thread::sleep(BEAT);
        }
    }
}

/// The columns of the table `lease` that change while its holder is alive.
#[derive(Clone, Copy, Default, PartialEq)]
struct Counters {
    epoch: u64,
    beats: u64,
}

/// A controller that is not in charge.
pub struct Standby {
    url: Url,
    /// A store that can be read, and that refuses to commit.
    pub store: Store,
    /// The lease's latest counters, and when this standby first saw those values.
    seen: Option<(Counters, Instant)>,
    /// The host that was in charge when this standby last looked.
    pub holder: Option<Name>,
}

impl Standby {
    /// Connects, and creates the tables or migrates them.
    pub fn connect(url: &Url) -> Result<Self> {
        let mut db = Postgres::connect(url)?;
        db.migrate()?;
        Ok(Self { url: url.clone(), store: Store::on(Box::new(db)), seen: None, holder: None })
    }

    /// Records a master candidate's address, and the fingerprint of its certificate.
    pub fn register(&self, host: &str, address: &str, fingerprint: &str) -> Result<()> {
        let sql = "INSERT INTO candidates VALUES (?1, ?2, ?3) \
            ON CONFLICT (host) DO UPDATE SET address = ?2, fingerprint = ?3";
        run(&*self.store.db, sql, values![host, address, fingerprint])?;
        Ok(())
    }

    /// The address of each master candidate that has registered.
    pub fn addresses(&self) -> Result<BTreeMap<Name, String>> {
        addresses(&*self.store.db)
    }

    /// Looks at the lease, and takes it if it is free or has expired. Call this repeatedly, because a
    /// lease counts as expired only after this standby has watched it for long enough.
    pub fn try_to_take_over(&mut self, host: &str, now: Timestamp) -> Result<Option<Store>> {
        let sql = "SELECT epoch, heartbeats, holder FROM lease";
        let lease = self.store.db.read_one(sql, &[], |row| {
            let counters = Counters { epoch: row.count(0)?, beats: row.count(1)? };
            Ok((counters, row.text(2).ok().map(Name::from)))
        })?;
        let (counters, holder) = lease.unwrap_or_default();
        let unchanged_since = match self.seen {
            Some((seen, since)) if seen == counters => since,
            _ => Instant::now(),
        };
        self.seen = Some((counters, unchanged_since));
        self.holder = holder;
        if self.holder.is_some() && unchanged_since.elapsed() < SILENCE {
            return Ok(None);
        }
        self.take_lease(host, counters, now)
    }

    /// Takes the lease, unless its counters have moved on from `seen`.
    fn take_lease(&self, host: &str, seen: Counters, now: Timestamp) -> Result<Option<Store>> {
        let db = Postgres::connect(&self.url)?;
        let mut heartbeats = Postgres::connect(&self.url)?;
        let epoch = epoch_after(seen.epoch, now);
        let began = Instant::now();
        db.script("SET synchronous_commit = on")?;
        let sql = "UPDATE lease SET epoch = ?1, holder = ?2 WHERE epoch = ?3 \
            AND heartbeats = ?4 RETURNING epoch";
        if !run(&db, sql, values![epoch, host, seen.epoch, seen.beats])? {
            return Ok(None);
        }
        // Losing a heartbeat in a crash does no harm, but waiting for the disk could lose the lease.
        heartbeats.script("SET synchronous_commit = off")?;
        heartbeats.patience = HOLD;
        let renewal = Renewal { expires: began + HOLD, addresses: addresses(&heartbeats)? };
        let term = Arc::new(Term {
            epoch,
            renewal: Mutex::new(Some(renewal)),
            connection: Mutex::new(heartbeats),
        });
        let weak = Arc::downgrade(&term);
        thread::spawn(move || Term::keep_renewing(&weak));
        // End the sessions of earlier controllers. A controller that was paused in the middle of a
        // transaction would otherwise hold its locks for ever.
        db.script(&format!(
            "SET application_name = 'capstan epoch {epoch}'; SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
             WHERE datname = current_database() AND usename = current_user \
             AND substring(application_name FROM '^capstan epoch ([0-9]+)$')::BIGINT < {epoch}"
        ))?;
        Ok(Some(Store::leased(db, term)))
    }
}
