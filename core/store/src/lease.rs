//! Which of the controllers that share a PostgreSQL database is in charge.
//!
//! The holder adds to a counter. A standby takes over once it has itself watched that stand still for
//! [`SILENCE`], and the holder gives up sooner than that, so no two clocks are ever compared. Should
//! both be wrong, the epoch still fences every write.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError, Weak},
    thread,
    time::{Duration, Instant},
};

use capstan_model::{Name, Timestamp};

use crate::{
    Result, Store, Url,
    database::{Database, Postgres, Value},
    values,
};

const BEAT: Duration = Duration::from_millis(500);
/// How long after it sent a beat the holder acts on it.
const HOLD: Duration = Duration::from_secs(4);
const SILENCE: Duration = Duration::from_millis(4500);

/// Runs a statement as a transaction of its own. Says whether it gave a row.
fn run(db: &dyn Database, sql: &str, values: &[Value<'_>]) -> Result<bool> {
    let mut has_row = false;
    let mut note = |_: crate::database::Row<'_>| {
        has_row = true;
        Ok(())
    };
    db.read(sql, values, &mut note).map(|()| has_row)
}

fn addresses(db: &dyn Database) -> Result<BTreeMap<Name, String>> {
    let mut all = BTreeMap::new();
    db.read("SELECT host, address FROM candidates", &[], &mut |row| {
        all.insert(row.text(0)?.into(), row.text(1)?.into());
        Ok(())
    })?;
    Ok(all)
}

/// One controller's time in charge of a PostgreSQL database.
pub struct Term {
    epoch: u64,
    /// When it runs out, and where the candidates are. `None` once it is over.
    state: Mutex<Option<(Instant, BTreeMap<Name, String>)>>,
    beats: Mutex<Postgres>,
}

impl Term {
    fn state(&self) -> std::sync::MutexGuard<'_, Option<(Instant, BTreeMap<Name, String>)>> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.take_if(|(until, _)| *until <= Instant::now());
        state
    }

    pub(crate) fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Whether no other controller can have taken over. Once false, it stays so.
    pub fn is_held(&self) -> bool {
        self.state().is_some()
    }

    /// The address of each candidate that has given one.
    pub fn addresses(&self) -> BTreeMap<Name, String> {
        self.state().as_ref().map(|(_, addresses)| addresses.clone()).unwrap_or_default()
    }

    /// Ends it, and lets a standby take over at once if the database can be told.
    pub fn resign(&self) {
        if self.state().take().is_some() {
            let db = self.beats.lock().unwrap_or_else(PoisonError::into_inner);
            _ = run(&*db, "UPDATE lease SET holder = NULL WHERE epoch = ?1", values![self.epoch]);
        }
    }

    fn beat(&self) -> Result<bool> {
        let (began, db) =
            (Instant::now(), self.beats.lock().unwrap_or_else(PoisonError::into_inner));
        let is_own = run(
            &*db,
            "UPDATE lease SET beats = beats + 1 WHERE epoch = ?1 RETURNING epoch",
            values![self.epoch],
        )?;
        let renewed = (began + HOLD, addresses(&*db)?);
        Ok(self.state().as_mut().filter(|_| is_own).map(|state| *state = renewed).is_some())
    }

    fn keep(term: &Weak<Self>) {
        while let Some(term) = term.upgrade() {
            if !term.beat().unwrap_or(false) {
                term.state().take();
                return;
            }
            drop(term);
            thread::sleep(BEAT);
        }
    }
}

/// A controller that is not in charge.
pub struct Standby {
    url: Url,
    /// It can be read, and commits nothing.
    pub store: Store,
    /// The epoch and beats of the lease, and when they were first seen.
    seen: Option<((u64, u64), Instant)>,
    /// The host in charge when it last looked.
    pub holder: Option<Name>,
}

impl Standby {
    /// Connects, and makes the tables if there are none.
    pub fn connect(url: &Url) -> Result<Self> {
        let db = Postgres::connect(url)?;
        db.migrate()?;
        Ok(Self { url: url.clone(), store: Store::on(db), seen: None, holder: None })
    }

    /// Says where a candidate is reached, and by which certificate it is to be known.
    pub fn register(&self, host: &str, address: &str, fingerprint: &str) -> Result<()> {
        let sql = "INSERT INTO candidates VALUES (?1, ?2, ?3) ON CONFLICT (host) DO UPDATE SET address = ?2, fingerprint = ?3";
        run(&*self.store.db, sql, values![host, address, fingerprint]).map(drop)
    }

    /// The address of each candidate that has given one.
    pub fn addresses(&self) -> Result<BTreeMap<Name, String>> {
        addresses(&*self.store.db)
    }

    /// Looks at the lease, and takes it if it is free or has run out. This is for calling again and again.
    pub fn try_to_take_over(&mut self, host: &str, now: Timestamp) -> Result<Option<Store>> {
        let lease = self.store.read_one("SELECT epoch, beats, holder FROM lease", &[], |row| {
            Ok(((row.count(0)?, row.count(1)?), row.text(2).ok().map(Name::from)))
        })?;
        let (counts, holder) = lease.unwrap_or_default();
        self.seen.take_if(|(seen, _)| *seen != counts);
        let since = self.seen.get_or_insert((counts, Instant::now())).1;
        self.holder = holder;
        if self.holder.is_some() && since.elapsed() < SILENCE {
            return Ok(None);
        }
        let (mut db, mut beats) = (Postgres::connect(&self.url)?, Postgres::connect(&self.url)?);
        let (epoch, began) = (crate::epoch_after(counts.0, now), Instant::now());
        db.script("SET synchronous_commit = on")?;
        let sql = "UPDATE lease SET epoch = ?1, holder = ?2 WHERE epoch = ?3 AND beats = ?4 RETURNING epoch";
        if !run(&db, sql, values![epoch, host, counts.0, counts.1])? {
            return Ok(None);
        }
        // A beat that is lost in a crash does no harm, and one that waits for the disk could lose the lease.
        beats.script("SET synchronous_commit = off")?;
        beats.patience = HOLD;
        let state = Mutex::new(Some((began + HOLD, addresses(&beats)?)));
        let term = Arc::new(Term { epoch, state, beats: Mutex::new(beats) });
        let kept = Arc::downgrade(&term);
        thread::spawn(move || Term::keep(&kept));
        // A controller that was paused in a transaction would hold its locks for ever.
        db.script(&format!(
            "SET application_name = 'capstan epoch {epoch}'; SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
             WHERE datname = current_database() AND usename = current_user \
             AND substring(application_name FROM '^capstan epoch ([0-9]+)$')::BIGINT < {epoch}"
        ))?;
        db.term = Some(term.clone());
        let mut store = Store::on(db);
        (store.epoch, store.term) = (epoch, Some(term));
        Ok(Some(store))
    }
}
