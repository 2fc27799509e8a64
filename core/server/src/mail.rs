//! Tells owners that their jobs have ended, through the site's `mailprog`.

use std::{io, process::Stdio, time::Duration};

use capstan_config::Config;
use capstan_model::{Job, Owner, Phase, format_duration, names::printable};
use tokio::{io::AsyncWriteExt, process::Command, sync::mpsc};

/// Mail goes out one at a time. Beyond this backlog it is dropped, rather than hold up jobs.
const BACKLOG: usize = 100_000;
const SENDING_TIME: Duration = Duration::from_secs(60);

struct Mail {
    program: String,
    to: Owner,
    text: String,
}

pub(crate) struct Mailer(mpsc::Sender<Mail>);

impl Mailer {
    pub(crate) fn spawn() -> Self {
        let (sender, mut backlog) = mpsc::channel::<Mail>(BACKLOG);
        tokio::spawn(async move {
            while let Some(mail) = backlog.recv().await {
                let sent = tokio::time::timeout(SENDING_TIME, mail.send()).await;
                if let Err(error) = sent.unwrap_or_else(|late| Err(late.into())) {
                    tracing::warn!(
                        "mailprog `{}` failed for {}: {error}",
                        mail.program,
                        mail.to.name
                    );
                }
            }
        });
        Self(sender)
    }

    pub(crate) fn tell_of(&self, job: &Job, config: &Config) {
        let (Some(program), Phase::Ended(end)) = (&config.general.mail_program, &job.phase) else {
            return;
        };
        let (id, name, request) = (job.reference, job.display_name(), &job.request);
        let mut lines = vec![
            format!("To: {}", request.owner.name),
            format!(
                "Subject: Job {id}: <{name:.100}> in cluster <{}> {}",
                config.cluster.name,
                job.state().name()
            ),
            "Content-Type: text/plain; charset=utf-8".into(),
            String::new(),
            format!(
                "Job <{id}> was submitted from host <{}> to queue <{}>.",
                job.spec.from_host, request.queue
            ),
        ];
        lines.extend(end.run.iter().map(|run| {
            let (time, cpu) =
                (format_duration(run.run_time(end.at)), format_duration(end.used.cpu));
            format!(
                "{}. Run time {time}, CPU time {cpu}, peak memory {}.",
                capstan_model::JobEvent::start_of(run),
                end.used.peak_memory
            )
        }));
        lines.push(format!("{end}."));
        lines.extend(
            (!job.rest.is_empty()).then(|| format!("The same goes for elements {}.", job.rest)),
        );
        let text = lines.iter().map(|line| format!("{}\n", printable(line))).collect();
        if self
            .0
            .try_send(Mail { program: program.clone(), to: request.owner.clone(), text })
            .is_err()
        {
            tracing::warn!("no mail is sent for job {id}: {BACKLOG} are waiting already");
        }
    }
}

impl Mail {
    /// The program gets the recipient as its argument, as sendmail does, and runs as that user.
    async fn send(&self) -> io::Result<()> {
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", &format!("{} \"$1\"", self.program), "mailprog", &self.to.name])
            .current_dir("/");
        if nix::unistd::geteuid().is_root() {
            command
                .uid(self.to.uid)
                .gid(self.to.gid)
                .env_clear()
                .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        }
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .kill_on_drop(true)
            .spawn()?;
        if let Some(mut stdin) = child.stdin.take() {
            // A program that does not read its input is judged by its status alone.
            _ = stdin.write_all(self.text.as_bytes()).await;
        }
        let status = child.wait().await?;
        if status.success() { Ok(()) } else { Err(io::Error::other(status.to_string())) }
    }
}
