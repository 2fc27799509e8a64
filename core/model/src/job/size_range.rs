//! Describes a job that takes what is free within a range of sizes.
//!
//! The request of such a job always has one size, like any other: the smallest while the job waits,
//! and the real size from its start on. Only the choice at the start and a requeue read the range.

use super::Request;
use crate::requirement::Span;

/// The sizes that a job may take, which are numbered from 0 for the smallest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct SizeRange {
    /// The fewest and the most slots.
    pub slots: (u32, u32),
    /// The fewest and the most hosts, if the job grows by hosts. If its slots grow too, each host
    /// brings the same number.
    pub hosts: Option<(u32, u32)>,
}

impl SizeRange {
    /// Whether the bounds are in order. Arithmetic on a damaged range from the store could panic.
    pub fn is_sound(self) -> bool {
        (1..=self.slots.1).contains(&self.slots.0)
            && self.hosts.is_none_or(|(fewest, most)| (1..most).contains(&fewest))
    }
}

impl Request {
    /// Lets the job grow from its present size to these. With neither, its size is fixed.
    pub fn set_range(
        &mut self,
        max_slots: Option<u32>,
        max_hosts: Option<u32>,
    ) -> Result<(), String> {
        let slots = (self.slots, max_slots.unwrap_or(self.slots));
        if slots.1 < slots.0 {
            return Err(format!("it asks for at least {} slots, and at most {}", slots.0, slots.1));
        }
        let hosts = max_hosts.map(|most| self.range_of_hosts(slots.1, most)).transpose()?;
        let hosts = hosts.filter(|(fewest, most)| fewest < most);
        let has_choice = hosts.is_some() || slots.0 < slots.1;
        self.range = has_choice.then_some(SizeRange { slots, hosts });
        Ok(())
    }

    fn range_of_hosts(&self, max_slots: u32, most: u32) -> Result<(u32, u32), String> {
        let Some(Span::Hosts(fewest)) = self.requirement.span else {
            return Err("a range of hosts needs span[hosts=N] for the fewest".into());
        };
        if most < fewest {
            return Err(format!("it asks for at least {fewest} hosts, and at most {most}"));
        }
        if max_slots == self.slots {
            // Each host must have a block of the slots.
            return Ok((fewest, most.min(self.slots / self.block())));
        }
        let each = self.slots.checked_div(fewest).filter(|each| each * fewest == self.slots);
        if each.and_then(|each| each.checked_mul(most)) != Some(max_slots) {
            return Err("if its slots and its hosts both grow, each host has as many slots".into());
        }
        Ok((fewest, most))
    }

    fn block(&self) -> u32 {
        self.requirement.block.unwrap_or(1).max(1)
    }

    /// The number of the job's largest size that has at most these slots and hosts.
    pub fn largest_size_within(&self, slots: u32, hosts: u32) -> u32 {
        match self.range {
            None => 0,
            Some(SizeRange { hosts: Some((fewest, most)), .. }) => {
                most.min(hosts).saturating_sub(fewest)
            }
            Some(SizeRange { slots: (fewest, most), .. }) => {
                most.min(slots).saturating_sub(fewest) / self.block()
            }
        }
    }

    /// This request at the size of this number, which must be within its range. Each size has one
    /// more host than the last, or else one more block of slots.
    #[must_use]
    pub fn at_size(&self, nth: u32) -> Self {
        let mut sized = self.clone();
        match self.range {
            None => {}
            Some(SizeRange { slots: (fewest, _), hosts: None }) => {
                sized.slots = fewest + nth * self.block();
            }
            Some(SizeRange { slots, hosts: Some((fewest, most)) }) => {
                let each_added = (slots.1 - slots.0) / (most - fewest);
                sized.slots = slots.0 + nth * each_added;
                sized.requirement.span = Some(Span::Hosts(fewest + nth));
            }
        }
        sized
    }
}

#[test]
fn a_range_has_a_size_for_each_block_or_host() {
    let sizes = |slots, requirement: &str, max_slots, max_hosts| {
        let requirement = requirement.parse().unwrap();
        let mut request = Request { slots, requirement, ..Request::default() };
        request.set_range(max_slots, max_hosts)?;
        let all = (0..=request.largest_size_within(12, 5)).map(|nth| request.at_size(nth));
        let shown = all.map(|sized| {
            assert_eq!(sized.at_size(0), request);
            match sized.requirement.span {
                Some(Span::Hosts(hosts)) => format!("{}/{hosts}", sized.slots),
                _ => sized.slots.to_string(),
            }
        });
        Ok::<_, String>(shown.collect::<Vec<_>>().join(" "))
    };
    assert_eq!(sizes(10, "", Some(u32::MAX), None).unwrap(), "10 11 12");
    assert_eq!(sizes(2, "span[block=3]", Some(9), None).unwrap(), "2 5 8");
    assert_eq!(sizes(6, "span[hosts=3]", Some(18), Some(9)).unwrap(), "6/3 8/4 10/5");
    assert_eq!(sizes(6, "span[hosts=1:block=2]", None, Some(9)).unwrap(), "6/1 6/2 6/3");
    assert_eq!(sizes(2, "span[hosts=2]", Some(2), Some(4)).unwrap(), "2/2");
    for (requirement, max_slots, max_hosts) in [
        ("", Some(3), None),
        ("", None, Some(2)),
        ("span[hosts=2]", None, Some(1)),
        ("span[hosts=2]", Some(7), Some(3)),
        ("span[hosts=2]", Some(8), Some(2)),
    ] {
        assert!(
            sizes(4, requirement, max_slots, max_hosts).is_err(),
            "{max_slots:?} {max_hosts:?}"
        );
    }
}
