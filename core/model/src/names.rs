//! Handles names as people write them: host ranges, patterns, near misses, and text that is safe to
//! print.

use std::borrow::Cow;

use crate::ParseError;

/// The most hosts that one range may stand for.
pub const MAX_RANGE: usize = 100_000;
/// The most names that a list may expand to, counting repeats.
pub const MAX_LIST: usize = 1_000_000;
const MAX_NAME_BYTES: usize = 200;

/// Splits a list of names at spaces and commas, except inside the brackets of a range.
pub fn split_list(text: &str) -> impl Iterator<Item = &str> {
    let mut in_range = false;
    let at_separator = move |c: char| {
        in_range = c == '[' || (in_range && c != ']');
        !in_range && (c.is_whitespace() || c == ',')
    };
    text.split(at_separator).filter(|word| !word.is_empty())
}

/// Lists the first `max` names, and says how many more there are.
pub fn some_of(names: impl IntoIterator<Item: ToString>, max: usize) -> String {
    let mut names = names.into_iter();
    let first: Vec<_> = names.by_ref().take(max).map(|name| name.to_string()).collect();
    match names.count() {
        0 => first.join(", "),
        more => format!("{} and {more} more", first.join(", ")),
    }
}

/// Expands `c[01-03,7]` or `r[1-2]n[1-4]`, keeping zero padding. A plain name stands for itself.
pub fn expand_range(text: &str) -> Result<Vec<String>, ParseError> {
    let invalid = |hint: &str| ParseError::new(text, "a host name or range", hint);
    let too_many = || invalid(&format!("it stands for more than {MAX_RANGE} hosts"));
    let mut names = vec![String::new()];
    let mut rest = text;
    while let Some((prefix, after)) = rest.split_once('[') {
        let (body, tail) = after.split_once(']').ok_or_else(|| invalid("a `]` is missing"))?;
        let mut numbers = Vec::new();
        for part in body.split(',') {
            let (low, high) = part.split_once('-').unwrap_or((part, part));
            let width = low.trim().len();
            let (Ok(low), Ok(high)) = (low.trim().parse::<u32>(), high.trim().parse::<u32>())
            else {
                return Err(invalid("write numbers in the brackets, as in c[01-10]"));
            };
            if low > high {
                return Err(invalid("the smaller number comes first"));
            }
            if names[0].len() + prefix.len() + width > MAX_NAME_BYTES {
                return Err(invalid("a name is too long"));
            } else if (numbers.len() + (high - low) as usize + 1) * names.len() > MAX_RANGE {
                return Err(too_many());
            }
            numbers.extend((low..=high).map(|n| format!("{n:0width$}")));
        }
        names = names
            .iter()
            .flat_map(|head| numbers.iter().map(move |n| format!("{head}{prefix}{n}")))
            .collect();
        rest = tail;
    }
    if rest.len() > MAX_NAME_BYTES {
        return Err(invalid("a name is too long"));
    }
    for name in &mut names {
        name.push_str(rest);
    }
    if !names.iter().all(|name| is_plain(name)) {
        return Err(invalid(PLAIN_HINT));
    }
    Ok(names)
}

/// Expands a list of names and ranges, keeping its order.
pub fn expand_list(text: &str) -> Result<Vec<String>, ParseError> {
    let mut names = Vec::new();
    for word in split_list(text) {
        names.extend(expand_range(word)?);
        if names.len() > MAX_LIST {
            return Err(ParseError::new(
                text,
                "a list of hosts",
                format!("it stands for more than {MAX_LIST}"),
            ));
        }
    }
    Ok(names)
}

/// A name, split before the digits at its end.
struct NumberedName<'a> {
    stem: &'a str,
    digits: &'a str,
    /// The value of the digits, or `None` if there are none or too many.
    number: Option<u32>,
}

impl<'a> NumberedName<'a> {
    fn new(name: &'a str) -> Self {
        let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
        let digits = &name[stem.len()..];
        Self { stem, digits, number: digits.parse().ok() }
    }

    /// Whether `next` can follow this name within one pair of brackets.
    fn shares_brackets_with(&self, next: &Self) -> bool {
        self.stem == next.stem && self.number.is_some() && self.number < next.number
    }

    /// Whether `next` has the next number, with the same padding.
    fn is_just_before(&self, next: &Self) -> bool {
        let width = self.digits.len();
        self.number.is_some_and(|n| next.digits == format!("{:0width$}", u64::from(n) + 1))
    }
}

/// Folds names into ranges, keeping their order, so that [`expand_list`] gives them back.
pub fn fold_ranges<S: AsRef<str>>(names: &[S]) -> String {
    let names: Vec<_> = names.iter().map(|name| NumberedName::new(name.as_ref())).collect();
    let mut words = Vec::new();
    for group in names.chunk_by(NumberedName::shares_brackets_with) {
        if let [only] = group {
            words.push(format!("{}{}", only.stem, only.digits));
            continue;
        }
        let mut ranges = Vec::new();
        for consecutive in group.chunk_by(NumberedName::is_just_before) {
            ranges.push(match consecutive {
                [first, .., last] => format!("{}-{}", first.digits, last.digits),
                _ => consecutive[0].digits.into(),
            });
        }
        words.push(format!("{}[{}]", group[0].stem, ranges.join(",")));
    }
    words.join(",")
}

/// Folds counts as Slurm's environment variables do: `4(x2),3`.
pub fn fold_counts(counts: &[u32]) -> String {
    let run = |run: &[u32]| match run.len() {
        1 => run[0].to_string(),
        times => format!("{}(x{times})", run[0]),
    };
    counts.chunk_by(|a, b| a == b).map(run).collect::<Vec<_>>().join(",")
}

/// The hint for a name that [`is_plain`] refuses.
pub const PLAIN_HINT: &str =
    "use letters, digits, `-`, `_` and `.`, and begin with a letter or digit";

/// Whether a name is safe as a word in a list and as a part of a path.
pub fn is_plain(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|c: char| c.is_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// Returns "; did you mean `x`?" for the known name nearest to `word`, or an empty string if none
/// is near.
pub fn did_you_mean<S: AsRef<str>>(word: &str, known: impl IntoIterator<Item = S>) -> String {
    // Computing a distance costs the product of the two lengths, and no name is near a word this
    // long.
    if word.len() > 2 * MAX_NAME_BYTES {
        return String::new();
    }
    let word = word.to_lowercase();
    let length = word.chars().count();
    let max_distance = (word.len() / 3).max(1);
    let distance = |name: &S| strsim::damerau_levenshtein(&word, &name.as_ref().to_lowercase());
    known
        .into_iter()
        .filter(|name| name.as_ref().chars().count().abs_diff(length) <= max_distance)
        .map(|name| (distance(&name), name))
        .filter(|(distance, _)| *distance <= max_distance)
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, name)| format!("; did you mean `{}`?", name.as_ref()))
        .unwrap_or_default()
}

/// Whether `name` fits `pattern`, in which each `*` stands for any text.
pub fn matches(pattern: &str, name: &str) -> bool {
    let Some((first, after)) = pattern.split_once('*') else { return pattern == name };
    let (middle, last) = after.rsplit_once('*').unwrap_or(("", after));
    let Some(mut rest) = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last)) else {
        return false;
    };
    for piece in middle.split('*') {
        let Some((_, after_piece)) = rest.split_once(piece) else { return false };
        rest = after_piece;
    }
    true
}

/// Collapses each run of `*` in a pattern, so that the cost of a match is bounded by the length of
/// the name.
pub fn simplify_pattern(pattern: &str) -> String {
    let mut simple = String::new();
    for c in pattern.chars() {
        if c != '*' || !simple.ends_with('*') {
            simple.push(c);
        }
    }
    simple
}

/// Escapes control characters, so that a user's text cannot drive a terminal or forge a log line.
pub fn printable(text: &str) -> Cow<'_, str> {
    if !text.contains(char::is_control) {
        return text.into();
    }
    let escape =
        |c: char| if c.is_control() { c.escape_default().collect() } else { c.to_string() };
    text.chars().map(escape).collect::<String>().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_text() {
        assert!(["sim_a1", "*", "sim*", "*a1", "s*_*1"].iter().all(|p| matches(p, "sim_a1")));
        assert!(!["sim", "*a", "sim_a*a1", "s*x*1"].iter().any(|p| matches(p, "sim_a1")));
    }

    #[test]
    fn ranges_keep_their_padding() {
        assert_eq!(expand_range("c[08-10,3]").unwrap(), ["c08", "c09", "c10", "c3"]);
        assert_eq!(expand_range("r[1-2]n[1-2]x").unwrap(), ["r1n1x", "r1n2x", "r2n1x", "r2n2x"]);
        assert_eq!(expand_range("login.example").unwrap(), ["login.example"]);
    }

    #[test]
    fn folded_names_keep_their_order_and_padding() {
        for text in ["c[08-10,12],login,c3", "n[9-11],n2", "n[1,02-03]", "a,a"] {
            let names: Vec<_> =
                split_list(text).flat_map(|word| expand_range(word).unwrap()).collect();
            assert_eq!(fold_ranges(&names), text);
        }
        assert_eq!(fold_counts(&[4, 4, 3]), "4(x2),3");
    }

    #[test]
    fn bad_and_huge_ranges_are_refused() {
        for text in
            ["", "c[1-", "c[3-1]", "c[a-b]", "c]", "../x", "c[0-4294967295]", "[1-999][1-999]"]
        {
            assert!(expand_range(text).is_err(), "{text}");
        }
    }

    #[test]
    fn a_list_splits_outside_brackets_only() {
        let words: Vec<_> = split_list("a, c[1, 3]+  ~b").collect();
        assert_eq!(words, ["a", "c[1, 3]+", "~b"]);
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(did_you_mean("priorty", ["hosts", "priority"]), "; did you mean `priority`?");
        assert_eq!(did_you_mean("colour", ["hosts", "priority"]), "");
    }

    #[test]
    fn control_characters_are_escaped() {
        assert_eq!(printable("队列\x1b[2J\n"), "队列\\u{1b}[2J\\n");
    }
}
