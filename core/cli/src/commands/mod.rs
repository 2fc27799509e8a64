//! This module implements every command but Slurm's, which are in the `capstan-slurm` crate. Each
//! command is a type that clap fills in, with a `run` method. No command looks up the registry:
//! `dispatch` passes in what a command needs to know about the others.

pub(crate) mod admin;
pub(crate) mod control;
pub(crate) mod daemon;
pub(crate) mod doctor;
pub(crate) mod generate;
pub(crate) mod launch;
pub(crate) mod listing;
pub(crate) mod lsf;
pub(crate) mod policy;
pub(crate) mod sim;
pub(crate) mod submit;
pub(crate) mod top;
pub(crate) mod view;
