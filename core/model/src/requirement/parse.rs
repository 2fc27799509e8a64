//! Parses the sections of a requirement.

use std::str::FromStr;

use super::{Amount, Attribute, MAX_ORDER_KEYS, OrderKey, Per, Requirement, Reserved, Span};
use crate::{Gpus, LoadIndex, ParseError, Size, names};

const SECTIONS: [&str; 4] = ["select", "order", "rusage", "span"];
const MAX_BYTES: usize = 16 * 1024;

impl FromStr for Requirement {
    type Err = ParseError;

    /// Refuses a requirement whose canonical text would not parse, because the store keeps that text.
    fn from_str(text: &str) -> Result<Self, ParseError> {
        let requirement = sections(text)?;
        let canonical = requirement.to_string();
        if canonical != text {
            sections(&canonical)?;
        }
        Ok(requirement)
    }
}

/// Parses all sections. Text outside any section is a condition, so `-R fpga` means `select[fpga]`.
fn sections(text: &str) -> Result<Requirement, ParseError> {
    let invalid = |hint: String| ParseError::new(text, "a requirement", hint);
    if text.len() > MAX_BYTES {
        return Err(invalid(format!("it is longer than {MAX_BYTES} bytes")));
    }
    let mut requirement = Requirement::default();
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('[') {
        let before = before.trim_end();
        let bare = before.trim_end_matches(char::is_alphanumeric);
        let name = &before[bare.len()..];
        let (body, tail) =
            after.split_once(']').ok_or_else(|| invalid(format!("`{name}[` has no `]`")))?;
        add_select(&mut requirement, bare)?;
        match name.to_ascii_lowercase().as_str() {
            "select" => add_select(&mut requirement, body)?,
            "order" => requirement.order = order(body)?,
            "rusage" | "need" => {
                for item in items(body) {
                    let (what, amount) = rusage(item)?;
                    requirement.rusage.insert(what, amount);
                }
            }
            "span" => {
                for item in body.split([':', ',']) {
                    add_span(&mut requirement, item)?;
                }
            }
            _ => {
                let known = SECTIONS.join("[], ");
                let near = names::did_you_mean(name, SECTIONS);
                return Err(invalid(format!("`{name}[]` is not one of {known}[]{near}")));
            }
        }
        rest = tail;
    }
    add_select(&mut requirement, rest)?;
    Ok(requirement)
}

fn add_select(requirement: &mut Requirement, text: &str) -> Result<(), ParseError> {
    if !text.trim().is_empty() {
        requirement.select.push(text.parse()?);
    }
    Ok(())
}

fn add_span(requirement: &mut Requirement, item: &str) -> Result<(), ParseError> {
    let invalid = || ParseError::new(item, "a span", "write hosts=N or ptile=N, or block=N");
    let (key, value) = item.split_once('=').ok_or_else(invalid)?;
    let value: i32 = value.trim().parse().map_err(|_| invalid())?;
    let count = value.unsigned_abs();
    match (key.trim(), value) {
        ("hosts", 1..) => requirement.span = Some(Span::Hosts(count)),
        ("hosts", -1) => requirement.span = Some(Span::Free),
        ("ptile", 1..) => requirement.span = Some(Span::PerHost(count)),
        ("block", 1..) => requirement.block = Some(count),
        _ => return Err(invalid()),
    }
    Ok(())
}

fn items(body: &str) -> impl Iterator<Item = &str> {
    body.split([':', ',']).map(str::trim).filter(|item| !item.is_empty())
}

fn order(body: &str) -> Result<Vec<OrderKey>, ParseError> {
    if items(body).count() > MAX_ORDER_KEYS {
        let hint = format!("give at most {MAX_ORDER_KEYS} keys");
        return Err(ParseError::new(body, "a host order", hint));
    }
    let key = |item: &str| {
        let name = item.strip_prefix('-');
        Ok(OrderKey { attribute: name.unwrap_or(item).parse()?, reversed: name.is_some() })
    };
    items(body).map(key).collect()
}

fn rusage(item: &str) -> Result<(Reserved, Amount), ParseError> {
    let invalid = |hint: &str| ParseError::new(item, "a reservation", hint);
    let (name, amount) = item.split_once('=').ok_or_else(|| invalid("write name=amount"))?;
    let (number, per) = match amount.split_once('/').map(|(n, per)| (n, per.trim())) {
        None => (amount, None),
        Some((number, "slot" | "task")) => (number, Some(Per::Slot)),
        Some((number, "host")) => (number, Some(Per::Host)),
        Some((number, "job")) => (number, Some(Per::Job)),
        Some(_) => return Err(invalid("an amount is per /slot, /host or /job")),
    };
    let (what, value) = match name.trim().parse()? {
        Attribute::Load(LoadIndex::Mem) => (Reserved::Memory, number.parse::<Size>()?.0),
        Attribute::Gpu => (Reserved::Gpus, number.parse::<Gpus>()?.0),
        Attribute::Site(name) => {
            let count =
                number.trim().parse::<u32>().map_err(|_| invalid("write a whole number"))?;
            (Reserved::Site(name), count.into())
        }
        _ => return Err(invalid("only mem, gpu and the site's resources can be reserved")),
    };
    Ok((what, Amount { value, per }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> String {
        text.parse::<Requirement>().unwrap().to_string()
    }

    #[test]
    fn sections_come_in_any_order_and_spelling() {
        assert_eq!(
            canonical("span[ptile=2] fpga RUSAGE[gpu=0.25, mem=4096/slot:vcs=1] order[-slots:cpu]"),
            "select[fpga] order[-slots:r1m] rusage[mem=4G/slot:gpu=0.25:vcs=1] span[ptile=2]"
        );
        assert_eq!(canonical("rusage[mem=1500]"), "rusage[mem=1500M]");
        assert_eq!(
            canonical("span[block=2,hosts=3] rusage[gpu=1/host]"),
            "rusage[gpu=1/host] span[hosts=3:block=2]"
        );
        assert_eq!(canonical(" "), "");
    }

    #[test]
    fn a_job_adds_to_its_queues_selection_and_overrides_the_rest() {
        let queue: Requirement = "select[a] order[slots] rusage[mem=1G:gpu=1]".parse().unwrap();
        let job: Requirement = "select[b] rusage[mem=2G]".parse().unwrap();
        assert_eq!(
            job.over(&queue).to_string(),
            "select[a] select[b] order[slots] rusage[mem=2G:gpu=1]"
        );
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, hint) in [
            ("rusage[mem=1G", "has no `]`"),
            ("rusge[mem=1]", "did you mean `rusage`"),
            ("rusage[mem]", "name=amount"),
            ("rusage[mem=lots]", "not a size"),
            ("rusage[ut=1]", "can be reserved"),
            ("span[hosts=0]", "hosts=N or ptile=N"),
            ("span[ptile=0]", "hosts=N or ptile=N"),
            ("order[ut:pg:io:mem]", "at most 3"),
        ] {
            let error = text.parse::<Requirement>().unwrap_err().to_string();
            assert!(error.contains(hint), "{error}");
        }
    }

    proptest::proptest! {
        /// The store keeps a requirement as text, so whatever parses must read back the same.
        #[test]
        fn whatever_parses_reads_back(
            text in r"((select|order|rusage|span)\[(mem|gpu|é|ptile|-slots)([=>][0-9.]{1,5}[KG]?(/slot)?)?\] ?|[ !a(\]]){0,4}"
        ) {
            if let Ok(requirement) = text.parse::<Requirement>() {
                assert_eq!(requirement.to_string().parse(), Ok(requirement));
            }
        }
    }
}

#[test]
fn what_could_not_be_read_back_is_refused() {
    let longest = "a".repeat(MAX_BYTES);
    for text in ["hname!='a]b'", &longest] {
        assert!(text.parse::<Requirement>().is_err(), "{text:.20}");
    }
}
