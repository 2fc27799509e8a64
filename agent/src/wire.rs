//! Messages between an agent and its supervisor: each is its length in four bytes, then its protobuf.

use prost::Message;

pub(crate) fn encode(message: &impl Message, out: &mut impl Extend<u8>) {
    let bytes = message.encode_to_vec();
    out.extend((bytes.len() as u32).to_le_bytes());
    out.extend(bytes);
}

/// Takes the whole messages out of what has been read. One that cannot be decoded is skipped.
pub(crate) fn decode<M: Message + Default>(read: &mut Vec<u8>) -> Vec<M> {
    let (mut messages, mut rest) = (Vec::new(), &read[..]);
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((bytes, tail)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        messages.extend(M::decode(bytes));
        rest = tail;
    }
    read.drain(..read.len() - rest.len());
    messages
}
