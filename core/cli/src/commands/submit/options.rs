//! This module declares `csub`, `bsub`, `cmod` and `bmod`, which share one table of options.

use capstan_cli_kit::{
    draft::Draft,
    options::{
        Style, Syntax,
        TableCommand::{Bmod, Bsub, Cmod, Csub},
    },
};

use super::option_table::OPTIONS;

pub(crate) const CSUB: Syntax<Draft> = Syntax {
    command: Csub,
    style: Style::Native,
    release: env!("CARGO_PKG_VERSION"),
    tables: &[OPTIONS],
    intro:
        "Submit a job

Usage: csub [OPTIONS] 'shell line'
       csub [OPTIONS] PROGRAM ARGUMENT...
       csub [OPTIONS] SCRIPT
       csub [OPTIONS] < SCRIPT

A script may give options in #CSUB lines before its first command. The command line overrides them.",
};

pub(crate) const BSUB: Syntax<Draft> = Syntax {
    command: Bsub,
    style: Style::Lsf,
    release: env!("CARGO_PKG_VERSION"),
    tables: &[OPTIONS],
    intro: "Submit a job, as in LSF

Usage: bsub [OPTIONS] WORD...
       bsub [OPTIONS] SCRIPT
       bsub [OPTIONS] < SCRIPT

The words are joined into a line for the shell. A script may give options in #BSUB lines before its
first command. The command line overrides them.",
};

pub(crate) const CMOD: Syntax<Draft> = Syntax {
    command: Cmod,
    style: Style::Native,
    release: env!("CARGO_PKG_VERSION"),
    tables: &[OPTIONS],
    intro: "Change what a job asked for

Usage: {name} OPTIONS JOB...

A running job can change only its queue, name, project, labels, run limit and --requeue.
-J %10 sets an array's limit.",
};

pub(crate) const BMOD: Syntax<Draft> = Syntax { command: Bmod, style: Style::Lsf, ..CMOD };

#[cfg(test)]
mod tests {
    use std::ffi::OsString;

    use anyhow::Result;

    use super::*;

    fn read(line: &str) -> Result<(Draft, usize)> {
        let words: Vec<_> = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
        let mut draft = Draft::default();
        let operands = CSUB.read(&mut draft, &words)?.len();
        Ok((draft, operands))
    }

    #[test]
    fn options_end_at_the_command() {
        let (draft, operands) =
            read("-n4 -W 1:30 -R 'a||b' -R 'rusage[mem=1G]' --label=k=v=w ls -n 9").unwrap();
        assert_eq!(
            (draft.options.slots, draft.options.run_limit_ms, operands),
            (Some(4), Some(5_400_000), 3)
        );
        assert_eq!(draft.options.requirement(), "select[a||b] rusage[mem=1G]");
        assert_eq!(draft.options.labels["k"], "v=w");
    }

    #[test]
    fn a_name_is_an_array_only_if_it_has_numbers_in_brackets() {
        let parts = |name: &str| {
            read(&format!("-J '{name}'"))
                .map(|(draft, _)| (draft.options.name, draft.indices, draft.options.array_limit))
                .unwrap()
        };
        assert_eq!(parts("a[1-9:2]%3"), (Some("a".into()), "1-9:2".into(), Some(3)));
        assert_eq!(parts("build[x86]"), (Some("build[x86]".into()), String::new(), None));
        assert_eq!(parts("50%done"), (Some("50%done".into()), String::new(), None));
    }

    #[test]
    fn a_mistake_names_its_option() {
        for (line, message) in [
            ("-n", "-n needs a value"),
            ("-o ''", "-o needs a value"),
            ("-n 0", "-n: `0` is not a number of slots"),
            ("-W soon", "-W: `soon` is not a duration"),
            ("-J 'a[5-1]'", "goes upwards"),
            ("-ext x", "-ext is not supported"),
            ("-exp x", "no option `-exp`"),
            ("--parseable", "did you mean `--parsable`"),
            ("-Wn", "no option `-Wn`"),
            ("–n 2", "typographic dash"),
        ] {
            let error = read(line).err().unwrap().to_string();
            assert!(error.contains(message), "{line}: {error}");
        }
    }

    #[test]
    fn bsub_joins_letters_and_values_and_has_lsfs_names_for_resources() {
        let line = "-HKqnight -Jx -eo e -R'rusage[mem=2:ngpus_physical=2:tmp=1G]' -R span[block=2] -nnodes 3 -G g";
        let words: Vec<_> = shlex::split(line).unwrap().into_iter().map(OsString::from).collect();
        let mut draft = Draft::default();
        assert!(BSUB.read(&mut draft, &words).unwrap().is_empty() && draft.is_held && draft.waits);
        assert_eq!(
            (&*draft.options.queues[0], draft.options.name(), draft.stderr),
            ("night", "x", Some(("e".into(), true)))
        );
        assert_eq!(
            draft.options.requirement(),
            "select[tmp>=1G] rusage[mem=2M:gpu=2/host] span[hosts=3:block=2]"
        );
        assert_eq!((&*draft.options.labels["G"], draft.warnings.len()), ("g", 1));
    }
}
