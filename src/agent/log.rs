//! Sets up the agent's own log, and rotates its file.

use std::io;
use std::path::{Path, PathBuf};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

const MAX_LOG_BYTES: u64 = 8 << 20;

/// If stderr is redirected to a file, pass it as `file`, and it is rotated whenever it is full.
pub fn log_to_stderr(verbose: bool, file: Option<PathBuf>) {
    let writer = move || {
        if let Some(file) = &file {
            // Rotation fails if the disk has no room for the copy. The line is still written.
            let _ = rotate_if_full(file);
        }
        io::stderr()
    };
    let level = if verbose { LevelFilter::DEBUG } else { LevelFilter::INFO };
    let lines = tracing_subscriber::fmt::layer()
        .with_writer(writer)
        .with_target(false)
        .log_internal_errors(false);
    tracing_subscriber::registry()
        .with(lines)
        .with(
            Targets::new().with_target("trueup", level).with_target("openraft", LevelFilter::ERROR),
        )
        .init();
}

/// Copies and truncates, because stderr stays open on the file.
fn rotate_if_full(file: &Path) -> io::Result<()> {
    if file.metadata()?.len() > MAX_LOG_BYTES {
        std::fs::copy(file, file.with_extension("log.1"))?;
        std::fs::File::options().write(true).open(file)?.set_len(0)?;
    }
    Ok(())
}
