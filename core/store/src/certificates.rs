//! The certificates of hosts.

use capstan_model::{Name, Timestamp};

use crate::{Result, Store, values};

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
        Ok(self
            .read_one("SELECT authority FROM cluster", &[], |row| {
                Ok(row.text(0).ok().map(String::from))
            })?
            .flatten())
    }

    /// Stores them.
    pub fn put_authority(&mut self, authority: &str) -> Result<()> {
        self.db.write("UPDATE cluster SET authority = ?1", values![authority])
    }

    /// What the certificate with this fingerprint stands for, if it is honoured.
    pub fn certificate(&self, fingerprint: &str) -> Result<Option<Certificate>> {
        let sql = "SELECT host, expires_ms FROM certificates WHERE fingerprint = ?1 \
            UNION ALL SELECT host, NULL FROM candidates WHERE fingerprint = ?1";
        self.read_one(sql, values![fingerprint], |row| {
            Ok(Certificate { host: row.text(0)?.into(), expires: row.count(1).ok().map(Timestamp) })
        })
    }

    /// Honours a certificate. An invitation replaces the host's earlier invitations, and a
    /// certificate for good replaces everything that the host had.
    pub fn put_certificate(
        &mut self,
        fingerprint: &str,
        Certificate { host, expires }: &Certificate,
    ) -> Result<()> {
        let replaced = match expires {
            Some(_) => "DELETE FROM certificates WHERE host = ?1 AND expires_ms IS NOT NULL",
            None => "DELETE FROM certificates WHERE host = ?1",
        };
        self.db.write(replaced, values![&**host])?;
        self.db.write(
            "INSERT INTO certificates VALUES (?1, ?2, ?3)",
            values![fingerprint, &**host, expires.map(|at| at.0)],
        )
    }
}
