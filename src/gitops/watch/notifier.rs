//! Posts a watcher's outcomes and problems to a chat service or any other webhook.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use reqwest::{StatusCode, Url};
use serde_json::{Value, json};

use super::notice::{HealthChange, Notice};
use crate::gitops::outcome;
use crate::gitops::plan::{Action, Cause};
use crate::gitops::reconcile::{Report, RolloutResult};
use crate::gitops::redact::ShownPlan;
use crate::gitops::text::{inert, timestamp};
use crate::host::Route;
use crate::model::{Time, short_id};

const FORMAT_VERSION: u32 = 1;
const POST_TIMEOUT: Duration = Duration::from_secs(10);
/// A post that fails for a transient reason is tried again after 1 second, and then after 4.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_secs(1))
    .with_factor(4.0)
    .with_max_times(2);
/// Slack cuts a message at 4,000 characters, which would leave the code fence open.
const MAX_CHAT_CHARS: usize = 3500;

#[derive(Clone, Copy)]
pub enum PayloadFormat {
    /// A chat message in the field `text`, as Slack and Mattermost take it.
    Slack,
    /// The event itself.
    Json,
}

struct PostError {
    why: String,
    is_transient: bool,
}

#[derive(Clone)]
pub struct Notifier {
    http: reqwest::Client,
    route: Arc<Route>,
    url: Url,
    format: PayloadFormat,
}

impl Notifier {
    /// The URL is a secret, so no error repeats it.
    pub fn new(url: &str, format: PayloadFormat) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("the notification URL must start with http:// or https://")?;
        let route = Route::to(&url)?;
        let http =
            route.client()?.timeout(POST_TIMEOUT).build().map_err(|error| error.to_string())?;
        Ok(Self { http, route: route.into(), url, format })
    }

    pub(super) async fn send(&self, owner: &str, notice: &Notice) -> Result<(), String> {
        let Some(event) = event_of(owner, notice) else { return Ok(()) };
        let body = match self.format {
            PayloadFormat::Slack => chat_message(&event),
            PayloadFormat::Json => event,
        };
        let posted = (|| self.post(&body)).retry(RETRIES).when(|error| error.is_transient).await;
        posted.map_err(|error| {
            format!("{}: {}", self.url.host_str().unwrap_or_default(), self.route.blame(error.why))
        })
    }

    async fn post(&self, body: &Value) -> Result<(), PostError> {
        let reply = self.http.post(self.url.clone()).json(body).send().await.map_err(|error| {
            let why = if error.is_timeout() { "no answer in time" } else { "no connection" };
            PostError { why: why.to_owned(), is_transient: true }
        })?;
        let status = reply.status();
        if status.is_success() {
            return Ok(());
        }
        let is_transient = status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS;
        Err(PostError { why: status.to_string(), is_transient })
    }
}

fn event_of(owner: &str, notice: &Notice) -> Option<Value> {
    let mut event = match notice {
        Notice::PassBegan(_) => return None,
        Notice::PassEnded(plan, reports) | Notice::PassCutShort(plan, reports) => {
            event_of_pass(plan, reports)?
        }
        Notice::Problem(why) => json!({"event": "trouble", "message": why}),
        Notice::Recovery(what) => json!({"event": "recovery", "message": what}),
        Notice::HealthChanged { is_trouble, jobs } => event_of_health(*is_trouble, jobs),
    };
    event["format_version"] = FORMAT_VERSION.into();
    event["owner"] = owner.into();
    event["time"] = timestamp(Time::now()).into();
    Some(event)
}

fn event_of_health(is_trouble: bool, jobs: &[HealthChange]) -> Value {
    let message = match (jobs, is_trouble) {
        ([only], _) => format!("{}: {}", only.subject, only.message),
        (_, true) => format!("{} jobs are unhealthy", jobs.len()),
        (_, false) => format!("{} jobs have recovered", jobs.len()),
    };
    let job = |it: &HealthChange| json!({"job": it.subject.label, "namespace": it.subject.namespace, "health": it.health.as_str(), "message": it.message});
    json!({"event": if is_trouble { "trouble" } else { "recovery" }, "message": message, "jobs": Vec::from_iter(jobs.iter().map(job))})
}

/// Blocked steps are left out, because they were already reported as problems. So are interrupted
/// steps, because the next pass takes them up, and unchanged jobs, whose health the monitor tells of. Returns `None` if only skipped steps remain.
fn event_of_pass(plan: &ShownPlan, reports: &[Report]) -> Option<Value> {
    let steps = BTreeMap::from_iter(plan.steps.iter().map(|step| (&step.key, step)));
    let step_of = |report: &Report| steps.get(report.subject.key()).copied();
    let drift_of = |report: &Report| {
        step_of(report).filter(|step| step.cause == Cause::Drift).map(|step| step.describe_drift())
    };
    let is_outcome = |it: &&Report| {
        !matches!(it.result, RolloutResult::Blocked(_) | RolloutResult::Interrupted(_))
            && step_of(it).is_none_or(|step| step.action != Action::Verify)
    };
    let mut outcomes: Vec<_> = reports.iter().filter(is_outcome).collect();
    outcomes.iter().find(|report| !matches!(report.result, RolloutResult::Skipped { .. }))?;
    outcomes.sort_by_key(|report| report.result.is_done());
    let done = outcomes.iter().filter(|report| report.result.is_done()).count();
    let job = |report: &&Report| {
        // Only these fields are sent, so that no task's log reaches the webhook.
        let mut full = outcome::json(report);
        if let Some(drift) = drift_of(report) {
            full["drift"] = drift.into();
        }
        let fields = ["job", "namespace", "outcome", "message", "revert", "drift"];
        Value::from_iter(
            fields.into_iter().filter_map(|name| Some((name, full.get(name)?.clone()))),
        )
    };
    // The newest commit has no part in a repair of drift.
    let is_repair = outcomes.iter().all(|it| drift_of(it).is_some());
    let refused = reports
        .iter()
        .filter(|it| matches!(&it.result, RolloutResult::Blocked(why) if why.is_guard()));
    let refused = Vec::from_iter(refused.map(|it| &it.subject));
    let mut message = format!(
        "{}{done} of {} done",
        if is_repair { "undoing drift: " } else { "" },
        outcomes.len()
    );
    message += &match refused[..] {
        [] => String::new(),
        [only] => format!(", and {only} is held back"),
        [first, ..] => format!(", and {} are held back, such as {first}", refused.len()),
    };
    let commit = plan.commit.as_ref().filter(|_| !is_repair);
    let commit = commit.map(|it| json!({"id": it.id, "author": it.author, "subject": it.subject}));
    Some(json!({
        "event": "pass",
        "succeeded": refused.is_empty() && done == outcomes.len(),
        "message": message,
        "commit": commit,
        "jobs": outcomes.iter().map(job).collect::<Vec<_>>(),
    }))
}

/// Text from the source goes inside a code fence that it cannot close, where it makes no links and
/// mentions nobody.
fn chat_message(event: &Value) -> Value {
    let text = |value: &Value| inert(value.as_str().unwrap_or_default()).into_owned();
    let mut lines = vec![format!("{}: {}", text(&event["owner"]), text(&event["message"]))];
    if let Some(commit) = event.get("commit").filter(|commit| !commit.is_null()) {
        let (id, author, subject) =
            (text(&commit["id"]), text(&commit["author"]), text(&commit["subject"]));
        lines.push(format!("{} by {author}: {subject}", short_id(&id)));
    }
    let jobs = event["jobs"].as_array().filter(|jobs| event["event"] == "pass" || jobs.len() > 1);
    lines.extend(jobs.into_iter().flatten().map(|job| {
        let drift =
            job.get("drift").map(|it| format!(" (drift: {})", text(it))).unwrap_or_default();
        format!("{}: {}{drift}", text(&job["job"]), text(&job["message"]))
    }));
    let mut body = String::new();
    for (nth, character) in lines.join("\n").chars().enumerate() {
        match character {
            _ if body.len() > MAX_CHAT_CHARS => {
                body += &format!("… (cut after {nth} characters)");
                break;
            }
            '&' => body += "&amp;",
            '<' => body += "&lt;",
            '>' => body += "&gt;",
            '@' => body.extend([character, '\u{200b}']),
            // One alone closes no fence, and a command between two must survive being copied.
            '`' if body.ends_with('`') => body.extend(['\u{200b}', character]),
            _ => body.push(character),
        }
    }
    let heading = match (event["event"].as_str(), event["succeeded"].as_bool()) {
        (_, Some(true)) => "applied",
        (_, Some(false)) => "a pass did not succeed",
        (Some("recovery"), _) => "recovered",
        _ => "needs attention",
    };
    let text = format!("trueup: {heading}\n```\n{body}\n```");
    json!({"text": text, "parse": "none", "unfurl_links": false})
}
