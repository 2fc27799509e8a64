//! Sets up mutual TLS between the hosts and the controller.
//!
//! The controller is the cluster's certificate authority. Its listener accepts no connection without
//! a certificate that it has signed, so even an invitation contains a certificate. The invitation's
//! token is a throwaway key and certificate, which a host trades, once, for a certificate on a key
//! that never leaves the host.
//!
//! A certificate means only what the controller's store says of its fingerprint. The store also says
//! when a certificate has expired or been revoked, so the hosts' clocks play no part.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use pem::Pem;
use prost::Message;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
    PKCS_ED25519, PublicKeyData, SignatureAlgorithm,
};
use sha2::{Digest, Sha256};
use tonic::transport::{
    Certificate, Channel, ClientTlsConfig, Endpoint, Identity, ServerTlsConfig,
};

pub use crate::dial::Dialer;

/// The name in the controller's certificate, whatever its address.
const CONTROLLER: &str = "controller.capstan.invalid";
const TOKEN_PREFIX: &str = "capstan1.";
const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
/// A quiet controller is pinged after this long, and given up after as long again. A standby is in
/// charge by then.
const QUIET_TIME: Duration = Duration::from_secs(3);

/// Why keys or certificates could not be made or used.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A token or a file of credentials cannot be decoded.
    #[error("it is not a whole Capstan token")]
    Malformed,
    /// Signing failed.
    #[error(transparent)]
    Signing(#[from] rcgen::Error),
    /// The address or the certificates are unusable.
    #[error("{}", crate::describe(.0))]
    Transport(#[from] tonic::transport::Error),
}

/// The digest by which a certificate is known.
pub fn fingerprint(der: &[u8]) -> String {
    hex::encode(Sha256::digest(der))
}

fn pem(tag: &str, der: &[u8]) -> String {
    pem::encode(&Pem::new(tag, der))
}

fn identity(certificate: &[u8], key: &[u8]) -> Identity {
    Identity::from_pem(pem("CERTIFICATE", certificate), pem("PRIVATE KEY", key))
}

fn named(name: &str) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, name);
    params
}

/// A new key pair: the private key as PKCS #8, and the public key.
pub fn new_key() -> Result<(Vec<u8>, Vec<u8>), Error> {
    let key = KeyPair::generate_for(&PKCS_ED25519)?;
    Ok((key.serialize_der(), key.public_key_raw().to_vec()))
}

struct PublicKey<'a>(&'a [u8]);

impl PublicKeyData for PublicKey<'_> {
    fn der_bytes(&self) -> &[u8] {
        self.0
    }

    fn algorithm(&self) -> &'static SignatureAlgorithm {
        &PKCS_ED25519
    }
}

/// The key that signs a cluster's certificates.
pub struct Authority {
    key: KeyPair,
    certificate: Vec<u8>,
}

impl Authority {
    fn params() -> CertificateParams {
        let mut params = named("Capstan");
        params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        params
    }

    /// Generates the key of a new authority, as text for [`Self::new`].
    pub fn generate() -> Result<String, Error> {
        Ok(KeyPair::generate_for(&PKCS_ED25519)?.serialize_pem())
    }

    /// The authority with this key.
    pub fn new(key: &str) -> Result<Self, Error> {
        let key = KeyPair::from_pem(key)?;
        Ok(Self { certificate: Self::params().self_signed(&key)?.der().to_vec(), key })
    }

    fn sign(
        &self,
        mut params: CertificateParams,
        purpose: ExtendedKeyUsagePurpose,
        key: &[u8],
    ) -> Result<Vec<u8>, Error> {
        params.extended_key_usages = vec![purpose];
        Ok(params
            .signed_by(&PublicKey(key), &Issuer::new(Self::params(), &self.key))?
            .der()
            .to_vec())
    }

    /// A certificate for a host's key. The certificate is for clients, so its holder cannot pose as
    /// the controller.
    pub fn certify(&self, host: &str, public_key: &[u8]) -> Result<Vec<u8>, Error> {
        self.sign(named(host), ExtendedKeyUsagePurpose::ClientAuth, public_key)
    }

    /// New credentials for `host`, to reach the controller at `address`.
    pub fn invite(&self, host: &str, address: &str) -> Result<Credentials, Error> {
        let (key, public_key) = new_key()?;
        let certificate = self.certify(host, &public_key)?;
        let authority = self.certificate.clone();
        Ok(Credentials { address: address.into(), host: host.into(), authority, certificate, key })
    }

    /// The controller's side of a connection.
    pub fn server(&self) -> Result<ServerTlsConfig, Error> {
        let (key, public_key) = new_key()?;
        let params = CertificateParams::new([CONTROLLER.to_owned()])?;
        let certificate = self.sign(params, ExtendedKeyUsagePurpose::ServerAuth, &public_key)?;
        let authority = Certificate::from_pem(pem("CERTIFICATE", &self.certificate));
        Ok(ServerTlsConfig::new()
            .identity(identity(&certificate, &key))
            .client_ca_root(authority)
            .timeout(HANDSHAKE_TIME))
    }
}

/// All that a host needs to reach its controller. Its text form is both a token and a file.
#[derive(Clone, Message)]
pub struct Credentials {
    /// The name or address, and port, of each master candidate, with commas between.
    #[prost(string, tag = "1")]
    pub address: String,
    /// The host that the credentials speak for.
    #[prost(string, tag = "2")]
    pub host: String,
    /// The authority's certificate.
    #[prost(bytes, tag = "3")]
    pub authority: Vec<u8>,
    /// The host's certificate.
    #[prost(bytes, tag = "4")]
    pub certificate: Vec<u8>,
    /// The host's private key.
    #[prost(bytes, tag = "5")]
    pub key: Vec<u8>,
}

impl Credentials {
    /// The text form of the credentials.
    pub fn to_token(&self) -> String {
        format!("{TOKEN_PREFIX}{}", BASE64_URL_SAFE_NO_PAD.encode(self.encode_to_vec()))
    }

    /// Reads the text form, even if it was wrapped on the way.
    pub fn from_token(token: &str) -> Result<Self, Error> {
        let token: String = token.split_whitespace().collect();
        let bytes = token
            .strip_prefix(TOKEN_PREFIX)
            .and_then(|text| BASE64_URL_SAFE_NO_PAD.decode(text).ok());
        let credentials = bytes.and_then(|bytes| Self::decode(&*bytes).ok());
        credentials.filter(|credentials| !credentials.key.is_empty()).ok_or(Error::Malformed)
    }

    /// A channel to the controller. The channel connects when used, and again after a failure.
    pub fn channel(&self) -> Result<Channel, Error> {
        Ok(self.dialer()?.channel())
    }

    /// A dialer, which makes channels to the controller.
    pub fn dialer(&self) -> Result<Dialer, Error> {
        let authority = Certificate::from_pem(pem("CERTIFICATE", &self.authority));
        let tls = ClientTlsConfig::new().ca_certificate(authority).timeout(QUIET_TIME);
        let endpoint = Endpoint::from_shared(format!("https://{CONTROLLER}"))?
            .http2_keep_alive_interval(QUIET_TIME)
            .keep_alive_timeout(QUIET_TIME)
            .keep_alive_while_idle(true)
            .tls_config(tls.identity(identity(&self.certificate, &self.key)))?;
        Ok(Dialer::new(crate::flow::client(endpoint), &self.address))
    }
}
