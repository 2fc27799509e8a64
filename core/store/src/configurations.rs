//! Every configuration that was accepted. The last is in force.

use std::collections::BTreeMap;

use capstan_model::{Name, Timestamp};

use crate::{Result, Store, format::v1, values};

/// A configuration with all that it refers to, so that it depends on no file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredConfig {
    /// The text of cb.yaml.
    pub text: Vec<u8>,
    /// The site's modules, by their paths in it.
    pub modules: BTreeMap<String, Vec<u8>>,
}

/// One policy of a configuration.
#[derive(Debug, Clone, PartialEq, Eq)]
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
        let sql = "SELECT coalesce(max(serial), 0) FROM configurations";
        Ok(self.read_one(sql, &[], |row| row.count(0))?.unwrap_or(0))
    }

    /// The configuration of this number, if there is one.
    pub fn numbered_config(&self, serial: u64) -> Result<Option<StoredConfig>> {
        let sql = "SELECT path, bytes FROM configuration_modules JOIN modules USING (digest) WHERE serial = ?1";
        let modules =
            self.read(sql, values![serial], |row| Ok((row.text(0)?.into(), row.bytes(1)?.into())))?;
        let sql = "SELECT text FROM configurations WHERE serial = ?1";
        let text = self.read_one(sql, values![serial], |row| Ok(row.bytes(0)?.into()))?;
        Ok(text.map(|text| StoredConfig { text, modules: modules.into_iter().collect() }))
    }

    /// The number, provenance and text of the last so many configurations, the oldest first.
    pub fn config_history(&self, most: u32) -> Result<Vec<(u64, Provenance, Vec<u8>)>> {
        let sql = "SELECT * FROM (SELECT * FROM configurations ORDER BY serial DESC LIMIT ?1) AS latest ORDER BY serial";
        self.read(sql, values![u64::from(most)], |row| {
            // The list only describes the configuration, which works without it.
            let policies: Vec<v1::AppliedPolicy<'_>> = row.json(4).unwrap_or_default();
            let provenance = Provenance {
                at: Timestamp(row.count(1)?),
                user: row.text(2)?.into(),
                action: row.text(3)?.into(),
                policies: policies.into_iter().map(Into::into).collect(),
            };
            Ok((row.count(0)?, provenance, row.bytes(5)?.into()))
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
        let serial = self.config_serial()? + 1;
        let records: Vec<_> = policies.iter().map(v1::AppliedPolicy::from).collect();
        self.db.write(
            "INSERT INTO configurations VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
            values![
                serial,
                at.0,
                &**user,
                &**action,
                &*serde_json::to_string(&records)?,
                &config.text[..]
            ],
        )?;
        for (path, bytes) in &config.modules {
            let digest =
                policies.iter().find(|policy| policy.module == *path).map(|policy| &*policy.digest);
            self.db.write(
                "INSERT INTO modules VALUES (?1, ?2) ON CONFLICT DO NOTHING",
                values![digest, &bytes[..]],
            )?;
            self.db.write(
                "INSERT INTO configuration_modules VALUES (?1, ?2, ?3)",
                values![serial, &**path, digest],
            )?;
        }
        Ok(serial)
    }
}
