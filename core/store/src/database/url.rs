//! Parses the URL of a PostgreSQL database, and sets up TLS as the URL asks.

use std::{fmt, path::PathBuf, str::FromStr, time::Duration};

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};
use tokio_postgres::{
    Config,
    config::{Host, SslMode, TargetSessionAttrs},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, Result};

/// How long the database's host may be silent before a connection or an attempt at one fails.
const PATIENCE: Duration = Duration::from_secs(5);

/// A `postgres://` URL. `Display` leaves out the password.
#[derive(Clone)]
pub struct Url {
    pub(super) config: Box<Config>,
    /// A file of the certificate authorities to trust, or `None` for the system's.
    roots: Option<PathBuf>,
}

impl FromStr for Url {
    type Err = Error;

    /// Every `sslmode` that asks for TLS is treated as `verify-full`, which checks the server's
    /// certificate and name.
    fn from_str(text: &str) -> Result<Self> {
        let (base, query) = text.split_once('?').unwrap_or((text, ""));
        let mut mode = SslMode::Disable;
        let mut roots = None;
        let mut others = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "disable")) => {}
                Some(("sslmode", "require" | "verify-ca" | "verify-full")) => {
                    mode = SslMode::Require
                }
                Some(("sslmode", _)) => {
                    return Err(Error::Url(
                        "its sslmode must be `disable` or `verify-full`".into(),
                    ));
                }
                Some(("sslrootcert", path)) => roots = Some(path.into()),
                _ => others.push(pair),
            }
        }
        let parsed = format!("{base}?{}", others.join("&")).parse();
        let mut config: Config =
            parsed.map_err(|error| Error::Url(super::postgres::describe(&error)))?;
        if roots.is_some() && mode == SslMode::Disable {
            return Err(Error::Url("it has sslrootcert, and no `sslmode=verify-full`".into()));
        }
        if config.get_password().is_none()
            && let Some(password) = std::env::var_os("PGPASSWORD")
        {
            config.password(password.as_encoded_bytes());
        }
        config
            .ssl_mode(mode)
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .application_name("capstan");
        config
            .connect_timeout(PATIENCE)
            .tcp_user_timeout(PATIENCE)
            .keepalives_idle(PATIENCE)
            .keepalives_interval(PATIENCE);
        Ok(Self { config: config.into(), roots })
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = |host: &Host| match host {
            Host::Tcp(name) => name.clone(),
            Host::Unix(path) => path.display().to_string(),
        };
        let hosts: Vec<_> = self.config.get_hosts().iter().map(name).collect();
        write!(
            f,
            "the PostgreSQL database `{}` on {}",
            self.config.get_dbname().unwrap_or_default(),
            hosts.join(",")
        )
    }
}

impl Url {
    pub(super) fn tls(&self) -> Result<MakeRustlsConnect> {
        let mut roots = RootCertStore::empty();
        if let Some(path) = &self.roots {
            let read = CertificateDer::pem_file_iter(path)
                .and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
            roots.add_parsable_certificates(
                read.map_err(|error| Error::Unreadable(path.clone(), error.to_string()))?,
            );
        } else if self.config.get_ssl_mode() == SslMode::Require {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        #[allow(deprecated, reason = "tonic uses ring, and one provider is enough")]
        let tls =
            ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
        let tls = tls
            .with_safe_default_protocol_versions()
            .map_err(|error| Error::Url(error.to_string()))?;
        Ok(MakeRustlsConnect::new(tls.with_root_certificates(roots).with_no_client_auth()))
    }
}
