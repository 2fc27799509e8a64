//! Implements the message `SubmitRequest` by hand, so that decoding can stop at the limit on jobs.
//!
//! An empty job is two bytes on the wire and hundreds in memory. Generated code would turn a request
//! of 64 MB into tens of gigabytes before anything could count its jobs.

use prost::{
    DecodeError, Message,
    bytes::{Buf, BufMut},
    encoding::{DecodeContext, WireType, message, skip_field},
};

use crate::{MAX_JOBS_PER_REQUEST, v1::NewJob};

/// The number of the field `jobs` in jobs.proto.
const JOBS: u32 = 1;

/// Jobs to submit.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SubmitRequest {
    /// Decoding keeps at most one more than [`MAX_JOBS_PER_REQUEST`], which is enough to refuse the request.
    pub jobs: Vec<NewJob>,
}

impl Message for SubmitRequest {
    fn encode_raw(&self, buffer: &mut impl BufMut) {
        message::encode_repeated(JOBS, &self.jobs, buffer);
    }

    fn merge_field(
        &mut self,
        field: u32,
        wire_type: WireType,
        buffer: &mut impl Buf,
        context: DecodeContext,
    ) -> Result<(), DecodeError> {
        if field == JOBS && self.jobs.len() <= MAX_JOBS_PER_REQUEST {
            message::merge_repeated(wire_type, &mut self.jobs, buffer, context)
        } else {
            skip_field(wire_type, field, buffer, context)
        }
    }

    fn encoded_len(&self) -> usize {
        message::encoded_len_repeated(JOBS, &self.jobs)
    }

    fn clear(&mut self) {
        self.jobs.clear();
    }
}

#[test]
fn jobs_past_the_limit_take_no_memory() {
    let one = SubmitRequest { jobs: vec![NewJob { held: true, ..Default::default() }] };
    assert_eq!(SubmitRequest::decode(&*one.encode_to_vec()), Ok(one.clone()));
    let many = SubmitRequest::decode(&*one.encode_to_vec().repeat(100_000)).unwrap();
    assert_eq!(many.jobs.len(), MAX_JOBS_PER_REQUEST + 1);
}
