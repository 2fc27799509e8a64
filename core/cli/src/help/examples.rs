//! This module looks up each command's examples in `examples.txt`.

/// A command's examples follow a line that has the command's words in brackets.
const EXAMPLES: &str = include_str!("examples.txt");

fn sections() -> impl Iterator<Item = (&'static str, &'static str)> {
    EXAMPLES.split("\n[").filter_map(|section| section.split_once("]\n"))
}

/// Returns a command's example lines and their comments. An LSF command with no examples of its own
/// gets those of its native twin.
pub(super) fn of(path: &str) -> Option<String> {
    let own = sections().find(|(name, _)| *name == path).map(|(_, lines)| lines.into());
    own.or_else(|| {
        let twin =
            sections().find(|(name, _)| path.starts_with('b') && super::as_lsf(name) == path);
        Some(super::as_lsf(twin?.1))
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use anyhow::Result;
    use clap::{Command, Parser};

    use crate::{
        Capstan,
        slurm::{SALLOC, SBATCH, SRUN},
        submit::{
            Draft,
            options::{BMOD, BSUB, CMOD, CSUB},
            table::Syntax,
        },
        tools::Tool,
    };

    fn paths() -> Vec<String> {
        fn walk(command: &Command, path: String) -> Vec<String> {
            let inner = crate::help::subcommands(command)
                .flat_map(|inner| walk(inner, format!("{path} {}", inner.get_name())));
            inner.chain([path.clone()]).collect()
        }
        crate::help::all().iter().flat_map(|it| walk(it, it.get_name().into())).collect()
    }

    fn by_table<D: AsMut<Draft> + Default>(syntax: &Syntax<D>, words: &[OsString]) -> Result<()> {
        syntax.read(&mut D::default(), &words[1..]).map(drop)
    }

    fn parse(words: &[String]) -> Result<()> {
        let all: Vec<_> = words.iter().map(OsString::from).collect();
        match &*words[0] {
            "csub" => by_table(&CSUB, &all),
            "cmod" => by_table(&CMOD, &all),
            "bsub" => by_table(&BSUB, &all),
            "bmod" => by_table(&BMOD, &all),
            "sbatch" => by_table(&SBATCH, &all),
            "srun" => by_table(&SRUN, &all),
            "salloc" => by_table(&SALLOC, &all),
            "capstan" => Ok(Capstan::try_parse_from(all).map(drop)?),
            name => Ok(Tool::read(Tool::all(), name, &all).map(drop)?),
        }
    }

    #[test]
    fn every_command_has_examples_of_itself_and_they_parse() {
        for path in paths() {
            let examples = super::of(&path).unwrap_or_else(|| panic!("`{path}` has no examples"));
            let lines: Vec<_> = examples.lines().map(|line| shlex::split(line).unwrap()).collect();
            let is_operator = |word: &String| ["|", "<", ">"].contains(&&**word);
            let own: Vec<_> = lines
                .iter()
                .flat_map(|words| words.split(is_operator))
                .filter(|words| format!("{} ", words.join(" ")).starts_with(&format!("{path} ")))
                .collect();
            assert!(!own.is_empty(), "no example of `{path}` runs it");
            for example in own {
                parse(example).unwrap_or_else(|why| panic!("{example:?}: {why}"));
            }
            // Clap would wrap a longer line on an 80-column terminal.
            assert!(examples.lines().all(|line| line.len() <= 78), "{examples}");
        }
    }

    #[test]
    fn every_example_has_its_command() {
        let paths = paths();
        for (name, _) in super::sections() {
            assert!(paths.contains(&name.into()), "{name}");
        }
    }
}
