//! Environments as a shared base and a difference.
//!
//! A user's submissions carry almost the same few kilobytes each. A difference is a list whose items
//! are `=FIRST,COUNT`, for a run of the base's variables, or `+NAME=value`. It keeps their order.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use crate::format::v1::split_list;

/// A longer difference is not stored again for each of the jobs that share an environment.
const MAX_REPEATED_BYTES: usize = 4096;

/// A stored environment, with the place of each variable in it.
pub(crate) struct Base {
    pub(crate) id: u64,
    variables: Vec<Vec<u8>>,
    places: HashMap<Vec<u8>, usize>,
    /// The last environment that was compared with it, and the difference. The jobs of one request
    /// may share an environment, which is then compared once.
    last: (Weak<[u8]>, Vec<u8>),
}

/// The base that each user's last submission used.
pub(crate) type Bases = HashMap<u32, Base>;

impl Base {
    /// Makes a base of a joined list. Also gives the difference that stands for all of it.
    pub(crate) fn of_environment(id: u64, list: &Arc<[u8]>) -> (Self, Vec<u8>) {
        let variables: Vec<_> = list.split_inclusive(|byte| *byte == 0).map(Vec::from).collect();
        let whole = format!("=0,{}\0", variables.len()).into_bytes();
        let places = variables.iter().cloned().zip(0..).collect();
        (Self { id, places, variables, last: (Arc::downgrade(list), whole.clone()) }, whole)
    }

    /// The difference of a joined list from this base, unless the list had better be a base itself.
    pub(crate) fn worthwhile_difference(&mut self, list: &Arc<[u8]>) -> Option<Vec<u8>> {
        let mut most = MAX_REPEATED_BYTES;
        if !self.last.0.ptr_eq(&Arc::downgrade(list)) {
            self.last = (Arc::downgrade(list), self.difference(list));
            most = list.len() / 2 + 16;
        }
        (self.last.1.len() <= most).then(|| self.last.1.clone())
    }

    fn difference(&self, mut list: &[u8]) -> Vec<u8> {
        let mut difference = Vec::new();
        while let Some(variable) = list.split_inclusive(|byte| *byte == 0).next() {
            let Some(&first) = self.places.get(variable) else {
                difference.extend([b"+", variable].concat());
                list = &list[variable.len()..];
                continue;
            };
            let mut follows =
                |own: &&Vec<u8>| list.strip_prefix(&own[..]).map(|rest| list = rest).is_some();
            let count = self.variables[first..].iter().take_while(&mut follows).count();
            difference.extend(format!("={first},{count}\0").bytes());
        }
        difference
    }
}

/// `None` if the difference is not one of this base.
pub(crate) fn apply(base: &[Vec<u8>], difference: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut variables = Vec::new();
    for item in split_list(difference) {
        if let Some(variable) = item.strip_prefix(b"+") {
            variables.push(variable.to_vec());
        } else {
            let (first, count) = str::from_utf8(&item).ok()?.strip_prefix('=')?.split_once(',')?;
            variables
                .extend_from_slice(base.get(first.parse().ok()?..)?.get(..count.parse().ok()?)?);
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
        use crate::format::v1::join_list;
        let (stored, whole) = Base::of_environment(1, &join_list(&base).into());
        assert_eq!(apply(&split_list(&join_list(&base)), &whole), Some(base.clone()));
        let difference = stored.difference(&join_list(&variables));
        assert_eq!(apply(&split_list(&join_list(&base)), &difference), Some(variables));
    }
}
