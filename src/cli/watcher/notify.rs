//! Posts what a watcher has done, and what troubles it, to a chat or any other webhook.

use std::time::Duration;

use reqwest::{StatusCode, Url};
use serde_json::{Value, json};

use crate::cli::output::{self, inert};
use crate::cli::summary;
use crate::gitops::plan::Plan;
use crate::gitops::reconcile::{Report, Verdict};
use crate::gitops::watch::Notice;
use crate::model::{Secrets, Time, short_id};

const FORMAT_VERSION: u32 = 1;
const POST_LIMIT: Duration = Duration::from_secs(10);
const PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];
/// Slack cuts a message at 4,000 characters, which would leave the fence open.
const MAX_CHAT_CHARS: usize = 3500;

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Style {
    /// For Slack, Mattermost and whatever takes their `text`
    Slack,
    /// The events as they are
    Json,
}

pub struct Notifier {
    http: reqwest::Client,
    url: Url,
    style: Style,
}

impl Notifier {
    /// The URL is a secret, so no error repeats it.
    pub fn new(url: &str, style: Style) -> Result<Self, String> {
        let url = Url::parse(url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or("the notification URL must start with http:// or https://")?;
        let mut http = reqwest::Client::builder()
            .timeout(POST_LIMIT)
            .redirect(reqwest::redirect::Policy::none());
        if url.scheme() == "http" {
            http = http.tls_certs_only([]);
        }
        Ok(Self { http: http.build().map_err(|error| error.to_string())?, url, style })
    }

    pub async fn send(
        &self,
        owner: &str,
        notice: &Notice,
        secrets: &Secrets,
    ) -> Result<(), String> {
        let Some(event) = event_of(owner, notice, secrets) else { return Ok(()) };
        let body = match self.style {
            Style::Slack => for_chat(&event),
            Style::Json => event,
        };
        let mut pauses = PAUSES.into_iter();
        loop {
            let (why, may_pass) = match self.http.post(self.url.clone()).json(&body).send().await {
                Ok(reply) if reply.status().is_success() => return Ok(()),
                Ok(reply) => {
                    let status = reply.status();
                    (
                        status.to_string(),
                        status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS,
                    )
                }
                Err(error) if error.is_timeout() => ("no answer in time".to_owned(), true),
                Err(_) => ("no connection".to_owned(), true),
            };
            match pauses.next().filter(|_| may_pass) {
                Some(pause) => tokio::time::sleep(pause).await,
                None => return Err(format!("{}: {why}", self.url.host_str().unwrap_or_default())),
            }
        }
    }
}

fn event_of(owner: &str, notice: &Notice, secrets: &Secrets) -> Option<Value> {
    let mut event = match notice {
        Notice::PassBegan(_) => return None,
        Notice::PassEnded(plan, reports) => event_of_pass(plan, reports, secrets)?,
        Notice::Trouble(why) => json!({"event": "trouble", "message": secrets.scrub(why)}),
        Notice::Recovery(what) => json!({"event": "recovery", "message": what}),
    };
    event["format_version"] = FORMAT_VERSION.into();
    event["owner"] = owner.into();
    event["time"] = output::timestamp(Time::now()).into();
    Some(event)
}

/// What was held back has been told as trouble, and what was interrupted is taken up again.
fn event_of_pass(plan: &Plan, reports: &[Report], secrets: &Secrets) -> Option<Value> {
    let is_outcome =
        |it: &&Report| !matches!(it.verdict, Verdict::Hindered(_) | Verdict::Interrupted(_));
    let mut outcomes: Vec<_> = reports.iter().filter(is_outcome).collect();
    outcomes.iter().find(|report| !matches!(report.verdict, Verdict::Skipped { .. }))?;
    outcomes.sort_by_key(|report| report.verdict.is_done());
    let done = outcomes.iter().filter(|report| report.verdict.is_done()).count();
    let job = |report: &&Report| {
        // A task's log stays on its node.
        let full = summary::json(report, secrets);
        let fields = ["job", "namespace", "outcome", "message", "revert"];
        Value::from_iter(
            fields.into_iter().filter_map(|name| Some((name, full.get(name)?.clone()))),
        )
    };
    let commit = plan.commit.as_ref().map(|it| {
        json!({"id": it.id, "author": secrets.scrub(&it.author), "subject": secrets.scrub(&it.subject)})
    });
    Some(json!({
        "event": "pass",
        "succeeded": done == outcomes.len(),
        "message": format!("{done} of {} done", outcomes.len()),
        "commit": commit,
        "jobs": outcomes.iter().map(job).collect::<Vec<_>>(),
    }))
}

/// All that others wrote goes inside a fence that it cannot close, where it links and pings nothing.
fn for_chat(event: &Value) -> Value {
    let text = |value: &Value| inert(value.as_str().unwrap_or_default()).into_owned();
    let mut lines = vec![format!("{}: {}", text(&event["owner"]), text(&event["message"]))];
    if let Some(commit) = event.get("commit").filter(|commit| !commit.is_null()) {
        let (id, author, subject) =
            (text(&commit["id"]), text(&commit["author"]), text(&commit["subject"]));
        lines.push(format!("{} by {author}: {subject}", short_id(&id)));
    }
    let jobs = event["jobs"].as_array().into_iter().flatten();
    lines.extend(jobs.map(|job| format!("{}: {}", text(&job["job"]), text(&job["message"]))));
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
            '`' | '@' => body.extend([character, '\u{200b}']),
            _ => body.push(character),
        }
    }
    let heading = match (event["event"].as_str(), event["succeeded"].as_bool()) {
        (_, Some(true)) => "applied",
        (_, Some(false)) => "a pass did not succeed",
        (Some("recovery"), _) => "recovered",
        _ => "needs attention",
    };
    json!({"text": format!("trueup: {heading}\n```\n{body}\n```"), "parse": "none", "unfurl_links": false})
}
