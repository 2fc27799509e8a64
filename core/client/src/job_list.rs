//! This module keeps a listing of jobs while a command prints it.
//!
//! A command takes in a whole listing before it prints, because the controller does not wait for a
//! pager or a slow pipe, and because a table's widths depend on every row. All but the first few
//! megabytes go to a temporary file.

use std::{cell::Cell, collections::BTreeMap, fs::File, io, os::unix::fs::FileExt, slice, vec};

use anyhow::{Context, Result};
use capstan_api::v1::{JobInfo, ListJobsReply};
use prost::Message;

const MAX_BYTES_IN_MEMORY: usize = 4 << 20;
/// The jobs that have come are encoded once they would take this many bytes.
const PART_BYTES: usize = 256 << 10;

/// Some jobs, encoded as a reply.
enum Part {
    InMemory(Vec<u8>),
    InFile { offset: u64, bytes: usize },
}

/// Makes a [`JobList`] that is ordered by keys of type `K`, and then by the order of arrival.
pub struct JobListBuilder<K> {
    unencoded: BTreeMap<K, Vec<JobInfo>>,
    unencoded_bytes: usize,
    parts: BTreeMap<K, Vec<Part>>,
    /// The size of all parts, wherever they are.
    bytes: usize,
    file: Option<File>,
    file_bytes: u64,
}

impl<K> Default for JobListBuilder<K> {
    fn default() -> Self {
        Self {
            unencoded: BTreeMap::new(),
            unencoded_bytes: 0,
            parts: BTreeMap::new(),
            bytes: 0,
            file: None,
            file_bytes: 0,
        }
    }
}

impl<K: Ord> JobListBuilder<K> {
    /// Adds a job after the others that have this key.
    pub fn push(&mut self, key: K, job: JobInfo) {
        self.unencoded_bytes += job.encoded_len();
        self.unencoded.entry(key).or_default().push(job);
        if self.unencoded_bytes >= PART_BYTES {
            self.encode();
        }
    }

    fn encode(&mut self) {
        self.unencoded_bytes = 0;
        for (key, jobs) in std::mem::take(&mut self.unencoded) {
            let encoded = ListJobsReply { jobs, ..Default::default() }.encode_to_vec();
            self.bytes += encoded.len();
            let written =
                if self.bytes > MAX_BYTES_IN_MEMORY { self.write(&encoded).ok() } else { None };
            // With no room for a temporary file, the listing is still better printed than refused.
            self.parts.entry(key).or_default().push(written.unwrap_or(Part::InMemory(encoded)));
        }
    }

    fn write(&mut self, encoded: &[u8]) -> io::Result<Part> {
        let file = match &self.file {
            Some(file) => file,
            None => self.file.insert(tempfile::tempfile()?),
        };
        let offset = self.file_bytes;
        file.write_all_at(encoded, offset)?;
        self.file_bytes += encoded.len() as u64;
        Ok(Part::InFile { offset, bytes: encoded.len() })
    }

    /// Ends the list. `not_found` has the selectors that found nothing.
    pub fn finish(mut self, not_found: Vec<String>) -> JobList {
        self.encode();
        let parts = self.parts.into_values().flatten().collect();
        JobList { not_found, parts, file: self.file, failure: Cell::new(None) }
    }
}

/// A listing of any length, which can be gone through several times.
pub struct JobList {
    /// The selectors that found nothing.
    pub not_found: Vec<String>,
    parts: Vec<Part>,
    file: Option<File>,
    /// The error that cut an iteration short.
    failure: Cell<Option<io::Error>>,
}

impl JobList {
    /// Whether the listing has no job.
    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    /// Gives the jobs to `work`, and fails afterwards if they could not all be read back.
    pub fn read<T>(&self, work: impl FnOnce(ListedJobs<'_>) -> Result<T>) -> Result<T> {
        let result =
            work(ListedJobs { list: self, parts: self.parts.iter(), jobs: Vec::new().into_iter() });
        match self.failure.take() {
            Some(error) => Err(error).context("the listing's temporary file cannot be read"),
            None => result,
        }
    }

    fn decode(&self, part: &Part) -> io::Result<Vec<JobInfo>> {
        let reply = match *part {
            Part::InMemory(ref encoded) => ListJobsReply::decode(&encoded[..]),
            Part::InFile { offset, bytes } => {
                let mut encoded = vec![0; bytes];
                self.file
                    .as_ref()
                    .ok_or(io::ErrorKind::NotFound)?
                    .read_exact_at(&mut encoded, offset)?;
                ListJobsReply::decode(&encoded[..])
            }
        };
        Ok(reply.map_err(io::Error::other)?.jobs)
    }
}

/// The jobs of a [`JobList`]. A clone goes through the same jobs again.
#[derive(Clone)]
pub struct ListedJobs<'a> {
    list: &'a JobList,
    parts: slice::Iter<'a, Part>,
    jobs: vec::IntoIter<JobInfo>,
}

impl Iterator for ListedJobs<'_> {
    type Item = JobInfo;

    fn next(&mut self) -> Option<JobInfo> {
        if self.jobs.len() == 0 {
            match self.list.decode(self.parts.next()?) {
                Ok(jobs) => self.jobs = jobs.into_iter(),
                Err(error) => self.list.failure.set(Some(error)),
            }
        }
        self.jobs.next()
    }
}
