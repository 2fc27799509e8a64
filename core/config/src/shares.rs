//! A queue's `fairshare:` list: `"[alice, 4] [eda, 2] [default, 1]"`.

use capstan_model::{Name, names};

use crate::{Config, groups::check_user, reader::Field};

/// One `[who, shares]` entry.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ShareEntry {
    /// Who has the shares.
    pub holder: ShareHolder,
    /// How many.
    pub shares: u32,
}

/// Whom an entry is for. The variants are in order of precedence: a user takes the first that fits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum ShareHolder {
    /// One user.
    User(Name),
    /// Each member of a group, separately: `group@`.
    EachOf(Name),
    /// The members of a group, jointly.
    Group(Name),
    /// Each other user, separately: `default`.
    Default,
    /// All other users, jointly: `others`.
    Others,
}

/// Without its quotes the list is YAML, in one of several shapes, so brackets count only as spaces.
pub(crate) fn read(field: &Field<'_>, config: &Config) -> Vec<ShareEntry> {
    let pieces = field.items().into_iter().flat_map(|item| item.items());
    let texts: Vec<_> = pieces.filter_map(|piece| piece.text()).collect();
    let is_separator = |c: char| c.is_whitespace() || "[],".contains(c);
    let words = texts.iter().flat_map(|text| text.split(is_separator));
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();

    let mut entries: Vec<ShareEntry> = Vec::new();
    let mut words = words.into_iter().peekable();
    while let Some(who) = words.next() {
        // A word with no number after it stands for a number, and is not the next holder.
        let is_number = |word: &&str| !word.contains(char::is_alphabetic);
        let is_stray = words.clone().nth(1).is_none_or(|next| !is_number(&next));
        let shares = words.next_if(|word| is_number(word) || is_stray);
        let needed = || format!("`{who}` needs a whole number of shares, as in \"[default, 1]\"");
        let shares = field.check(shares.and_then(|it| it.parse().ok()).ok_or_else(needed));
        let Some((holder, shares)) = field.check(holder(who, config)).zip(shares) else { continue };
        if let ShareHolder::User(user) = &holder {
            check_user(field, user, &config.user_groups);
        }
        if entries.iter().any(|entry| entry.holder == holder) {
            field.error(format!("`{who}` is given shares twice"));
        }
        entries.push(ShareEntry { holder, shares });
    }
    if entries.iter().filter(|entry| entry.holder >= ShareHolder::Default).count() > 1 {
        field.error("`default` and `others` both stand for everyone else; keep one");
    }
    entries
}

fn holder(word: &str, config: &Config) -> Result<ShareHolder, String> {
    let groups = &config.user_groups;
    Ok(match (word, word.strip_suffix('@')) {
        ("default", _) => ShareHolder::Default,
        ("others", _) => ShareHolder::Others,
        (_, Some(group)) if groups.contains_key(group) => ShareHolder::EachOf(group.into()),
        (_, Some(group)) => {
            let near = names::did_you_mean(group, groups.keys());
            return Err(format!("no user group is called `{group}`{near}"));
        }
        _ if groups.contains_key(word) => ShareHolder::Group(word.into()),
        _ if word.eq_ignore_ascii_case("default") => ShareHolder::Default,
        _ if word.eq_ignore_ascii_case("others") => ShareHolder::Others,
        _ => ShareHolder::User(word.into()),
    })
}
