//! Keeps the ledger up to date as runs begin, write and end. When a run begins, whatever it asks
//! for may be stored from then on. Only once it has ended well is that sure.

use super::ledger::{BatchRun, LastWrite, Ledger, Reading, Run, dependencies};
use crate::testing::model::names::{Key, Owner};
use crate::testing::model::observation::{Ending, Progress, Revision, StepResult, Verdict, Write};
use crate::testing::model::spec::Spec;
use crate::testing::model::step::{Flag, Verb};
use crate::testing::model::tree::Wanted;

impl Ledger {
    pub fn begin(&mut self, run: &Run) {
        let owner = run.owner();
        if run.may_go_back() {
            let requests = self.sources[owner as usize].requests.values_mut();
            requests.for_each(|request| request.last_write = None);
        }
        match run.command.verb {
            Verb::Suspend(job) => self.events_mut(job).may_be_suspended = true,
            Verb::Resume(job) => {
                let events = self.events_mut(job);
                (events.is_suspended, events.may_run_again) = (false, true);
            }
            Verb::Rollback(job) => {
                let events = self.events_mut(job);
                (events.was_rolled_back, events.may_run_again) = (true, true);
            }
            Verb::Destroy(_) => {
                let source = &mut self.sources[owner as usize];
                source.may_be_new = true;
                // It may begin removals that a later pass finishes.
                for request in source.requests.values_mut() {
                    (request.successors, request.is_protected) = (Some(Vec::new()), false);
                }
                self.events.values_mut().for_each(|events| events.may_run_again = true);
            }
            _ => {}
        }
    }

    pub fn read(&mut self, run: &Run, revision: Revision) -> Reading {
        let owner = run.owner();
        let is_going = |key: &Key| {
            run.covers_removal(&revision, *key)
                && self.holder(*key) == Some(owner)
                && revision.get(*key).is_none()
        };
        let going: Vec<Key> = self.claims.keys().copied().filter(is_going).collect();
        let is_new = |key: &Key| {
            self.request(owner, *key).successors.is_none()
                && !self.may_be_kept(owner, &revision, *key)
        };
        let is_created = |it: &&Wanted| {
            it.key.is_job()
                && !self.claims.contains_key(&it.key)
                && !self.facts.contains_key(&it.key)
        };
        let has_run_under_old_name = |it: &&Wanted| {
            it.moved_from.is_some_and(|old| {
                let is_done = self.claims.get(&old).is_some_and(|it| it.phase == "succeeded");
                let has_run = self.happened(old, |events| {
                    !events.may_run_again
                        && events.last_batch_run.is_some_and(|run| run.spec == it.spec)
                });
                let is_retried = run.command.has(Flag::Retry(it.key.name));
                self.holder(old) == Some(owner) && is_done && has_run && !is_retried
            })
        };
        let created = revision.wanted.iter().filter(is_created);
        let reading = Reading {
            index: self.index,
            newly_going: going.iter().copied().filter(is_new).collect(),
            going,
            creates: created
                .clone()
                .map(|it| it.key)
                .filter(|_| run.command.file.is_none())
                .collect(),
            renamed_batch_jobs: created
                .filter(has_run_under_old_name)
                .map(|it| it.key)
                .filter(|key| run.covers(*key))
                .collect(),
            revision,
        };
        if run.command.verb.is_pass() {
            self.note_possible(run, &reading);
        }
        reading
    }

    fn note_possible(&mut self, run: &Run, Reading { revision, going, .. }: &Reading) {
        let (owner, commit) = (run.owner(), revision.commit);
        let source = &mut self.sources[owner as usize];
        source.may_be_new |= source.applied.is_empty();
        source.namespaces.insert(revision.namespace);
        if run.may_go_back()
            || source.may_be_new
            || !source.applied.iter().all(|it| it.contains(commit))
        {
            source.applied.push(commit);
        }
        for wanted in revision.wanted.iter().filter(|it| run.covers(it.key)) {
            self.note_stored_spec(owner, wanted.key);
            let request = self.request_mut(owner, wanted.key);
            request.is_protected &= !wanted.prune;
            request.may_be_protected |= !wanted.prune;
            request.specs.insert(Some(wanted.spec));
            request.files.insert(wanted.file);
            request.successors.iter_mut().for_each(Vec::clear);
            for earlier in dependencies(revision, wanted) {
                self.request_mut(owner, earlier.key).came_before.insert(wanted.key);
            }
            let inherited = wanted.moved_from.and_then(|old| self.events.get(&old)).cloned();
            let events = self.events_mut(wanted.key);
            events.may_run_again |= run.command.has(Flag::Retry(wanted.key.name))
                || events.last_batch_run.is_some_and(|it| it.spec != wanted.spec);
            events.succeeded.extend(inherited.into_iter().flat_map(|it| it.succeeded));
        }
        // A pass that races with this one may come to own more.
        let known = self.source(owner).requests.keys().copied();
        let unwanted: Vec<_> = known.filter(|key| revision.get(*key).is_none()).collect();
        let is_absent = |key: &Key| self.active(*key).is_none() || self.holder(*key) != Some(owner);
        let is_unproven = |key: &Key| is_absent(key) || self.happened(*key, |it| it.is_unsettled);
        let unproven: Vec<_> =
            revision.wanted.iter().map(|it| it.key).filter(is_unproven).collect();
        for key in unwanted.into_iter().filter(|key| run.covers_removal(revision, *key)) {
            self.note_stored_spec(owner, key);
            let request = self.request_mut(owner, key);
            request.may_be_protected |= revision.tree.protected.contains(&key.name);
            request.may_wait_for.extend(&unproven);
            if going.contains(&key) || !run.is_alone() {
                request.successors.get_or_insert_default();
            }
            let events = self.events_mut(key);
            events.may_run_again |= events.last_batch_run.is_some_and(|it| it.owner == owner);
        }
    }

    /// A new pass ends whatever was waiting, and if it is cut short, it may leave no trace of the
    /// change that it was about to make.
    fn note_stored_spec(&mut self, owner: Owner, key: Key) {
        let last_run = self.events.get(&key).and_then(|it| it.last_batch_run);
        let stored = last_run.map(|it| it.spec).or(self.active(key).map(|it| it.spec));
        let stored = stored.filter(|it| it.version < Spec::FIRST_OUTSIDE_VERSION);
        self.request_mut(owner, key).specs.extend(stored.map(Some));
    }

    pub fn note_write(&mut self, run: &Run, write: &Write) {
        let (owner, index) = (run.owner(), self.index);
        let is_sure = run.command.verb.is_pass() && !run.is_watcher();
        let commit = run.readings.last().map(|it| it.revision.commit).filter(|_| is_sure);
        let (key, spec) = match *write {
            Write::Put(key, spec) => (key, Some(spec)),
            Write::Remove(key) => (key, None),
            Write::Record(key, ref claim) => {
                if let Some(commit) = commit {
                    self.request_mut(owner, key).announced.push((commit, index));
                }
                let before = self.holder(key);
                match claim {
                    Some(claim) => drop(self.claims.insert(key, claim.clone())),
                    None => {
                        self.claims.remove(&key);
                        self.forget_sensitive_values(key);
                    }
                }
                if let Some(before) = before.filter(|before| self.holder(key) != Some(*before)) {
                    let request = self.request_mut(before, key);
                    (request.is_protected, request.last_write) = (false, None);
                    request.successors.iter_mut().for_each(Vec::clear);
                    self.events_mut(key).is_suspended = false;
                }
                self.events_mut(key).is_unsettled = true;
                return;
            }
            // Its commit may now stand beside one that it lacks, for what both ask for. A shallow
            // clone goes by commit times, and may so have replaced another branch.
            Write::SourceRecord if run.command.verb.is_pass() && !run.is_watcher() => {
                let Reading { revision, index: read_at, .. } = &run.readings[0];
                for (key, request) in &mut self.sources[owner as usize].requests {
                    let asked = revision.get(*key).map(|it| it.spec);
                    request.last_write.take_if(|it| {
                        !revision.commit.contains(it.commit)
                            && (!run.lacks(revision.commit, it.commit)
                                || it.spec == asked && (!run.is_raced || it.index <= *read_at))
                    });
                }
                return;
            }
            Write::SourceRecord | Write::Rollout(_) | Write::Events(_) => return,
        };
        let events = self.events_mut(key);
        events.is_unsettled = true;
        events.sensitive_values.extend(spec.and_then(Spec::sensitive_value));
        if let Some(spec) = spec.filter(|_| key.is_batch()) {
            events.last_batch_run = Some(BatchRun { owner, spec, index, has_started: false });
            events.may_run_again &= run.is_raced || !run.command.verb.is_pass();
        }
        let request = self.request_mut(owner, key);
        request.last_write = commit.map(|commit| {
            let own = request.announced.iter().rfind(|it| it.0.id == commit.id);
            let announced = own.map_or(index, |it| it.1);
            LastWrite { commit, spec, index, announced, is_overruled: run.is_overruled }
        });
        if let Some(commit) = commit.filter(|_| !run.is_raced && run.command.file.is_none()) {
            let source = &mut self.sources[owner as usize];
            (source.applied, source.may_be_new) = (vec![commit], false);
        }
    }

    pub fn end(&mut self, run: &Run, ending: &Ending) {
        let has_ended_well =
            !run.had_mishap && !matches!(ending.verdict, Verdict::Error | Verdict::Silent);
        match run.command.verb {
            Verb::Suspend(job) if has_ended_well && !run.is_raced => {
                self.events_mut(job).is_suspended = true
            }
            Verb::Resume(job) if has_ended_well && !run.is_raced => {
                self.events_mut(job).may_be_suspended = false;
            }
            // It may have removed what the other run started meanwhile.
            Verb::Destroy(_) if run.is_raced => {
                self.sources[run.owner() as usize].may_be_new = true;
                self.events.values_mut().for_each(|events| events.may_run_again = true);
            }
            Verb::Apply | Verb::Reconcile
                if !run.is_raced && !run.has_written && ending.refusal.is_some() =>
            {
                self.sources = run.before.sources.clone();
            }
            Verb::Apply | Verb::Reconcile
                if has_ended_well && ending.refusal.is_none() && !run.may_be_refused_silently() =>
            {
                if run.command.file.is_none() && !run.is_overruled {
                    self.note_applied(run);
                }
                if run.is_alone() {
                    self.note_sure(run, ending);
                }
            }
            _ => {}
        }
    }

    fn note_applied(&mut self, run: &Run) {
        let Revision { commit, namespace, .. } = run.readings[0].revision;
        let before = run.before.source(run.owner());
        // A source that has never owned anything has nowhere to keep its record.
        let owns_nothing = self.claims.values().all(|it| it.holder() != Some(run.owner()));
        let source = &mut self.sources[run.owner() as usize];
        if !run.is_raced {
            source.applied.clone_from(&before.applied);
            if run.has_written {
                source.namespaces = [namespace].into();
            }
        }
        let is_surely_older = !before.may_be_new
            && !source.applied.is_empty()
            && source.applied.iter().all(|it| *it != commit && it.contains(commit));
        if run.command.has(Flag::AllowOlder) && !run.is_raced {
            source.applied = vec![commit];
        } else if !is_surely_older || run.may_go_back() {
            source.applied.retain(|it| !commit.contains(*it));
            source.applied.push(commit);
            // Another branch that asks for the same has taken this one's place.
            for request in source.requests.values_mut().filter(|_| !run.is_raced) {
                request.last_write = request.last_write.filter(|it| commit.contains(it.commit));
            }
        }
        source.may_be_new &= owns_nothing;
    }

    fn note_sure(&mut self, run: &Run, ending: &Ending) {
        let (owner, reading) = (run.owner(), &run.readings[0]);
        for wanted in reading.revision.wanted.iter().filter(|it| run.covers(it.key)) {
            let key = wanted.key;
            if self.holder(key) != Some(owner) {
                continue;
            }
            let request = self.request_mut(owner, key);
            (request.is_protected, request.may_be_protected) = (!wanted.prune, !wanted.prune);
            request.files = [wanted.file].into();
            if run.command.file.is_none() {
                request.specs = [Some(wanted.spec)].into();
            }
            if ending.result(key).is_some_and(|it| *it != StepResult::Done) {
                continue;
            }
            request.successors = None;
            request.may_wait_for.clear();
            let is_good = self
                .active(key)
                .is_some_and(|it| it.spec == wanted.spec && it.progress == Progress::Good);
            let events = self.events_mut(key);
            if reading.renamed_batch_jobs.contains(&key) && !run.submitted.contains_key(&key) {
                let run = BatchRun { owner, spec: wanted.spec, index: 0, has_started: true };
                events.last_batch_run = Some(run);
            }
            if is_good || events.succeeded.contains(&wanted.spec) {
                (events.is_unsettled, events.was_rolled_back) = (false, false);
                events.failed.clear();
            }
        }
        for key in &reading.going {
            let is_owned = self.holder(*key) == Some(owner);
            let is_removable =
                self.active(*key).is_some() && !self.may_be_kept(owner, &reading.revision, *key);
            let request = self.request_mut(owner, *key);
            request.is_protected |=
                is_owned && key.is_job() && reading.revision.tree.protected.contains(&key.name);
            if is_owned && is_removable && run.command.file.is_none() {
                request.specs = [None].into();
            }
            if is_owned && reading.newly_going.contains(key) {
                request.successors = Some(reading.creates.clone());
            }
        }
    }
}
