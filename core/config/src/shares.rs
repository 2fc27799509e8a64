//! A queue's `fairshare:` list: `"[alice, 4] [eda, 2] [default, 1]"`.

use capstan_model::{Name, names};

use crate::{Config, reader::Field};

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
    for pair in words.chunks(2) {
        let Some(shares) = pair.get(1).and_then(|shares| shares.parse().ok()) else {
            field.error(format!(
                "`{}` needs a whole number of shares, as in \"[default, 1]\"",
                pair[0]
            ));
            break;
        };
        let Some(holder) = field.check(holder(pair[0], config)) else { continue };
        if entries.iter().any(|entry| entry.holder == holder) {
            field.error(format!("`{}` is given shares twice", pair[0]));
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
        _ => ShareHolder::User(word.into()),
    })
}
