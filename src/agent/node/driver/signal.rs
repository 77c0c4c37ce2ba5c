//! Signal names as a job writes them, and the exit codes that signals leave.

use nix::sys::signal::Signal;

/// Looks a signal up by name, in any case and with or without the prefix: `SIGTERM` or `term`.
pub fn signal_number(name: &str) -> Option<i32> {
    let name = name.to_uppercase();
    match name.strip_prefix("SIG").unwrap_or(&name) {
        // Nomad accepts these two names, and nix has neither.
        "NULL" => Some(0),
        "IOT" => Some(Signal::SIGABRT as i32),
        short => format!("SIG{short}").parse().ok().map(|signal: Signal| signal as i32),
    }
}

/// Whether a shutdown of the machine could have caused this exit code.
pub fn is_shutdown_code(code: i32) -> bool {
    [128 + libc::SIGTERM, 128 + libc::SIGKILL, 255].contains(&code)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_signal_is_found_in_any_case_with_or_without_its_prefix() {
        let names = "ABRT ALRM BUS CHLD CONT FPE HUP ILL INT IO IOT KILL NULL PIPE PROF PWR QUIT \
                     SEGV STOP SYS TERM TRAP TSTP TTIN TTOU URG USR1 USR2 WINCH XCPU XFSZ";
        for name in names.split(' ') {
            let number = signal_number(&format!("SIG{name}"));
            assert!(number.is_some(), "{name}");
            assert_eq!(signal_number(&name.to_lowercase()), number);
        }
        assert_eq!(["sigterm", "IOT", "NULL"].map(signal_number), [15, 6, 0].map(Some));
        assert_eq!(["", "SIG", "15", "SIGSIGTERM"].map(signal_number), [None; 4]);
    }
}
