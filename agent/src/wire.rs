//! Frames the messages between an agent and its supervisor.
//!
//! Each message is its length, in four little-endian bytes, followed by its protobuf encoding.

use prost::Message;

pub(crate) fn encode(message: &impl Message, out: &mut impl Extend<u8>) {
    let bytes = message.encode_to_vec();
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend(bytes);
}

/// Removes the complete messages from the front of `buffer`, and returns them. A message that
/// cannot be decoded is skipped.
pub(crate) fn decode<M: Message + Default>(buffer: &mut Vec<u8>) -> Vec<M> {
    let mut messages = Vec::new();
    let mut rest = &buffer[..];
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((bytes, tail)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        if let Ok(message) = M::decode(bytes) {
            messages.push(message);
        }
        rest = tail;
    }
    buffer.drain(..buffer.len() - rest.len());
    messages
}
