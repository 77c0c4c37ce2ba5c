//! How long a command waits for a target that does not answer, and what it says meanwhile.

use std::sync::OnceLock;
use std::time::Duration;

use super::bars;
use super::output::{self, inert};
use crate::api::client::Patience;
use crate::model::Nanos;

/// A short `--timeout` is meant for a rollout, and must still leave a busy target time to answer.
const MIN_LIMIT: Duration = Duration::from_secs(5);

static COMMAND_TIMEOUT: OnceLock<Duration> = OnceLock::new();

/// Makes the command's `--timeout`, if it has one, bound every wait for an answer.
pub fn note_timeout(mut matches: &clap::ArgMatches) {
    while let Some((_, inner)) = matches.subcommand() {
        matches = inner;
    }
    if let Ok(Some(timeout)) = matches.try_get_one::<Nanos>("timeout") {
        COMMAND_TIMEOUT.get_or_init(|| timeout.to_std().max(MIN_LIMIT));
    }
}

/// The usual limit, or less if `--timeout` says so.
pub fn bounded(usual: Duration) -> Duration {
    COMMAND_TIMEOUT.get().map_or(usual, |&timeout| timeout.min(usual))
}

/// Says "waiting for `what`" when a wait is slow.
pub fn waiting_for(what: String, limit: Duration) -> Patience {
    Patience::new(limit, move |left| {
        let left = Nanos::from_secs(left.as_secs_f64().round() as i64);
        let line = format!("waiting for {what}; gives up in {left}");
        bars::suspend(|| output::progress(&inert(&line)));
    })
}
