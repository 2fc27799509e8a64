//! How hosts come to have certificates, renew them, and lose them.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::SocketAddr,
    time::Duration,
};

use capstan_api::{
    tls::{self, Authority},
    v1,
};
use capstan_model::{Name, format_duration, names};
use capstan_store::{Certificate, Secret, Standing, Store, Validity};
use tonic::Status;

use crate::{Error, controller::Controller, listener::advertised, requests::Client};

const INVITATION_LIFETIME: Duration = Duration::from_secs(900);

fn failed(error: impl ToString) -> Status {
    Status::internal(error.to_string())
}

/// The cluster's, which is made when it is first needed.
pub(crate) fn authority(store: &mut Store) -> Result<Authority, Error> {
    Ok(Authority::new(&kept(store, Secret::Authority, Authority::generate)?)?)
}

/// A secret, which `make` gives if the store has none.
pub(crate) fn kept(
    store: &mut Store,
    secret: Secret,
    make: fn() -> Result<String, tls::Error>,
) -> Result<String, Error> {
    if let Some(known) = store.secret(secret)? {
        return Ok(known);
    }
    let new = make()?;
    store.put_secret(secret, &new)?;
    Ok(new)
}

impl Controller {
    pub(crate) fn authority(&mut self) -> Result<Authority, Status> {
        match self.store(|store| Ok(authority(store)))? {
            Err(Error::Store(error)) => self.store_only(|_| Err(error)),
            found => found.map_err(failed),
        }
    }

    /// A certificate that speaks for a host of the cluster at this moment.
    pub(crate) fn honoured(&mut self, fingerprint: &str) -> Result<Certificate, Status> {
        let void = |why: &str| {
            Status::unauthenticated(format!(
                "this host's certificate {why}; join again with `csadmin invite`"
            ))
        };
        match self.store_only(|store| store.certificate(fingerprint))? {
            None | Some(Certificate { standing: Standing::Invitation(_), .. }) => {
                Err(void("is not honoured, and may have been revoked"))
            }
            Some(known) if self.has_expired(known.standing) => Err(void("has expired")),
            Some(Certificate { host, .. }) if self.engine.host(&host).is_none() => {
                Err(Status::not_found(format!("host `{host}` is not in cb.yaml")))
            }
            Some(known) => Ok(known),
        }
    }

    pub(crate) fn has_expired(&self, standing: Standing) -> bool {
        standing.validity().is_some_and(|valid| valid.expires <= self.now)
    }

    /// Whether half of its life has gone, or half of the life that a new one would have.
    pub(crate) fn is_due_for_renewal(&self, standing: Standing) -> bool {
        let Standing::Host(Validity { issued, expires }) = standing else { return false };
        let life = expires.since(issued).min(self.engine.config().cluster.certificate_lifetime);
        self.now.since(issued) >= life / 2
    }

    pub(crate) fn certificate_info(&self, certificate: &Certificate) -> v1::CertificateInfo {
        let Certificate { fingerprint, host, standing } = certificate;
        let status = match *standing {
            it if self.has_expired(it) => "expired",
            it if self.is_due_for_renewal(it) => "due",
            _ => "ok",
        };
        v1::CertificateInfo {
            host: host.to_string(),
            kind: standing.name().into(),
            status: status.into(),
            fingerprint: fingerprint.clone(),
            issue_time: standing.validity().map(|valid| valid.issued.as_secs_f64()),
            expiry_time: standing.validity().map(|valid| valid.expires.as_secs_f64()),
        }
    }

    /// Of the two that a host has after a renewal, only one is listed: the newer, unless its
    /// agent has yet to say that it has kept that.
    pub(crate) fn list_certificates(&mut self) -> Result<v1::ListCertificatesReply, Status> {
        let all = self.store(|store| store.certificates())?;
        let is_kept = |it: &&Certificate| match (it.standing, self.links.standing(&it.host)) {
            (Standing::Host(valid), Some(Standing::Host(used))) => valid.issued <= used.issued,
            _ => true,
        };
        let newest: BTreeMap<_, _> =
            all.iter().filter(is_kept).map(|it| ((&it.host, it.standing.name()), it)).collect();
        let certificates = newest.values().map(|it| self.certificate_info(it)).collect();
        Ok(v1::ListCertificatesReply { certificates })
    }

    /// Tokens with which hosts can join. `listening` is the address of the controller's listener.
    pub(crate) fn invite(
        &mut self,
        client: &Client,
        request: &v1::InviteRequest,
        listening: Option<SocketAddr>,
    ) -> Result<v1::InviteReply, Status> {
        if !client.is_local() {
            return Err(Status::permission_denied(
                "only on the controller can hosts be invited, or one host could become another",
            ));
        }
        if request.hosts.iter().flat_map(|word| names::split_list(word)).next().is_none() {
            return Err(Status::invalid_argument("name the hosts to invite, or `all`"));
        }
        let closed = "the controller listens for no hosts; add `listen: 16324` under `cluster:` in cb.yaml, and run `csadmin reconfig`";
        let own = listening.ok_or_else(|| Status::failed_precondition(closed))?;
        let address = Some(self.candidates())
            .filter(|all| !all.is_empty() && request.address.is_empty())
            .unwrap_or_else(|| advertised(&request.address, own, &self.host));
        let lifetime = Some(Duration::from_millis(request.lifetime_ms))
            .filter(|time| !time.is_zero())
            .unwrap_or(INVITATION_LIFETIME);
        let (hosts, authority) = (self.hosts_named(&request.hosts)?, self.authority()?);
        let valid = Validity { issued: self.now, expires: self.now + lifetime };
        let invite = |host: &Name| {
            let credentials = authority.invite(host, &address).map_err(failed)?;
            let fingerprint = tls::fingerprint(&credentials.certificate);
            self.store(|store| store.put_invitation(&fingerprint, host, valid))?;
            tracing::info!("host {host} is invited for {}", format_duration(lifetime));
            Ok((host.to_string(), credentials.to_token()))
        };
        Ok(v1::InviteReply { tokens: hosts.keys().map(invite).collect::<Result<_, Status>>()? })
    }

    /// A certificate on a new key, for the holder of an invitation or of one that is due for renewal.
    pub(crate) fn enrol(&mut self, shown: &str, public_key: &[u8]) -> Result<Vec<u8>, Status> {
        let known = self.store(|store| store.certificate(shown))?;
        let (host, renews) = match known.filter(|known| !self.has_expired(known.standing)) {
            Some(Certificate { host, standing: Standing::Invitation(_), .. }) => (host, None),
            Some(known) if self.is_due_for_renewal(known.standing) => {
                (self.honoured(shown)?.host, Some(shown))
            }
            _ => {
                return Err(Status::unauthenticated(
                    "the token has expired, or has been used or replaced; make another with `csadmin invite`",
                ));
            }
        };
        let certificate = self.authority()?.certify(&host, public_key).map_err(failed)?;
        let lifetime = self.engine.config().cluster.certificate_lifetime;
        let valid = Validity { issued: self.now, expires: self.now + lifetime };
        let fingerprint = tls::fingerprint(&certificate);
        self.store(|store| store.put_certificate(&fingerprint, &host, valid, renews))?;
        if renews.is_none() {
            // Whoever had the name before holds a certificate that is now void.
            self.cut_off(&host);
        }
        Ok(certificate)
    }

    fn cut_off(&mut self, host: &Name) {
        self.unlink(host);
        self.router.cut_off(host);
    }

    /// A host that has left cb.yaml may be named too, or its certificate would hold again were it to come back.
    pub(crate) fn revoke(&mut self, words: &[String]) -> Result<v1::RevokeReply, Status> {
        let all = self.store(|store| store.certificates())?;
        let holders: BTreeSet<_> = all.iter().map(|it| it.host.clone()).collect();
        let words = words.iter().flat_map(|word| names::split_list(word));
        let (gone, listed): (Vec<_>, Vec<_>) =
            words.partition(|word| holders.contains(*word) && self.engine.host(word).is_none());
        // An empty list would stand for the whole cluster.
        let listed = if listed.is_empty() { vec!["none"] } else { listed };
        let listed = self.engine.config().host_set(&listed).map_err(Status::not_found)?;
        let named = listed.into_keys().chain(gone.into_iter().map(Name::from));
        let hosts: Vec<_> = named.filter(|host| holders.contains(host)).collect();
        let is_candidate = |it: &&Certificate| {
            it.standing == Standing::Candidate
                && hosts.contains(&it.host)
                && self.engine.config().cluster.candidates().any(|host| *host == it.host)
        };
        if let Some(Certificate { host, .. }) = all.iter().find(is_candidate) {
            return Err(Status::failed_precondition(format!(
                "host `{host}` is a master candidate, and could sign itself another certificate; \
                 first take it out of the first three hosts of cb.yaml, and shut it out of the database"
            )));
        } else if hosts.is_empty() {
            return Err(Status::not_found(
                "none of these hosts has a certificate or an invitation; `csadmin certificates` lists those that do",
            ));
        }
        for host in &hosts {
            self.store(|store| store.revoke(host))?;
            self.cut_off(host);
            tracing::warn!("the certificates of host {host} are revoked");
        }
        Ok(v1::RevokeReply { hosts: hosts.iter().map(ToString::to_string).collect() })
    }
}
