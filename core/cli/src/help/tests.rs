//! These tests check that every command has help and examples, and that the examples parse.

use std::ffi::OsString;

use anyhow::Result;
use capstan_cli_kit::{
    draft::Draft,
    options::{Syntax, declaration},
};
use capstan_slurm::{SALLOC, SBATCH, SRUN};
use clap::{Command, Parser};

use super::{REWORDED, capstan, catalog, examples, tools};
use crate::{
    catalog::Catalog,
    commands::submit::options::{BMOD, BSUB, CMOD, CSUB},
    registry::{Capstan, Tool},
};

fn paths() -> Vec<String> {
    fn walk(catalog: &Catalog, command: &Command, path: String) -> Vec<String> {
        let inner = catalog
            .subcommands(command)
            .flat_map(|inner| walk(catalog, inner, format!("{path} {}", inner.get_name())));
        inner.chain([path.clone()]).collect()
    }
    let catalog = catalog();
    catalog.commands().iter().flat_map(|it| walk(&catalog, it, it.get_name().into())).collect()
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
        let examples = examples::of(&path).unwrap_or_else(|| panic!("`{path}` has no examples"));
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
    for (name, _) in examples::sections() {
        assert!(paths.contains(&name.into()), "{name}");
    }
}

#[test]
fn each_rewording_still_has_its_words_to_replace() {
    let mut declared = Tool::all();
    for (tools, old, _) in REWORDED {
        for name in tools.split(' ') {
            let help = declared.find_subcommand_mut(name).unwrap().render_long_help().to_string();
            let words = help.split_whitespace().collect::<Vec<_>>().join(" ");
            assert!(words.contains(old), "{name} no longer says `{old}`");
        }
    }
}

#[test]
fn every_argument_that_is_shown_is_explained() {
    fn unexplained(catalog: &Catalog, command: &Command) -> Vec<String> {
        let own = command.get_arguments().filter(|it| !it.is_hide_set() && it.get_help().is_none());
        let own = own.map(clap::Arg::get_id).filter(|id| *id != declaration::OPERANDS);
        let own = own.map(|id| format!("{}: {id}", command.get_name()));
        own.chain(catalog.subcommands(command).flat_map(|inner| unexplained(catalog, inner)))
            .collect()
    }
    let catalog = catalog();
    let found: Vec<_> =
        catalog.commands().iter().flat_map(|it| unexplained(&catalog, it)).collect();
    assert_eq!(found, [""; 0]);
}

#[test]
fn the_commands_that_are_shown_are_declared_consistently() {
    capstan().debug_assert();
    tools().debug_assert();
}
