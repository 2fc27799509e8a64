//! `capstan top`.

#[derive(clap::Args)]
pub(crate) struct Top {}

impl Top {
    pub(crate) async fn run(self) -> anyhow::Result<u8> {
        anyhow::bail!("this command is not written yet")
    }
}
