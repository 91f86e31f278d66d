//! `suggest`

use std::path::PathBuf;

use clap::Args;
use kfuse_runtime::{Result, require};

use super::say;

#[derive(Args)]
pub(super) struct Options {
    /// A project, a crate or one file. Nothing in it is changed
    path: PathBuf,
    /// Kernels that run in this order, each on the result of the one before
    #[arg(long, value_name = "A,B", value_delimiter = ',')]
    chain: Vec<String>,
}

impl Options {
    pub fn run(self) -> Result<()> {
        require!(self.chain.len() != 1, "a chain has two kernels or more: write --chain a,b");
        say!("{}", crate::suggest::advise(&self.path, &self.chain)?);
        Ok(())
    }
}
