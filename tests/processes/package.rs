//! Tests the Debian packages, and the links, man pages and completions in them.

use std::collections::BTreeSet;

use crate::harness::{CAPSTAN, Cluster, has_prerequisite, repository};

const ALL: &str = "--dialect native,lsf,slurm";

fn names(workdir: &Cluster, dir: &str) -> BTreeSet<String> {
    workdir.ok(&format!("ls {dir}")).lines().map(String::from).collect()
}

#[test]
fn the_packages_run_a_cluster_and_only_those_that_are_opted_for_have_foreign_names() {
    if !has_prerequisite(
        "dpkg-dev and systemd",
        "command -v dpkg-shlibdeps && command -v systemd-analyze",
    ) {
        return;
    }
    let workdir = Cluster::empty();
    let build = repository().join("core/cli/debian/build");
    workdir.ok(&format!("CAPSTAN_DEB_COMPRESSION=none {} debs {CAPSTAN}", build.display()));
    for (package, initials) in [("capstan", "c"), ("capstan-lsf", "bl"), ("capstan-slurm", "s")] {
        workdir.ok(&format!("dpkg-deb -x debs/{package}_*.deb {package}"));
        let commands = names(&workdir, &format!("{package}/usr/bin"));
        let share = format!("{package}/usr/share");
        assert!(commands.iter().all(|name| initials.contains(&name[..1])), "{commands:?}");
        let each = |form: &str| commands.iter().map(|name| form.replace("{}", name)).collect();
        assert_eq!(names(&workdir, &format!("{share}/bash-completion/completions")), commands);
        assert_eq!(names(&workdir, &format!("{share}/zsh/vendor-completions")), each("_{}"));
        assert_eq!(names(&workdir, &format!("{share}/fish/vendor_completions.d")), each("{}.fish"));
        let mut pages = names(&workdir, &format!("{share}/man/man1"));
        pages.retain(|page| !page.contains('-'));
        assert_eq!(pages, each("{}.1.gz"));
        workdir.ok(&format!("dpkg-deb -x debs/{package}_*.deb root"));
    }
    assert_eq!(workdir.ok("dpkg-deb -f debs/capstan-slurm_*.deb Conflicts"), "slurm-client\n");

    let result = workdir.ok("root/usr/bin/capstan up -- root/usr/bin/srun echo packaged");
    assert_eq!(
        (&*result, names(&workdir, "dir/bin")),
        ("packaged\n", names(&workdir, "root/usr/bin"))
    );

    // `systemd-analyze verify` reports a mistyped setting and still succeeds, so its messages are
    // checked too.
    let verified = workdir.run(
        "cd root/usr/lib/systemd/system && sed -i \"s|=/usr/bin/|=$OLDPWD/root/usr/bin/|\" * && \
         systemd-analyze verify --man=no ./*.service",
    );
    assert!(verified.code == Some(0) && !verified.stderr.contains("capstan"), "{verified:?}");
}

#[test]
fn links_are_made_for_chosen_dialects_and_never_over_another_programs() {
    let workdir = Cluster::empty();
    workdir.ok("capstan links bin && capstan links bin");
    assert!(workdir.ok("bin/csub --version").starts_with("csub "));
    let native = names(&workdir, "bin");
    assert!(native.iter().all(|name| name.starts_with('c')));

    workdir.write("bin/squeue", "Slurm's own");
    workdir.run("capstan links bin --dialect lsf,slurm").refused("another program's squeue");
    assert_eq!(names(&workdir, "bin").len(), native.len() + 1);
    assert_eq!(workdir.read("bin/squeue"), "Slurm's own");
    workdir.ok("capstan links bin --dialect lsf && bin/bsub --version && bin/lsid --version");
}

#[test]
fn man_pages_are_sound_and_have_options_subcommands_and_examples() {
    if has_prerequisite("mandoc", "command -v mandoc") {
        let workdir = Cluster::empty();
        workdir.ok(&format!("capstan man pages {ALL} && mandoc -T lint -W error pages/*"));
        assert_eq!(workdir.ok("grep -L '^.SH EXAMPLES' pages/*; true"), "");
        for (page, text) in [
            ("bsub", " -gpu <GPUS> num=N on each host"),
            ("bsub", " -ENV <LIST> Change the environment: "),
            ("srun", " -n, --ntasks <N> That many tasks [also: --tasks] "),
            ("capstan", " capstan-up(1) Run a controller"),
            ("capstan-policy-new", " SYNOPSIS capstan policy new [OPTIONS] <DIR> "),
            ("badmin-qclose", " EXAMPLES badmin qclose -C 'to be retired' night "),
        ] {
            let line =
                format!("mandoc -T ascii pages/{page}.1 | sed 's/.\\x08//g' | tr -s ' \\n' ' '");
            let shown = workdir.ok(&line);
            assert!(shown.contains(text), "{text}: {shown}");
        }
    }
}

#[test]
fn each_shell_completes_subcommands_and_options() {
    if !has_prerequisite(
        "bash, zsh and fish",
        "command -v bash && command -v zsh && command -v fish",
    ) {
        return;
    }
    let workdir = Cluster::empty();
    workdir.write(
        "bash",
        r#"source <(capstan completions bash $ALL); COMP_WORDS=($1); COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        _${COMP_WORDS[0]} ${COMP_WORDS[0]} ${COMP_WORDS[-1]} ${COMP_WORDS[-2]}; echo ${COMPREPLY[@]}"#,
    );
    workdir.write("fish", "eval capstan completions fish $ALL | source; complete -C $argv[1]");
    // zsh completes only in its line editor, which needs a terminal.
    workdir.write(
        "zsh",
        r#"capstan completions zsh ${=ALL} --into functions; zmodload zsh/zpty; zpty shell zsh -f
        zpty -w shell 'fpath+=$PWD/functions; autoload compinit; compinit -u -D; echo re""ady'
        zpty -r shell seen '*ready*'
        zpty -w shell "$1"$'\t\C-a''print -r -- >typed '$'\C-e''; exit'
        while zpty -r shell seen; do :; done; cat typed"#,
    );
    for shell in ["bash", "fish", "zsh"] {
        for (typed, completed) in [
            ("bsub -Z", "-Zs"),
            ("sbatch --job-n", "--job-name"),
            ("csadmin reconfig --dr", "--dry-run"),
            ("capstan csadmin qcl", "qclose"),
            ("capstan policy che", "check"),
        ] {
            let offered = workdir.ok(&format!("HOME=$PWD ALL='{ALL}' {shell} ./{shell} '{typed}'"));
            assert!(offered.split_whitespace().any(|word| word == completed), "{shell}: {offered}");
        }
    }
}

#[test]
fn bash_is_left_to_complete_an_operand_as_a_file() {
    if has_prerequisite("bash", "command -v bash") {
        let workdir = Cluster::empty();
        let ask = r#"source <(capstan completions bash); COMP_WORDS=($1 ""); COMP_CWORD=1
            _$1 $1 "" $1; echo ${COMPREPLY[@]}"#;
        workdir.write("ask", ask);
        assert_eq!(workdir.ok("bash ask csub"), "\n");
        assert!(workdir.ok("bash ask csadmin").starts_with("reconfig "));
    }
}
