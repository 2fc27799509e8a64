//! Invites hosts, and issues, lists and revokes their certificates.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use capstan_api::{peer::Peer, tls, v1};
use capstan_model::{Name, format_duration, names};
use capstan_store::{Certificate, CertificateKind, Validity};

use super::{
    App, agents,
    auth::{has_expired, honoured_certificate, is_due_for_renewal},
    convert::strings,
    request::hosts_named,
};
use crate::{
    addresses,
    agents::AgentHub,
    error::{OperationError, Result},
    secrets,
    streams::StreamRouter,
    txn::{Transaction, View},
};

const DEFAULT_INVITATION_LIFETIME: Duration = Duration::from_secs(900);

/// Makes the tokens with which hosts can join.
pub(crate) async fn invite(
    app: &App,
    caller: Peer,
    request: v1::InviteRequest,
) -> Result<v1::InviteReply> {
    let listener = app.config.listen_address().await;
    let controller_host = app.authenticator.controller_host().clone();
    app.write_as(caller, move |txn, client| {
        client.must_be_administrator(txn)?;
        if !client.is_local() {
            return Err(OperationError::denied(
                "only on the controller can hosts be invited, or one host could become another",
            ));
        }
        if request.hosts.iter().flat_map(|word| names::split_list(word)).next().is_none() {
            return Err(OperationError::invalid("name the hosts to invite, or `all`"));
        }
        let Some(listener) = listener else {
            let why = "the controller listens for no hosts; add `listen: 16324` under `cluster:` in cb.yaml, and run `csadmin reconfig`";
            return Err(OperationError::WrongState(why.into()));
        };
        let mut address = txn.candidate_addresses();
        if address.is_empty() || !request.address.is_empty() {
            address = addresses::advertised(&request.address, listener, &controller_host);
        }
        issue_invitations(txn, &request, &address)
    })
    .await
}

fn issue_invitations(
    txn: &mut Transaction,
    request: &v1::InviteRequest,
    address: &str,
) -> Result<v1::InviteReply> {
    let lifetime = match request.lifetime_ms {
        0 => DEFAULT_INVITATION_LIFETIME,
        ms => Duration::from_millis(ms),
    };
    let hosts = hosts_named(txn.config(), &request.hosts)?;
    let authority = secrets::authority_in(txn)?;
    let validity = Validity { issued: txn.now(), expires: txn.now() + lifetime };
    let mut tokens = BTreeMap::new();
    for host in hosts.keys() {
        let credentials = authority.invite(host, address).map_err(OperationError::internal)?;
        let fingerprint = tls::fingerprint(&credentials.certificate);
        txn.write_store(|store| store.put_invitation(&fingerprint, host, validity))?;
        tracing::info!("host {host} is invited for {}", format_duration(lifetime));
        tokens.insert(host.to_string(), credentials.to_token());
    }
    Ok(v1::InviteReply { tokens })
}

/// Certifies a new key, for the holder of an invitation or of a certificate that is due for renewal.
pub(crate) async fn enrol(
    app: &App,
    caller: Peer,
    request: v1::EnrolRequest,
) -> Result<v1::EnrolReply> {
    let Peer::Remote { fingerprint: shown, .. } = caller else {
        let why = "an agent in the controller's directory needs no certificate";
        return Err(OperationError::WrongState(why.into()));
    };
    let hub = app.hub.clone();
    let router = app.router.clone();
    let issue = move |txn: &mut Transaction| {
        let known = txn.read_store(|store| store.certificate(&shown))?;
        let (host, renews) = match known.filter(|known| !has_expired(txn, known.standing)) {
            Some(Certificate { host, standing: CertificateKind::Invitation(_), .. }) => {
                (host, None)
            }
            Some(known) if is_due_for_renewal(txn, known.standing) => {
                (honoured_certificate(txn, &shown)?.host, Some(&*shown))
            }
            _ => {
                let why = "the token has expired, or has been used or replaced; make another with `csadmin invite`";
                return Err(OperationError::Unauthenticated(why.into()));
            }
        };
        let authority = secrets::authority_in(txn)?;
        let certificate =
            authority.certify(&host, &request.public_key).map_err(OperationError::internal)?;
        let lifetime = txn.config().cluster.certificate_lifetime;
        let validity = Validity { issued: txn.now(), expires: txn.now() + lifetime };
        let fingerprint = tls::fingerprint(&certificate);
        txn.write_store(|store| store.put_certificate(&fingerprint, &host, validity, renews))?;
        if renews.is_none() {
            // Whoever had the host's name before holds a certificate that is now void.
            cut_off(txn, &hub, &router, &host);
        }
        Ok(v1::EnrolReply { certificate })
    };
    app.core.write(issue).await
}

/// Closes a host's agent's connection, and the streams that the host relays.
fn cut_off(txn: &mut Transaction, hub: &AgentHub, router: &StreamRouter, host: &Name) {
    agents::disconnect(txn, hub, host);
    router.close_relayed_by(host);
}

/// Revokes the certificates and invitations of hosts, and cuts the hosts off.
pub(crate) async fn revoke(
    app: &App,
    caller: Peer,
    request: v1::RevokeRequest,
) -> Result<v1::RevokeReply> {
    let hub = app.hub.clone();
    let router = app.router.clone();
    app.write_as(caller, move |txn, client| {
        client.must_be_administrator(txn)?;
        let hosts = hosts_to_revoke(txn, &request.hosts)?;
        for host in &hosts {
            txn.write_store(|store| store.revoke(host))?;
            cut_off(txn, &hub, &router, host);
            tracing::warn!("the certificates of host {host} are revoked");
        }
        Ok(v1::RevokeReply { hosts: strings(&hosts) })
    })
    .await
}

/// The named hosts that have something to revoke. A host that has left cb.yaml may be named too,
/// since its certificate would otherwise be honoured again if the host came back.
fn hosts_to_revoke(view: &mut View, words: &[String]) -> Result<Vec<Name>> {
    let all = view.read_store(|store| store.certificates())?;
    let holders: BTreeSet<_> = all.iter().map(|certificate| certificate.host.clone()).collect();
    let words = words.iter().flat_map(|word| names::split_list(word));
    let (removed, mut listed): (Vec<_>, Vec<_>) =
        words.partition(|word| holders.contains(*word) && view.engine().host(word).is_none());
    // An empty list would stand for the whole cluster.
    if listed.is_empty() {
        listed.push("none");
    }
    let listed = view.config().host_set(&listed).map_err(OperationError::not_found)?;
    let named = listed.into_keys().chain(removed.into_iter().map(Name::from));
    let hosts: Vec<_> = named.filter(|host| holders.contains(host)).collect();
    for Certificate { host, standing, .. } in &all {
        if *standing == CertificateKind::Candidate
            && hosts.contains(host)
            && view.config().cluster.candidates().any(|candidate| candidate == host)
        {
            return Err(OperationError::WrongState(format!(
                "host `{host}` is a master candidate, and could sign itself another certificate; \
                 first take it out of the first three hosts of cb.yaml, and shut it out of the database"
            )));
        }
    }
    if hosts.is_empty() {
        return Err(OperationError::not_found(
            "none of these hosts has a certificate or an invitation; `csadmin certificates` lists those that do",
        ));
    }
    Ok(hosts)
}

/// Lists certificates and invitations. After a renewal a host has two certificates, of which the newer
/// is listed, unless the host's agent has yet to report that it has saved the newer.
pub(crate) async fn list_certificates(
    app: &App,
    caller: Peer,
) -> Result<v1::ListCertificatesReply> {
    let hub = app.hub.clone();
    app.read_as(caller, move |view, client| {
        client.must_be_administrator(view)?;
        let all = view.read_store(|store| store.certificates())?;
        // The store lists a host's certificates oldest first, so the last to be inserted is the newest.
        let mut newest = BTreeMap::new();
        for certificate in &all {
            let is_saved = match (certificate.standing, hub.standing(&certificate.host)) {
                (CertificateKind::Host(validity), Some(CertificateKind::Host(in_use))) => {
                    validity.issued <= in_use.issued
                }
                _ => true,
            };
            if is_saved {
                newest.insert((&certificate.host, certificate.standing.name()), certificate);
            }
        }
        let certificates =
            newest.values().map(|certificate| certificate_info(view, certificate)).collect();
        Ok(v1::ListCertificatesReply { certificates })
    })
    .await
}

pub(super) fn certificate_info(view: &View, certificate: &Certificate) -> v1::CertificateInfo {
    let Certificate { fingerprint, host, standing } = certificate;
    let status = if has_expired(view, *standing) {
        "expired"
    } else if is_due_for_renewal(view, *standing) {
        "due"
    } else {
        "ok"
    };
    v1::CertificateInfo {
        host: host.to_string(),
        kind: standing.name().into(),
        status: status.into(),
        fingerprint: fingerprint.clone(),
        issue_time: standing.validity().map(|validity| validity.issued.as_secs_f64()),
        expiry_time: standing.validity().map(|validity| validity.expires.as_secs_f64()),
    }
}
