//! This module reads the `#CSUB`, `#BSUB` and `#SBATCH` lines of a script.

use std::{ffi::OsString, os::unix::ffi::OsStringExt};

use anyhow::{Result, bail, ensure};
use capstan_model::text::{self, Place};

use super::{
    findings::cluster_names,
    source::{PREFIXES, Script, directive},
};
use crate::{
    draft::Draft,
    options::{Style, Syntax},
};

const CURLY_QUOTES: [&str; 5] = ["\u{2018}", "\u{2019}", "\u{201c}", "\u{201d}", "\u{201e}"];

const HARD_SPACE: &str = "\u{a0}";

/// Splits a directive at spaces that are not in quotes, up to a comment. In Slurm a comment may
/// begin within a word.
fn words(mut line: &[u8], style: Style) -> Result<Vec<OsString>> {
    let mut words = Vec::new();
    let mut word = None::<Vec<u8>>;
    let mut quote = None;
    while let [byte, rest @ ..] = line {
        let is_typographic =
            CURLY_QUOTES.iter().chain([&HARD_SPACE]).any(|mark| line.starts_with(mark.as_bytes()));
        line = rest;
        match (quote, byte) {
            (None, _) if is_typographic => {
                bail!("it has a typographic quote or space; write a plain one")
            }
            (None, b'#') if word.is_none() || style == Style::Gnu => break,
            (None, b'"' | b'\'') => {
                quote = Some(*byte);
                // Empty quotes still make a word.
                word.get_or_insert_default();
            }
            (None, b' ' | b'\t' | b'\r') => words.extend(word.take()),
            (Some(open), _) if open == *byte => quote = None,
            (None | Some(b'"'), b'\\')
                if quote.is_none() || rest.first().is_some_and(|next| b"\"\\$`".contains(next)) =>
            {
                word.get_or_insert_default().extend(line.split_off_first());
            }
            _ => word.get_or_insert_default().push(*byte),
        }
    }
    ensure!(quote.is_none(), "a quote is not closed");
    Ok(words.into_iter().chain(word).map(OsString::from_vec).collect())
}

/// Finds the prefix that a comment such as `#SBTACH -n 4` was meant to have.
fn misspelt(line: &[u8], own: &[&'static str]) -> Option<&'static str> {
    let mut words = str::from_utf8(line).ok()?.split_whitespace();
    let prefix = words.next()?;
    let option = words.next()?;
    let is_alike = option.starts_with('-') && prefix[1..].chars().all(char::is_alphabetic);
    if !is_alike || directive(line).is_some() {
        return None;
    }
    own.iter().copied().find(|known| text::is_slip(prefix, known))
}

fn apply<D: AsMut<Draft>>(
    syntax: &Syntax<D>,
    options: &[u8],
    into: &mut D,
    place: &Place,
) -> Result<()> {
    let words = words(options, syntax.style)?;
    if words.iter().any(|word| word.to_str().is_none()) {
        into.as_mut().warn(format!("{place}: {}", text::NOT_UTF8));
    }
    if let [word, ..] = syntax.read(into, &words)? {
        bail!("`{}` is not an option; quote a value that has spaces", word.display());
    }
    ensure!(into.as_mut().pack.take().is_none(), "-pack cannot be a directive");
    Ok(())
}

/// Reads a script's directives into `into`. Directives end at the first command, since a later
/// directive may be inside a here-document. Mistakes are kept for `check_directives`.
pub fn apply_directives<D: AsMut<Draft>>(script: &Script, syntax: &Syntax<D>, into: &mut D) {
    let own = if syntax.style == Style::Gnu { &PREFIXES[2..3] } else { &PREFIXES[..2] };
    let is_own = |line: &[u8]| directive(line).is_some_and(|(prefix, _)| own.contains(&prefix));
    let mut lines = script.lines();
    let header = lines
        .by_ref()
        .take_while(|(_, line)| line.trim_ascii().first().is_none_or(|first| *first == b'#'));
    let (ours, others): (Vec<_>, Vec<_>) = header.partition(|(_, line)| is_own(line));
    for (place, line) in &ours {
        let (prefix, options) = directive(line).unwrap_or_default();
        if syntax.style == Style::Gnu && !line.starts_with(prefix.as_bytes()) {
            into.as_mut().warn(format!(
                "{place}: as in Slurm, it is not read unless it starts with {prefix}"
            ));
            continue;
        }
        let before = cluster_names(&into.as_mut().options);
        let applied = apply(syntax, options, into, place);
        let Draft { options, directives, .. } = into.as_mut();
        directives.mistakes.check(place, applied);
        let new = cluster_names(options).into_iter().filter(|name| !before.contains(name));
        directives.origins.extend(new.map(|name| (name, place.clone())));
    }
    let draft = into.as_mut();
    for (place, line) in &others {
        if let Some(prefix) = misspelt(line.trim_ascii(), own) {
            draft.warn(format!("{place}: it is read as a comment; did you mean `{prefix}`?"));
        }
    }
    // A script that has directives for several schedulers expects each scheduler to read only
    // its own.
    let foreign = others.iter().find_map(|(place, line)| Some((place, directive(line)?.0)));
    if ours.is_empty()
        && let Some((place, prefix)) = foreign
    {
        draft.warn(format!("{place}: {} does not read {prefix} lines", syntax.name()));
    }
    if let Some((place, _)) = lines.find(|(_, line)| is_own(line)) {
        draft.warn(format!("{place}: directives after the first command are not read"));
    }
    script.warn_of_line_ends(draft);
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::{Effect::Text, Opt, TableCommand::Csub, Value::Required, put};

    const SYNTAX: Syntax<Draft> = Syntax {
        command: Csub,
        style: Style::Native,
        release: "",
        intro: "",
        tables: &[&[
            Opt {
                names: "-J",
                value: Required("NAME"),
                commands: &[Csub],
                help: "",
                effect: Text(|draft, text| put(&mut draft.options.name, text)),
            },
            Opt {
                names: "-n",
                value: Required("SLOTS"),
                commands: &[Csub],
                help: "",
                effect: Text(|draft, text| put(&mut draft.options.slots, text.parse::<u32>()?)),
            },
        ]],
    };

    fn read(text: &str) -> Result<(Draft, Vec<u8>)> {
        let script = Script::new("job.sh", text.as_bytes())?;
        let mut draft = Draft::default();
        apply_directives(&script, &SYNTAX, &mut draft);
        draft.directives.mistakes.clone().into_result()?;
        Ok((draft, script.into_text()))
    }

    #[test]
    fn a_script_from_windows_reads_like_a_clean_one() {
        let clean =
            "#!/bin/sh\n\n#CSUB -J 'a b' # its name\n##CSUB -n 9\n  #csub -n 2\necho\n#CSUB -n 7\n";
        for text in [
            clean.into(),
            format!("\u{feff}{}", clean.replace('\n', "\r\n")),
            clean.replace('\n', "\r"),
        ] {
            let (draft, text) = read(&text).unwrap();
            assert_eq!(
                (draft.options.name(), draft.options.slots(), &text[..]),
                ("a b", 2, clean.as_bytes())
            );
        }
    }

    #[test]
    fn a_bad_directive_is_named_by_its_line() {
        for (line, message) in [
            ("-J a b", "`b` is not an option"),
            ("-J 'a", "not closed"),
            ("-J “a”", "typographic"),
            ("-P=‘a’", "typographic"),
            ("–n 2", "typographic"),
            ("--no–requeue", "typographic"),
        ] {
            let error = read(&format!("#!/bin/sh\n#CSUB {line}\n")).err().unwrap().to_string();
            assert!(error.starts_with("job.sh, line 2: ") && error.contains(message), "{error}");
        }
    }
}
