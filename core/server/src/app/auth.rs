//! Establishes who a caller is, from the kernel's word or from a host's certificate.

use std::sync::Mutex;

use capstan_api::peer::{Peer, is_operator};
use capstan_engine::Caller;
use capstan_model::Name;
use capstan_store::{Certificate, CertificateKind};
use nix::unistd::geteuid;

use super::user_names::UserNames;
use crate::{
    error::{OperationError, Result},
    identity::Mode,
    sync::lock,
    txn::View,
};

/// An authenticated caller.
#[derive(Clone)]
pub(super) struct Client {
    pub(super) caller: Caller,
    /// The host that the call comes from.
    pub(super) host: Name,
    /// The certificate of that host, unless the call is from the controller's own machine.
    pub(super) certificate: Option<Certificate>,
}

impl Client {
    /// Whether the kernel of this machine named the caller, rather than another host vouching for them.
    pub(super) fn is_local(&self) -> bool {
        self.certificate.is_none()
    }

    pub(super) fn must_be_administrator(&self, view: &View) -> Result<()> {
        Ok(self.caller.must_be_administrator(view.config())?)
    }
}

/// Turns the peer of a connection into a [`Client`].
pub(crate) struct Authenticator {
    mode: Mode,
    controller_host: Name,
    user_names: Mutex<UserNames>,
}

impl Authenticator {
    pub(crate) fn new(mode: Mode, controller_host: Name) -> Self {
        Self { mode, controller_host, user_names: Mutex::default() }
    }

    pub(super) fn controller_host(&self) -> &Name {
        &self.controller_host
    }

    /// This runs on the core, so that no call gets through after a revocation that came before it.
    pub(super) fn identify(&self, view: &mut View, peer: Peer) -> Result<Client> {
        let (mut user, certificate) = match peer {
            Peer::Local(user) => (user, None),
            Peer::Remote { fingerprint, user } => {
                let certificate = honoured_certificate(view, &fingerprint)?;
                let Some(user) = user else {
                    return Err(OperationError::Unauthenticated("the host named no user".into()));
                };
                (user, Some(certificate))
            }
        };
        lock(&self.user_names).restore(&mut user, view.engine(), view.now());
        let host = match &certificate {
            Some(certificate) => certificate.host.clone(),
            None => self.controller_host.clone(),
        };
        let started_cluster =
            certificate.is_none() && self.mode == Mode::Up && user.uid == geteuid().as_raw();
        let caller = Caller { is_operator: is_operator(user.uid), started_cluster, user };
        Ok(Client { caller, host, certificate })
    }
}

/// The certificate with this fingerprint, if it speaks for a host of the cluster at this moment.
pub(super) fn honoured_certificate(view: &mut View, fingerprint: &str) -> Result<Certificate> {
    let void = |why: &str| {
        OperationError::Unauthenticated(format!(
            "this host's certificate {why}; join again with `csadmin invite`"
        ))
    };
    match view.read_store_unflushed(|store| store.certificate(fingerprint))? {
        None | Some(Certificate { standing: CertificateKind::Invitation(_), .. }) => {
            Err(void("is not honoured, and may have been revoked"))
        }
        Some(known) if has_expired(view, known.standing) => Err(void("has expired")),
        Some(Certificate { host, .. }) if view.engine().host(&host).is_none() => {
            Err(OperationError::not_found(format!("host `{host}` is not in cb.yaml")))
        }
        Some(known) => Ok(known),
    }
}

pub(super) fn has_expired(view: &View, standing: CertificateKind) -> bool {
    standing.validity().is_some_and(|validity| validity.expires <= view.now())
}

/// Whether a host's certificate has passed half of its lifetime, or half of the lifetime that a new
/// certificate would get.
pub(super) fn is_due_for_renewal(view: &View, standing: CertificateKind) -> bool {
    let CertificateKind::Host(validity) = standing else { return false };
    let own_lifetime = validity.expires.since(validity.issued);
    let lifetime = own_lifetime.min(view.config().cluster.certificate_lifetime);
    view.now().since(validity.issued) >= lifetime / 2
}
