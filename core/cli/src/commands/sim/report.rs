//! This module prints the figures of simulations, side by side or as JSON.

use anyhow::Result;
use capstan_cli_kit::output;
use capstan_sim::Figures;

const LISTED_USERS: usize = 5;

pub(super) fn print_json(all: &[Figures], dropped: u64) -> Result<()> {
    let mut object = serde_json::to_value(&all[0])?;
    object["dropped"] = dropped.into();
    object["compared"] = serde_json::to_value(&all[1..])?;
    output::json_object(&object)
}

pub(super) fn print(title: &str, all: &[Figures]) -> Result<()> {
    let table = |lines| [String::new()].into_iter().chain(output::grid(lines, |column| column > 0));
    output::print_lines([title.to_owned()].into_iter().chain(table(Figures::side_by_side(all))))?;
    for own in &all[1..] {
        output::print_lines([
            String::new(),
            format!("Who gains and loses under {}, beside {}:", own.all.name, all[0].all.name),
        ])?;
        let tables = own.gains_and_losses(LISTED_USERS).into_iter().filter(|lines| lines.len() > 1);
        output::print_lines(tables.flat_map(table))?;
    }
    Ok(())
}
