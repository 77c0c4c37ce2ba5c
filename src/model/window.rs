//! Deploy windows: the times at which `reconcile` may deploy.

use serde::{Deserialize, Serialize};

use super::{Nanos, Schedule, Time};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DeployWindow {
    /// When the window opens.
    pub cron: String,
    pub duration: Nanos,
    pub time_zone: String,
    /// The window forbids deploys instead of allowing them.
    pub deny: bool,
}

impl DeployWindow {
    /// No deny window may be open. If there are allow windows, one of them must be open.
    pub fn allow(windows: &[Self], now: Time) -> bool {
        let mut allowing = windows.iter().filter(|window| !window.deny).peekable();
        (allowing.peek().is_none() || allowing.any(|window| window.is_open(now)))
            && !windows.iter().any(|window| window.deny && window.is_open(now))
    }

    /// When deploys are next allowed, unless that is too many turns of the windows away.
    pub fn next_allowed(windows: &[Self], now: Time) -> Option<Time> {
        const MAX_TURNS: usize = 100;
        let turn = |at: &Time| {
            let of = |it: &Self| {
                if it.deny {
                    Some(it.began_before(*at)? + it.duration)
                } else {
                    it.start_after(*at)
                }
            };
            windows.iter().filter_map(of).filter(|next| next > at).min()
        };
        std::iter::successors(Some(now), turn).take(MAX_TURNS).find(|at| Self::allow(windows, *at))
    }

    fn start_after(&self, time: Time) -> Option<Time> {
        Schedule::new([self.cron.as_str()], &self.time_zone).ok()?.next_after(time)
    }

    fn began_before(&self, now: Time) -> Option<Time> {
        self.start_after(now + Nanos(-self.duration.0)).filter(|began| *began <= now)
    }

    fn is_open(&self, now: Time) -> bool {
        self.began_before(now).is_some()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_next_opening_is_after_a_freeze_that_covers_part_of_it() {
        use super::{DeployWindow, Nanos, Time};
        let window = |cron: &str, hours, deny| DeployWindow {
            cron: cron.into(),
            duration: Nanos::from_hours(hours),
            time_zone: "UTC".into(),
            deny,
        };
        let at = |hour: i64| Time(0) + Nanos::from_hours(24 + hour);
        let (day, freeze) = (window("0 9 * * *", 8, false), window("0 8 * * *", 3, true));
        assert_eq!(DeployWindow::next_allowed(std::slice::from_ref(&day), at(3)), Some(at(9)));
        assert_eq!(DeployWindow::next_allowed(&[day, freeze], at(3)), Some(at(11)));
        assert_eq!(DeployWindow::next_allowed(&[window("* * * * *", 1, true)], at(3)), None);
    }

    use super::*;

    fn window(cron: &str, hours: i64, deny: bool) -> DeployWindow {
        let duration = Nanos::from_hours(hours);
        DeployWindow { cron: cron.into(), duration, time_zone: "Europe/Berlin".into(), deny }
    }

    #[test]
    fn a_window_includes_its_start_and_not_its_end_and_a_denial_wins() {
        let at = |text: &str| Time::from_timestamp(text.parse().unwrap()).unwrap();
        let windows = [window("0 9 * * 1-5", 8, false), window("0 12 * * 5", 12, true)];
        for (time, allowed) in [
            ("2026-01-05T08:59:59+01:00", false),
            ("2026-01-05T09:00:00+01:00", true),
            ("2026-01-05T16:59:59+01:00", true),
            ("2026-01-05T17:00:00+01:00", false),
            ("2026-01-09T11:00:00+01:00", true),
            ("2026-01-09T13:00:00+01:00", false),
            ("2026-01-10T10:00:00+01:00", false),
        ] {
            assert_eq!(DeployWindow::allow(&windows, at(time)), allowed, "{time}");
        }
        assert!(DeployWindow::allow(&windows[1..], at("2026-01-10T10:00:00+01:00")));
        assert!(DeployWindow::allow(&[], Time(0)));
    }
}
