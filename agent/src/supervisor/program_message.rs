//! Encodes a program for a launcher's child. Both ends are the same executable, so the encoding may
//! change freely.

use std::{os::unix::ffi::OsStrExt, path::PathBuf};

use capstan_api::v1;
use prost::Message;

use super::program::{Owner, Program, path};

#[derive(Message)]
struct ProgramMessage {
    #[prost(message, required, tag = 1)]
    owner: Owner,
    #[prost(bool, tag = 2)]
    is_interactive: bool,
    #[prost(uint64, tag = 3)]
    task: u64,
    #[prost(bool, tag = 4)]
    has_memory_limit: bool,
    #[prost(bytes = "vec", repeated, tag = 5)]
    variables: Vec<Vec<u8>>,
    #[prost(message, required, tag = 6)]
    payload: v1::Payload,
    #[prost(bytes = "vec", tag = 7)]
    script: Vec<u8>,
    #[prost(bytes = "vec", repeated, tag = 8)]
    cgroup_files: Vec<Vec<u8>>,
}

/// Encodes all of a program but its streams.
pub(super) fn encode(program: &Program) -> Vec<u8> {
    let bytes = |path: &PathBuf| path.as_os_str().as_bytes().to_vec();
    let message = ProgramMessage {
        owner: program.owner.clone(),
        is_interactive: program.is_interactive,
        task: program.task,
        has_memory_limit: program.has_memory_limit,
        variables: program.variables.clone(),
        payload: program.payload.clone().into(),
        script: bytes(&program.script),
        cgroup_files: program.cgroup_files.iter().map(bytes).collect(),
    };
    message.encode_to_vec()
}

pub(super) fn decode(bytes: &[u8]) -> Option<Program> {
    let message = ProgramMessage::decode(bytes).ok()?;
    Some(Program {
        owner: message.owner,
        is_interactive: message.is_interactive,
        task: message.task,
        has_memory_limit: message.has_memory_limit,
        variables: message.variables,
        payload: message.payload.try_into().ok()?,
        script: path(&message.script).into(),
        cgroup_files: message.cgroup_files.iter().map(|file| path(file).into()).collect(),
        streams: None,
    })
}
