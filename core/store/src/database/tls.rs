//! Explains why the certificate of a PostgreSQL server was refused.

use std::{error::Error, io, iter::successors};

use rustls::CertificateError;

const RECIPE: &str = "\"Failover\" in the operations manual has commands that make a good one";

/// The cause and the remedy, if a connection failed because of the server's certificate.
pub(super) fn certificate_fault(error: &tokio_postgres::Error) -> Option<String> {
    let mut causes = successors(error.source(), |cause| (*cause).source());
    let wrapped = causes.find_map(|cause| cause.downcast_ref::<io::Error>()?.get_ref())?;
    let rustls::Error::InvalidCertificate(fault) = wrapped.downcast_ref()? else { return None };
    // rustls has no variants for some of its verifier's faults, so those are recognized by name.
    let is_called = |name: &str| format!("{fault:?}").contains(name);
    let why = match fault {
        _ if is_called("CaUsedAsEndEntity") => {
            format!("is marked as an authority's (CA:TRUE), so it cannot be a server's; {RECIPE}")
        }
        _ if is_called("UnsupportedCertVersion") => {
            format!("is of X.509 version 1, which cannot have a subjectAltName; {RECIPE}")
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            format!(
                "does not have the URL's host as a subjectAltName, and a common name (CN) does not count; {RECIPE}"
            )
        }
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "is not signed by an authority that is trusted here; add `sslrootcert=FILE` to the URL, \
             with the certificate of the authority that signed it"
                .into()
        }
        CertificateError::Expired | CertificateError::ExpiredContext { .. } => {
            format!("has expired; {RECIPE}")
        }
        CertificateError::NotValidYet | CertificateError::NotValidYetContext { .. } => {
            "is not valid yet; check this machine's clock".into()
        }
        other => format!("is refused ({other}); {RECIPE}"),
    };
    Some(format!("the server's certificate {why}"))
}
