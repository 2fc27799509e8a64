//! Reads a queue's `fairshare:` list, such as `"[alice, 4] [eda, 2] [default, 1]"`.

use capstan_model::{Name, names};

use crate::{Config, groups::check_user_name, reader::Field};

/// A `[holder, shares]` entry of the list.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShareEntry {
    /// Who has the shares.
    pub holder: ShareHolder,
    /// How many shares the holder has.
    pub shares: u32,
}

/// Who has an entry's shares. The variants are in order of precedence: a user whom several entries
/// cover belongs to the entry with the earliest variant.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShareHolder {
    /// A single user.
    User(Name),
    /// Each member of a group, separately; written `group@`.
    EachOf(Name),
    /// The members of a group, jointly.
    Group(Name),
    /// Each other user, separately; written `default`.
    Default,
    /// All other users, jointly; written `others`.
    Others,
}

pub(crate) fn read(field: &Field<'_>, config: &Config) -> Vec<ShareEntry> {
    let words = read_words(field);
    let mut entries: Vec<ShareEntry> = Vec::new();
    for (name, count) in pair_up(&words) {
        let shares = count.and_then(|count| count.parse().ok());
        if shares.is_none() {
            field.error(format!("`{name}` needs a whole number of shares, as in \"[default, 1]\""));
        }
        let holder = field.check(parse_holder(name, config));
        let (Some(holder), Some(shares)) = (holder, shares) else { continue };
        if let ShareHolder::User(user) = &holder {
            check_user_name(field, user, &config.user_groups);
        }
        if entries.iter().any(|entry| entry.holder == holder) {
            field.error(format!("`{name}` is given shares twice"));
        }
        entries.push(ShareEntry { holder, shares });
    }
    let is_catch_all =
        |entry: &&ShareEntry| matches!(entry.holder, ShareHolder::Default | ShareHolder::Others);
    if entries.iter().filter(is_catch_all).count() > 1 {
        field.error("`default` and `others` both stand for everyone else; keep one");
    }
    entries
}

/// Splits the list into words. Without quotes, YAML reads the list as a list, or as a list of
/// lists. Brackets therefore count only as separators, so that every form gives the same words.
fn read_words<'a>(field: &Field<'a>) -> Vec<&'a str> {
    let is_separator = |c: char| c.is_whitespace() || "[],".contains(c);
    let mut words = Vec::new();
    for item in field.items().iter().flat_map(Field::items) {
        if let Some(text) = item.text() {
            words.extend(text.split(is_separator).filter(|word| !word.is_empty()));
        }
    }
    words
}

/// Pairs each holder's name with the word that gives its shares, or with `None` if that word is
/// missing. A name that is followed by another name and a number has lost its shares, as `ann` has
/// in `ann bob 2`. In every other case the next word is taken for the shares, even if misspelt.
fn pair_up<'a>(mut words: &[&'a str]) -> Vec<(&'a str, Option<&'a str>)> {
    let is_number = |word: &str| !word.contains(char::is_alphabetic);
    let mut pairs = Vec::new();
    loop {
        match words {
            [] => return pairs,
            [name, next, third, ..] if !is_number(next) && is_number(third) => {
                pairs.push((*name, None));
                words = &words[1..];
            }
            [name, count, rest @ ..] => {
                pairs.push((*name, Some(*count)));
                words = rest;
            }
            [name] => {
                pairs.push((*name, None));
                words = &[];
            }
        }
    }
}

/// The exact words `default` and `others` are always keywords. In another letter case they are
/// keywords unless a user group has that name.
fn parse_holder(word: &str, config: &Config) -> Result<ShareHolder, String> {
    let groups = &config.user_groups;
    if let Some(group) = word.strip_suffix('@') {
        if !groups.contains_key(group) {
            let suggestion = names::did_you_mean(group, groups.keys());
            return Err(format!("no user group is called `{group}`{suggestion}"));
        }
        return Ok(ShareHolder::EachOf(group.into()));
    }
    Ok(match word {
        "default" => ShareHolder::Default,
        "others" => ShareHolder::Others,
        _ if groups.contains_key(word) => ShareHolder::Group(word.into()),
        _ if word.eq_ignore_ascii_case("default") => ShareHolder::Default,
        _ if word.eq_ignore_ascii_case("others") => ShareHolder::Others,
        _ => ShareHolder::User(word.into()),
    })
}
