//! The accepted configuration, and the certificates of hosts.

use std::collections::BTreeMap;

use capstan_model::{Name, Timestamp};
use rusqlite::params;

use crate::{Result, Store, records::name};

/// A configuration with all that it refers to, so that it depends on no file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredConfig {
    /// The text of cb.yaml.
    pub text: Vec<u8>,
    /// The site's modules, by their paths in it.
    pub modules: BTreeMap<String, Vec<u8>>,
}

/// A certificate that the controller honours.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    /// The host that it speaks for.
    pub host: Name,
    /// If it is only an invitation to join, when that lapses.
    pub expires: Option<Timestamp>,
}

impl Store {
    /// The configuration in force, if there has been one.
    pub fn config(&self) -> Result<Option<StoredConfig>> {
        let modules = "SELECT path, bytes FROM configuration_modules JOIN modules USING (digest) WHERE serial = ?";
        self.read_one(
            "SELECT serial, text FROM configurations ORDER BY serial DESC LIMIT 1",
            [],
            |row| {
                let modules = self
                    .read(modules, [row.get::<_, i64>(0)?], |row| Ok((row.get(0)?, row.get(1)?)))?;
                Ok(StoredConfig { text: row.get(1)?, modules })
            },
        )
    }

    /// Puts a configuration in force. Each module is kept once, under its `digest`.
    pub fn put_config(
        &mut self,
        config: &StoredConfig,
        digest: fn(&[u8]) -> String,
        now: Timestamp,
    ) -> Result<()> {
        if self.config()?.as_ref() == Some(config) {
            return Ok(());
        }
        self.write(
            "INSERT INTO configurations (at_ms, text) VALUES (?, ?)",
            params![now.0, config.text],
        )?;
        let serial = self.db.last_insert_rowid();
        for (path, bytes) in &config.modules {
            let digest = digest(bytes);
            self.write("INSERT OR IGNORE INTO modules VALUES (?, ?)", params![digest, bytes])?;
            self.write(
                "INSERT INTO configuration_modules VALUES (?, ?, ?)",
                params![serial, path, digest],
            )?;
        }
        Ok(())
    }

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
