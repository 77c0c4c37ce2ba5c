//! `trueup render`

use super::exit::{Exit, Failure};

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: Args, _verbose: bool) -> Result<Exit, Failure> {
    Err(Failure::new(Exit::Unexpected, "not built yet"))
}
