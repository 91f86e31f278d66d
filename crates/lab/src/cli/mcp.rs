//! `mcp`

use kfuse_runtime::{Result, error};

#[cfg(feature = "mcp")]
pub(super) fn run() -> Result<()> {
    let all = <super::Arguments as clap::CommandFactory>::command();
    let tools =
        ["suggest", "list", "explain", "check", "bench"].map(|it| all.find_subcommand(it).cloned());
    kfuse_mcp::serve(tools.into_iter().flatten().collect())
        .map_err(|cause| error!(Input, "the server stopped: {cause}"))
}

#[cfg(not(feature = "mcp"))]
pub(super) fn run() -> Result<()> {
    Err(error!(
        Unavailable,
        "this program was built without the server: build it with `--features kfuse/mcp`"
    ))
}
