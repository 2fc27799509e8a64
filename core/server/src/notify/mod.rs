//! Tells users that their jobs have ended: by mail, and by waking the commands that wait for the jobs.

mod mail;
mod waiters;

pub(crate) use mail::Mailer;
pub(crate) use waiters::JobWaiters;
