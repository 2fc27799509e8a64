//! Every configuration that was accepted. The last is in force.

use std::collections::BTreeMap;

use capstan_model::{Name, Timestamp};
use rusqlite::params;
use serde::{Deserialize, Serialize};

use crate::{
    Result, Store,
    records::{json, name},
};

/// A configuration with all that it refers to, so that it depends on no file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredConfig {
    /// The text of cb.yaml.
    pub text: Vec<u8>,
    /// The site's modules, by their paths in it.
    pub modules: BTreeMap<String, Vec<u8>>,
}

/// One policy of a configuration.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AppliedPolicy {
    /// Its queue.
    pub queue: Name,
    /// The key of its kind.
    pub kind: String,
    /// Whether it only shadowed the live one.
    pub is_shadow: bool,
    /// Its built-in's name, or its path.
    pub module: String,
    /// The digest of that.
    pub digest: String,
}

/// How a configuration came to be in force.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Provenance {
    /// When it was applied.
    pub at: Timestamp,
    /// By whom.
    pub user: Name,
    /// How, such as "reconfig".
    pub action: String,
    /// Its policies.
    pub policies: Vec<AppliedPolicy>,
}

impl Store {
    /// The configuration in force, if there has been one.
    pub fn config(&self) -> Result<Option<StoredConfig>> {
        self.numbered_config(self.config_serial()?)
    }

    /// Its number. They count from 1.
    pub fn config_serial(&self) -> Result<u64> {
        let last =
            self.read_one("SELECT max(serial) FROM configurations", [], |row| Ok(row.get(0)?))?;
        Ok(last.flatten().unwrap_or(0))
    }

    /// The configuration of this number, if there is one.
    pub fn numbered_config(&self, serial: u64) -> Result<Option<StoredConfig>> {
        let serial = serial.min(i64::MAX as u64);
        let modules = "SELECT path, bytes FROM configuration_modules JOIN modules USING (digest) WHERE serial = ?";
        self.read_one("SELECT text FROM configurations WHERE serial = ?", [serial], |row| {
            let modules = self.read(modules, [serial], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(StoredConfig { text: row.get(0)?, modules })
        })
    }

    /// The number, provenance and text of the last so many configurations, the oldest first.
    pub fn config_history(&self, most: u32) -> Result<Vec<(u64, Provenance, Vec<u8>)>> {
        let sql = "SELECT * FROM (SELECT serial, at_ms, user, action, policies, text FROM configurations ORDER BY serial DESC LIMIT ?) ORDER BY serial";
        self.read(sql, [most], |row| {
            let provenance = Provenance {
                at: Timestamp(row.get(1)?),
                user: name(row, 2)?,
                action: row.get(3)?,
                policies: json(row, 4)?,
            };
            Ok((row.get(0)?, provenance, row.get(5)?))
        })
    }

    /// Puts a configuration in force, unless it is that already, and gives its number. Each module is
    /// kept once, under the digest that `provenance` gives it.
    pub fn put_config(
        &mut self,
        config: &StoredConfig,
        Provenance { at, user, action, policies }: &Provenance,
    ) -> Result<u64> {
        let last = self.config_history(1)?.pop();
        if let Some((serial, ..)) =
            last.filter(|(_, last, text)| (&last.policies, text) == (policies, &config.text))
        {
            return Ok(serial);
        }
        self.write(
            "INSERT INTO configurations (at_ms, user, action, policies, text) VALUES (?, ?, ?, ?, ?)",
            params![at.0, &**user, action, serde_json::to_string(policies)?, config.text],
        )?;
        let serial = self.db.last_insert_rowid();
        for (path, bytes) in &config.modules {
            let digest =
                policies.iter().find(|policy| policy.module == *path).map(|policy| &policy.digest);
            self.write("INSERT OR IGNORE INTO modules VALUES (?, ?)", params![digest, bytes])?;
            self.write(
                "INSERT INTO configuration_modules VALUES (?, ?, ?)",
                params![serial, path, digest],
            )?;
        }
        Ok(serial as u64)
    }
}
