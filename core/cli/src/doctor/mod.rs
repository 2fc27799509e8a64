//! `capstan doctor`.

#[derive(clap::Args)]
pub(crate) struct Doctor {}

impl Doctor {
    pub(crate) async fn run(self) -> anyhow::Result<u8> {
        anyhow::bail!("this command is not written yet")
    }
}
