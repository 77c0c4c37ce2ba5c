//! The one pass that `plan`, `apply`, `reconcile`, the watcher and `destroy` share.
//! [`Pass::prepare`] reads and plans, and writes nothing. [`Prepared::execute`] writes, and
//! decides nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::plan::{
    self, AttemptId, Draft, Evidence, History, Intent, Lineage, Namesake, Observed, Plan,
    PlanCache, PlanOptions, Purpose, Scope, SourceUpdate, WantedJob, WatchOptions,
};
use super::reconcile::former_source_warnings;
use super::reconcile::{
    ClusterReader, GuardOverrides, Observer, PassError, ReconcileError, Refusal, Report, Waiter,
    consul_note, execute, has_work, intent_of, learn_variable_secrets, missing_allocation_warnings,
    placements,
};
use super::redact::ShownPlan;
use super::source::Member;
use super::source::{EnclosingSource, LoadError, LoadedSource, Source};
use super::text::timestamp;
use crate::api::record::SourceRollback;
use crate::model::Secrets;
use crate::model::{
    DeployWindow, JobKey, Preview, Redactor, Relation, ResourceKey, Time, short_id,
};

#[derive(Clone, Default)]
pub struct Pass {
    pub intent: Arc<Intent>,
    pub mode: Mode,
    pub overrides: GuardOverrides,
    /// Without it, the commit is not compared with the one that was last applied.
    pub history: Option<Arc<dyn History>>,
    /// The other sources that the one file of the intent may have been applied with.
    pub enclosing: Vec<EnclosingSource>,
    /// The attempts that were made a moment ago, and are not made again yet.
    pub deferred: BTreeMap<ResourceKey, AttemptId>,
    /// What an earlier source of the same run is about to write.
    pub written_earlier: BTreeSet<ResourceKey>,
    pub redactor: Redactor,
    /// What the last pass of a watcher has left. That pass must have had the same redactor.
    pub cache: Option<Arc<PlanCache>>,
}

#[derive(Clone, Default)]
pub enum Mode {
    #[default]
    Attended,
    /// It keeps to `self_heal = false`, and a closed deploy window is no failure.
    Unattended,
    Watching(WatchOptions),
    /// It returns the source to an earlier commit, whatever the deploy windows say, and holds it there.
    Rollback,
    /// It destroys a preview, unless that has been applied within its `ttl`.
    Expiry,
}

/// A plan, and what it was made from. Only [`Prepared::shown`] lets the plan out.
pub struct Prepared {
    pub(super) plan: Plan,
    pub(super) observed: Observed,
    pub(super) redactor: Redactor,
    /// For the next pass.
    pub(super) cache: Option<Arc<PlanCache>>,
}

impl Prepared {
    pub fn shown(&self) -> ShownPlan {
        ShownPlan::new(&self.plan, &self.redactor)
    }

    pub fn redactor(&self) -> Redactor {
        self.redactor.clone()
    }

    pub fn owner(&self) -> &str {
        &self.plan.owner
    }

    /// The commit that was last applied when the plan was made.
    pub fn applied_commit(&self) -> Option<&str> {
        Some(&self.observed.newest_source()?.state.applied.last()?.id)
    }

    /// Whether executing it would write anything, or wait for anything.
    pub fn has_work(&self) -> bool {
        has_work(&self.plan, &self.redactor)
    }

    /// What it writes that another source's jobs may need.
    pub fn shared_writes(&self) -> BTreeSet<ResourceKey> {
        self.plan
            .unblocked()
            .filter(|it| it.submits() && it.job().is_none())
            .map(|it| it.key.clone())
            .collect()
    }

    /// Whether it keeps a namespace or a node pool that the source no longer has, perhaps because another
    /// source's jobs are in it.
    pub fn keeps_unwanted_objects(&self, intent: &Intent) -> bool {
        let own = self.observed.objects.iter().filter(|(_, it)| {
            it.record.as_ref().is_some_and(|it| it.owner == intent.owner && it.prune)
        });
        own.map(|it| it.0).any(|key| {
            intent.objects.iter().all(|it| it.object.key != *key)
                && self.plan.changes().all(|it| it.key != *key)
        })
    }

    /// The patterns of `--job` that match nothing which the source has or owns.
    pub fn unmatched_patterns(&self, intent: &Intent) -> Vec<String> {
        let owned = self.observed.records_of(&intent.owner).map(|it| &it.job);
        intent.only_jobs.unmatched(intent.jobs.keys().chain(owned))
    }

    /// Carries out exactly this plan.
    pub async fn execute(&self, waiter: &Waiter, detach: bool) -> Result<Vec<Report>, PassError> {
        let executed = execute(&self.plan, waiter, detach).await;
        executed.map_err(|error| PassError::new(error, &self.redactor))
    }
}

impl Pass {
    /// Fails if `overrides` asks to retry a job that the source does not have.
    pub fn of(
        desired: &LoadedSource,
        mode: Mode,
        overrides: GuardOverrides,
    ) -> Result<Self, PassError> {
        let pass = Self {
            intent: intent_of(desired).into(),
            mode,
            overrides,
            history: Some(Arc::new(desired.revision.clone())),
            enclosing: desired.enclosing.clone(),
            ..Self::default()
        };
        pass.intent.share_secrets(&pass.redactor);
        pass.overrides.options(&pass.intent).map_err(|it| PassError::new(it, &pass.redactor))?;
        Ok(pass)
    }

    /// The pass that removes all that the source owns, or only one file's job.
    pub fn to_destroy(desired: &LoadedSource) -> Self {
        let intent = Intent { scope: Scope::Destroy, ..intent_of(desired) };
        Self {
            intent: intent.into(),
            overrides: GuardOverrides { ignore_windows: true, ..GuardOverrides::default() },
            history: Some(Arc::new(desired.revision.clone())),
            enclosing: desired.enclosing.clone(),
            ..Self::default()
        }
    }

    /// The pass that removes what one owner has in a preview. It needs no files, which may be gone.
    pub fn to_destroy_in(preview: &Preview, owner: &str) -> Self {
        Self {
            intent: Intent::to_destroy_in(preview, owner).into(),
            overrides: GuardOverrides { ignore_windows: true, ..GuardOverrides::default() },
            ..Self::default()
        }
    }

    pub async fn prepare(
        &self,
        reader: &dyn ClusterReader,
        observer: &mut Observer,
    ) -> Result<Prepared, PassError> {
        let mut cache = self.cache.as_deref();
        let earlier = cache.map(|it| it.intent.jobs.clone()).unwrap_or_default();
        self.intent.share_secrets_since(&earlier, &self.redactor);
        loop {
            let prepared = self.observe_and_plan(reader, observer, cache.take()).await;
            if let Some(it) = prepared.map_err(|error| PassError::new(error, &self.redactor))? {
                return Ok(it);
            }
        }
    }

    /// Returns `None` only if the cache has left out jobs that turn out to matter.
    async fn observe_and_plan(
        &self,
        reader: &dyn ClusterReader,
        observer: &mut Observer,
        cache: Option<&PlanCache>,
    ) -> Result<Option<Prepared>, ReconcileError> {
        let choose = |observed: &Observed| cache?.jobs_to_plan(&self.intent, observed);
        let mut observed = observer.observe_only(reader, &self.intent, &choose).await?;
        let enclosing = self.as_part_of_enclosing_source(&observed);
        let whole = enclosing.as_ref().unwrap_or(&self.intent);
        if enclosing.is_some() {
            observed = observer.observe(reader, whole).await?;
        }
        let part = observed.only.as_ref().map(|(jobs, _)| whole.with_only(jobs));
        let intent = part.as_ref().unwrap_or(whole);
        learn_replaced(&observed, &self.redactor);
        let history = self.history.as_deref();
        let namesake = history.and_then(|it| Namesake::of(intent, &observed, it));
        // A namesake's commits say nothing about this one.
        let is_compared = intent.scope != Scope::Destroy
            && !namesake.as_ref().is_some_and(|it| it.evidence == Evidence::Certain);
        let lineage = history.filter(|_| is_compared).map(|it| Lineage::of(intent, &observed, it));
        let is_rollback = matches!(self.mode, Mode::Rollback);
        if is_rollback {
            check_is_way_back(intent, &observed, lineage.as_ref().zip(history))?;
        }
        let options = PlanOptions {
            is_rollback,
            is_expiry: matches!(self.mode, Mode::Expiry),
            ignore_windows: is_rollback || self.overrides.ignore_windows,
            lineage: lineage.filter(|_| !is_rollback).unwrap_or_default(),
            namesake,
            now: Time::now(),
            is_unattended: matches!(self.mode, Mode::Unattended | Mode::Watching(_)),
            deferred: self.deferred.clone(),
            written_earlier: self.written_earlier.clone(),
            watch: if let Mode::Watching(watch) = &self.mode { Some(watch.clone()) } else { None },
            redactor: self.redactor.clone(),
            ..self.overrides.options(intent)?
        };
        let mut draft = Draft::new(intent, &observed, &options);
        let cache = draft.dirty_jobs.take().map(|dirty| {
            Arc::new(PlanCache {
                intent: self.intent.clone(),
                listings: observed.listings(),
                dirty,
            })
        });
        if part.is_some() && cache.is_none() {
            return Ok(None);
        }
        let (placements, warnings) =
            placements(reader, &draft, intent, &observed, &options).await?;
        // So every test of a watcher shows that the cache changes no plan.
        let expected = (cfg!(any(test, debug_assertions)) && part.is_some()).then(|| {
            let observed = observed.with_every_job();
            Draft::new(whole, &observed, &options).finish(placements.clone(), warnings.clone())
        });
        let mut plan = draft.finish(placements, warnings);
        plan.unchanged += whole.jobs.len() - intent.jobs.len();
        expected.inspect(|it| assert_eq!(plan, *it, "the cache has changed a plan"));
        check_destroy_has_a_job(intent, &observed)?;
        check_holds_fit(&plan)?;

        // Without a key, only the cluster has the values that a failing task may quote.
        let waits_for_jobs = plan.unblocked().any(|it| it.job().is_some() && !it.is_bookkeeping());
        if waits_for_jobs && intent.variables.iter().any(|it| it.items.is_none()) {
            learn_variable_secrets(reader, &self.redactor).await;
        }
        let mut warnings = Vec::from_iter(consul_note(reader, &plan).await.map(str::to_owned));
        // This costs requests for jobs that are in sync, which a watcher must not make.
        if options.watch.is_none() && intent.scope != Scope::Destroy {
            warnings.extend(missing_allocation_warnings(reader, intent, &plan).await?);
        }
        if let Some(list) = intent.list.as_ref().filter(|_| options.watch.is_none()) {
            warnings.extend(former_source_warnings(reader, list, intent, &observed).await?);
        }
        let is_closed =
            !DeployWindow::allow(&intent.windows, options.now) && plan.purpose == Purpose::Apply;
        if is_closed && plan.steps.iter().any(|step| step.acts()) {
            plan.window_opens = DeployWindow::next_allowed(&intent.windows, options.now);
            let opens = plan.window_opens.filter(|_| options.watch.is_none());
            warnings.extend(
                opens.map(|at| format!("the next deploy window opens at {}", timestamp(at))),
            );
        }
        if is_closed && plan.unblocked().any(|step| step.acts()) {
            warnings.push(
                "no deploy window is open now, so only `apply --ignore-windows` deploys this"
                    .to_owned(),
            );
        }
        plan.warnings.extend(warnings.iter().map(|warning| self.redactor.redact(warning)));
        Ok(Some(Prepared { plan, observed, redactor: self.redactor.clone(), cache }))
    }

    /// Without a `trueup.hcl`, nothing on disk says which folder is a file's source. The record of
    /// its job does, or else the nearest folder that has been applied.
    fn as_part_of_enclosing_source(&self, observed: &Observed) -> Option<Intent> {
        let intent = &*self.intent;
        let is_in_use = |owner| observed.records_of(owner).any(|record| record.is_owned());
        let records = intent.jobs.keys().filter_map(|job| observed.record(job));
        let owner = records.filter(|it| it.is_owned()).map(|it| &it.policy.owner).next();
        let source = self.enclosing.iter().find(|source| match owner {
            Some(owner) => *owner == source.owner,
            None => !is_in_use(&intent.owner) && is_in_use(&source.owner),
        })?;
        let mut intent = Intent { owner: source.owner.clone(), ..intent.clone() };
        intent.only_file.iter_mut().for_each(|file| file.insert_str(0, &source.prefix));
        let moved = |(key, it): (&JobKey, &WantedJob)| {
            (key.clone(), WantedJob { file: source.prefix.clone() + &it.file, ..it.clone() })
        };
        Some(Intent { jobs: intent.jobs.iter().map(moved).collect(), ..intent })
    }
}

/// A task that is still running may print the value that this pass replaces.
pub(super) fn learn_replaced(observed: &Observed, redactor: &Redactor) {
    let secret =
        observed.variables.values().filter(|it| it.record.as_ref().is_none_or(|it| !it.is_plain));
    let items = secret.flat_map(|it| &it.items);
    redactor.learn(|secrets| {
        secrets.hide_items(items.flatten());
        let registered = observed.jobs.iter().filter(|(_, stub)| stub.parent_id.is_empty());
        let jobs = registered.map(|(job, _)| job).chain(observed.records.keys());
        secrets.keep_visible(jobs.flat_map(|job| [&*job.id, &*job.namespace]));
        observed.details.values().for_each(|detail| secrets.learn_from(&detail.job));
    });
}

/// A rollback passes over the guards on the order of commits, so it must not deploy anything new.
fn check_is_way_back(
    intent: &Intent,
    observed: &Observed,
    lineage: Option<(&Lineage, &dyn History)>,
) -> Result<(), Refusal> {
    let commit = intent.revision().unwrap_or_default();
    // A force-push may have dropped it since.
    let has_run_before = observed
        .records_of(&intent.owner)
        .flat_map(|it| &it.history)
        .any(|it| it.commit.id == commit && !it.commit.dirty);
    match lineage {
        _ if observed.sources.is_empty()
            && !observed.records_of(&intent.owner).any(|it| it.is_owned()) =>
        {
            Err(Refusal::NeverApplied(intent.owner.clone()))
        }
        Some((Lineage::Contains(applied), _)) if applied.contains(&commit) => Ok(()),
        // The clone has not been fetched since, so only the commits' times can tell.
        Some((Lineage::Diverged { applied, may_join: false }, history))
            if history.relation_to(applied) == Relation::Missing =>
        {
            Ok(())
        }
        Some((Lineage::Contains(_) | Lineage::Diverged { .. }, _)) if !has_run_before => {
            Err(Refusal::NotEarlier(short_id(&commit).to_owned()))
        }
        _ => Ok(()),
    }
}

fn check_holds_fit(plan: &Plan) -> Result<(), Refusal> {
    let Some(SourceUpdate::Apply { to, .. }) = &plan.source else { return Ok(()) };
    let held = to.rollback.as_ref().map_or(0, SourceRollback::held_count);
    if held > SourceRollback::MAX_HELD {
        Err(Refusal::TooManyToHold(held, SourceRollback::MAX_HELD))
    } else {
        Ok(())
    }
}

/// `destroy` of one file must not report success while it has no idea which job is meant, or while
/// that job runs on.
fn check_destroy_has_a_job(intent: &Intent, observed: &Observed) -> Result<(), Refusal> {
    let Some(file) = intent.only_file.clone().filter(|_| intent.scope == Scope::Destroy) else {
        return Ok(());
    };
    let owner = intent.owner.clone();
    let is_own =
        |job| observed.record(job).is_some_and(|it| it.policy.owner == owner && it.is_owned());
    match intent.jobs.iter().find(|(job, wanted)| intent.selects(job, &wanted.file)) {
        Some((job, _)) if observed.is_active(job) && !is_own(job) => {
            Err(Refusal::NotOwnedBy { job: job.clone(), owner })
        }
        None if observed.records_of(&owner).all(|record| record.policy.file != file) => {
            Err(Refusal::NothingToDestroy { file, owner })
        }
        _ => Ok(()),
    }
}

/// Plans each of the `change`'s sources against the revision `base`, without a cluster. A value that either
/// revision calls secret is hidden in both. It blocks while it reads `base`.
pub fn plan_against_revision(
    source: &Source,
    base: &str,
    change: &[&LoadedSource],
) -> Result<Vec<ShownPlan>, LoadError> {
    let (mut earlier, mut warnings) = source.load_as_base(base, change)?;
    if let Some(list) = change.iter().find_map(|it| it.list.as_ref()) {
        let gone = earlier
            .iter()
            .filter(|it| !it.folder.is_empty() && !list.owners.contains_key(&it.folder));
        warnings.extend(
            gone.map(|it| {
                format!("{}, and its jobs are left running", list.absence_of(&it.folder))
            }),
        );
    }
    let mut plans = Vec::new();
    for desired in change {
        let is_same = |it: &Member| it.folder == desired.folder;
        // The base has no such source if this is the change that adds it.
        let mut base =
            match earlier.iter().position(is_same).map(|nth| earlier.swap_remove(nth).loaded) {
                Some(Ok(loaded)) => {
                    warnings.extend(loaded.warnings.iter().map(ToString::to_string));
                    intent_of(&loaded)
                }
                Some(Err(error)) => {
                    warnings.push(format!(
                        "everything is shown as new, because the base cannot be read: {error}"
                    ));
                    Intent::default()
                }
                None => Intent::default(),
            };
        let mut head = intent_of(desired);
        head.secrets = Secrets::from_iter([&head.secrets, &base.secrets])
            .with_not_sensitive(&desired.settings.not_sensitive);
        base.secrets = head.secrets.clone();
        let options = PlanOptions::default();
        [&base, &head].into_iter().for_each(|intent| intent.share_secrets(&options.redactor));
        let mut plan = plan::between(&base, &head, &options);
        plan.warnings.extend(warnings.drain(..).map(|it| options.redactor.redact(it)));
        plans.push(ShownPlan::new(&plan, &options.redactor));
    }
    Ok(plans)
}
