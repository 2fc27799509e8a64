//! The certificates of hosts.

use capstan_model::{Name, Timestamp};
use rusqlite::params;

use crate::{Result, Store, records::name};

/// A certificate that the controller honours.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    /// The host that it speaks for.
    pub host: Name,
    /// If it is only an invitation to join, when that lapses.
    pub expires: Option<Timestamp>,
}

impl Store {
    /// The key and certificate that sign the cluster's certificates, once there are any.
    pub fn authority(&self) -> Result<Option<String>> {
        Ok(self.read_one("SELECT authority FROM cluster", [], |row| Ok(row.get(0)?))?.flatten())
    }

    /// Stores them.
    pub fn put_authority(&mut self, authority: &str) -> Result<()> {
        self.write("UPDATE cluster SET authority = ?", [authority]).map(drop)
    }

    /// What the certificate with this fingerprint stands for, if it is honoured.
    pub fn certificate(&self, fingerprint: &str) -> Result<Option<Certificate>> {
        self.read_one(
            "SELECT host, expires_ms FROM certificates WHERE fingerprint = ?",
            [fingerprint],
            |row| {
                Ok(Certificate {
                    host: name(row, 0)?,
                    expires: row.get::<_, Option<_>>(1)?.map(Timestamp),
                })
            },
        )
    }

    /// Honours a certificate. An invitation replaces the host's earlier invitations, and a
    /// certificate for good replaces everything that the host had.
    pub fn put_certificate(
        &mut self,
        fingerprint: &str,
        Certificate { host, expires }: &Certificate,
    ) -> Result<()> {
        let expires = expires.map(|at| at.0.min(i64::MAX as u64));
        self.write(
            "DELETE FROM certificates WHERE host = ? AND (expires_ms IS NOT NULL OR ? IS NULL)",
            params![&**host, expires],
        )?;
        self.write(
            "INSERT INTO certificates VALUES (?, ?, ?)",
            params![fingerprint, &**host, expires],
        )
        .map(drop)
    }
}
