//! Environments as a shared base and a difference.
//!
//! A user's submissions carry almost the same few kilobytes each. A difference is a list whose items
//! are `=FIRST,COUNT`, for a run of the base's variables, or `+NAME=value`. It keeps their order.

use std::collections::HashMap;

/// Joins a list. No item holds a zero byte.
pub(crate) fn join(items: &[Vec<u8>]) -> Vec<u8> {
    items.iter().flat_map(|item| item.iter().copied().chain([0])).collect()
}

pub(crate) fn split(list: &[u8]) -> Vec<Vec<u8>> {
    list.split_inclusive(|byte| *byte == 0).map(|item| item[..item.len() - 1].to_vec()).collect()
}

/// A stored environment, with the place of each variable in it.
pub(crate) struct Base {
    pub(crate) id: i64,
    places: HashMap<Vec<u8>, usize>,
}

/// The base that each user's last submission used.
pub(crate) type Bases = HashMap<u32, Base>;

impl Base {
    pub(crate) fn new(id: i64, variables: &[Vec<u8>]) -> Self {
        Self { id, places: variables.iter().cloned().zip(0..).collect() }
    }

    pub(crate) fn difference(&self, variables: &[Vec<u8>]) -> Vec<u8> {
        let placed: Vec<_> =
            variables.iter().map(|variable| (self.places.get(variable), variable)).collect();
        let runs = placed.chunk_by(|(a, _), (b, _)| a.is_some_and(|a| *b == Some(&(a + 1))));
        let item = |run: &[(Option<&usize>, &Vec<u8>)]| match run[0] {
            (Some(first), _) => format!("={first},{}", run.len()).into_bytes(),
            (None, variable) => [b"+", &variable[..]].concat(),
        };
        join(&runs.map(item).collect::<Vec<_>>())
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
        let difference = Base::new(1, &base).difference(&variables);
        assert_eq!(apply(&split(&join(&base)), &difference), Some(variables));
    }
}
