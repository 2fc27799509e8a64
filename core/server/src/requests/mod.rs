//! Users' requests, from their messages to the engine and back.

mod accounts;
mod budget;
mod cluster;
mod control;
mod dependency;
mod description;
mod filter;
mod job_info;
mod jobs;
mod lookups;
mod names;
mod options;
mod submit;
mod user_names;

use capstan_api::{
    peer::{Peer, is_operator},
    v1::{self, refusal::Kind},
};
use capstan_config::HostSet;
use capstan_engine::{Caller, RequestError};
use capstan_model::{Name, Owner};
use capstan_store::Certificate;
pub(crate) use names::JobNames;
use nix::unistd::{User, geteuid};
pub(crate) use submit::prepare;
use tonic::{Code, Status};
pub(crate) use user_names::UserNames;

use crate::{Mode, controller::Controller};

/// A caller, and the host that they call from.
#[derive(Clone)]
pub(crate) struct Client {
    pub(crate) caller: Caller,
    host: Name,
    /// That host's, unless it is this one.
    pub(crate) certificate: Option<Certificate>,
}

impl Client {
    /// Whether the kernel of this machine named them, rather than another host.
    pub(crate) fn is_local(&self) -> bool {
        self.certificate.is_none()
    }
}

/// The user of this name, with no ids if the system does not know them. It may wait on a directory server.
pub(crate) fn user_named(name: &str) -> Option<Owner> {
    let name = Some(name).filter(|name| !["", "all"].contains(name))?;
    let ids =
        User::from_name(name).ok().flatten().map(|user| (user.uid.as_raw(), user.gid.as_raw()));
    let (uid, gid) = ids.unwrap_or((u32::MAX, u32::MAX));
    Some(Owner { name: name.into(), uid, gid })
}

pub(crate) fn refused(refusal: RequestError) -> Status {
    let message = refusal.to_string();
    match refusal {
        RequestError::NotFound(_) | RequestError::NoSuchJob(_) => Status::not_found(message),
        RequestError::Denied(_) => Status::permission_denied(message),
        RequestError::Invalid(_) => Status::invalid_argument(message),
        RequestError::OfJob { cause, .. } => Status::new(refused(*cause).code(), message),
    }
}

/// The same for one job among several.
fn refusal(status: Status) -> v1::Refusal {
    let kind = match status.code() {
        Code::NotFound => Kind::NotFound,
        Code::PermissionDenied => Kind::Denied,
        Code::FailedPrecondition => Kind::Finished,
        Code::InvalidArgument => Kind::Invalid,
        _ => Kind::Unspecified,
    };
    v1::Refusal { kind: kind.into(), message: status.message().into(), ..Default::default() }
}

fn invalid(why: impl ToString) -> Status {
    Status::invalid_argument(why.to_string())
}

impl Controller {
    pub(crate) fn identify(&mut self, peer: Peer) -> Result<Client, Status> {
        let (mut user, certificate) = match peer {
            Peer::Local(user) => (user, None),
            Peer::Remote { fingerprint, user } => {
                let certificate = self.honoured(&fingerprint)?;
                let nameless = || Status::unauthenticated("the host named no user");
                (user.ok_or_else(nameless)?, Some(certificate))
            }
        };
        self.user_names.restore(&mut user, &self.engine, self.now);
        let host = certificate.as_ref().map_or(&self.host, |it| &it.host).clone();
        let started_cluster =
            certificate.is_none() && self.mode == Mode::Up && user.uid == geteuid().as_raw();
        Ok(Client {
            caller: Caller { is_operator: is_operator(user.uid), started_cluster, user },
            host,
            certificate,
        })
    }

    /// The hosts of a list of hosts, ranges and groups.
    pub(crate) fn hosts_named(&self, words: &[String]) -> Result<HostSet, Status> {
        if words.iter().map(String::len).sum::<usize>() > options::MAX_LIST_BYTES {
            return Err(invalid(format!(
                "the list of hosts is over {} bytes long",
                options::MAX_LIST_BYTES
            )));
        }
        let words: Vec<_> =
            words.iter().flat_map(|word| capstan_model::names::split_list(word)).collect();
        self.engine.config().host_set(&words).map_err(Status::not_found)
    }
}

fn known_signal(number: i32) -> Result<i32, Status> {
    /// The highest real-time signal of Linux.
    const LAST: i32 = 64;
    (1..=LAST)
        .contains(&number)
        .then_some(number)
        .ok_or_else(|| invalid(format!("there is no signal {number}")))
}
