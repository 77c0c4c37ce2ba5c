//! The `periodic` block, and cron in Nomad's dialect.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use super::{List, text_or};
use crate::model::Time;

const SHORTHANDS: [&str; 6] = ["@yearly", "@annually", "@monthly", "@weekly", "@daily", "@hourly"];
/// The longest step that Nomad takes in each field, from seconds to weekdays.
const LONGEST_STEPS: [u16; 6] = [59, 59, 23, 31, 12, 6];
/// Nomad counts a step of years from this one.
const FIRST_YEAR: i32 = 1970;
/// The first year that a `Time` cannot hold.
const LAST_YEAR: i32 = 2263;
const NAMES: &str = "january february march april may june july august september october \
    november december sunday monday tuesday wednesday thursday friday saturday";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Periodic {
    pub enabled: Option<bool>,
    pub spec: Option<String>,
    pub specs: List<String>,
    pub spec_type: Option<String>,
    pub prohibit_overlap: Option<bool>,
    pub time_zone: Option<String>,
}

impl Periodic {
    pub fn is_enabled(&self) -> bool {
        self.enabled.unwrap_or(true)
    }

    pub fn prohibits_overlap(&self) -> bool {
        self.prohibit_overlap.unwrap_or_default()
    }

    pub fn time_zone(&self) -> &str {
        text_or(&self.time_zone, "UTC")
    }

    pub fn schedule(&self) -> Result<Schedule, ScheduleError> {
        let specs = self.spec.iter().filter(|spec| !spec.is_empty()).chain(&self.specs);
        let specs = Vec::from_iter(specs.map(|it| with_nomads_weekdays(it).unwrap_or(it.clone())));
        Schedule::new(specs.iter().map(String::as_str), self.time_zone())
    }
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ScheduleError {
    #[error("invalid cron expression {spec:?}: {reason}")]
    Cron { spec: String, reason: String },
    #[error("unknown time zone {0:?}")]
    TimeZone(String),
}

/// The instants at which any of some cron expressions fires.
#[derive(Clone, Debug)]
pub struct Schedule {
    crons: Vec<Cron>,
    zone: TimeZone,
}

impl Schedule {
    pub fn new<'a>(
        specs: impl IntoIterator<Item = &'a str>,
        zone: &str,
    ) -> Result<Self, ScheduleError> {
        let crons = specs.into_iter().map(parse_cron).collect::<Result<_, _>>()?;
        let zone = match zone {
            "UTC" => TimeZone::UTC,
            "Local" => TimeZone::system(),
            name => TimeZone::get(name).map_err(|_| ScheduleError::TimeZone(name.into()))?,
        };
        Ok(Self { crons, zone })
    }

    /// Always later than `time`. A fixed time of day fires once on the days that clocks change:
    /// on the first pass of a repeated hour, and at the end of a skipped one.
    pub fn next_after(&self, time: Time) -> Option<Time> {
        let second = jiff::Timestamp::from_second(time.to_timestamp().as_second()).ok()?;
        let from = second.to_zoned_datetime(self.zone.clone());
        let times = self.crons.iter().filter_map(|it| it.find_next_occurrence(&from, false).ok());
        times.filter_map(|next| Time::from_timestamp(next.timestamp())).min()
    }
}

/// Nomad ends a range of weekdays at Saturday if it is written to end on Sunday. Returns the expression that says
/// so, if this one has such a range.
pub fn with_nomads_weekdays(spec: &str) -> Option<String> {
    let mut fields = Vec::from_iter(spec.split_whitespace());
    let at = if fields.len() > 6 { 5 } else { 4 };
    let is_sunday =
        |day: &str| matches!(&*day.to_lowercase(), "0" | "00" | "7" | "07" | "sun" | "sunday");
    let shorten = |part: &str| {
        let (range, step) = part.split_at(part.find('/').unwrap_or(part.len()));
        let (first, _) = range.split_once('-').filter(|it| is_sunday(it.1))?;
        Some(format!("{}-6{step}", if is_sunday(first) { "0" } else { first }))
    };
    let parts = fields.get(at)?.split(',');
    parts.clone().find_map(shorten)?;
    let weekdays = Vec::from_iter(parts.map(|it| shorten(it).unwrap_or(it.into()))).join(",");
    fields[at] = &weekdays;
    Some(fields.join(" "))
}

fn parse_cron(spec: &str) -> Result<Cron, ScheduleError> {
    let invalid = |reason: String| ScheduleError::Cron { spec: spec.into(), reason };
    let mut text = spec.trim().to_lowercase();
    for name in NAMES.split(' ') {
        text = text.replace(name, &name[..3]);
    }
    // Nomad reads a sixth field as the year, and croner as seconds: always give it seven.
    let fields: Vec<_> = text.split_whitespace().collect();
    if fields.iter().flat_map(|it| it.split(',')).any(|it| it.starts_with(['/', '+'])) {
        return Err(invalid("each part of a field starts with a number, a name or `*`".into()));
    }
    let full = match fields.len() {
        1 if SHORTHANDS.contains(&text.as_str()) => text.clone(),
        0..5 => return Err(invalid("it needs five fields: minute hour day month weekday".into())),
        5 => format!("0 {text} *"),
        6 => format!("0 {text}"),
        _ => fields[..7].join(" "),
    };
    let full = match full.rsplit_once(' ') {
        Some((rest, years)) => {
            let (rest, weekdays) = rest.rsplit_once(' ').unwrap_or_default();
            let each = |list: &str, end: fn(&str) -> String| {
                Vec::from_iter(list.split(',').map(end)).join(",")
            };
            format!("{rest} {} {}", each(weekdays, up_to_saturday), each(years, up_to_last_year))
        }
        None => full,
    };
    for (field, longest) in full.split_whitespace().zip(LONGEST_STEPS) {
        let mut steps =
            field.split(',').filter_map(|part| part.split_once('/')?.1.parse::<u16>().ok());
        if steps.any(|step| step > longest) {
            return Err(invalid(format!("the step in `{field}` must be at most {longest}")));
        }
    }
    let parser = CronParser::builder().sloppy_ranges(true);
    let parser = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build();
    parser.parse(&full).map_err(|error| match error.to_string() {
        why if why.contains("Range out of bounds") => {
            invalid("a range must go upwards, within its field; write 22-23,0-2 for 22-2".into())
        }
        why => invalid(why),
    })
}

/// A step without an end stops at Saturday. For croner it would go on to 7, which is Sunday.
fn up_to_saturday(weekdays: &str) -> String {
    if let Some(rest) = weekdays.strip_prefix("7-") {
        return format!("0-{}", rest.replacen('7', "0", 1));
    }
    match weekdays.split_once('/') {
        Some(("7", step)) => format!("0-6/{step}"),
        Some((first, step)) if !first.contains(['*', '-']) => {
            format!("{first}-6/{step}")
        }
        _ => weekdays.to_owned(),
    }
}

/// Ends a range of years at `LAST_YEAR`. Otherwise each search for a day that never comes, such as
/// 30 February, would go on to croner's own last year.
fn up_to_last_year(years: &str) -> String {
    let clamp = |year: &str| match year.parse() {
        Ok(LAST_YEAR..=croner::YEAR_UPPER_LIMIT) => LAST_YEAR.to_string(),
        _ => year.to_owned(),
    };
    let (range, step) = years.split_at(years.find('/').unwrap_or(years.len()));
    match range.split_once('-') {
        Some((first, last)) => format!("{}-{}{step}", clamp(first), clamp(last)),
        None if matches!(range, "*" | "?") => format!("{FIRST_YEAR}-{LAST_YEAR}{step}"),
        None if step.is_empty() => clamp(range) + step,
        None => format!("{}-{LAST_YEAR}{step}", clamp(range)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn firings(spec: &str, zone: &str, from: &str, count: usize) -> Vec<String> {
        let schedule = Schedule::new([spec], zone).unwrap();
        let first = schedule.next_after(Time::from_timestamp(from.parse().unwrap()).unwrap());
        let times = std::iter::successors(first, |&time| schedule.next_after(time));
        times.take(count).map(|time| time.to_timestamp().to_string()).collect()
    }

    #[test]
    fn nomads_dialect_is_read() {
        for (spec, next) in [
            ("0 3 * * * *", "2030-01-01T03:00:00Z"),
            ("30 0 3 * * * 2031", "2031-01-01T03:00:30Z"),
            ("5/15 * * * *", "2030-01-01T00:05:00Z"),
            ("0 0 * February Monday", "2030-02-04T00:00:00Z"),
            ("0 0 L * *", "2030-01-31T00:00:00Z"),
            ("0 0 1 1 * 2032-4000", "2032-01-01T00:00:00Z"),
            ("0 0 1 1 * 2020/7,3000", "2034-01-01T00:00:00Z"),
            ("0 0 1 1 * */2", "2032-01-01T00:00:00Z"),
            ("0 0 12 * * ?", "2030-01-12T00:00:00Z"),
            ("@daily", "2030-01-02T00:00:00Z"),
        ] {
            assert_eq!(firings(spec, "UTC", "2030-01-01T00:00:00.5Z", 1), [next], "{spec}");
        }
        assert!(firings("0 0 30 2 *", "UTC", "2030-01-01T00:00:00Z", 1).is_empty());
        assert!(firings("0 0 1 1 * 2020", "UTC", "2030-01-01T00:00:00Z", 1).is_empty());
    }

    #[test]
    fn a_fixed_time_fires_once_when_clocks_change() {
        let berlin = |from| firings("30 2 * * *", "Europe/Berlin", from, 2);
        assert_eq!(
            berlin("2030-03-30T12:00:00Z"),
            ["2030-03-31T01:00:00Z", "2030-04-01T00:30:00Z"]
        );
        assert_eq!(
            berlin("2030-10-26T12:00:00Z"),
            ["2030-10-27T00:30:00Z", "2030-10-28T01:30:00Z"]
        );
    }

    #[test]
    fn an_interval_keeps_its_pace_when_clocks_change() {
        for day in ["2030-03-31", "2030-10-27"] {
            let times = firings("*/30 * * * *", "Europe/Berlin", &format!("{day}T00:00:00Z"), 4);
            let wanted = ["00:30", "01:00", "01:30", "02:00"].map(|at| format!("{day}T{at}:00Z"));
            assert_eq!(times, wanted);
        }
    }

    #[test]
    fn a_step_of_weekdays_ends_at_saturday() {
        let start = Time::from_timestamp("2033-12-31T12:00:00Z".parse().unwrap()).unwrap();
        // 2034 begins on a Sunday.
        for (weekdays, day) in
            [("1/2", 2), ("MON/3", 2), ("3/2", 4), ("sun/2", 1), ("*/2", 1), ("6/1", 7)]
        {
            let next = Schedule::new([&*format!("0 0 * 1 {weekdays}")], "UTC")
                .unwrap()
                .next_after(start)
                .unwrap();
            assert_eq!(
                next.to_timestamp().to_string(),
                format!("2034-01-0{day}T00:00:00Z"),
                "{weekdays}"
            );
        }
    }

    #[test]
    fn a_jobs_range_of_weekdays_ends_at_saturday() {
        let start = Time::from_timestamp("2027-01-01T12:00:00Z".parse().unwrap()).unwrap();
        // That August begins on a Sunday, and that February on a Monday. The days are Nomad's answers.
        for (rest, day) in [
            ("8 1-7", "08-02"),
            ("8 1-7/2", "08-02"),
            ("8 fri-sun", "08-06"),
            ("8 6-7", "08-07"),
            ("2 0-0", "02-01"),
            ("2 7-7", "02-01"),
            ("8 7-3", "08-01"),
            ("8 6,0", "08-01"),
        ] {
            let periodic = Periodic { spec: Some(format!("0 0 * {rest}")), ..Periodic::default() };
            let next = periodic.schedule().unwrap().next_after(start).unwrap();
            assert_eq!(next.to_timestamp().to_string(), format!("2027-{day}T00:00:00Z"), "{rest}");
        }
        for spec in ["0 0 15 * +3", "/15 3 * * *", "0 22-2 * * *"] {
            assert!(Schedule::new([spec], "UTC").is_err(), "{spec}");
        }
    }
}
