//! Keeps every configuration that was accepted. The last of them is in force.

use std::collections::BTreeMap;

use capstan_model::{Name, Timestamp};

use crate::{Result, database::Database, format::v2, values};

/// A configuration together with all that it refers to, so that it depends on no file.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StoredConfig {
    /// The text of cb.yaml.
    pub text: Vec<u8>,
    /// The site's policy modules, by the paths that cb.yaml gives them.
    pub modules: BTreeMap<String, Vec<u8>>,
}

/// One policy of a configuration.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AppliedPolicy {
    /// The queue that uses the policy.
    pub queue: Name,
    /// The kind of policy, as its key in cb.yaml.
    pub kind: String,
    /// Whether the policy only shadowed the live policy.
    pub is_shadow: bool,
    /// The name of a built-in module, or the path of a site's module.
    pub module: String,
    /// The digest of the module.
    pub digest: String,
}

/// How a configuration came to be in force.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Provenance {
    /// When the configuration was applied.
    pub at: Timestamp,
    /// Who applied it.
    pub user: Name,
    /// How it was applied, such as "reconfig".
    pub action: String,
    /// The configuration's policies.
    pub policies: Vec<AppliedPolicy>,
}

pub(crate) fn last_serial(db: &dyn Database) -> Result<u64> {
    let sql = "SELECT coalesce(max(serial), 0) FROM configurations";
    Ok(db.read_one(sql, &[], |row| row.count(0))?.unwrap_or(0))
}

pub(crate) fn get(db: &dyn Database, serial: u64) -> Result<Option<StoredConfig>> {
    let sql = "SELECT path, bytes FROM configuration_modules JOIN modules USING (digest) \
        WHERE serial = ?1";
    let modules =
        db.read_all(sql, values![serial], |row| Ok((row.text(0)?.into(), row.bytes(1)?.into())))?;
    let sql = "SELECT text FROM configurations WHERE serial = ?1";
    let text = db.read_one(sql, values![serial], |row| Ok(row.bytes(0)?.into()))?;
    Ok(text.map(|text| StoredConfig { text, modules: modules.into_iter().collect() }))
}

pub(crate) fn history(db: &dyn Database, max: u32) -> Result<Vec<(u64, Provenance, Vec<u8>)>> {
    let sql = "SELECT * FROM (SELECT * FROM configurations ORDER BY serial DESC LIMIT ?1) AS latest \
        ORDER BY serial";
    db.read_all(sql, values![u64::from(max)], |row| {
        // A damaged list is ignored, because the configuration works without it.
        let policies: Vec<v2::AppliedPolicy<'_>> = row.json(4).unwrap_or_default();
        let provenance = Provenance {
            at: Timestamp(row.count(1)?),
            user: row.text(2)?.into(),
            action: row.text(3)?.into(),
            policies: policies.into_iter().map(Into::into).collect(),
        };
        Ok((row.count(0)?, provenance, row.bytes(5)?.into()))
    })
}

pub(crate) fn put(
    db: &dyn Database,
    config: &StoredConfig,
    Provenance { at, user, action, policies }: &Provenance,
) -> Result<u64> {
    if let Some((serial, last, text)) = history(db, 1)?.pop()
        && last.policies == *policies
        && text == config.text
    {
        return Ok(serial);
    }
    let serial = last_serial(db)? + 1;
    let records: Vec<_> = policies.iter().map(v2::AppliedPolicy::from).collect();
    let json = serde_json::to_string(&records)?;
    db.write(
        "INSERT INTO configurations VALUES (?1, ?2, ?3, ?4, ?5, ?6)",
        values![serial, at.0, &**user, &**action, &*json, &config.text[..]],
    )?;
    for (path, bytes) in &config.modules {
        let policy = policies.iter().find(|policy| policy.module == *path);
        let digest = policy.map(|policy| &*policy.digest);
        db.write(
            "INSERT INTO modules VALUES (?1, ?2) ON CONFLICT DO NOTHING",
            values![digest, &bytes[..]],
        )?;
        db.write(
            "INSERT INTO configuration_modules VALUES (?1, ?2, ?3)",
            values![serial, &**path, digest],
        )?;
    }
    Ok(serial)
}
