//! This module implements `capstan man`.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use capstan_cli_kit::options::declaration;
use clap::{Arg, Command};
use clap_mangen::roff::{Roff, bold, roman};

use super::dialects::Dialects;
use crate::catalog::{Catalog, text};

/// Write the man pages
#[derive(clap::Args)]
pub(crate) struct Man {
    /// Where to: a man1 directory that `manpath` leads to
    dir: PathBuf,
    #[command(flatten)]
    dialects: Dialects,
}

impl Man {
    pub(crate) fn run(self, catalog: &Catalog) -> Result<u8> {
        let write = || {
            fs::create_dir_all(&self.dir)?;
            for command in self.dialects.commands(catalog) {
                write_pages(catalog, &command, command.get_name(), &self.dir)?;
            }
            io::Result::Ok(())
        };
        write().with_context(|| format!("cannot write in {}", self.dir.display())).map(|()| 0)
    }
}

/// Writes the pages of a command and its subcommands. `path` is the words that call the command.
fn write_pages(catalog: &Catalog, command: &Command, path: &str, dir: &Path) -> io::Result<()> {
    fs::write(dir.join(format!("{}.1", title(path))), page(catalog, command, path)?)?;
    for inner in catalog.subcommands(command) {
        write_pages(catalog, inner, &format!("{path} {}", inner.get_name()), dir)?;
    }
    Ok(())
}

fn title(path: &str) -> String {
    path.replace(' ', "-")
}

/// Adds an option's aliases to its help, because clap_mangen leaves them out.
fn with_aliases(arg: Arg) -> Arg {
    let shorts = arg.get_visible_short_aliases().into_iter().flatten().map(|it| format!("-{it}"));
    let longs = arg.get_visible_aliases().into_iter().flatten().map(|it| format!("--{it}"));
    let aliases: Vec<_> = shorts.chain(longs).collect();
    if aliases.is_empty() {
        return arg;
    }
    let help = text(arg.get_help());
    arg.help(format!("{help} [also: {}]", aliases.join(", ")))
}

/// The date of the pages. `SOURCE_DATE_EPOCH` sets it, so that a package builds reproducibly.
fn date() -> String {
    let given = std::env::var("SOURCE_DATE_EPOCH").ok().and_then(|text| text.parse().ok());
    let time = given.and_then(|seconds| jiff::Timestamp::from_second(seconds).ok());
    time.unwrap_or_else(jiff::Timestamp::now).strftime("%F").to_string()
}

fn page(catalog: &Catalog, command: &Command, path: &str) -> io::Result<String> {
    let named = command.clone().bin_name(path).display_name(title(path));
    let usage = named.clone().render_usage().to_string().replace("Usage: ", "");
    let shown = named.override_usage(usage).mut_args(|arg| match arg.get_help() {
        Some(_) => with_aliases(arg),
        None => arg.hide(true),
    });
    let man = clap_mangen::Man::new(shown)
        .title(title(path).to_uppercase())
        .date(date())
        .source(concat!("Capstan ", env!("CARGO_PKG_VERSION")))
        .manual("Capstan Manual");
    let mut page = Vec::new();
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;
    man.render_description_section(&mut page)?;
    man.render_options_section(&mut page)?;
    last_sections(catalog, command, path).to_writer(&mut page)?;
    Ok(declaration::with_one_dash(&page))
}

fn last_sections(catalog: &Catalog, command: &Command, path: &str) -> Roff {
    let mut roff = Roff::new();
    let listed: Vec<_> = command.get_subcommands().filter(|inner| !inner.is_hide_set()).collect();
    if !listed.is_empty() {
        roff.control("SH", ["COMMANDS"]);
    }
    for inner in listed {
        let name = inner.get_name();
        let about = text(inner.get_about());
        let is_own = catalog.subcommands(command).any(|own| own.get_name() == name);
        let page = if is_own { title(&format!("{path} {name}")) } else { name.into() };
        roff.control("TP", []).text([bold(page), roman("(1)")]).text([roman(about)]);
    }
    let after = text(command.get_after_help());
    for (heading, lines) in after.split("\n\n").filter_map(|section| section.split_once(":\n")) {
        roff.control("SH", [&*heading.to_uppercase()]).control("nf", []);
        for line in lines.lines() {
            roff.text([roman(line.strip_prefix("  ").unwrap_or(line))]);
        }
        roff.control("fi", []);
    }
    if path != "capstan" {
        let above = path.rsplit_once(' ').map_or("capstan", |(above, _)| above);
        roff.control("SH", ["SEE ALSO"]).text([bold(title(above)), roman("(1)")]);
    }
    roff
}
