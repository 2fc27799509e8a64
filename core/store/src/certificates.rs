//! Keeps track of the certificates that the cluster has issued to hosts.

use capstan_model::{Name, Timestamp};

use crate::{
    Result,
    database::{Database, Row},
    values,
};

/// Selects the certificates of joined hosts, of invitations and of master candidates, as one table.
const ALL: &str = "SELECT * FROM (SELECT fingerprint, host, kind, issued_ms, expires_ms FROM certificates \
    UNION ALL SELECT fingerprint, host, 'candidate', NULL, NULL FROM candidates WHERE fingerprint <> '') AS known";

/// A certificate that the cluster has issued and has not revoked.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Certificate {
    /// The digest that identifies the certificate.
    pub fingerprint: String,
    /// The host that the certificate was issued to.
    pub host: Name,
    /// What the certificate allows.
    pub standing: CertificateKind,
}

/// What a certificate allows its holder to do.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CertificateKind {
    /// Join the cluster, once.
    Invitation(Validity),
    /// Act as a host that has joined.
    Host(Validity),
    /// Act as a master candidate. The certificate never expires, since its holder could sign another.
    Candidate,
}

/// The period in which a certificate is valid, by the controller's clock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Validity {
    /// When the certificate was issued.
    pub issued: Timestamp,
    /// When the certificate expires.
    pub expires: Timestamp,
}

impl CertificateKind {
    /// The name in the store and in listings.
    pub fn name(self) -> &'static str {
        match self {
            Self::Invitation(_) => "invitation",
            Self::Host(_) => "host",
            Self::Candidate => "candidate",
        }
    }

    /// When the certificate is valid, or `None` if it never expires.
    pub fn validity(self) -> Option<Validity> {
        match self {
            Self::Invitation(validity) | Self::Host(validity) => Some(validity),
            Self::Candidate => None,
        }
    }
}

fn from_row(row: Row<'_>) -> Result<Certificate> {
    let validity = || -> Result<_> {
        Ok(Validity { issued: Timestamp(row.count(3)?), expires: Timestamp(row.count(4)?) })
    };
    let standing = match row.text(2)? {
        "candidate" => CertificateKind::Candidate,
        "host" => CertificateKind::Host(validity()?),
        _ => CertificateKind::Invitation(validity()?),
    };
    Ok(Certificate { fingerprint: row.text(0)?.into(), host: row.text(1)?.into(), standing })
}

pub(crate) fn get(db: &dyn Database, fingerprint: &str) -> Result<Option<Certificate>> {
    db.read_one(&format!("{ALL} WHERE fingerprint = ?1"), values![fingerprint], from_row)
}

pub(crate) fn all(db: &dyn Database) -> Result<Vec<Certificate>> {
    let mut all = db.read_all(ALL, &[], from_row)?;
    all.sort_by_key(|certificate| {
        let issued = certificate.standing.validity().map(|validity| validity.issued);
        (certificate.host.clone(), issued)
    });
    Ok(all)
}

pub(crate) fn put_invitation(
    db: &dyn Database,
    fingerprint: &str,
    host: &str,
    valid: Validity,
) -> Result<()> {
    db.write("DELETE FROM certificates WHERE host = ?1 AND kind = 'invitation'", values![host])?;
    insert(db, fingerprint, host, "invitation", valid)
}

pub(crate) fn put(
    db: &dyn Database,
    fingerprint: &str,
    host: &str,
    valid: Validity,
    renews: Option<&str>,
) -> Result<()> {
    match renews {
        None => db.write("DELETE FROM certificates WHERE host = ?1", values![host])?,
        Some(old) => db.write(
            "DELETE FROM certificates WHERE host = ?1 AND kind = 'host' AND fingerprint <> ?2",
            values![host, old],
        )?,
    }
    insert(db, fingerprint, host, "host", valid)
}

fn insert(
    db: &dyn Database,
    fingerprint: &str,
    host: &str,
    kind: &str,
    Validity { issued, expires }: Validity,
) -> Result<()> {
    db.write(
        "INSERT INTO certificates VALUES (?1, ?2, ?3, ?4, ?5)",
        values![fingerprint, host, kind, issued.0, expires.0],
    )
}

pub(crate) fn revoke(db: &dyn Database, host: &str) -> Result<()> {
    db.write("DELETE FROM certificates WHERE host = ?1", values![host])?;
    db.write("DELETE FROM candidates WHERE host = ?1", values![host])
}
