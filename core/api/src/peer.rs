//! Finds out who is at the other end of a request. The answer comes from the kernel or a certificate,
//! and never from the request's message.

use std::{
    collections::BTreeMap,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use capstan_model::{Name, Owner};
use nix::{
    errno::Errno,
    unistd::{Uid, User, getegid, geteuid},
};
use tonic::{
    Request, Status,
    metadata::{BinaryMetadataValue, MetadataMap},
    transport::server::UdsConnectInfo,
};

/// The header in which an agent names the user whose call it relays: `uid:gid:name`.
const VOUCHER: &str = "capstan-caller-bin";
/// How long a name that was found is used without another look-up.
const NAME_CACHE_TIME: Duration = Duration::from_secs(5);
/// For this long after a user or group was last found, its absence is taken for an outage of the
/// directory service, which NSS often reports as "not found".
pub const REMEMBERED_FOR: Duration = Duration::from_secs(24 * 3600);

/// The other end of a connection.
#[derive(Debug, Clone)]
pub enum Peer {
    /// A process on this machine, as the kernel names it.
    Local(Owner),
    /// The holder of a certificate that the cluster's authority signed.
    Remote {
        /// The certificate's fingerprint, under which the store says what the certificate is good for.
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
                Some(process) => Ok(Self::Local(user(process.uid(), process.gid()).await?)),
                None => remote.ok_or_else(|| Status::unauthenticated("the caller is unknown")),
            }
        }
    }
}

/// Whether a uid is root or this process's own account. Either could change the daemon's files anyway.
pub fn is_operator(uid: u32) -> bool {
    uid == 0 || uid == geteuid().as_raw()
}

/// The uid that a request is counted against. A uid that another host vouches for has not been
/// verified at this point.
pub(crate) fn uid_of<T>(request: &tonic::codegen::http::Request<T>) -> Option<u32> {
    match request.extensions().get::<UdsConnectInfo>() {
        Some(socket) => socket.peer_cred.map(|process| process.uid()),
        None => vouched(&MetadataMap::from_headers(request.headers().clone())).map(|user| user.uid),
    }
}

/// The result of an NSS look-up, without the errors that mean only "not found". A system gives those
/// errors for ever if it has no `/etc/passwd`, or lists a service that it does not run.
pub fn absent_if_not_found<T>(found: nix::Result<Option<T>>) -> nix::Result<Option<T>> {
    match found {
        Err(Errno::ENOENT | Errno::ESRCH) => Ok(None),
        found => found,
    }
}

/// The user with these ids, named by their uid if they have no account.
///
/// Limits go by name, so while the directory service is away the result is `Unavailable`, and a
/// command waits. An operator is let through, to be able to work during the outage.
pub async fn user(uid: u32, gid: u32) -> Result<Owner, Status> {
    match name_of(uid).await {
        Ok(name) => Ok(Owner { name, uid, gid }),
        Err(outage) if is_operator(uid) => Ok(Owner { name: outage.stand_in, uid, gid }),
        Err(outage) => Err(Status::unavailable(format!(
            "host {} cannot look up your name (uid {uid}): {}; try again when its directory service is back",
            crate::host_name(),
            outage.why
        ))),
    }
}

/// The account that this process runs as.
pub async fn own_user() -> Owner {
    let (uid, gid) = (geteuid().as_raw(), getegid().as_raw());
    Owner { name: name_of(uid).await.unwrap_or_else(|outage| outage.stand_in), uid, gid }
}

/// Why the look-up of a name cannot be trusted.
struct Outage {
    why: String,
    /// The name that the uid last had, or else its digits.
    stand_in: Name,
}

/// The name of a uid. A look-up may wait on a directory server, so a name that is found is cached.
async fn name_of(uid: u32) -> Result<Name, Outage> {
    static NAMES: Mutex<BTreeMap<u32, (Instant, Name)>> = Mutex::new(BTreeMap::new());
    let names = || NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    let earlier = match names().get(&uid) {
        Some((found, name)) if found.elapsed() < NAME_CACHE_TIME => return Ok(name.clone()),
        Some((found, name)) if found.elapsed() < REMEMBERED_FOR => Some(name.clone()),
        _ => None,
    };
    let found = tokio::task::spawn_blocking(move || User::from_uid(Uid::from_raw(uid))).await;
    let digits = || Name::from(uid.to_string());
    match (absent_if_not_found(found.unwrap_or(Err(Errno::ECANCELED))), earlier) {
        (Ok(Some(user)), _) => {
            let name = Name::from(user.name);
            names().insert(uid, (Instant::now(), name.clone()));
            Ok(name)
        }
        (Ok(None), None) => Ok(digits()),
        (Ok(None), Some(name)) => {
            Err(Outage { why: format!("it was `{name}`, and is now unknown"), stand_in: name })
        }
        (Err(errno), earlier) => {
            Err(Outage { why: errno.desc().into(), stand_in: earlier.unwrap_or_else(digits) })
        }
    }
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
