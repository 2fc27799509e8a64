//! The certificates of hosts, and the cluster's own secrets.

use capstan_model::{Name, Timestamp};

use crate::{Result, Store, database::Row, values};

/// Those of joined hosts, invitations, and those of master candidates, as one table.
const ALL: &str = "SELECT * FROM (SELECT fingerprint, host, kind, issued_ms, expires_ms FROM certificates \
    UNION ALL SELECT fingerprint, host, 'candidate', NULL, NULL FROM candidates WHERE fingerprint <> '') AS known";

/// A certificate that the cluster has issued, and not taken back.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    /// The digest by which it is known.
    pub fingerprint: String,
    /// The host that it speaks for.
    pub host: Name,
    /// What it is good for.
    pub standing: Standing,
}

/// What a certificate is good for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// Joining, once.
    Invitation(Validity),
    /// Speaking for a host that has joined.
    Host(Validity),
    /// The same for a master candidate. It has no end, since its holder can sign another.
    Candidate,
}

/// How long a certificate holds, by the controller's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    /// When it was issued.
    pub issued: Timestamp,
    /// When it lapses.
    pub expires: Timestamp,
}

impl Standing {
    /// Its name in the store and in listings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invitation(_) => "invitation",
            Self::Host(_) => "host",
            Self::Candidate => "candidate",
        }
    }

    /// `None` if it holds for ever.
    pub fn validity(self) -> Option<Validity> {
        match self {
            Self::Invitation(validity) | Self::Host(validity) => Some(validity),
            Self::Candidate => None,
        }
    }
}

fn certificate(row: Row<'_>) -> Result<Certificate> {
    let validity = || -> Result<_> {
        Ok(Validity { issued: Timestamp(row.count(3)?), expires: Timestamp(row.count(4)?) })
    };
    let standing = match row.text(2)? {
        "candidate" => Standing::Candidate,
        "host" => Standing::Host(validity()?),
        _ => Standing::Invitation(validity()?),
    };
    Ok(Certificate { fingerprint: row.text(0)?.into(), host: row.text(1)?.into(), standing })
}

/// Something that the cluster makes when it first needs it, and tells no user.
#[derive(Debug, Clone, Copy)]
pub enum Secret {
    /// The key that signs its certificates.
    Authority,
    /// What a scraper of its metrics must show.
    MetricsToken,
}

impl Secret {
    fn name(self) -> &'static str {
        match self {
            Self::Authority => "authority",
            Self::MetricsToken => "metrics-token",
        }
    }
}

impl Store {
    /// A secret, once it has been made.
    pub fn secret(&self, secret: Secret) -> Result<Option<String>> {
        let sql = "SELECT value FROM secrets WHERE name = ?1";
        self.read_one(sql, values![secret.name()], |row| Ok(row.text(0)?.into()))
    }

    /// Stores one, in place of what it was.
    pub fn put_secret(&mut self, secret: Secret, value: &str) -> Result<()> {
        let sql = "INSERT INTO secrets VALUES (?1, ?2) ON CONFLICT (name) DO UPDATE SET value = ?2";
        self.db.write(sql, values![secret.name(), value])
    }

    /// The certificate with this fingerprint, even if it has expired.
    pub fn certificate(&self, fingerprint: &str) -> Result<Option<Certificate>> {
        self.read_one(&format!("{ALL} WHERE fingerprint = ?1"), values![fingerprint], certificate)
    }

    /// All of them, by host and then by age.
    pub fn certificates(&self) -> Result<Vec<Certificate>> {
        let mut all = self.read(ALL, &[], certificate)?;
        all.sort_by_key(|it| (it.host.clone(), it.standing.validity().map(|it| it.issued)));
        Ok(all)
    }

    /// Honours an invitation, in place of the host's earlier ones.
    pub fn put_invitation(&mut self, fingerprint: &str, host: &str, valid: Validity) -> Result<()> {
        let sql = "DELETE FROM certificates WHERE host = ?1 AND kind = 'invitation'";
        self.db.write(sql, values![host])?;
        self.insert_certificate(fingerprint, host, "invitation", valid)
    }

    /// Honours a host's certificate. One for a host that joins replaces all that it had. One that
    /// `renews` another leaves that to run out, since the new one may never reach the host's disk.
    pub fn put_certificate(
        &mut self,
        fingerprint: &str,
        host: &str,
        valid: Validity,
        renews: Option<&str>,
    ) -> Result<()> {
        match renews {
            None => self.db.write("DELETE FROM certificates WHERE host = ?1", values![host]),
            Some(old) => self.db.write(
                "DELETE FROM certificates WHERE host = ?1 AND kind = 'host' AND fingerprint <> ?2",
                values![host, old],
            ),
        }?;
        self.insert_certificate(fingerprint, host, "host", valid)
    }

    fn insert_certificate(
        &mut self,
        fingerprint: &str,
        host: &str,
        kind: &str,
        Validity { issued, expires }: Validity,
    ) -> Result<()> {
        self.db.write(
            "INSERT INTO certificates VALUES (?1, ?2, ?3, ?4, ?5)",
            values![fingerprint, host, kind, issued.0, expires.0],
        )
    }

    /// Takes back every certificate and invitation of a host.
    pub fn revoke(&mut self, host: &str) -> Result<()> {
        self.db.write("DELETE FROM certificates WHERE host = ?1", values![host])?;
        self.db.write("DELETE FROM candidates WHERE host = ?1", values![host])
    }
}
