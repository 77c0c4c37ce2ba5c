//! The rule for settings that name a signal.

use super::checker::Checker;
use crate::spec::jobspec::{SpecPath, did_you_mean};

const SIGNALS: &str = "SIGABRT SIGALRM SIGBUS SIGCHLD SIGCONT SIGFPE SIGHUP SIGILL SIGINT SIGIO \
    SIGIOT SIGKILL SIGNULL SIGPIPE SIGPROF SIGQUIT SIGSEGV SIGSTOP SIGSYS SIGTERM SIGTRAP SIGTSTP \
    SIGTTIN SIGTTOU SIGURG SIGUSR1 SIGUSR2 SIGWINCH SIGXCPU SIGXFSZ";

/// Reports an unknown signal. No node supports one, so the job would never be placed.
pub fn check(c: &mut Checker, name: &str, at: &SpecPath, setting: &str) {
    let upper = name.to_uppercase();
    if !name.is_empty() && !SIGNALS.split(' ').any(|it| it == upper) {
        let suggestion = [format!("sig{name}"), upper]
            .iter()
            .find_map(|it| did_you_mean(it, SIGNALS.split(' ')));
        c.report(at.attr(setting), format_args!("unknown signal `{name}`"), suggestion);
    }
}
