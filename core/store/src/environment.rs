//! Environments as a shared base and a difference.
//!
//! A user's submissions carry almost the same few kilobytes each. A difference is a list whose items
//! are `=FIRST,COUNT`, for a run of the base's variables, or `+NAME=value`. It keeps their order.

use std::collections::HashMap;

/// Joins a list. No item holds a zero byte.
pub(crate) fn join(items: &[Vec<u8>]) -> Vec<u8> {
    let mut list = items.join(&0);
    list.extend(items.first().map(|_| 0));
    list
}

pub(crate) fn split(list: &[u8]) -> Vec<Vec<u8>> {
    list.split_inclusive(|byte| *byte == 0).map(|item| item[..item.len() - 1].to_vec()).collect()
}

/// A stored environment, with the place of each variable in it.
pub(crate) struct Base {
    pub(crate) id: u64,
    variables: Vec<Vec<u8>>,
    places: HashMap<Vec<u8>, usize>,
}

/// The base that each user's last submission used.
pub(crate) type Bases = HashMap<u32, Base>;

impl Base {
    /// This and [`Self::difference`] take a joined list.
    pub(crate) fn new(id: u64, list: &[u8]) -> Self {
        let variables: Vec<_> = list.split_inclusive(|byte| *byte == 0).map(Vec::from).collect();
        Self { id, places: variables.iter().cloned().zip(0..).collect(), variables }
    }

    pub(crate) fn difference(&self, mut list: &[u8]) -> Vec<u8> {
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
    for item in split(difference) {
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
        let difference = Base::new(1, &join(&base)).difference(&join(&variables));
        assert_eq!(apply(&split(&join(&base)), &difference), Some(variables));
    }
}
