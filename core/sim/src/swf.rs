//! The Standard Workload Format: comments after `;`, and a job of 18 numbers on each line.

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
/// No trace is near this, and below it no sum of times overflows.
const MAX_VALUE: f64 = 1e12;
/// The start of a trace that names none: 2001-09-09.
const USUAL_START_S: f64 = 1e9;

/// Drops what a spreadsheet puts around a value.
fn bare(text: &str) -> &str {
    text.trim_matches(|c: char| c.is_whitespace() || "\"',".contains(c))
}

/// The fields of one line that matter here.
struct Line {
    submit_s: f64,
    run_s: f64,
    slots: f64,
    limit_s: f64,
    user: i64,
    group: i64,
    queue: i64,
}

impl Line {
    fn parse(text: &str) -> Result<Self, String> {
        if text::is_garbled(text) {
            return Err(text::NOT_UTF8.into());
        }
        let number = |word: &str| {
            let value = bare(word).parse().ok().filter(|value: &f64| value.abs() <= MAX_VALUE);
            value.ok_or_else(|| format!("`{word:.30}` is not a number up to 10^12; a job is {FIELDS} numbers with spaces between them"))
        };
        // A few commas could be decimal ones, so they part fields only if they part them all.
        let words: Vec<_> = match text.split(',').count() {
            FIELDS.. => text.split(',').collect(),
            _ => text.split_whitespace().collect(),
        };
        if words.len() >= 2 * FIELDS - 1 {
            return Err(format!("it has {} fields, as if two jobs shared the line", words.len()));
        }
        let fields = words.into_iter().take(FIELDS).map(number).collect::<Result<Vec<_>, _>>()?;
        if fields.len() < FIELDS {
            return Err(format!("it has {} fields, and a job has {FIELDS}", fields.len()));
        }
        // The format numbers them from 1.
        let field = |number: usize| fields[number - 1];
        Ok(Self {
            submit_s: field(2),
            run_s: field(4),
            slots: if field(8) > 0.0 { field(8) } else { field(5) },
            limit_s: field(9),
            user: field(12) as i64,
            group: field(13) as i64,
            queue: field(15) as i64,
        })
    }

    fn defect(&self, machine: u64) -> Option<&'static str> {
        let defects = [
            (self.run_s <= 0.0, "no run time"),
            (self.limit_s <= 0.0, "no requested time"),
            (self.submit_s < 0.0, "no submit time"),
            (self.slots < 1.0, "no processor count"),
            (self.slots > machine as f64, "more processors than the machine"),
        ];
        defects.into_iter().find_map(|(has, defect)| has.then_some(defect))
    }
}

/// A whole trace.
pub struct Trace {
    /// The processors that its header names.
    pub slots: Option<u32>,
    start_s: f64,
    lines: Vec<Line>,
}

impl Trace {
    /// Reads plain text, or gzip. The error names every line that is not a job.
    pub fn read(source: impl Read) -> Result<Self, Error> {
        let mut source = BufReader::new(source);
        match source.fill_buf()? {
            [0x1f, 0x8b, ..] => Self::read_text(BufReader::new(MultiGzDecoder::new(source))),
            _ => Self::read_text(source),
        }
    }

    fn read_text(mut source: impl BufRead) -> Result<Self, Error> {
        let mut trace = Self { slots: None, start_s: USUAL_START_S, lines: Vec::new() };
        let (mut bytes, mut place, mut mistakes) =
            (Vec::new(), Place::default(), Mistakes::default());
        while !mistakes.is_full() {
            let room = MAX_LINE_BYTES - bytes.len();
            source.by_ref().take(room as u64).read_until(b'\n', &mut bytes)?;
            // Where lines end in CR alone, a piece has many, and the start of one more.
            let last_end = bytes.iter().rposition(|byte| b"\r\n".contains(byte));
            let is_cut = bytes.len() == MAX_LINE_BYTES;
            let end = last_end.filter(|_| is_cut).map_or(bytes.len(), |at| at + 1);
            let piece = match text::decode(bytes.drain(..end).as_slice()) {
                Ok(_) if end == 0 => break,
                Ok(_) if is_cut && last_end.is_none() => Err("it is too long for a job".into()),
                decoded => decoded.map_err(|why| why.to_string()),
            };
            let Some(piece) = mistakes.check(&place.at(place.line + 1), piece) else { break };
            for line in piece.lines() {
                place.line += 1;
                let (code, comment) = line.split_once([';', '#']).unwrap_or((line, ""));
                if !bare(code).is_empty() {
                    trace.lines.extend(mistakes.check(&place, Line::parse(code)));
                } else if let Some((key, value)) = comment.split_once(':') {
                    trace.note_header(bare(key), bare(value));
                }
            }
        }
        mistakes.into_result()?;
        trace.lines.sort_by(|a, b| a.submit_s.total_cmp(&b.submit_s));
        Ok(trace)
    }

    fn note_header(&mut self, key: &str, value: &str) {
        match (&*key.to_ascii_lowercase(), value.parse::<u32>().ok().filter(|value| *value > 0)) {
            ("maxprocs", Some(slots)) => self.slots = Some(slots),
            ("maxnodes", Some(slots)) => self.slots = self.slots.or(Some(slots)),
            ("unixstarttime", Some(start)) => self.start_s = start.into(),
            _ => {}
        }
    }

    /// Its jobs for a machine of so many slots, in order, and how many were dropped for each defect.
    /// `queues` names some of its queue numbers. User 7 is `u7`, and group 7 is the project `g7`.
    pub fn arrivals(
        &self,
        machine: u64,
        queues: &BTreeMap<i64, Name>,
    ) -> (Vec<Arrival>, BTreeMap<&'static str, u64>) {
        let (mut arrivals, mut dropped) = (Vec::new(), BTreeMap::new());
        let millis = |seconds: f64| Duration::from_millis((seconds * 1000.0).ceil() as u64);
        for line in &self.lines {
            if let Some(defect) = line.defect(machine) {
                *dropped.entry(defect).or_default() += 1;
                continue;
            }
            let request = Request {
                queue: queues.get(&line.queue).cloned().unwrap_or_default(),
                owner: Owner { name: format!("u{}", line.user.max(0)).into(), ..Owner::default() },
                project: if line.group < 0 {
                    Name::default()
                } else {
                    format!("g{}", line.group).into()
                },
                slots: line.slots as u32,
                run_limit: Some(millis(line.limit_s)),
                ..Request::default()
            };
            let at = Timestamp(0) + millis(self.start_s + line.submit_s);
            arrivals.push(Arrival {
                at,
                runs_for: millis(line.run_s.min(line.limit_s)),
                request,
                spec: JobSpec::default(),
            });
        }
        (arrivals, dropped)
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
        assert_eq!(Trace::read(text.as_bytes()).unwrap().lines.len(), 5000);
        let error = Trace::read(format!("{text}7\r").as_bytes()).err().unwrap().to_string();
        assert_eq!(error, "line 5001: it has 1 fields, and a job has 18");
    }
}
