//! This test checks, or regenerates, docs/options.md from the declarations of the options.

use capstan_cli_kit::{
    draft::Draft,
    options::{Opt, Status, Syntax},
};
use capstan_slurm::{SALLOC, SBATCH, SRUN};

use crate::{
    commands::submit::options::{BMOD, BSUB},
    registry::Tool,
};

const INTRO: &str = "# Options of the LSF and Slurm commands

This table is generated from the declarations by `CAPSTAN_TEST_UPDATE=1 cargo test --workspace manual`.
An option that is not here is refused by name. One that is *recorded* becomes a label of the job's, which
`cjobs -l` shows and policies can read. `csub` and `cmod` take those of `bsub` and `bmod`.

| Commands | Option | It is | Meaning |
|---|---|---|---|
";

/// A row of the manual: a command, then an option with its value, its status and its help.
type Row = (String, [String; 3]);

fn of_table<D: AsMut<Draft>>(syntax: &Syntax<D>) -> Vec<Row> {
    let row = |option: &Opt<D>| {
        let status = match option.status() {
            Status::Honoured => "honoured",
            Status::Recorded => "recorded",
            Status::Warned => "recorded, with a warning",
            Status::Refused => "refused",
        };
        let usage = format!("{} {}", option.names, option.value);
        (syntax.name().into(), [usage, status.into(), option.help.into()])
    };
    syntax.options().map(row).collect()
}

fn of_declared(tool: &clap::Command) -> Vec<Row> {
    let row = |option: &clap::Arg| {
        let shorts = option
            .get_short_and_visible_aliases()
            .into_iter()
            .flatten()
            .map(|letter| format!("-{letter}"));
        let longs = option
            .get_long_and_visible_aliases()
            .into_iter()
            .flatten()
            .map(|name| format!("--{name}"));
        let value = match option.get_value_names() {
            Some(names) if option.get_action().takes_values() => names[0].as_str(),
            _ => "",
        };
        let names = format!("{} {value}", shorts.chain(longs).collect::<Vec<_>>().join(", "));
        Some((tool.get_name().into(), [names, "honoured".into(), option.get_help()?.to_string()]))
    };
    tool.get_arguments().filter(|option| !option.is_positional()).filter_map(row).collect()
}

#[test]
fn the_manual_lists_every_option() {
    let tools = Tool::all();
    let declared = tools
        .get_subcommands()
        .filter(|tool| !tool.get_name().starts_with('c'))
        .flat_map(of_declared);
    let by_table =
        [of_table(&BSUB), of_table(&BMOD), of_table(&SBATCH), of_table(&SRUN), of_table(&SALLOC)];
    let mut rows = Vec::<Row>::new();
    for (command, cells) in by_table.into_iter().flatten().chain(declared) {
        match rows.iter_mut().find(|(others, same)| *same == cells && others[..1] == command[..1]) {
            Some((others, _)) => *others += &format!(" {command}"),
            None => rows.push((command, cells)),
        }
    }
    let line = |(commands, cells): Row| {
        let [option, status, help] = cells.map(|cell| cell.trim().replace('|', "\\|"));
        format!("| {commands} | `{option}` | {status} | {help} |\n")
    };
    let text = INTRO.to_owned() + &rows.into_iter().map(line).collect::<String>();
    let path = std::env::var("CARGO_MANIFEST_DIR").unwrap_or(".".into()) + "/../../docs/options.md";
    if std::env::var_os("CAPSTAN_TEST_UPDATE").is_some() {
        std::fs::write(&path, &text).unwrap();
    }
    assert!(
        std::fs::read_to_string(path).unwrap() == text,
        "docs/options.md is out of date; its first lines say how to renew it"
    );
}
