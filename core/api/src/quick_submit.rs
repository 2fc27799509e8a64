//! Makes one `Submit` call with a single write, and no async runtime.
//!
//! Setting up a runtime and the gRPC library would take a quarter of a `csub`'s time. This module
//! speaks just enough HTTP/2 (RFC 9113) to send a small request and to recognise a successful reply.
//! It leaves every other outcome to the library: the caller sends the request again with the same
//! id, so the controller carries it out only once.

use std::{
    io::{BufReader, Read, Write},
    os::unix::net::UnixStream,
};

use prost::Message;

use crate::{retry::REQUEST_ID, v1};

/// The largest request or reply. A larger one would need flow control, whose first window is 65,535 bytes.
pub const MAX_BYTES: usize = 60_000;

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const MAX_FRAME_BYTES: usize = 16_384;
/// The stream of frames that concern the whole connection.
const CONNECTION: u32 = 0;
/// The stream of the call.
const CALL: u32 = 1;

// The types of frames.
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;

// The flags of frames.
const END_STREAM: u8 = 1;
const END_HEADERS: u8 = 4;

/// Sends a request of at most [`MAX_BYTES`] on a new connection, and blocks until it is answered.
/// `None` means that the request may or may not have been carried out.
pub fn submit(
    mut connection: UnixStream,
    request: &v1::SubmitRequest,
    request_id: &str,
) -> Option<v1::SubmitReply> {
    connection.write_all(&request_frames(request, request_id)).ok()?;
    let body = read_body(connection)?;
    // A gRPC message begins with a flag for compression, and its length.
    let ([0, length @ ..], reply) = body.split_first_chunk::<5>()? else { return None };
    if u32::from_be_bytes(*length) as usize != reply.len() {
        return None;
    }
    v1::SubmitReply::decode(reply).ok()
}

fn put_frame(out: &mut Vec<u8>, kind: u8, flags: u8, stream: u32, payload: &[u8]) {
    out.extend(&(payload.len() as u32).to_be_bytes()[1..]);
    out.extend([kind, flags]);
    out.extend(stream.to_be_bytes());
    out.extend(payload);
}

fn request_frames(request: &v1::SubmitRequest, request_id: &str) -> Vec<u8> {
    let mut headers = Vec::new();
    for (name, value) in [
        (":method", "POST"),
        (":scheme", "http"),
        (":authority", "capstan"),
        (":path", "/capstan.v1.Scheduler/Submit"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
        (REQUEST_ID, request_id),
    ] {
        // In HPACK (RFC 7541), 0 begins a literal field, and a length below 127 is one byte.
        headers.push(0);
        for text in [name, value] {
            headers.push(text.len() as u8);
            headers.extend(text.as_bytes());
        }
    }
    let message = request.encode_to_vec();
    let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();

    let mut frames = PREFACE.to_vec();
    put_frame(&mut frames, SETTINGS, 0, CONNECTION, &[]);
    put_frame(&mut frames, HEADERS, END_HEADERS, CALL, &headers);
    let mut chunks = body.chunks(MAX_FRAME_BYTES).peekable();
    while let Some(chunk) = chunks.next() {
        let flags = if chunks.peek().is_none() { END_STREAM } else { 0 };
        put_frame(&mut frames, DATA, flags, CALL, chunk);
    }
    frames
}

/// Reads the body of the reply. Its headers are skipped, since a call that fails has no body.
fn read_body(connection: UnixStream) -> Option<Vec<u8>> {
    let mut connection = BufReader::new(connection);
    let mut body = Vec::new();
    while body.len() <= MAX_BYTES {
        let mut header = [0; 9];
        connection.read_exact(&mut header).ok()?;
        let [high, middle, low, kind, flags, ..] = header;
        let mut payload = vec![0; u32::from_be_bytes([0, high, middle, low]) as usize];
        connection.read_exact(&mut payload).ok()?;
        match kind {
            DATA => body.extend(payload),
            HEADERS if flags & END_STREAM != 0 => return Some(body),
            HEADERS | SETTINGS | WINDOW_UPDATE => {}
            _ => return None,
        }
    }
    None
}
