//! Tests `capstan top` in a real terminal.

use nix::{
    fcntl::{FcntlArg, FdFlag, OFlag, fcntl},
    pty::{Winsize, openpty},
    sys::signal::Signal,
};

use crate::harness::{Cluster, has_prerequisite, is_alive, is_root, until_exists, wait_for};

const TOP: &str = "capstan top -i 0.1";
const ONE_SLOT: &str = "cluster: {name: site, hosts: [{name: h1, maxslots: 1}]}";

fn has_tmux() -> bool {
    has_prerequisite("tmux", "tmux -V")
}

/// A shell in a private tmux server, with a window of 80 by 24.
struct Terminal<'a>(&'a Cluster);

impl<'a> Terminal<'a> {
    /// Opens a terminal that runs this command. The command's pid is written to the file `pid`.
    fn running(cluster: &'a Cluster, command: &str) -> Self {
        let terminal = Self(cluster);
        terminal.tmux("-u -f /dev/null new -d -x 80 -y 24 env -u NO_COLOR -u ENV PS1='ready> ' sh");
        terminal.shows(&["ready>"]);
        terminal.start(command);
        terminal
    }

    fn start(&self, command: &str) {
        self.0.write("start", format!("stty -g > settings; echo $$ > pid; exec {command}"));
        self.keys("'sh start' Enter");
        self.shows(&["q quit"]);
    }

    fn tmux(&self, words: &str) -> String {
        self.0.ok(&format!("LC_ALL=C.UTF-8 tmux -S tmux {words}"))
    }

    fn keys(&self, keys: &str) {
        self.tmux(&format!("send-keys {keys}"));
    }

    /// Waits until `holds` is true of the screen, and returns the screen with single spaces between
    /// its words.
    #[track_caller]
    fn await_screen(&self, what: &str, holds: impl Fn(&str) -> bool) -> String {
        let mut screen = String::new();
        wait_for(what, || {
            let lines = self.tmux("capture-pane -p");
            screen = lines.lines().map(|line| single_spaced(line) + "\n").collect();
            holds(&screen)
        });
        screen
    }

    /// Waits until the screen shows all of `texts`, and returns the screen.
    #[track_caller]
    fn shows(&self, texts: &[&str]) -> String {
        self.await_screen(&format!("{texts:?}"), |screen| {
            texts.iter().all(|text| screen.contains(text))
        })
    }

    /// Waits until the selected row, which is in reverse video, begins with `start`.
    #[track_caller]
    fn selects(&self, start: &str) {
        wait_for(&format!("`{start}` to be selected"), || {
            self.tmux("capture-pane -p -e -S 1").lines().any(|line| {
                // Each piece is the codes of an escape sequence, and the text that follows. Code 7
                // is reverse video.
                let pieces = line.split("\x1b[").skip(1).filter_map(|piece| piece.split_once('m'));
                let marked =
                    pieces.skip_while(|(codes, _)| !codes.split(';').any(|code| code == "7"));
                single_spaced(&marked.map(|(_, text)| text).collect::<String>()).starts_with(start)
            })
        });
    }

    /// Asserts that the shell has its screen, cursor and terminal settings back, and that the
    /// command exited with `status`.
    #[track_caller]
    fn assert_restored(&self, status: i32) {
        wait_for("the usual screen", || {
            self.tmux("display -p '#{alternate_on} #{cursor_flag}'") == "0 1\n"
        });
        self.await_screen("the prompt", |screen| screen.trim_end().ends_with("ready>"));
        self.keys("'s=$?; stty -g | cmp - settings && echo same $s' Enter");
        assert!(!self.shows(&[&format!("\nsame {status}\n")]).contains("q quit"));
        self.keys("'clear' Enter");
        self.await_screen("a clear screen", |screen| screen.trim() == "ready>");
    }
}

impl Drop for Terminal<'_> {
    fn drop(&mut self) {
        let result = self.0.run("tmux -S tmux capture-pane -p; tmux -S tmux kill-server");
        if std::thread::panicking() {
            eprintln!("{}", result.stdout);
        }
    }
}

fn single_spaced(line: &str) -> String {
    line.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_selected_job_shows_why_it_waits_and_stays_selected_to_its_end() {
    if !has_tmux() {
        return;
    }
    let cluster = Cluster::new(&format!("{ONE_SLOT}\nqueues: [{{name: q}}]"));
    cluster.await_state(cluster.submit("-J first", &until_exists("one")), "RUN");
    cluster.submit("-J second", &until_exists("two"));
    cluster.submit("-J third", &until_exists("three"));
    let terminal = Terminal::running(&cluster, TOP);
    terminal.shows(&["1 closed_Full", "1 of 1 in use", "2 jobs, for 2 slots", "4 ok; no faults"]);
    terminal.shows(&["q 1 Open:Active", "first h1", "third"]);
    terminal.keys("j Down j");
    terminal.selects("3 ");
    terminal.shows(&["Place 2 of 2 in queue q, behind job 2"]);
    terminal.tmux("resize-window -x 200 -y 40");
    let why = cluster.ok("cjobs --why 3");
    terminal.shows(&[&why.lines().map(|line| single_spaced(line) + "\n").collect::<String>()]);

    cluster.ok("ctop 3");
    terminal.shows(&["Place 1 of 2 in queue q", " 2 of 3\n"]);
    terminal.selects("3 ");
    cluster.write("one", "");
    terminal.shows(&["Job <3>", "Status <RUN>", " 1 of 2\n"]);
    cluster.write("three", "");
    terminal.shows(&["Status <DONE>", "second h1"]);
    terminal.selects("3 ");
    terminal.keys("End");
    terminal.selects("2 ");
    terminal.await_screen("the ended job to go", |screen| !screen.contains("third"));
}

#[test]
fn each_view_shows_its_part_of_the_cluster() {
    if !has_tmux() {
        return;
    }
    let mut cluster = Cluster::new(
        "cluster: {hosts: [{name: 'h[1-3]', maxslots: 2}]}
queues:
- {name: fair, description: Taking turns, fairshare: '[default, 7]', shadow: {priority: contrary.wasm}}
- {name: odd, policies: {priority: {module: faulty.wasm, params: {fault: error}}}}",
    );
    cluster.agents.remove("h3");
    cluster.ok("csadmin hclose -C 'new disk' h2 && csadmin qinact odd");
    cluster.ok(
        "sacctmgr -i add account physics fairshare=40 && sacctmgr -i add user bob account=physics",
    );
    let job = cluster.await_state(cluster.submit("-q fair", "sleep 99"), "RUN");
    let user = job["user"].as_str().unwrap();
    wait_for("the policy to be benched", || {
        cluster.submit("-q odd", "true");
        cluster.policy("odd", "priority")["status"] == "benched"
    });
    let terminal = Terminal::running(&cluster, TOP);
    terminal.shows(&["1 unavail, 1 closed_Adm, 1 ok", "2 unavailable", "faults in odd priority"]);
    terminal.keys("Tab Tab Down");
    terminal.shows(&["odd 1 Open:Inact", "QUEUE: fair", "Taking turns"]);
    terminal.keys("4 / closed Enter");
    let screen = terminal.shows(&["h2 closed_Adm", "COMMENT: new disk"]);
    assert!(!screen.contains("h1 ok"), "{screen}");
    terminal.keys("Escape");
    terminal.shows(&["h1 ok", "h3 unavail"]);
    terminal.keys("5");
    terminal.shows(&[&format!("queue fair {user} 7 "), "accounts physics/ 40 ", "accounts bob 1 "]);
    terminal.keys("6 Home");
    terminal.shows(&["Its shadow contrary.wasm: differs in"]);
    terminal.keys("/ faulty Enter");
    terminal.shows(&["odd priority", "Last fault:", "told to refuse", "capstan policy replay"]);
    terminal.keys("BTab");
    terminal.shows(&["SHARES OF"]);
}

#[test]
fn a_long_list_is_cut_and_says_so_while_the_totals_are_whole() {
    if !has_tmux() {
        return;
    }
    let cluster = Cluster::simple(1);
    cluster.await_state(cluster.submit("", "sleep 99"), "RUN");
    cluster.ok("csub -J 'many[1-1000000]' true; yes true | head -n 600 > pack; csub -pack pack");
    let terminal = Terminal::running(&cluster, TOP);
    terminal.shows(&["1000600 jobs", "2[1-1000000]", "Cut to the first 500 waiting", "501 rows"]);
    terminal.keys("2 End");
    terminal.shows(&["Job 501 is PEND", "behind job 500", " 501 of 501\n"]);
    terminal.keys("Home Down");
    terminal.shows(&["Job 2[1] is PEND", "Place 1 of 1000600"]);
    terminal.keys("PageDown");
    terminal.selects("12 ");
    terminal.keys("PageUp k");
    terminal.selects("1 ");
}

#[test]
fn keys_work_while_the_controller_is_stuck_or_away_and_it_is_found_again() {
    if !has_tmux() {
        return;
    }
    let mut cluster = Cluster::simple(1);
    cluster.submit("-H -J before", "true");
    let server = cluster.server.take().unwrap();
    let terminal = Terminal::running(&cluster, TOP);
    terminal.shows(&["before"]);
    server.signal(Signal::SIGSTOP);
    terminal.shows(&["The controller is slow to answer. This is ", "s old."]);
    terminal.keys("4");
    terminal.shows(&["h1 ok"]);
    drop(server);
    terminal.keys("2 Down");
    terminal.shows(&["The controller does not answer", "s old.", "before", "Job 1 is PSUSP"]);
    let _server = cluster.daemon(&["server", "--dir", "dir"]);
    cluster.submit("-H -J after", "true");
    terminal.keys("r");
    terminal.await_screen("fresh news", |screen| {
        screen.contains("after") && !screen.contains("controller")
    });
}

#[test]
fn the_terminal_is_given_back_however_it_ends() {
    if !has_tmux() {
        return;
    }
    let cluster = Cluster::simple(1);
    let terminal = Terminal::running(&cluster, TOP);
    terminal.keys("C-z");
    terminal.assert_restored(128 + Signal::SIGTSTP as i32);
    terminal.keys("fg Enter");
    terminal.shows(&["q quit", "QUEUE_NAME"]);
    terminal.keys("q");
    terminal.assert_restored(0);
    terminal.start(TOP);
    terminal.keys("/ C-c");
    terminal.assert_restored(0);
    for signal in [Signal::SIGTERM, Signal::SIGHUP, Signal::SIGINT] {
        terminal.start(TOP);
        cluster.ok(&format!("kill -{} $(cat pid)", signal as i32));
        terminal.assert_restored(128 + signal as i32);
    }
    terminal.start(TOP);
    drop(terminal);
    wait_for("it to end with its terminal", || !is_alive(&cluster.read("pid")));
}

#[test]
fn top_ends_when_its_terminal_goes_without_a_signal() {
    if !has_prerequisite("setsid", "setsid --version") {
        return;
    }
    let cluster = Cluster::simple(1);
    let pty =
        openpty(&Winsize { ws_row: 24, ws_col: 80, ws_xpixel: 0, ws_ypixel: 0 }, None).unwrap();
    fcntl(&pty.master, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC)).unwrap();
    fcntl(&pty.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
    let name = nix::unistd::ttyname(&pty.slave).unwrap();
    let line = format!("TERM=xterm exec setsid -w {TOP} < {0} > {0} 2>&1", name.display());
    let top = cluster.start(&line);
    wait_for("a drawing", || nix::unistd::read(&pty.master, &mut [0; 64]).is_ok());
    drop(pty);
    assert_eq!(top.finish().code, Some(255));
}

#[test]
fn top_follows_the_terminals_size_and_no_name_can_drive_the_terminal() {
    if !has_tmux() {
        return;
    }
    let cluster = Cluster::simple(1);
    cluster.ok("csadmin qinact -C \"$(printf 'a\\033]2;mine\\007\\033[2Jb')\" q");
    cluster.ok("csub -J 回归测试 true && csub -J plain123 true");
    let terminal = Terminal::running(&cluster, TOP);
    terminal.shows(&["a\\u{1b}]2;mine", "回归测试", "plain123"]);
    let screen = terminal.tmux("capture-pane -p");
    let after = |name: &str| screen.split_once(name).unwrap().1.lines().next().unwrap().to_owned();
    assert_eq!(after("回归测试"), after("plain123"), "{screen}");
    cluster.ok("csub \"$(printf 'echo \\033]2;mine\\007')\"");
    terminal.shows(&["echo \\u{1b}]2;"]);
    terminal.keys("End");
    terminal.selects("3 ");
    cluster.ok("ckill 3");
    terminal.shows(&["Status <EXIT>", "Job Name <echo \\u{1b}]2;mine"]);
    assert!(!terminal.tmux("display -p '#{pane_title}'").contains("mine"));

    terminal.tmux("resize-window -x 2 -y 1");
    terminal.await_screen("a tiny screen", |screen| screen.len() < 4);
    terminal.tmux("resize-window -x 24 -y 4");
    terminal.await_screen("a small screen", |screen| screen.ends_with("q quit Tab view Up/Dow\n"));
    terminal.selects("3 ");
    terminal.tmux("resize-window -x 132 -y 50");
    let screen = terminal.shows(&["6 Policies", "QUEUE_NAME", "Status <EXIT>"]);
    assert!(screen.lines().nth(49).unwrap().starts_with("q quit"), "{screen}");
}

#[test]
fn no_color_leaves_only_bold_and_reverse() {
    if !has_tmux() {
        return;
    }
    let cluster = Cluster::simple(1);
    cluster.await_state(cluster.submit("", "sleep 99"), "RUN");
    for (setting, is_coloured) in [("NO_COLOR=", true), ("NO_COLOR=1", false)] {
        let terminal = Terminal::running(&cluster, &format!("env {setting} {TOP}"));
        terminal.shows(&["RUN q"]);
        terminal.keys("Down");
        terminal.selects("1 ");
        let screen = terminal.tmux("capture-pane -p -e");
        assert_eq!(screen.contains("\x1b[38;") || screen.contains("\x1b[32m"), is_coloured);
    }
}

#[test]
fn without_a_terminal_it_prints_one_snapshot() {
    let cluster = Cluster::new(&format!("{ONE_SLOT}\nqueues: [{{name: one}}, {{name: two}}]"));
    cluster.await_state(cluster.submit("-q one -J running", "sleep 99"), "RUN");
    cluster.submit("-q two -J waiting -H", "true");
    let all = single_spaced(&cluster.ok("CB_ENVDIR= capstan top --dir dir"));
    for text in ["Cluster site", "1 of 1 in use", "two 1 Open", "running h1", "PSUSP two"] {
        assert!(all.contains(text) && !all.contains('\x1b'), "{text}: {all}");
    }
    let two = cluster.ok("capstan top -q two");
    assert!(two.contains("waiting") && two.contains("4 ok") && !two.contains("one "), "{two}");
    assert!(cluster.ok("capstan top --view jobs -u nobody").contains("no unfinished job"));
    assert!(cluster.ok("capstan top --view hosts").starts_with("HOST_NAME"));
    cluster.run("capstan top -q twoo").refused("did you mean `two`");
    cluster.run("capstan top -i 0").refused("100ms or more");
}

#[test]
fn a_refusal_and_a_snapshot_leave_the_screen_alone() {
    if !has_tmux() {
        return;
    }
    let cluster = Cluster::simple(1);
    let terminal = Terminal::running(&cluster, TOP);
    terminal.keys("q");
    terminal.assert_restored(0);
    terminal.tmux("pipe-pane 'cat > written'");
    terminal.keys("'capstan top --dir none; capstan top -q none; capstan top --once' Enter");
    terminal.shows(&["no cluster answers in", "is called `none`", "0 of 1 in use"]);
    wait_for("the record", || cluster.read("written").contains("no unfinished job"));
    assert!(!cluster.read("written").contains('\x1b'));
}

#[test]
fn an_ordinary_user_sees_their_own_part() {
    if !has_tmux() || !is_root() {
        return;
    }
    let cluster =
        Cluster::new(&format!("{ONE_SLOT}\nqueues: [{{name: open}}, {{name: vip, users: root}}]"));
    cluster.await_state(cluster.submit("-q vip -J secret", "sleep 99"), "RUN");
    cluster.run_as(4001, "csub -q open -J mine true").ok();
    let user = "setpriv --reuid=4001 --regid=4001 --clear-groups";
    let terminal = Terminal::running(&cluster, &format!("{user} {TOP}"));
    let overview = terminal.shows(&["1 of 1 in use", "4 ok", "mine"]);
    terminal.keys("Down");
    terminal.shows(&["Place 1 of 1 in queue open"]);
    terminal.keys("5");
    terminal.shows(&["accounts root/"]);
    terminal.keys("6");
    let all = overview + &terminal.shows(&["open host_order"]);
    assert!(!all.contains("secret") && !all.contains("vip"), "{all}");
}
