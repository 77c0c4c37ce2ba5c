//! Every call into the reconciler: it turns a revision into an intent, does what the command line
//! does with it, and puts the answer into the checker's terms.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use super::clock::START;
use super::names::Name;
use super::names::{Key, Namespace, Owner};
use super::observation::{Ending, Reason, Remedy, Revision, StatusRow, StepResult, Verdict};
use super::previews;
use super::repository::{Commit, CommitId};
use super::spec::Spec;
use super::step::{Command, Flag, PreviewCommand, Verb};
use super::tree::Wanted;
use crate::api::client::Client;
use crate::api::record;
use crate::gitops::outcome::Outcome;
use crate::gitops::pass::{Mode, Pass, Prepared};
use crate::gitops::plan::{
    self, BlockReason, Cause, History, Intent, MovedFrom, Scope, WantedJob, WantedObject,
    WantedVariable, WantedVolume,
};
use crate::gitops::reconcile::{
    Events, GuardOverrides, Health, Observer, PassError, Report, RolloutResult, Timeouts, Waiter,
    resume_source, set_suspended,
};
use crate::gitops::redact::ShownPlan;
use crate::gitops::status::{JobStatus, Selection, StatusReader};
use crate::gitops::sync::SyncState;
use crate::gitops::watch::{
    Controller, ControllerSettings, GoodRevision, Monitor, Notice, SourceState, notice_queue,
};
use crate::model::{
    ClusterObject, DeployWindow, Nanos, Preview, Redactor, Relation, ResourceKey, ResourceKind,
    Secrets, SourceOrigin, Time,
};

const TIMEOUTS: Timeouts =
    Timeouts { timeout: Nanos::from_secs(120), placement_timeout: Nanos::from_secs(2) };
/// How often a watcher looks for a new commit.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub struct Invocation {
    pub command: Command,
    pub revision: Revision,
    /// Every commit of the repository, by its id.
    pub commits: Vec<Commit>,
    pub client: Client,
    pub interrupt: CancellationToken,
    /// Receives all that a user could be shown.
    pub output: Arc<dyn Fn(&str) + Send + Sync>,
}

struct Checkout {
    own: Commit,
    commits: Vec<Commit>,
    is_shallow: bool,
}

impl History for Checkout {
    fn relation_to(&self, other: &str) -> Relation {
        match self.commits.get(other.parse::<CommitId>().unwrap()) {
            Some(other) if self.own.contains(*other) => Relation::Contains,
            _ if self.is_shallow => Relation::Unknown,
            // It was pushed after this clone was made.
            None => Relation::Missing,
            Some(other) if other.contains(self.own) => Relation::Older,
            Some(_) => Relation::Diverged,
        }
    }

    fn has_any(&self, commits: &[&str]) -> Option<bool> {
        let has = commits
            .iter()
            .any(|it| !matches!(self.relation_to(it), Relation::Missing | Relation::Unknown));
        (has || !self.is_shallow).then_some(has)
    }

    fn has_source_at(&self, _: &SourceOrigin, _: &str) -> bool {
        false
    }
}

fn intent_of(command: &Command, Revision { commit, tree, namespace, wanted }: &Revision) -> Intent {
    let hash = |key: Key, wanted: &Wanted| format!("{key:?} {}", wanted.spec.packed());
    let job = |it: &Wanted| WantedJob {
        job: it.spec.job(it.key).into(),
        file: it.file.to_string(),
        spec_hash: hash(it.key, it),
        prune: it.prune,
        after: it.after.iter().map(|key| key.job_key()).collect(),
        self_heal: it.self_heal,
        autoscaled: Vec::new(),
        is_instance: false,
        source: None,
        moved_from: it
            .moved_from
            .map(|old| MovedFrom { job: old.job_key(), spec_hash: hash(old, it) }),
    };
    let variable = |it: &Wanted| WantedVariable {
        namespace: it.key.namespace.text().into(),
        path: it.key.name.text().into(),
        file: it.file.to_string(),
        prune: it.prune,
        self_heal: it.self_heal,
        is_plain: it.key.name == Name::Flags,
        encrypted: match it.key.name {
            Name::Flags => serde_json::to_string(&it.spec.items(it.key.name)).unwrap(),
            _ => hash(it.key, it),
        },
        items: (it.key.name == Name::Flags || !command.has(Flag::NoKey))
            .then(|| it.spec.items(it.key.name)),
    };
    let always = || DeployWindow {
        cron: "0 0 1 1 *".into(),
        duration: Nanos::from_hours(365 * 24),
        time_zone: "UTC".into(),
        deny: true,
    };
    let (scope, only_file) = match (command.verb, command.file) {
        (Verb::Destroy(file), _) => (Scope::Destroy, file),
        (_, Some(name)) => (Scope::SomeJobs, Some(tree.file(name).map_or(u8::MAX, |it| it.number))),
        (_, None) => (Scope::WholeSource, None),
    };
    // Every other commit names its one job with `--job`, which must come to the same as naming its file.
    let by_pattern = wanted.iter().filter(|it| {
        command.file == Some(it.key.name) && scope == Scope::SomeJobs && commit.id % 2 == 1
    });
    let patterns = Vec::from_iter(
        by_pattern.map(|it| format!("{}/{}", it.key.namespace.text(), it.key.name.text())),
    );
    let only_file = only_file.filter(|_| patterns.is_empty());
    let committed = Some(START + Nanos::from_secs(commit.id as i64));
    let excluded = tree.files.iter().filter(|file| file.is_excluded);
    Intent {
        owner: command.owner.text().into(),
        name: command.owner.text().into(),
        origin: Some(SourceOrigin {
            repository: command.owner.text().into(),
            folder: String::new(),
        }),
        unread: tree.has_unread_folder.then(|| "linked".into()),
        commit: Some(record::Commit { id: commit.id.to_string(), committed, ..Default::default() }),
        jobs: wanted
            .iter()
            .filter(|it| it.key.is_job())
            .map(|it| (it.key.job_key(), job(it)))
            .collect(),
        variables: wanted.iter().filter(|it| it.key.is_variable()).map(variable).collect(),
        volumes: wanted
            .iter()
            .filter(|it| it.key.is_volume())
            .map(|it| WantedVolume {
                volume: it.spec.volume(it.key),
                file: it.file.to_string(),
                self_heal: it.self_heal,
            })
            .collect(),
        objects: wanted
            .iter()
            .filter_map(|it| Some((it, it.spec.object(it.key)?)))
            .map(|(it, object)| WantedObject {
                object,
                file: it.file.to_string(),
                prune: it.prune,
                self_heal: it.self_heal,
            })
            .collect(),
        only_jobs: patterns.try_into().unwrap(),
        skipped: excluded.map(|file| (file.number.to_string(), true)).collect(),
        max_prune: tree.max_prune,
        windows: Vec::from_iter(tree.is_frozen.then(always)),
        scope,
        only_file: only_file.map(|number| number.to_string()),
        namespace: (*namespace != Namespace::Default).then(|| namespace.text().into()),
        protected: tree
            .protected
            .iter()
            .filter(|it| it.is_job())
            .map(|it| it.text().into())
            .collect(),
        secrets: Secrets::new(wanted.iter().filter_map(|it| it.spec.sensitive_value())),
        ..Intent::default()
    }
}

/// An odd version has a second job, so that a preview's own pass removes something too.
pub async fn run_preview(
    command: PreviewCommand,
    client: Client,
    interrupt: CancellationToken,
) -> Ending {
    let (namespace, spec) = (command.namespace, Spec::at(command.version.unwrap_or(0)));
    let name = namespace.text().to_owned();
    let preview = Preview {
        name: name.clone(),
        pattern: "pr-*".into(),
        source: Owner::Shop.text().into(),
        ttl: previews::TTL,
        max: previews::MAX,
        url: None,
    };
    let job = |name: Name| {
        let (key, file) = (name.within(namespace), name.text().to_owned());
        let (spec_hash, mut job) = (spec.packed().to_string(), spec.job(key));
        job.make_preview(namespace.text());
        (
            key.job_key(),
            WantedJob {
                job: job.into(),
                file,
                spec_hash,
                prune: true,
                self_heal: true,
                ..WantedJob::default()
            },
        )
    };
    let object = ClusterObject::new(
        ResourceKey::cluster_wide(ResourceKind::Namespace, &name),
        serde_json::json!({"Name": name}),
    );
    let intent = Intent {
        owner: preview.owner(),
        name: preview.source.clone(),
        preview: Some(preview),
        jobs: [Name::Web]
            .into_iter()
            .chain((spec.version % 2 == 1).then_some(Name::Api))
            .map(job)
            .collect(),
        objects: vec![WantedObject { object, file: String::new(), prune: true, self_heal: true }],
        max_prune: 2,
        scope: if command.version.is_some() { Scope::WholeSource } else { Scope::Destroy },
        namespace: Some(name),
        ..Intent::default()
    };
    let pass = Pass { intent: intent.into(), ..Pass::default() };
    let waiter =
        Waiter::new(client.clone(), TIMEOUTS, Events::new(Redactor::default(), drop), interrupt);
    let run = async {
        let prepared = pass.prepare(&client, &mut Observer::default()).await?;
        pass.run(prepared, &waiter, false, async |_| Ok::<_, PassError>(())).await
    };
    let verdict = run.await.map_or(Verdict::Error, |reports| verdict_of(&reports));
    Ending { verdict, ..Ending::default() }
}

impl Invocation {
    fn events(&self, redactor: Redactor) -> Events {
        let output = self.output.clone();
        Events::new(redactor, move |event| output(&format!("{event:?}")))
    }

    fn waiter(&self, redactor: Redactor) -> Waiter {
        Waiter::new(self.client.clone(), TIMEOUTS, self.events(redactor), self.interrupt.clone())
    }

    fn overrides(&self) -> GuardOverrides {
        let command = &self.command;
        let retried =
            |flag: &Flag| if let Flag::Retry(job) = flag { Some(job.text().into()) } else { None };
        GuardOverrides {
            retry: command.flags.iter().filter_map(retried).collect(),
            adopt: command.has(Flag::Adopt),
            adopt_from: command.has(Flag::AdoptFrom).then(|| command.owner.other().text().into()),
            force_prune: command.has(Flag::ForcePrune),
            allow_older: command.has(Flag::AllowOlder),
            ignore_windows: command.ignores_windows(),
        }
    }

    fn pass(&self) -> Pass {
        let Self { command, revision, commits, .. } = self;
        let is_shallow = command.has(Flag::ShallowClone);
        let checkout = Checkout { own: revision.commit, commits: commits.clone(), is_shallow };
        Pass {
            intent: intent_of(command, revision).into(),
            mode: match command.verb {
                Verb::RollbackSource => Mode::Rollback,
                verb if verb.is_unattended() => Mode::Unattended,
                _ => Mode::Attended,
            },
            overrides: self.overrides(),
            history: (!matches!(command.verb, Verb::Destroy(_))).then(|| Arc::new(checkout) as _),
            ..Pass::default()
        }
    }

    fn show(&self, plan: &ShownPlan) {
        (self.output)(&format!("{:?}", **plan));
    }

    async fn prepare(&self, pass: &Pass) -> Result<ShownPlan, PassError> {
        Ok(pass.prepare(&self.client, &mut Observer::default()).await?.shown())
            .inspect(|it| self.show(it))
    }

    /// `planned` is told which jobs the plan says are stopped to make way.
    pub async fn run(self, planned: impl FnOnce(Vec<Key>)) -> Ending {
        let ending = match self.command.verb {
            Verb::Apply
            | Verb::Reconcile
            | Verb::Watch
            | Verb::Destroy(_)
            | Verb::RollbackSource => self.apply(planned).await,
            Verb::Plan => self.prepare(&self.pass()).await.map(|_| Ending::default()),
            Verb::ResumeSource => {
                match resume_source(&self.client, self.command.owner.text()).await {
                    Ok(_) => Ok(Ending { verdict: Verdict::Succeeded, ..Ending::default() }),
                    Err(error) => Err(PassError::new(error, &Redactor::default())),
                }
            }
            Verb::Status => self.status().await,
            Verb::Suspend(job) | Verb::Resume(job) | Verb::Rollback(job) | Verb::RunJob(job) => {
                self.operate(job).await
            }
        };
        ending.unwrap_or_else(|error| {
            (self.output)(&error.message);
            Ending { verdict: Verdict::Error, ..Ending::default() }
        })
    }

    async fn apply(&self, planned: impl FnOnce(Vec<Key>)) -> Result<Ending, PassError> {
        let pass = self.pass();
        if self.command.file.is_some()
            && pass.intent.jobs.iter().all(|(job, it)| !pass.intent.selects(job, &it.file))
        {
            // The command line finds no job to apply.
            return Ok(Ending { verdict: Verdict::Error, ..Ending::default() });
        }
        let prepared = pass.prepare(&self.client, &mut Observer::default()).await?;
        let plan = prepared.shown();
        self.show(&plan);
        let making_way = plan.steps.iter().filter(|step| !step.makes_way_for.is_empty());
        planned(making_way.map(|step| key_of(&step.key)).collect());
        let confirm = async |prepared: &Prepared| {
            self.show(&prepared.shown());
            Ok::<_, PassError>(())
        };
        let waiter = self.waiter(pass.redactor.clone());
        let reports = pass.run(prepared, &waiter, self.command.has(Flag::Detach), confirm).await?;
        let ending = ending_of(&reports);
        let whole = [Reason::MassRemoval, Reason::OtherNamespace, Reason::OlderCommit];
        let refusal = ending.blocked().map(|it| it.1).find(|it| whole.contains(it));
        Ok(Ending { refusal, ..ending })
    }

    async fn status(&self) -> Result<Ending, PassError> {
        let status = StatusReader::default().read(&self.client, &Selection::default()).await?;
        (self.output)(&format!("{:?}", status.sources));
        let row = |it: &JobStatus| {
            let failures =
                Vec::from_iter(it.reading.facts.allocations().map(|it| it.failure_reason()));
            (self.output)(&format!("{:?} {:?}", it.why, it.why.as_ref().map(|_| failures)));
            StatusRow {
                key: key_named(&it.subject.namespace, &it.subject.label),
                is_in_sync: it.sync == SyncState::InSync,
                has_drifted: it.sync == SyncState::Drifted,
                is_healthy: it.health == Health::Healthy,
                is_down: it.health.is_bad(),
                revision: it.reading.revision.as_ref().map(|it| it.id.parse().unwrap()),
            }
        };
        let plan = self.prepare(&self.pass()).await?;
        let changed = plan.changes().filter(|step| step.cause == Cause::Source);
        let drifted = plan.steps.iter().filter(|step| step.cause == Cause::Drift);
        Ok(Ending {
            verdict: Verdict::Succeeded,
            status: status
                .jobs
                .iter()
                .map(row)
                .filter(|it| !it.key.namespace.is_preview())
                .collect(),
            planned_changes: changed.map(|step| key_of(&step.key)).collect(),
            planned_drift: drifted.map(|step| key_of(&step.key)).collect(),
            ..Ending::default()
        })
    }

    async fn operate(&self, job: Key) -> Result<Ending, PassError> {
        let (waiter, job, verb) =
            (self.waiter(Redactor::default()), job.job_key(), self.command.verb);
        let result = match verb {
            Verb::Rollback(_) => waiter.roll_back(&job, None).await.map(Some),
            Verb::RunJob(_) => waiter.run(&job, &Default::default()).await.map(|it| Some(it.1)),
            _ => set_suspended(&self.client, &job, matches!(verb, Verb::Suspend(_)))
                .await
                .map(|_| None),
        };
        let result = result.map_err(|error| PassError::new(error, &waiter.events.redactor))?;
        (self.output)(&format!("{result:?}"));
        let is_done = result.is_none_or(|it| it.is_done());
        Ok(Ending {
            verdict: if is_done { Verdict::Succeeded } else { Verdict::Failed },
            ..Ending::default()
        })
    }

    /// Runs a watcher's controller until it is interrupted. `marked` is told each commit's status,
    /// and `told` whether each job that a notification names has turned unhealthy.
    pub async fn watch(
        self,
        head: impl Fn() -> Commit,
        read: impl Fn() -> Revision,
        marked: impl Fn(CommitId, Ending),
        told: impl Fn(Key, bool),
    ) {
        let (events, reload) = (self.events(Redactor::default()), Arc::new(Notify::new()));
        let (notices, mut queue) = notice_queue(events.clone());
        let settings = ControllerSettings {
            client: self.client.clone(),
            timeouts: TIMEOUTS,
            overrides: self.overrides(),
            interval: Duration::from_secs(30),
            events,
            notices,
            metrics: Arc::default(),
            reload: reload.clone(),
            stop: self.interrupt.clone(),
        };
        let source = SourceState::new(None);
        let follow = async {
            let mut revision = self.revision.clone();
            loop {
                let intent = intent_of(&self.command, &revision);
                // The watcher's loader does this too, even for a revision that is replaced at once.
                intent.share_secrets(&settings.events.redactor);
                source.revision.send_replace(Some(GoodRevision {
                    intent: intent.into(),
                    read_at: Time::now(),
                    after_record: source.newest_record.load(Ordering::Relaxed),
                    may_remove: true,
                    has_settings: true,
                }));
                while tokio::time::timeout(POLL_INTERVAL, reload.notified()).await.is_err()
                    && head() == revision.commit
                {}
                revision = read();
            }
        };
        let report = async {
            while let Some(notice) = queue.recv().await {
                match notice {
                    Notice::PassBegan(plan) => self.show(&plan),
                    Notice::PassEnded(plan, reports) => {
                        marked(
                            plan.commit.as_ref().unwrap().id.parse().unwrap(),
                            ending_of(&reports),
                        );
                    }
                    Notice::HealthChanged { is_trouble, jobs } => {
                        jobs.iter().for_each(|it| {
                            told(key_named(&it.subject.namespace, &it.subject.label), is_trouble)
                        });
                    }
                    // Their text has been among the events.
                    Notice::PassCutShort(..) | Notice::Problem(_) | Notice::Recovery(_) => {}
                }
            }
        };
        let mut controller = Controller::new(&settings, &source);
        tokio::select! {
            biased;
            () = self.interrupt.cancelled() => {}
            () = follow => {}
            () = controller.run(async |_| ()) => {}
            // Its requests would draw from the seed of the controller's delays.
            () = Monitor::new(&settings, self.command.owner.text()).run(), if self.command.jitter.is_none() => {}
            () = report => {}
        }
        controller.end_pass().await;
    }
}

fn key_of(key: &ResourceKey) -> Key {
    key_named(&key.namespace, &key.name)
}

fn key_named(namespace: &str, label: &str) -> Key {
    Key::parse(namespace, label.rsplit(' ').next().unwrap()).unwrap()
}

fn verdict_of(reports: &[Report]) -> Verdict {
    match Outcome::of(reports) {
        Outcome::Succeeded => Verdict::Succeeded,
        Outcome::Open => Verdict::Open,
        Outcome::Failed => Verdict::Failed,
    }
}

fn ending_of(reports: &[Report]) -> Ending {
    let verdict = verdict_of(reports);
    let result = |Report { subject, result, .. }: &Report| {
        let key = key_named(&subject.namespace, &subject.label);
        let result = match result {
            RolloutResult::Done(_) => StepResult::Done,
            RolloutResult::Detached => StepResult::Detached,
            RolloutResult::Blocked(why) => {
                StepResult::Blocked(reason_of(why), remedies_of(why, key))
            }
            RolloutResult::Skipped { .. } | RolloutResult::NotReady { .. } => StepResult::Skipped,
            _ => StepResult::Failed,
        };
        (key, result)
    };
    Ending { verdict, results: reports.iter().map(result).collect(), ..Ending::default() }
}

fn reason_of(reason: &BlockReason) -> Reason {
    use BlockReason as Why;
    match reason {
        Why::NoOwner => Reason::NoOwner,
        Why::OtherOwner(_)
        | Why::UnreadableRecord(_)
        | Why::Namesake { .. }
        | Why::NamespaceInUse { .. } => Reason::OtherOwner,
        Why::Held(_) | Why::ValueReverted { .. } => Reason::Held,
        Why::RolledBack { .. } => Reason::RolledBack,
        Why::RemovesEveryJob | Why::RemovesTooMany { .. } => Reason::MassRemoval,
        Why::OlderCommit { .. } | Why::LacksCommit { .. } => Reason::OlderCommit,
        Why::OtherNamespace { .. } => Reason::OtherNamespace,
        Why::Unread { .. }
        | Why::Rejected(_)
        | Why::ReplacesProtected { .. }
        | Why::TooManyPreviews { .. }
        | Why::FitsNowhere { .. } => Reason::Impossible,
        Why::After { .. }
        | Why::AfterUnapplied { .. }
        | Why::StillRunningAs { .. }
        | Why::Deferred => Reason::Dependency,
        Why::Suspended => Reason::Suspended,
        Why::OutsideWindow | Why::WindowClosed => Reason::Window,
        Why::NoSelfHeal => Reason::NoSelfHeal,
        Why::HasRun => Reason::HasRun,
    }
}

/// Any one of them should do.
fn remedies_of(reason: &BlockReason, key: Key) -> Vec<Remedy> {
    use plan::Remedy as Named;
    let Some(named) = reason.remedy() else { return Vec::new() };
    vec![match named {
        Named::Adopt => Remedy::Adopt,
        Named::AdoptFrom(_) | Named::RenameOrAdoptFrom(_) => Remedy::AdoptFrom,
        Named::IgnoreWindows => Remedy::IgnoreWindows,
        // That takes a commit, and no command.
        Named::ReadOrExclude | Named::RenamePreview | Named::DestroyPreview(_) => {
            return Vec::new();
        }
        Named::Retry | Named::RetryVariable(_) => Remedy::Retry(key),
        Named::ForcePrune => Remedy::ForcePrune,
        Named::AllowOlder | Named::MergeOrAllowOlder => Remedy::AllowOlder,
        Named::SetNamespace { namespace, may_force, .. } => {
            let set = Remedy::SetNamespace(Namespace::parse(&namespace).unwrap());
            return [set].into_iter().chain(may_force.then_some(Remedy::ForcePrune)).collect();
        }
        Named::ApplyWholeSource => Remedy::ApplyWholeSource,
        Named::Destroy { file } => Remedy::DestroyFile(file.parse().unwrap()),
        Named::DestroyJob(_) => unreachable!("no history has an instance"),
        Named::Resume => Remedy::Resume(key),
        Named::ResumeSource(_) => Remedy::ResumeSource,
        Named::Apply => Remedy::Apply,
    }]
}
