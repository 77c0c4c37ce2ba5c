//! Plays the steps of a history: it keeps the repositories, starts the runs, and moves the cluster
//! on.

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::adapter::{self, Invocation};
use super::checker::{Check, Findings, Summary};
use super::cluster::Cluster;
use super::names::{Name, Owner};
use super::observation::{Ending, Remedy, Revision, RunId, StepResult, Verdict};
use super::repository::{Checkout, Push, Repository};
use super::seam::Seam;
use super::spec::Spec;
use super::step::{Act, Change, Command, Flag, PreviewCommand, Step, Verb};
use super::tree::Edit;
use super::{clock, trace};
use crate::model::Time;

/// No step takes this long unless it hangs.
const STEP_LIMIT: Duration = Duration::from_hours(2);
/// Each round of remedies can bring one more reason to light.
const REMEDY_ROUNDS: usize = 12;
/// A watcher that has not written for this long is between passes. It is longer than a stalled
/// write, a read of the source, and the wait for a node.
const QUIET: Duration = Duration::from_secs(7);
/// A watcher has tried everything again by then.
const LONGEST_BACKOFF: Duration = Duration::from_mins(16);
/// A failure that is transient is tried again by every run, so the runs need a limit.
const REPEATED_RUNS: usize = 3;
/// Lets a task that was told to stop end before the command is typed again.
const BETWEEN_RUNS: Duration = Duration::from_secs(2);

struct World {
    cluster: Arc<Mutex<Cluster>>,
    repositories: RefCell<[Repository; 2]>,
}

/// `seed` sets only the pace of the node, so that leaving out a step changes little else.
pub fn play(seed: u64, steps: &[Step]) -> Findings {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    builder.enable_time().start_paused(true).build().unwrap().block_on(async {
        clock::set(clock::START);
        let cluster = Arc::new(Mutex::new(Cluster::new(seed)));
        let world = World { cluster, repositories: [Repository::new(), Repository::new()].into() };
        tokio::select! {
            biased;
            () = world.move_cluster_on() => {}
            () = world.play(steps) => {}
        }
        std::mem::take(&mut world.cluster.lock().checker.findings)
    })
}

impl World {
    async fn move_cluster_on(&self) {
        let rescheduled = self.cluster.lock().rescheduled.clone();
        loop {
            let next = self.cluster.lock().next_event;
            let pause = next.map_or(STEP_LIMIT, |at| (at - Time::now()).to_std());
            if timeout(pause, rescheduled.notified()).await.is_err() {
                self.cluster.lock().tick();
            }
        }
    }

    fn require(&self, check: Check, holds: bool, detail: impl FnOnce() -> String) {
        self.cluster.lock().checker.findings.require(check, holds, detail);
    }

    async fn play(&self, steps: &[Step]) {
        for step in steps {
            trace::line(|| format!("{step:?}"));
            let has_ended = timeout(STEP_LIMIT, self.step(step)).await.is_ok();
            self.require(Check::NeverPanicsOrHangs, has_ended, || format!("{step:?} hangs"));
            if self.cluster.lock().checker.findings.violation.is_some() {
                return;
            }
        }
    }

    async fn step(&self, step: &Step) {
        match step {
            Step::Change(change) => self.change(change),
            Step::Run(command) => drop(self.run(command).await),
            Step::FollowRemedies(command) => {
                drop(self.follow_remedies(command.clone(), false).await)
            }
            Step::Wait { seconds } => sleep(Duration::from_secs((*seconds).into())).await,
            Step::Race(acts) => self.race(acts).await,
            Step::Watch(watcher, acts) => {
                let meanwhile = async {
                    self.race(acts).await;
                    self.quiet().await;
                };
                self.watch(watcher, meanwhile).await;
            }
            Step::Compare(watcher, changes) => self.compare(watcher, changes).await,
            Step::Mend(command) => self.mend(command).await,
        }
    }

    fn change(&self, change: &Change) {
        let mut cluster = self.cluster.lock();
        match change {
            Change::Push(owner, push) => self.repositories.borrow_mut()[*owner as usize].push(push),
            Change::Outside(key, edit) => cluster.edit_from_outside(*key, *edit),
            Change::Die(key) => cluster.crash_tasks_of(*key),
            Change::Outage(outage) => cluster.set_outage(*outage),
            Change::CollectGarbage => cluster.collect_garbage(),
            Change::NewerRecord => cluster.put_newer_record(),
        }
    }

    async fn race(&self, acts: &[(u16, Act)]) {
        let mut start = Duration::ZERO;
        let acts = acts.iter().map(|(delay, act)| {
            start += Duration::from_millis((*delay).into());
            async move {
                sleep(start).await;
                match act {
                    Act::Change(change) => {
                        trace::line(|| format!("  {change:?}"));
                        self.change(change);
                    }
                    Act::Run(command) => drop(self.run(command).await),
                    Act::Preview(command) => self.run_preview(*command).await,
                }
            }
        });
        join_all(acts).await;
    }

    fn revision(&self, command: &Command) -> Revision {
        let repository = &self.repositories.borrow()[command.owner as usize];
        let (id, namespace) = (repository.resolve(command.checkout), command.namespace);
        let tree = repository.tree(id).clone();
        let wanted = tree.wanted(namespace).into();
        Revision { commit: repository.commits()[id], tree, namespace, wanted }
    }

    fn begin(&self, command: &Command) -> (RunId, Arc<Seam>, Invocation) {
        let revision = self.revision(command);
        let command = Command { checkout: Checkout::Commit(revision.commit.id), ..command.clone() };
        let id = self.cluster.lock().checker.begin(&command, revision.clone());
        self.cluster.lock().previews.begin_other(id, &command);
        trace::line(|| format!("  run {id} begins: {command:?}"));
        let (seam, cluster) = (Seam::new(self.cluster.clone(), id, &command), self.cluster.clone());
        let output = Arc::new(move |text: &str| cluster.lock().checker.output(id, text));
        let commits = self.repositories.borrow()[command.owner as usize].commits();
        let (client, interrupt) = (seam.client(), seam.interrupt.clone());
        (id, seam, Invocation { command, revision, commits, client, interrupt, output })
    }

    fn end(&self, id: RunId, seam: &Seam, ending: &Ending) {
        // A task that a watcher has spawned must not outlive it.
        seam.crashed.cancel();
        trace::line(|| format!("  run {id} ends: {ending}"));
        self.cluster.lock().end_run(id, ending);
    }

    async fn run(&self, command: &Command) -> Ending {
        let (id, seam, invocation) = self.begin(command);
        let planned = |makes_way| self.cluster.lock().checker.planned(id, makes_way);
        let ending = seam.crashed.run_until_cancelled(Box::pin(invocation.run(planned))).await;
        let ending = ending.unwrap_or_default();
        self.end(id, &seam, &ending);
        ending
    }

    async fn run_preview(&self, command: PreviewCommand) {
        let id = self.cluster.lock().previews.begin(command);
        trace::line(|| format!("  run {id} begins: {command:?}"));
        let PreviewCommand { mishap, jitter, .. } = command;
        let seam = Seam::new(
            self.cluster.clone(),
            id,
            &Command { mishap, jitter, ..Command::new(Owner::Shop, Verb::Apply) },
        );
        let run = adapter::run_preview(command, seam.client(), seam.interrupt.clone());
        let ending = seam.crashed.run_until_cancelled(Box::pin(run)).await;
        self.end(id, &seam, &ending.unwrap_or_default());
    }

    async fn watch(&self, command: &Command, meanwhile: impl Future<Output = ()>) {
        let (id, seam, invocation) = self.begin(command);
        let read = || {
            let revision = self.revision(command);
            trace::line(|| format!("  run {id} reads commit {}", revision.commit.id));
            self.cluster.lock().checker.read(id, revision.clone());
            revision
        };
        let head = || self.revision(command).commit;
        let marked = |commit, ending: Ending| {
            trace::line(|| format!("  run {id} marks commit {commit}: {ending}"));
            self.cluster.lock().checker.marked(id, commit, &ending);
        };
        let told = |job, is_trouble| {
            trace::line(|| format!("  run {id} tells of {job:?}: trouble is {is_trouble}"));
            self.cluster.lock().checker.told(id, job, is_trouble);
        };
        let watcher = async {
            let watcher = invocation.watch(head, read, marked, told);
            seam.crashed.run_until_cancelled(Box::pin(watcher)).await;
            self.end(id, &seam, &Ending::default());
        };
        futures_util::future::join(watcher, async {
            meanwhile.await;
            seam.interrupt.cancel();
        })
        .await;
    }

    /// Waits until the reconciler has stopped writing.
    async fn quiet(&self) {
        loop {
            let before = self.cluster.lock().writes;
            sleep(QUIET).await;
            if self.cluster.lock().writes == before {
                return;
            }
        }
    }

    /// With `insists`, it also tries again after a failure for which no remedy is named.
    async fn follow_remedies(&self, mut command: Command, insists: bool) -> Ending {
        let mut ending = self.run(&command).await;
        for round in 0..REMEDY_ROUNDS {
            command = command.as_typed();
            command.flags.retain(|flag| !matches!(flag, Flag::Retry(_)));
            let mut followed = Vec::new();
            for (key, reason, remedies) in ending.blocked().filter(|it| !it.2.is_empty()) {
                let remedy = remedies[self.cluster.lock().writes % remedies.len()];
                // One remedy may name another namespace, in which the rest would not apply.
                if matches!(remedy, Remedy::SetNamespace(_)) && !followed.is_empty() {
                    continue;
                }
                command = self.follow(remedy, command).await;
                followed.push((key, reason, remedy));
                if matches!(remedy, Remedy::SetNamespace(_)) {
                    break;
                }
            }
            if followed.is_empty() {
                if !insists || ending.verdict == Verdict::Succeeded {
                    break;
                }
                let wanted = self.revision(&command).wanted;
                let failed = ending.results.iter().filter(|it| it.1 == StepResult::Failed);
                let failed =
                    failed.filter(|it| it.0.is_job() && wanted.iter().any(|job| job.key == it.0));
                command.flags.extend(failed.map(|it| Flag::Retry(it.0.name)));
            } else if !insists && round == 2 {
                break;
            }
            sleep(BETWEEN_RUNS).await;
            ending = self.run(&command).await;
            for (key, reason, remedy) in followed {
                let remains = ending
                    .blocked()
                    .any(|it| (it.0, it.1) == (key, reason) && it.2.contains(&remedy));
                self.require(
                    Check::RemedyWorks,
                    !remains && ending.verdict != Verdict::Error,
                    || format!("after {remedy:?} for {reason:?} of {key:?}: {ending}"),
                );
            }
        }
        ending
    }

    /// Returns the command to run next.
    async fn follow(&self, remedy: Remedy, command: Command) -> Command {
        let first = match remedy {
            Remedy::Adopt => return command.with(Flag::Adopt),
            Remedy::AdoptFrom => return command.with(Flag::AdoptFrom),
            Remedy::Retry(job) => return command.with(Flag::Retry(job.name)),
            Remedy::ForcePrune => return command.with(Flag::ForcePrune),
            Remedy::AllowOlder => return command.with(Flag::AllowOlder),
            Remedy::Apply => return Command { verb: Verb::Apply, ..command },
            Remedy::IgnoreWindows => {
                return Command { verb: Verb::Apply, ..command }.with(Flag::IgnoreWindows);
            }
            Remedy::ApplyWholeSource => return Command { file: None, ..command },
            Remedy::SetNamespace(namespace) => return Command { namespace, ..command },
            Remedy::Resume(job) => Verb::Resume(job),
            Remedy::ResumeSource => Verb::ResumeSource,
            Remedy::DestroyFile(number) => Verb::Destroy(Some(number)),
        };
        self.run(&Command { verb: first, file: None, flags: Vec::new(), ..command.clone() }).await;
        command
    }

    /// Commits a source with no flaw. Whatever came before, that and the remedies must be enough.
    async fn mend(&self, command: &Command) {
        let tree = self.revision(command).tree;
        let mended = |spec| Spec { flaw: None, needs: None, ..spec };
        let mut edits =
            Vec::from_iter(tree.files.iter().map(|it| Edit::Write(it.name, mended(it.spec))));
        edits.extend(tree.files.is_empty().then(|| Edit::Write(Name::Web, Spec::default())));
        edits.extend(tree.has_unread_folder.then_some(Edit::UnreadFolder(false)));
        self.change(&Change::Push(command.owner, Push::Commit(edits)));
        self.change(&Change::Outage(None));
        let ending = self.follow_remedies(command.clone(), true).await;
        self.require(Check::NoDeadEnd, ending.verdict == Verdict::Succeeded, || ending.to_string());
    }

    fn summary(&self) -> Summary {
        self.cluster.lock().checker.summary()
    }

    async fn compare(&self, watcher: &Command, changes: &[Change]) {
        let start = (self.cluster.lock().snapshot(), self.repositories.borrow().clone());
        let one_shot = Command { verb: Verb::Reconcile, ..watcher.clone() }.with(Flag::AllowOlder);
        let mut expected = Vec::new();
        for change in changes {
            self.change(change);
            for _ in 0..REPEATED_RUNS {
                let before = self.cluster.lock().writes;
                self.run(&one_shot).await;
                sleep(BETWEEN_RUNS).await;
                if self.cluster.lock().writes == before {
                    break;
                }
            }
            sleep(QUIET).await;
            expected.push(self.summary());
        }
        trace::line(|| "  the same again, with a watcher".to_owned());
        self.cluster.lock().restore(start.0);
        self.repositories.replace(start.1);
        let Some((first, rest)) = changes.split_first() else { return };
        self.change(first);
        let meanwhile = async {
            for (next, expected) in rest.iter().map(Some).chain([None]).zip(expected) {
                let deadline = Instant::now() + LONGEST_BACKOFF;
                self.quiet().await;
                while self.summary() != expected && Instant::now() < deadline {
                    self.quiet().await;
                }
                let found = self.summary();
                self.require(Check::WatcherMatchesOneShotRuns, found == expected, || {
                    format!("the watcher reached {found:?}, and one-shot runs {expected:?}")
                });
                next.inspect(|change| self.change(change));
            }
        };
        self.watch(watcher, meanwhile).await;
    }
}
