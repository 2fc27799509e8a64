//! This module turns an option table into a clap declaration, from which man pages and completions
//! are generated.

use clap::{Arg, ArgAction, Command, ValueHint};

use super::{
    opt::{Opt, Value},
    syntax::{SECTIONS, Syntax},
};
use crate::draft::Draft;

/// Clap has no long names with one dash, such as `-gpu`. Such a name is declared with this prefix,
/// and [`with_one_dash`] removes the prefix from the generated text.
const ONE_DASH: &str = "ONEDASH";

/// The id of a hidden argument that stands for the operands, so that shells complete paths there.
/// The usage line explains the operands.
pub const OPERANDS: &str = "words";

/// Restores the one-dash long names in a generated man page or completion script. Fish writes a
/// long name as `-l NAME`, and roff escapes its dashes.
pub fn with_one_dash(generated: &[u8]) -> String {
    let spellings = [("-l ", "-o "), ("\\-\\-", "\\-"), ("--", "-")];
    spellings.iter().fold(String::from_utf8_lossy(generated).into(), |text, (long, short)| {
        text.replace(&format!("{long}{ONE_DASH}"), short)
    })
}

fn argument<D>(&Opt { names, value, help, .. }: &Opt<D>) -> Arg {
    // The last of an option's long names is the usual one.
    let named = names.rsplit(", ").fold(Arg::new(names).help(help), |arg, name| {
        let long: &str = match (name.strip_prefix("--"), name.as_bytes()) {
            (Some(long), _) => long,
            (None, &[_, letter]) => return arg.short(char::from(letter)),
            (None, _) => format!("{ONE_DASH}{}", &name[1..]).leak(),
        };
        if arg.get_long().is_some() { arg.visible_alias(long) } else { arg.long(long) }
    });
    let (Value::Required(value_name) | Value::Optional(value_name)) = value else {
        return named.action(ArgAction::SetTrue);
    };
    let hint = match value {
        Value::Required("FILE") => ValueHint::FilePath,
        Value::Required("DIR") => ValueHint::DirPath,
        _ => ValueHint::Other,
    };
    let named = named.action(ArgAction::Append).value_hint(hint).value_name(value_name);
    if matches!(value, Value::Optional(_)) {
        named.num_args(0..=1).require_equals(true)
    } else {
        named
    }
}

/// Declares the command to clap, for man pages and completions. The declaration is never used
/// to parse a command line.
pub fn declaration<D: AsMut<Draft>>(syntax: &Syntax<D>) -> Command {
    let intro = syntax.intro();
    let (about, rest) = intro.split_once("\n\nUsage: ").unwrap_or((&intro, ""));
    let (usage, details) = rest.split_once("\n\n").unwrap_or((rest, ""));
    let options = SECTIONS.into_iter().flat_map(|(statuses, heading)| {
        let heading = Some(heading).filter(|heading| *heading != "Options");
        syntax.options_with(statuses).map(move |option| argument(option).help_heading(heading))
    });
    Command::new(syntax.name())
        .about(about.to_owned())
        .long_about(format!("{about}\n\n{details}"))
        .override_usage(usage.to_owned())
        .disable_help_flag(true)
        .disable_version_flag(true)
        .args(options)
        .arg(Arg::new(OPERANDS).num_args(0..).value_hint(ValueHint::AnyPath))
}
