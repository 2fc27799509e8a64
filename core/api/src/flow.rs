//! Sets HTTP/2 flow control so that no stream can hold up another.
//!
//! Bytes that a stream's reader has not taken count against that stream's window and against the
//! window of its whole connection. With the usual sizes, one stopped reader uses up both. Here a
//! stream's window is small and a connection's is as large as it can be, so that it takes 8,000
//! stopped readers on one connection to fill it.

use tonic::transport::{Endpoint, Server};

const STREAM_WINDOW_BYTES: u32 = 256 << 10;
const CONNECTION_WINDOW_BYTES: u32 = (1 << 31) - 1;

/// A server with these windows.
pub fn server() -> Server {
    Server::builder()
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
}

/// Gives these windows to a client.
pub(crate) fn client(endpoint: Endpoint) -> Endpoint {
    endpoint
        .initial_stream_window_size(STREAM_WINDOW_BYTES)
        .initial_connection_window_size(CONNECTION_WINDOW_BYTES)
}
