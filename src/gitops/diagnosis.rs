//! What `status JOB` adds to a job's row: the output of its failing checks, and the commands to try.

use super::plan::shell_quote;
use super::reconcile::{Trouble, learn_task_inputs};
use super::status::JobStatus;
use super::sync::SyncState;
use crate::api::client::Client;
use crate::api::record::JobPhase;
use crate::model::{AllocId, ClientStatus, Redacted, Redactor, short_id};

const CHECKS_SHOWN: usize = 3;
const OUTPUT_LINES: usize = 5;
const LINE_CHARS: usize = 300;

pub struct CheckOutput {
    pub alloc: AllocId,
    pub summary: Redacted,
    pub output: Vec<Redacted>,
}

impl JobStatus {
    pub async fn check_outputs(&self, client: &Client, redactor: &Redactor) -> Vec<CheckOutput> {
        let (facts, mut outputs) = (&self.reading.facts, Vec::new());
        for check in facts.failing_checks.iter().take(CHECKS_SHOWN) {
            let Some(alloc) = facts.allocations().find(|it| it.id == check.alloc) else { continue };
            let group = facts.view.job.as_ref().and_then(|job| job.group(&alloc.task_group));
            let mut specs =
                group.into_iter().flat_map(|it| it.all_services()).flat_map(|it| &it.checks);
            // Without a reply or a script, the text is the node's own, such as "connection refused".
            let is_from_task =
                check.state.status_code > 0 || specs.any(|it| it.check_type == "script");
            let text = match learn_task_inputs(client, alloc, redactor).await || !is_from_task {
                true => redactor.redact_excerpt(&check.state.output),
                false => redactor
                    .redact("(not shown, because the task has secrets that are not known here)"),
            };
            let output = text
                .trim()
                .lines()
                .take(OUTPUT_LINES)
                .map(|line| redactor.redact(line).truncated(LINE_CHARS));
            outputs.push(CheckOutput {
                alloc: alloc.id.clone(),
                summary: redactor.redact(check.state.describe()),
                output: output.collect(),
            });
        }
        outputs
    }

    /// The allocation whose log tells why it is not healthy, or why its last change has failed.
    pub fn failed_allocation(&self) -> Option<&AllocId> {
        let of_change = || {
            self.record
                .as_ref()
                .filter(|it| matches!(it.attempt.phase, JobPhase::Failed { .. }))?;
            let failed = self.reading.facts.allocations().filter(|it| {
                it.has_run()
                    && (it.client_status == ClientStatus::Failed
                        || it.deployment_status.healthy == Some(false))
            });
            Some(&failed.max_by_key(|it| it.create_index)?.id)
        };
        self.reading.judgement.trouble.as_ref().and_then(Trouble::allocation).or_else(of_change)
    }

    /// The commands that tell more of its trouble, or mend it.
    pub fn next_commands(&self, redactor: &Redactor) -> Vec<Redacted> {
        let job = shell_quote(&self.subject.to_string());
        let namespace = &self.subject.key().namespace;
        let for_health = self.reading.judgement.trouble.as_ref().map(|trouble| match trouble {
            Trouble::Task { log: Some(alloc), .. } | Trouble::Check { alloc, .. } => {
                format!("logs {job} --alloc {} --both --tail 50", short_id(alloc))
            }
            Trouble::Task { log: None, .. } | Trouble::Collected { .. } => format!("events {job}"),
            Trouble::LostNode { name } => format!("node status {}", shell_quote(name)),
            Trouble::Placement => "node list".to_owned(),
            Trouble::MissingVariable { path } => {
                format!(
                    "var put --namespace {} {} KEY=VALUE",
                    shell_quote(namespace),
                    shell_quote(path)
                )
            }
        });
        let is_periodic = self.stub.as_ref().is_some_and(|it| it.periodic);
        let for_launch = (is_periodic
            && self.reading.judgement.trouble.as_ref().is_some_and(Trouble::is_certain))
        .then(|| format!("run {job}"));
        let for_sync = match self.sync {
            SyncState::Held | SyncState::Suspended => Some(format!("resume {job}")),
            SyncState::Drifted | SyncState::Pending | SyncState::Reverted | SyncState::Unknown => {
                Some("plan".to_owned())
            }
            SyncState::InSync | SyncState::Removing | SyncState::Unmanaged => None,
        };
        let has_failed = self.record.as_ref().is_some_and(|it| {
            !it.attempt.runs_once && matches!(it.attempt.phase, JobPhase::Failed { .. })
        });
        let has_earlier = self.reading.facts.view.job.as_ref().is_some_and(|it| it.version() > 0);
        let for_rollout =
            (has_failed && has_earlier && self.is_down).then(|| format!("rollback {job}"));
        let view = &self.reading.facts.view;
        let is_service = view.job.as_ref().is_some_and(|it| !it.kind().is_batch());
        let for_delay = view
            .next_attempt(crate::model::Time::now())
            .filter(|_| is_service && !has_failed)
            .map(|_| format!("restart {job}"));
        [for_health, for_launch, for_delay, for_rollout, for_sync]
            .into_iter()
            .flatten()
            .map(|it| redactor.redact(format!("trueup {it}")))
            .collect()
    }
}
