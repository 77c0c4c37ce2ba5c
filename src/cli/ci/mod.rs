//! What a pipeline gets besides its log: a comment, a commit status, annotations and a summary.

mod actions;
mod comment;
mod status;

pub use actions::{annotate, annotate_diagnostic, summarize};
pub use comment::Comment;
pub use status::{StatusArgs, Statuses};

use super::exit::{Exit, Failure};
use super::output::{self, inert};
use crate::gitops::forge::{Forge, ForgeError};

fn forge(flag: &str) -> Result<Forge, Failure> {
    Forge::from_environment(|why| output::progress(&inert(why))).map_err(|it| failure(flag, &it))
}

fn failure(what: &str, error: &ForgeError) -> Failure {
    let exit = if matches!(error, ForgeError::NotNamed { .. }) {
        Exit::Invalid
    } else {
        Exit::Unreachable
    };
    Failure {
        hint: error.hint().map(str::to_owned),
        ..Failure::new(exit, format!("{what}: {error}"))
    }
}

fn warn(message: &str) {
    output::progress(&inert(&format!("warning: {message}")));
}
