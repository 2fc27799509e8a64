//! Who is at the other end of a request. It never comes from a message.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use capstan_model::{Name, Owner};
use nix::unistd::{Uid, User};
use tonic::{
    Request, Status,
    metadata::{BinaryMetadataValue, MetadataMap},
    transport::server::UdsConnectInfo,
};

/// The header in which an agent names the user whose call it relays: `uid:gid:name`.
const VOUCHER: &str = "capstan-caller-bin";
const NAMES_KEPT: Duration = Duration::from_secs(5);

/// The other end of a connection.
#[derive(Debug, Clone)]
pub enum Peer {
    /// A process on this machine, as the kernel names it.
    Local(Owner),
    /// The holder of a certificate that the cluster's authority signed.
    Remote {
        /// The certificate's, by which the controller knows what it is good for.
        fingerprint: String,
        /// The user whom the holder vouches for.
        user: Option<Owner>,
    },
}

impl Peer {
    /// The peer of a request.
    pub fn of<T>(request: &Request<T>) -> impl Future<Output = Result<Self, Status>> + use<T> {
        let local =
            request.extensions().get::<UdsConnectInfo>().and_then(|socket| socket.peer_cred);
        let fingerprint =
            request.peer_certs().and_then(|chain| Some(crate::tls::fingerprint(chain.first()?)));
        let remote = fingerprint
            .map(|fingerprint| Self::Remote { fingerprint, user: vouched(request.metadata()) });
        async move {
            match local {
                Some(process) => Ok(Self::Local(user(process.uid(), process.gid()).await)),
                None => remote.ok_or_else(|| Status::unauthenticated("the caller is unknown")),
            }
        }
    }
}

/// Whether this is root or this process's own account, either of which could change its files.
pub fn is_operator(uid: u32) -> bool {
    uid == 0 || uid == nix::unistd::geteuid().as_raw()
}

/// Whom a request is counted against. One that the kernel does not name is not yet known to be genuine.
pub(crate) fn uid_of<T>(request: &tonic::codegen::http::Request<T>) -> Option<u32> {
    match request.extensions().get::<UdsConnectInfo>() {
        Some(socket) => socket.peer_cred.map(|process| process.uid()),
        None => vouched(&MetadataMap::from_headers(request.headers().clone())).map(|user| user.uid),
    }
}

/// The user with these ids. Looking up a name may wait on a directory server, so one that is found is kept for a while.
pub async fn user(uid: u32, gid: u32) -> Owner {
    static NAMES: Mutex<BTreeMap<u32, (Instant, Name)>> = Mutex::new(BTreeMap::new());
    let names = || NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some((_, name)) = names().get(&uid).filter(|(found, _)| found.elapsed() < NAMES_KEPT) {
        return Owner { name: name.clone(), uid, gid };
    }
    let found = tokio::task::spawn_blocking(move || User::from_uid(Uid::from_raw(uid))).await;
    let name = found.ok().and_then(Result::ok).flatten().map(|user| Name::from(user.name));
    names().extend(name.clone().map(|name| (uid, (Instant::now(), name))));
    Owner { name: name.unwrap_or_else(|| uid.to_string().into()), uid, gid }
}

/// Names the caller of a relayed request, in place of anything that the caller said.
pub fn vouch(metadata: &mut MetadataMap, Owner { name, uid, gid }: &Owner) {
    metadata.insert_bin(
        VOUCHER,
        BinaryMetadataValue::from_bytes(format!("{uid}:{gid}:{name}").as_bytes()),
    );
}

fn vouched(metadata: &MetadataMap) -> Option<Owner> {
    let voucher = metadata.get_bin(VOUCHER)?.to_bytes().ok()?;
    let mut parts = str::from_utf8(&voucher).ok()?.splitn(3, ':');
    Some(Owner {
        uid: parts.next()?.parse().ok()?,
        gid: parts.next()?.parse().ok()?,
        name: parts.next()?.into(),
    })
}
