//! Encodes an environment as a shared base and a difference from that base.
//!
//! Each of a user's submissions carries almost the same few kilobytes of variables. A difference is a
//! list whose items are `=FIRST,COUNT`, for a run of the base's variables, or `+NAME=value`, for any
//! other variable. The order of the variables is kept. This encoding is part of store format 1.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use crate::format::v2::split_list;

/// The longest difference that is stored again for each of the jobs that share an environment. Past
/// this length, the shared environment becomes a base.
const MAX_REPEATED_BYTES: usize = 4096;

/// A stored environment that other environments are compared with.
pub(crate) struct Base {
    /// The id of the base's row in the table `environments`.
    pub(crate) id: u64,
    /// The variables, each with its closing zero byte.
    variables: Vec<Vec<u8>>,
    /// The index of each variable in `variables`.
    positions: HashMap<Vec<u8>, usize>,
    /// The last environment that was compared with this base. The jobs of one request may share an
    /// environment, which is then compared only once.
    last_compared: Weak<[u8]>,
    /// The difference of `last_compared` from this base.
    last_difference: Vec<u8>,
}

/// The base that each user's last submission used, by uid.
pub(crate) type Bases = HashMap<u32, Base>;

impl Base {
    /// Makes a base of an encoded list of variables. Also returns the difference that reproduces the
    /// whole base.
    pub(crate) fn of_environment(id: u64, list: &Arc<[u8]>) -> (Self, Vec<u8>) {
        let variables: Vec<_> = list.split_inclusive(|byte| *byte == 0).map(Vec::from).collect();
        let whole = format!("=0,{}\0", variables.len()).into_bytes();
        let base = Self {
            id,
            positions: variables.iter().cloned().zip(0..).collect(),
            variables,
            last_compared: Arc::downgrade(list),
            last_difference: whole.clone(),
        };
        (base, whole)
    }

    /// The difference of an encoded list from this base, or `None` if the difference is so long that
    /// the list should become a base itself.
    pub(crate) fn worthwhile_difference(&mut self, list: &Arc<[u8]>) -> Option<Vec<u8>> {
        let mut max_bytes = MAX_REPEATED_BYTES;
        if !self.last_compared.ptr_eq(&Arc::downgrade(list)) {
            self.last_compared = Arc::downgrade(list);
            self.last_difference = self.difference(list);
            max_bytes = list.len() / 2 + 16;
        }
        if self.last_difference.len() > max_bytes {
            return None;
        }
        Some(self.last_difference.clone())
    }

    fn difference(&self, mut list: &[u8]) -> Vec<u8> {
        let mut difference = Vec::new();
        while let Some(variable) = list.split_inclusive(|byte| *byte == 0).next() {
            let Some(&first) = self.positions.get(variable) else {
                difference.extend([b"+", variable].concat());
                list = &list[variable.len()..];
                continue;
            };
            let mut count = 0;
            for own in &self.variables[first..] {
                let Some(rest) = list.strip_prefix(&own[..]) else { break };
                list = rest;
                count += 1;
            }
            difference.extend(format!("={first},{count}\0").bytes());
        }
        difference
    }
}

/// Rebuilds an environment. Returns `None` if the difference is malformed or does not fit the base.
pub(crate) fn apply(base: &[Vec<u8>], difference: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut variables = Vec::new();
    for item in split_list(difference) {
        if let Some(variable) = item.strip_prefix(b"+") {
            variables.push(variable.to_vec());
        } else {
            let (first, count) = str::from_utf8(&item).ok()?.strip_prefix('=')?.split_once(',')?;
            let from_first = base.get(first.parse().ok()?..)?;
            variables.extend_from_slice(from_first.get(..count.parse().ok()?)?);
        }
    }
    Some(variables)
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn any_environment_comes_back_byte_for_byte(
        base in proptest::collection::vec(proptest::collection::vec(253u8.., 0..3), 0..12),
        variables in proptest::collection::vec(proptest::collection::vec(252u8.., 0..3), 0..12),
    ) {
        use crate::format::v2::join_list;
        let (stored, whole) = Base::of_environment(1, &join_list(&base).into());
        assert_eq!(apply(&split_list(&join_list(&base)), &whole), Some(base.clone()));
        let difference = stored.difference(&join_list(&variables));
        assert_eq!(apply(&split_list(&join_list(&base)), &difference), Some(variables));
    }
}
