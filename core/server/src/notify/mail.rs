//! Tells owners that their jobs have ended, through the site's `mailprog`.

use std::{io, process::Stdio, time::Duration};

use capstan_model::{Job, JobEvent, Name, format_duration, names::printable};
use tokio::{io::AsyncWriteExt, process::Command, sync::mpsc};

use crate::txn::{Committed, Subscriber};

/// Mail goes out one message at a time. When this many wait, more are dropped with a warning, so that
/// a slow `mailprog` holds up no job.
const MAX_BACKLOG: usize = 100_000;
const SEND_TIMEOUT: Duration = Duration::from_secs(60);

/// The notice of one job's end. Its text is written only when it is sent.
struct Mail {
    program: String,
    cluster: Name,
    job: Job,
}

/// Queues a mail for each job that ends, if cb.yaml has a `mailprog`.
pub(crate) struct Mailer(mpsc::Sender<Mail>);

impl Mailer {
    /// Starts the task that sends the mail.
    pub(crate) fn spawn() -> Self {
        let (sender, mut backlog) = mpsc::channel::<Mail>(MAX_BACKLOG);
        tokio::spawn(async move {
            while let Some(mail) = backlog.recv().await {
                let sent = tokio::time::timeout(SEND_TIMEOUT, mail.send()).await;
                if let Err(error) = sent.unwrap_or_else(|late| Err(late.into())) {
                    let owner = &mail.job.request.owner.name;
                    tracing::warn!("mailprog `{}` failed for {owner}: {error}", mail.program);
                }
            }
        });
        Self(sender)
    }
}

impl Subscriber for Mailer {
    fn committed(&self, commit: &Committed<'_>) {
        let config = commit.config();
        let Some(program) = &config.general.mail_program else { return };
        for job in commit.ended {
            let cluster = config.cluster.name.clone();
            let mail = Mail { program: program.clone(), cluster, job: job.clone() };
            if self.0.try_send(mail).is_err() {
                let id = job.reference;
                tracing::warn!("no mail is sent for job {id}: {MAX_BACKLOG} are waiting already");
            }
        }
    }
}

impl Mail {
    fn text(&self) -> String {
        let Self { cluster, job, .. } = self;
        let id = job.reference;
        let name = job.display_name();
        let mut lines = vec![
            format!("To: {}", job.request.owner.name),
            format!(
                "Subject: Job {id}: <{name:.100}> in cluster <{cluster}> {}",
                job.state().name()
            ),
            "Content-Type: text/plain; charset=utf-8".into(),
            String::new(),
            format!(
                "Job <{id}> was submitted from host <{}> to queue <{}>.",
                job.spec.from_host, job.request.queue
            ),
        ];
        if let Some(end) = job.end() {
            if let Some(run) = &end.run {
                lines.push(format!(
                    "{}. Run time {}, CPU time {}, peak memory {}.",
                    JobEvent::start_of(run),
                    format_duration(run.run_time(end.at)),
                    format_duration(end.used.cpu),
                    end.used.peak_memory
                ));
            }
            lines.push(format!("{end}."));
        }
        if !job.rest.is_empty() {
            lines.push(format!("The same goes for elements {}.", job.rest));
        }
        lines.iter().map(|line| format!("{}\n", printable(line))).collect()
    }

    /// Runs the program as the job's owner. Like sendmail, it gets the recipient as its argument.
    async fn send(&self) -> io::Result<()> {
        let owner = &self.job.request.owner;
        let mut command = Command::new("/bin/sh");
        command.args(["-c", &format!("{} \"$1\"", self.program), "mailprog", &owner.name]);
        command.current_dir("/");
        if nix::unistd::geteuid().is_root() {
            command.uid(owner.uid).gid(owner.gid).env_clear();
            if let Some(path) = std::env::var_os("PATH") {
                command.env("PATH", path);
            }
        }
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A program that does not read its input is judged by its exit status alone.
            _ = stdin.write_all(self.text().as_bytes()).await;
        }
        let status = child.wait().await?;
        if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
    }
}
