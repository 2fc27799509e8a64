//! Sends an answer in small pieces while holding its request's turn, and shortens long errors.

use std::{
    pin::Pin,
    task::{Context, Poll, ready},
};

use http_body::Frame;
use prost::bytes::Bytes;
use tokio::sync::OwnedSemaphorePermit;
use tonic::{Status, body::Body, codegen::http};

use super::Permit;

/// The transport takes a whole piece whenever it has any room, so pieces are kept small.
const PIECE_BYTES: usize = 64 << 10;
/// An error travels in a header, at up to three times this size. Some clients break the connection at 8 KB.
const MAX_ERROR_BYTES: usize = 2000;

/// The body of an answer. The request keeps its turn until the caller has read the whole body, so that
/// answers which nobody reads cannot pile up.
pub(super) struct Answer {
    body: Body,
    unsent: Bytes,
    _permit: Permit,
    _turn: Option<OwnedSemaphorePermit>,
}

impl Answer {
    pub(super) fn new(body: Body, permit: Permit, turn: Option<OwnedSemaphorePermit>) -> Self {
        Self { body, unsent: Bytes::new(), _permit: permit, _turn: turn }
    }
}

impl http_body::Body for Answer {
    type Data = Bytes;
    type Error = Status;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Status>>> {
        if self.unsent.is_empty() {
            let Some(frame) = ready!(Pin::new(&mut self.body).poll_frame(context)?) else {
                return Poll::Ready(None);
            };
            match frame.into_data() {
                Ok(data) => self.unsent = data,
                Err(trailers) => return Poll::Ready(Some(Ok(trailers))),
            }
        }
        let length = self.unsent.len().min(PIECE_BYTES);
        Poll::Ready(Some(Ok(Frame::data(self.unsent.split_to(length)))))
    }

    fn is_end_stream(&self) -> bool {
        self.unsent.is_empty() && self.body.is_end_stream()
    }
}

/// Cuts the middle out of an error that quotes a long argument. The start and the end give the cause.
pub(super) fn with_short_error(response: http::Response<Body>) -> http::Response<Body> {
    let is_long = |message: &http::HeaderValue| message.len() > MAX_ERROR_BYTES;
    if !response.headers().get(Status::GRPC_MESSAGE).is_some_and(is_long) {
        return response;
    }
    let Some(status) = Status::from_header_map(response.headers()) else { return response };
    let text = status.message();
    if text.len() <= MAX_ERROR_BYTES {
        return response;
    }
    let start = &text[..text.floor_char_boundary(MAX_ERROR_BYTES / 4)];
    let end = &text[text.ceil_char_boundary(text.len() - MAX_ERROR_BYTES / 4)..];
    Status::new(status.code(), format!("{start}...{end}")).into_http()
}
