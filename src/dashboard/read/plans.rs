//! Plans the source against the cluster, as `trueup plan` does, for the pages that show what is pending.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use tokio::sync::watch;

use super::cluster::Cluster;
use super::target::Target;
use crate::dashboard::feed::{Latest, Reader};
use crate::gitops::pass::{Mode, Pass};
use crate::gitops::plan::Intent;
use crate::gitops::reconcile::{GuardOverrides, Observer};
use crate::gitops::redact::ShownPlan;
use crate::gitops::source::Source;
use crate::gitops::watch::Revisions;
use crate::model::Redacted;

const INTERVAL: Duration = Duration::from_secs(5);
/// Reading a git URL is a fetch.
const FETCH_INTERVAL: Duration = Duration::from_secs(30);
const MIN_PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone)]
pub enum PlanSource {
    None,
    Read(Box<Source>),
    /// The revisions that a watcher has in force.
    Watched(Revisions),
}

#[derive(Default)]
pub struct Plans {
    pub by_owner: BTreeMap<String, (Arc<Intent>, ShownPlan)>,
    /// Why a source has no plan, by its owner. That is empty if it is not known.
    problems: BTreeMap<String, Redacted>,
}

impl Plans {
    pub fn problem_of(&self, owner: &str) -> Option<&Redacted> {
        self.problems.get(owner).or(self.problems.get(""))
    }
}

type Passes = Vec<(String, Result<Pass, Redacted>)>;

pub struct PlanReader {
    target: Target,
    source: PlanSource,
    cluster: watch::Receiver<Latest<Cluster>>,
    observers: BTreeMap<String, Observer>,
    /// What was read from the source, and until when that is used.
    loaded: Option<(Instant, Passes)>,
    took: Duration,
}

impl PlanReader {
    pub fn new(
        target: Target,
        source: PlanSource,
        cluster: watch::Receiver<Latest<Cluster>>,
    ) -> Self {
        Self {
            target,
            source,
            cluster,
            observers: BTreeMap::new(),
            loaded: None,
            took: Duration::ZERO,
        }
    }

    async fn passes(&mut self) -> Passes {
        let source = match &self.source {
            PlanSource::None => return Vec::new(),
            PlanSource::Watched(revisions) => {
                return revisions
                    .intents()
                    .into_iter()
                    .map(|intent| (intent.owner.clone(), Ok(Pass { intent, ..Pass::default() })))
                    .collect();
            }
            PlanSource::Read(source) => source.clone(),
        };
        if self.loaded.as_ref().is_none_or(|it| it.0 < Instant::now()) {
            let is_here = std::path::Path::new(&source.location).exists();
            let (began, redactor) = (Instant::now(), self.target.redactor.clone());
            let load = move || {
                let members = match source.load_all() {
                    Ok(all) => all.members,
                    Err(error) => return vec![(String::new(), Err(redactor.redact(error)))],
                };
                Vec::from_iter(members.into_iter().map(|member| {
                    let owner = member.name().to_owned();
                    let loaded =
                        member.loaded.and_then(|it| it.settings.require_environment().map(|()| it));
                    let pass = |desired| {
                        Pass::of(&desired, Mode::Attended, GuardOverrides::default())
                            .map_err(|it| it.message)
                    };
                    (owner, loaded.map_err(|error| redactor.redact(error)).and_then(pass))
                }))
            };
            let passes = tokio::task::spawn_blocking(load).await.unwrap_or_default();
            let kept = if is_here { MIN_PAUSE } else { FETCH_INTERVAL }.max(began.elapsed() * 10);
            self.loaded = Some((Instant::now() + kept, passes));
        }
        self.loaded.iter().flat_map(|it| it.1.clone()).collect()
    }
}

#[async_trait(?Send)]
impl Reader for PlanReader {
    type Value = Plans;

    async fn read(&mut self) -> Result<Plans, Redacted> {
        let (mut plans, began) = (Plans::default(), Instant::now());
        for (owner, pass) in self.passes().await {
            let planned = async {
                let pass = Pass { redactor: self.target.redactor.clone(), ..pass? };
                let observer = self.observers.entry(pass.intent.owner.clone()).or_default();
                let prepared =
                    pass.prepare(&self.target.client, observer).await.map_err(|it| it.message)?;
                Ok((pass.intent, prepared.shown()))
            };
            match planned.await {
                Ok(plan) => drop(plans.by_owner.insert(owner, plan)),
                Err(why) => drop(plans.problems.insert(owner, why)),
            }
        }
        // A target that has hung for a while says nothing about what a plan costs.
        self.took = began.elapsed().min(INTERVAL);
        Ok(plans)
    }

    fn interval(&self, _: Duration) -> Duration {
        INTERVAL.max(self.took * 4)
    }

    /// A plan asks the scheduler about each change, so a large one is not made at every step of a rollout.
    async fn changed(&mut self) {
        tokio::time::sleep(MIN_PAUSE.max(self.took)).await;
        let _ = self.cluster.changed().await;
    }
}
