//! Reads a trace in the Standard Workload Format of the Parallel Workloads Archive.
//!
//! Each line of a trace is a job of 18 numbers, in which -1 means unknown. A comment begins with
//! `;`, and the header consists of comments such as `; MaxProcs: 100`.

use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read},
    time::Duration,
};

use capstan_model::{
    JobSpec, Name, Owner, Request, Timestamp,
    text::{self, Mistakes, Place},
};
use flate2::bufread::MultiGzDecoder;

use crate::{Arrival, Error};

const FIELDS: usize = 18;
const MAX_LINE_BYTES: usize = 1 << 16;
/// The largest value of a field. No real trace comes near it, and sums of such times cannot overflow.
const MAX_VALUE: f64 = 1e12;
/// The start time of a trace whose header gives none: 2001-09-09.
const DEFAULT_START_S: f64 = 1e9;
const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];

/// A whole trace.
pub struct Trace {
    /// The machine's number of processors, if the header gives it.
    pub slots: Option<u32>,
    /// The time from which the jobs' submit times count, in seconds since 1970.
    start_s: f64,
    /// The jobs, in order of submission.
    jobs: Vec<TraceJob>,
}

impl Trace {
    /// Reads a trace as plain text or gzip. The error names every line that is not a valid job.
    pub fn read(source: impl Read) -> Result<Self, Error> {
        let mut source = BufReader::new(source);
        if source.fill_buf()?.starts_with(GZIP_MAGIC) {
            Self::read_text(BufReader::new(MultiGzDecoder::new(source)))
        } else {
            Self::read_text(source)
        }
    }

    /// Reads a chunk at a time, so that a file without line ends cannot fill the memory. A chunk is
    /// normally a line, but is many lines where lines end in CR alone.
    fn read_text(mut source: impl BufRead) -> Result<Self, Error> {
        let mut trace = Self { slots: None, start_s: DEFAULT_START_S, jobs: Vec::new() };
        let mut buffer = Vec::new();
        let mut place = Place::default();
        let mut mistakes = Mistakes::default();
        while !mistakes.is_full() {
            let space_left = MAX_LINE_BYTES - buffer.len();
            source.by_ref().take(space_left as u64).read_until(b'\n', &mut buffer)?;
            if buffer.is_empty() {
                break;
            }
            let chunk = take_whole_lines(&mut buffer);
            let Some(chunk) = mistakes.check(&place.at(place.line + 1), chunk) else { break };
            for line in chunk.lines() {
                place.line += 1;
                mistakes.check(&place, trace.read_line(line));
            }
        }
        mistakes.into_result()?;
        trace.jobs.sort_by(|a, b| a.submit_s.total_cmp(&b.submit_s));
        Ok(trace)
    }

    fn read_line(&mut self, line: &str) -> Result<(), String> {
        let (fields, comment) = line.split_once([';', '#']).unwrap_or((line, ""));
        if !unquote(fields).is_empty() {
            self.jobs.push(TraceJob::parse(fields)?);
        } else if let Some((key, value)) = comment.split_once(':') {
            self.read_header(unquote(key), unquote(value));
        }
        Ok(())
    }

    fn read_header(&mut self, key: &str, value: &str) {
        let Ok(value @ 1..) = value.parse::<u32>() else { return };
        match key.to_ascii_lowercase().as_str() {
            "maxprocs" => self.slots = Some(value),
            "maxnodes" => self.slots = self.slots.or(Some(value)),
            "unixstarttime" => self.start_s = value.into(),
            _ => {}
        }
    }

    /// Converts the trace's jobs for a machine with `machine_slots` slots. Returns the arrivals in
    /// order of time, and the number of jobs that were dropped for each defect.
    ///
    /// `queues` gives names to some of the trace's queue numbers. User 7 becomes the user `u7`, and
    /// group 7 becomes the project `g7`.
    pub fn arrivals(
        &self,
        machine_slots: u64,
        queues: &BTreeMap<i64, Name>,
    ) -> (Vec<Arrival>, BTreeMap<&'static str, u64>) {
        let mut arrivals = Vec::new();
        let mut dropped = BTreeMap::new();
        for job in &self.jobs {
            match job.defect(machine_slots) {
                Some(defect) => *dropped.entry(defect).or_default() += 1,
                None => arrivals.push(job.to_arrival(self.start_s, queues)),
            }
        }
        (arrivals, dropped)
    }
}

/// Removes text from the buffer and decodes it. A full buffer may end in the middle of a line, and
/// that part of a line is left for the next read to complete.
fn take_whole_lines(buffer: &mut Vec<u8>) -> Result<String, String> {
    let decode = |bytes: &[u8]| text::decode(bytes).map_err(|why| why.to_string());
    let length = if buffer.len() < MAX_LINE_BYTES {
        buffer.len()
    } else if let Some(last_line_end) = buffer.iter().rposition(|byte| b"\r\n".contains(byte)) {
        last_line_end + 1
    } else {
        // If the file is not text at all, that is the more helpful thing to say.
        decode(buffer)?;
        return Err("it is too long for a job".into());
    };
    decode(buffer.drain(..length).as_slice())
}

/// Trims the spaces, quotes and commas that a spreadsheet puts around a value.
fn unquote(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"',".contains(c))
}

/// The fields of a job that the simulator uses.
struct TraceJob {
    submit_s: f64,
    run_s: f64,
    slots: f64,
    limit_s: f64,
    user: i64,
    group: i64,
    queue: i64,
}

impl TraceJob {
    fn parse(text: &str) -> Result<Self, String> {
        if text::is_garbled(text) {
            return Err(text::NOT_UTF8.into());
        }
        // A few commas could be decimal commas, so commas are separators only if there are enough
        // of them to separate all the fields.
        let words: Vec<_> = if text.split(',').count() >= FIELDS {
            text.split(',').collect()
        } else {
            text.split_whitespace().collect()
        };
        if words.len() >= 2 * FIELDS - 1 {
            return Err(format!("it has {} fields, as if two jobs shared the line", words.len()));
        }
        let fields: Vec<_> =
            words.into_iter().take(FIELDS).map(parse_field).collect::<Result<_, _>>()?;
        if fields.len() < FIELDS {
            return Err(format!("it has {} fields, and a job has {FIELDS}", fields.len()));
        }
        // The format's specification numbers the fields from 1.
        let field = |number: usize| fields[number - 1];
        let allocated_processors = field(5);
        let requested_processors = field(8);
        Ok(Self {
            submit_s: field(2),
            run_s: field(4),
            slots: if requested_processors > 0.0 {
                requested_processors
            } else {
                allocated_processors
            },
            limit_s: field(9),
            user: field(12) as i64,
            group: field(13) as i64,
            queue: field(15) as i64,
        })
    }

    /// Says why the job cannot be simulated, if it cannot.
    fn defect(&self, machine_slots: u64) -> Option<&'static str> {
        if self.run_s <= 0.0 {
            Some("no run time")
        } else if self.limit_s <= 0.0 {
            Some("no requested time")
        } else if self.submit_s < 0.0 {
            Some("no submit time")
        } else if self.slots < 1.0 {
            Some("no processor count")
        } else if self.slots > machine_slots as f64 {
            Some("more processors than the machine")
        } else {
            None
        }
    }

    fn to_arrival(&self, trace_start_s: f64, queues: &BTreeMap<i64, Name>) -> Arrival {
        let duration = |seconds: f64| Duration::from_millis((seconds * 1000.0).ceil() as u64);
        let project = if self.group < 0 { String::new() } else { format!("g{}", self.group) };
        Arrival {
            at: Timestamp(0) + duration(trace_start_s + self.submit_s),
            runs_for: duration(self.run_s.min(self.limit_s)),
            request: Request {
                queue: queues.get(&self.queue).cloned().unwrap_or_default(),
                owner: Owner { name: format!("u{}", self.user.max(0)).into(), ..Owner::default() },
                project: project.into(),
                slots: self.slots as u32,
                run_limit: Some(duration(self.limit_s)),
                ..Request::default()
            },
            spec: JobSpec::default(),
        }
    }
}

fn parse_field(word: &str) -> Result<f64, String> {
    match unquote(word).parse::<f64>() {
        Ok(value) if value.abs() <= MAX_VALUE => Ok(value),
        _ => Err(format!(
            "`{word:.30}` is not a number up to 10^12; a job is {FIELDS} numbers with spaces between them"
        )),
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    const JOB: &str = "1 0 0 5 1 -1 -1 1 60 -1 1 7 3 -1 2 -1 -1 -1";
    const TEXT: &str = "\u{feff}; MaxProcs: 8\r
2 50 0 900 4 -1 -1 -1 600 -1 1 7 3 -1 2 -1 -1 -1\r

1\t10.00 0 5 1 -1 -1 2 60 -1 1 -1 -1 -1 -1 -1 -1 -1 ; late in the file
3 60 0 0 1 -1 -1 1 60 -1 1 7 3 -1 2 -1 -1 -1
4 60 0 5 1 -1 -1 9 60 -1 1 7 3 -1 2 -1 -1 -1";

    #[test]
    fn jobs_are_filtered_cut_to_their_limits_and_sorted_in_plain_text_and_in_gzip() {
        let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
        gzip.write_all(TEXT.as_bytes()).unwrap();
        let gzip = gzip.finish().unwrap();
        for bytes in [TEXT.as_bytes(), &gzip] {
            let trace = Trace::read(bytes).unwrap();
            let (jobs, dropped) =
                trace.arrivals(trace.slots.unwrap().into(), &[(2, "long".into())].into());
            let jobs: Vec<_> = jobs
                .iter()
                .map(|job| (job.request.slots, job.runs_for.as_secs(), &*job.request.queue))
                .collect();
            assert_eq!(jobs, [(2, 5, ""), (4, 600, "long")]);
            assert_eq!(
                dropped,
                [("no run time", 1), ("more processors than the machine", 1)].into()
            );
        }
        assert!(Trace::read(&gzip[..gzip.len() - 9]).is_err());
    }

    #[test]
    fn a_line_that_is_no_job_is_named() {
        let error = |text: &str| Trace::read(text.as_bytes()).err().unwrap().to_string();
        assert_eq!(error(";\n1 2 3"), "line 2: it has 3 fields, and a job has 18");
        assert!(error("1,2,3").starts_with("line 1: `1,2,3` is not a number"));
        assert!(error("1 NaN").starts_with("line 1: `NaN` is not a number"));
        assert!(error(&JOB.repeat(2)).contains("as if two jobs shared the line"));
        assert_eq!(error(&"1 ".repeat(MAX_LINE_BYTES)), "line 1: it is too long for a job");
    }

    #[test]
    fn lines_that_end_in_cr_alone_are_read_and_counted_across_pieces() {
        let text = format!("{JOB}\r").repeat(5000);
        assert_eq!(Trace::read(text.as_bytes()).unwrap().jobs.len(), 5000);
        let error = Trace::read(format!("{text}7\r").as_bytes()).err().unwrap().to_string();
        assert_eq!(error, "line 5001: it has 1 fields, and a job has 18");
    }
}
