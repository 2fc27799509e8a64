//! The store keeps the cluster's durable state, in SQLite or PostgreSQL.
//!
//! [`Store`] is the way in. The module `format` says how each record is encoded, `database` hides the
//! differences between the two databases, and `lease` decides which controller may write. Most other
//! modules hold the SQL for one group of tables.

mod certificates;
mod configurations;
mod copy;
mod database;
mod directory;
mod ends;
mod environment;
mod error;
mod format;
mod jobs;
mod lease;
mod migrations;
mod payloads;
mod purge;
mod records;
mod replies;
mod secrets;
mod snapshot;
mod store;

pub use certificates::{Certificate, CertificateKind, Validity};
pub use configurations::{AppliedPolicy, Provenance, StoredConfig};
pub use database::Url;
use database::values;
pub use directory::{Lock, check_place, file_in};
pub use ends::{EndFilter, Found, Search};
pub use error::{Error, Result};
pub use jobs::Batch;
pub use lease::{Standby, Term};
pub use payloads::{Environment, Outline};
pub use purge::Purge;
pub use secrets::Secret;
pub use snapshot::Snapshot;
pub use store::Store;
