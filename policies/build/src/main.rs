//! Implements `cargo policies`, which rebuilds every component that this repository commits. The
//! variable RUSTC chooses the compiler.

fn main() -> anyhow::Result<()> {
    anyhow::ensure!(
        std::env::args().len() == 1,
        "it takes no arguments; `capstan policy build` builds one project"
    );
    capstan_policy_build::rebuild_dist()
}
