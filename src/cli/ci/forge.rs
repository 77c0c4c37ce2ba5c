//! Finds the git host that a pipeline runs on, and maps its errors to exit codes.

use crate::cli::exit::{Exit, Failure};
use crate::cli::output::{self, inert};
use crate::gitops::forge::{Forge, ForgeError};

/// `flag` is the flag that needs the git host. It starts the error message.
pub fn from_environment(flag: &str) -> Result<Forge, Failure> {
    Forge::from_environment(|why| output::progress(&inert(why))).map_err(|it| failure(flag, &it))
}

pub fn failure(what: &str, error: &ForgeError) -> Failure {
    let exit = if matches!(error, ForgeError::NotConfigured { .. }) {
        Exit::Invalid
    } else {
        Exit::Unreachable
    };
    Failure {
        hint: error.hint().map(str::to_owned),
        ..Failure::new(exit, format!("{what}: {error}"))
    }
}
