//! Makes a history from a seed. It follows the commits that it has made, so that most steps concern
//! something that exists, but it knows nothing of the cluster.

use fastrand::Rng;

use super::names::{Key, Kind, Name, Namespace, Owner};
use super::node::Outage;
use super::previews;
use super::repository::{Checkout, Push, Repository};
use super::spec::{Flaw, Scarce, Spec};
use super::step::{Act, Change, Command, Flag, Mishap, OutsideEdit, Step, Verb};
use super::tree::{Edit, File, Tree};

/// Each episode is a few steps that belong together, such as a commit and its pipeline.
const EPISODES: usize = 4;

struct Generator {
    rng: Rng,
    repositories: [Repository; 2],
    /// The namespace that each source's pipelines are set up with.
    namespaces: [Namespace; 2],
    /// A history keeps coming back to one name, so that its steps meet.
    favourite: Name,
    /// What this history's jobs compete for, if anything.
    scarce: Option<Scarce>,
    /// Whether its sources may have a volume, from now on.
    has_volumes: bool,
    /// Whether its jobs may ask for the node pool, from now on.
    has_pool: bool,
    last_version: u8,
    steps: Vec<Step>,
}

pub fn history(seed: u64) -> Vec<Step> {
    let steps = without_previews(seed);
    if seed >= previews::FIRST_SEED { previews::add_to(steps, seed) } else { steps }
}

fn without_previews(seed: u64) -> Vec<Step> {
    let mut rng = Rng::with_seed(seed);
    let mut generator = Generator {
        scarce: rng.choice(Spec::NEEDS).filter(|_| rng.u8(..3) == 0),
        rng,
        repositories: [Repository::new(), Repository::new()],
        namespaces: Default::default(),
        has_volumes: false,
        has_pool: false,
        favourite: Name::Web,
        last_version: 0,
        steps: Vec::new(),
    };
    generator.begin();
    (0..EPISODES).for_each(|_| generator.episode());
    let last = generator.plain(Owner::Shop);
    if seed.is_multiple_of(4) {
        generator.namespace();
    }
    if seed % 8 == 1 {
        generator.trouble_under_a_watcher();
    }
    if seed % 8 == 5 {
        generator.cluster_objects();
    }
    if seed % 4 == 2 {
        generator.rollback();
    }
    if seed % 4 == 3 {
        generator.volumes();
    }
    generator.steps.push(Step::Mend(Command { namespace: generator.namespaces[0], ..last }));
    generator.steps
}

impl Generator {
    fn one_in(&mut self, count: u8) -> bool {
        self.rng.u8(..count) == 0
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.usize(..choices.len())].clone()
    }

    fn head(&self, owner: Owner) -> Tree {
        self.repositories[owner as usize].head().clone()
    }

    fn begin(&mut self) {
        let (mut edits, mut tree) = (Vec::new(), Tree::empty());
        for _ in 0..self.rng.u8(2..5) {
            edits.extend(self.addition(&tree));
            tree = Tree::empty().edited(&edits);
        }
        if self.one_in(3) {
            edits.push(Edit::MaxPrune(1));
        }
        self.favourite = self.pick(&tree.files).name;
        let push = self.pushed(Owner::Shop, Push::Commit(edits));
        let first = if self.one_in(4) { self.pass(Owner::Shop) } else { self.plain(Owner::Shop) };
        self.steps.extend([Step::Change(push), Step::Run(first)]);
    }

    fn episode(&mut self) {
        let owner = if self.one_in(10) { Owner::Blog } else { Owner::Shop };
        let steps = match self.rng.u8(..32) {
            _ if self.head(owner).files.is_empty() => self.commit_and_pass(owner),
            0..7 => self.commit_and_pass(owner),
            7 | 8 => self.succession(owner),
            9 => self.broken_chain(owner),
            10 => vec![Step::Race(self.race(owner))],
            11..14 => self.repetition(owner),
            14..18 => vec![Step::Change(self.upset(owner)), self.pass_or_status(owner)],
            18..21 => vec![Step::Run(self.operation(owner)), self.pass_or_status(owner)],
            21 | 22 => self.unseen_outcome(owner),
            23 | 24 => self.late_pipeline(owner),
            25..28 => vec![Step::Race(self.race(owner))],
            28 => vec![Step::Watch(self.watcher(owner), self.race(owner))],
            29 => {
                let mut changes = vec![self.push(owner)];
                changes.push(if self.rng.bool() { self.push(owner) } else { self.upset(owner) });
                vec![Step::Compare(Command { mishap: None, ..self.watcher(owner) }, changes)]
            }
            30 => {
                let push = Step::Change(self.push(owner));
                let file = Some(self.job(owner).name);
                vec![push, Step::Run(Command { file, verb: Verb::Apply, ..self.pass(owner) })]
            }
            _ => {
                let namespace = self.namespaces[owner as usize].other();
                let command = Command { namespace, ..self.pass(owner) };
                if command.has(Flag::ForcePrune) {
                    self.namespaces[owner as usize] = namespace;
                }
                vec![self.run(command)]
            }
        };
        self.steps.extend(steps);
    }

    /// Something happens to a job that has been deployed, and a commit mends it a while later.
    fn trouble_under_a_watcher(&mut self) {
        let owner = Owner::Shop;
        let job = self.job(owner);
        let upset = if self.one_in(3) { self.upset(owner) } else { Change::Die(job) };
        let edit = Edit::Write(job.name, Spec { flaw: None, ..self.spec(job.name, None) });
        let acts = vec![
            (5000, Act::Change(upset)),
            (8000, Act::Change(self.pushed(owner, Push::Commit(vec![edit])))),
        ];
        let watcher = self.watcher(owner);
        self.steps.push(Step::Watch(watcher, acts));
    }

    /// A commit is deployed and rolled back, and the pipelines and watchers carry on.
    fn rollback(&mut self) {
        let owner = Owner::Shop;
        let (push, pass) = (self.push(owner), self.plain(owner));
        self.steps.extend([Step::Change(push), Step::Run(pass)]);
        let checkout = self.pick(&[1, 1, 1, 2].map(Checkout::Back));
        let mut rollback = Command { verb: Verb::RollbackSource, checkout, ..self.pass(owner) };
        rollback.flags.retain(|it| matches!(it, Flag::ForcePrune | Flag::Retry(_)));
        let again = self.plain(owner);
        let step = match self.rng.u8(..4) {
            0 => Step::Watch(self.watcher(owner), vec![(3000, Act::Run(rollback))]),
            1 => Step::Race(vec![
                (0, Act::Run(rollback)),
                (self.pick(&[0, 2, 20]), Act::Run(self.pass(owner))),
            ]),
            _ => Step::Run(rollback),
        };
        let status = Command { verb: Verb::Status, ..again.clone() };
        self.steps.extend([step, Step::Run(again), Step::Run(status)]);
        self.episode();
        if self.one_in(3) {
            let resume = Command { verb: Verb::ResumeSource, ..self.plain(owner) };
            let pass = self.plain(owner);
            self.steps.extend([Step::Run(resume), Step::Run(pass)]);
        }
    }

    /// A volume and a job that needs it are added, and then meet all that happens to other resources.
    fn volumes(&mut self) {
        let owner = Owner::Shop;
        (self.has_volumes, self.favourite) = (true, Name::Data);
        let job = self.job(owner).name;
        let edits = vec![
            Edit::Write(Name::Data, self.spec(Name::Data, None)),
            Edit::Write(job, Spec { has_volume: true, ..self.spec(job, None) }),
        ];
        let (push, pass) = (self.pushed(owner, Push::Commit(edits)), self.pass(owner));
        self.steps.extend([Step::Change(push), Step::Run(pass)]);
        (0..EPISODES).for_each(|_| self.episode());
        if self.one_in(3) {
            let push = self.pushed(
                owner,
                Push::Commit(vec![Edit::Delete(Name::Data), Edit::Write(job, Spec::default())]),
            );
            let pass = self.plain(owner);
            let purge = Change::Outside(Name::Data.within(pass.namespace), OutsideEdit::Purge);
            self.steps.extend([
                Step::Change(push),
                Step::Run(pass.clone()),
                Step::Change(purge),
                Step::Run(pass),
            ]);
        } else if self.one_in(3) {
            self.rollback();
        }
    }

    /// A namespace and a job in it are added, meet all that happens to other resources, and are dropped.
    fn namespace(&mut self) {
        let owner = Owner::Shop;
        self.favourite = Name::Space;
        let job = self.job(owner).name;
        let edits = vec![
            Edit::Write(Name::Space, self.spec(Name::Space, None)),
            Edit::Move { name: job, to: Namespace::Staging, moved_from: self.rng.bool() },
        ];
        let (push, pass) = (self.pushed(owner, Push::Commit(edits)), self.pass(owner));
        self.steps.extend([Step::Change(push), Step::Run(pass)]);
        (0..2).for_each(|_| self.episode());
        let leaving = self.pick(&[
            Edit::Delete(job),
            Edit::Move { name: job, to: Namespace::Default, moved_from: true },
            Edit::Freeze(false),
        ]);
        let (push, pass) = (
            self.pushed(owner, Push::Commit(vec![Edit::Delete(Name::Space), leaving])),
            self.pass(owner),
        );
        self.steps.extend([Step::Change(push), Step::Run(pass)]);
    }

    /// A node pool, a policy, a CSI volume and a plain variable are added with jobs that need them, meet all
    /// that happens to other resources, and are dropped.
    fn cluster_objects(&mut self) {
        let (owner, all) = (Owner::Shop, [Name::Pool, Name::Policy, Name::Disk, Name::Flags]);
        self.has_pool = true;
        let job = self.pick(&[Name::Web, Name::Api]);
        let mut edits = Vec::from(all.map(|it| Edit::Write(it, self.spec(it, None))));
        edits.push(Edit::Write(job, Spec { is_in_pool: true, ..self.spec(job, None) }));
        let (push, pass) = (self.pushed(owner, Push::Commit(edits)), self.pass(owner));
        self.steps.extend([Step::Change(push), Step::Run(pass)]);
        for _ in 0..EPISODES {
            self.favourite = self.pick(&all);
            self.episode();
        }
        let leaving =
            [Edit::Delete(job), Edit::Write(job, self.spec(job, None)), Edit::Freeze(false)];
        let edits = all.map(Edit::Delete).into_iter().chain([self.pick(&leaving)]).collect();
        let (push, pass) = (self.pushed(owner, Push::Commit(edits)), self.pass(owner));
        self.steps.extend([Step::Change(push), Step::Run(pass)]);
    }

    fn commit_and_pass(&mut self, owner: Owner) -> Vec<Step> {
        let (push, mut pass) = (self.push(owner), self.pass(owner));
        if matches!(push, Change::Push(_, Push::Branch(_))) {
            pass.checkout = Checkout::Branch;
        }
        let mut steps = vec![Step::Change(push), self.run(pass)];
        if self.one_in(5) {
            steps.push(Step::Run(Command { verb: Verb::Status, ..self.plain(owner) }));
        }
        steps
    }

    /// A job takes another's place, preferably that of one which runs once or holds something
    /// scarce.
    fn succession(&mut self, owner: Owner) -> Vec<Step> {
        let tree = self.head(owner);
        let is_delicate = |name: Name| {
            name.kind() == Kind::Batch || tree.file(name).is_some_and(|it| it.spec.needs.is_some())
        };
        let file = self.file(&tree, is_delicate).or_else(|| self.file(&tree, Name::is_job));
        let edits = file.map(|file| self.rename(&tree, &file)).unwrap_or_default();
        let (push, pass) = (self.pushed(owner, Push::Commit(edits)), self.pass(owner));
        vec![Step::Change(push), self.run(pass)]
    }

    /// The first of three jobs in a row breaks, and the last one changes.
    fn broken_chain(&mut self, owner: Owner) -> Vec<Step> {
        let tree = self.head(owner);
        let jobs = Vec::from_iter(tree.files.iter().filter(|it| it.name.is_job()));
        let [first, middle, ..] = jobs[..] else { return self.commit_and_pass(owner) };
        let last = jobs.get(2).map(|it| it.name).or_else(|| self.unused_name(&tree, Name::is_job));
        let last = last.unwrap_or(middle.name);
        let broken = Spec { flaw: Some(Flaw::Crashes), ..self.spec(first.name, None) };
        let edits = vec![
            Edit::Write(first.name, broken),
            Edit::Write(last, self.spec(last, None)),
            Edit::After(middle.name, Some(first.name)),
            Edit::After(last, Some(middle.name)),
        ];
        let (push, pass) = (self.pushed(owner, Push::Commit(edits)), self.pass(owner));
        vec![Step::Change(push), self.run(pass)]
    }

    /// The same command twice, with something between that must not change its answer.
    fn repetition(&mut self, owner: Owner) -> Vec<Step> {
        let push = match self.rng.bool() {
            true => self.push(owner),
            false => {
                let tree = self.head(owner);
                let mut edits = self.mass_deletion(&tree);
                edits.extend(self.addition(&tree).into_iter().filter(|_| self.rng.u8(..4) > 0));
                self.pushed(owner, Push::Commit(edits))
            }
        };
        let command = self.plain(owner);
        let between = match self.rng.u8(..4) {
            0 => Some(Step::Change(Change::CollectGarbage)),
            1 => Some(Step::Run(Command { mishap: Some(self.mishap()), ..command.clone() })),
            2 => {
                let file = Some(self.job(owner).name);
                Some(Step::Run(Command { file, verb: Verb::Apply, ..command.clone() }))
            }
            _ => None,
        };
        let (first, again) = (Step::Run(command.clone()), self.run(command));
        [Step::Change(push), first].into_iter().chain(between).chain([again]).collect()
    }

    /// A run that does not see how its rollouts end, and then time in which the evidence may go.
    fn unseen_outcome(&mut self, owner: Owner) -> Vec<Step> {
        let (push, mut pass) = (self.push(owner), self.plain(owner));
        match self.rng.bool() {
            true => (pass.verb, pass.flags) = (Verb::Apply, vec![Flag::Detach]),
            false => pass.mishap = Some(self.mishap()),
        }
        let wait = Step::Wait { seconds: self.pick(&[2, 2, 700]) };
        let after = if self.one_in(3) { self.upset(owner) } else { Change::CollectGarbage };
        let next = self.pass_or_status(owner);
        vec![Step::Change(push), Step::Run(pass), wait, Step::Change(after), next]
    }

    fn late_pipeline(&mut self, owner: Owner) -> Vec<Step> {
        let mut steps = Vec::new();
        if self.rng.bool() {
            steps.push(Step::Change(self.push(owner)));
            steps.push(Step::Change(self.pushed(owner, Push::Revert)));
            steps.push(Step::Run(self.plain(owner)));
        }
        let checkout = self.pick(&[1, 1, 1, 2].map(Checkout::Back));
        let mut late = Command { checkout, ..self.pass(owner) };
        if self.one_in(3) {
            late = late.with(Flag::ShallowClone);
        }
        steps.push(self.run(late));
        steps
    }

    fn race(&mut self, owner: Owner) -> Vec<(u16, Act)> {
        let is_pure = self.rng.bool();
        let mut acts = Vec::new();
        for _ in 0..2 {
            if !self.one_in(4) {
                acts.push(Act::Change(self.push(owner)));
            }
            let mut command = match self.rng.u8(..8) {
                _ if is_pure => self.plain(owner),
                0 => self.operation(owner),
                1 => self.pass(owner.other()),
                _ => self.pass(owner),
            };
            command.jitter = (!self.one_in(4)).then(|| self.rng.u8(..));
            if self.one_in(3) {
                command.mishap = command.mishap.or(Some((Mishap::Stall, self.rng.u8(..5))));
            }
            acts.push(Act::Run(command));
            if !is_pure && self.one_in(3) {
                acts.push(Act::Change(self.upset(owner)));
            }
        }
        acts.into_iter().map(|act| (self.pick(&[0, 0, 0, 20, 100, 400]), act)).collect()
    }

    fn watcher(&mut self, owner: Owner) -> Command {
        let mut watcher = Command { verb: Verb::Watch, ..self.pass(owner) };
        watcher.flags.retain(|it| matches!(it, Flag::NoKey | Flag::ForcePrune | Flag::Adopt));
        watcher
    }

    fn run(&mut self, command: Command) -> Step {
        if self.one_in(4) { Step::FollowRemedies(command) } else { Step::Run(command) }
    }

    fn pass_or_status(&mut self, owner: Owner) -> Step {
        let command = match self.rng.u8(..8) {
            0 | 1 => Command { verb: Verb::Status, ..self.plain(owner) },
            2 => Command { verb: Verb::Plan, ..self.plain(owner) },
            _ => {
                return {
                    let pass = self.pass(owner);
                    self.run(pass)
                };
            }
        };
        Step::Run(command)
    }

    fn plain(&mut self, owner: Owner) -> Command {
        let verb = if self.one_in(3) { Verb::Reconcile } else { Verb::Apply };
        Command { namespace: self.namespaces[owner as usize], ..Command::new(owner, verb) }
    }

    /// Like `one_in`, but it draws nothing, so the seeds of rare histories keep their other steps.
    fn peek(&self, chances: u64) -> bool {
        self.rng.get_seed().is_multiple_of(chances)
    }

    fn pass(&mut self, owner: Owner) -> Command {
        let mut command = self.plain(owner);
        let flags = [
            (Flag::Adopt, 12),
            (Flag::AdoptFrom, 12),
            (Flag::Retry(self.job(owner).name), 12),
            (Flag::ForcePrune, 6),
            (Flag::AllowOlder, 12),
            (Flag::Detach, 12),
            (Flag::NoKey, 12),
        ];
        command.flags = flags.into_iter().filter(|it| self.one_in(it.1)).map(|it| it.0).collect();
        command.flags.extend(self.peek(3).then_some(Flag::IgnoreWindows));
        if command.has(Flag::Detach) {
            command.verb = Verb::Apply;
        }
        command.mishap = self.one_in(4).then(|| self.mishap());
        command
    }

    fn mishap(&mut self) -> (Mishap, u8) {
        use Mishap::{CrashAfter, CrashBefore, Interrupt, LoseReply, LoseRequest};
        let kinds = [CrashBefore, CrashAfter, CrashAfter, LoseRequest, LoseReply, Interrupt];
        let writes = self.pick(&[4, 7, 14]);
        (self.pick(&kinds), self.rng.u8(..writes))
    }

    fn operation(&mut self, owner: Owner) -> Command {
        let job = self.job(owner);
        let verb = match self.rng.u8(..10) {
            0..3 => Verb::Suspend(job),
            3 | 4 => Verb::Resume(job),
            5..8 if job.is_batch() && !self.one_in(3) => Verb::RunJob(job),
            5..8 => Verb::Rollback(job),
            _ => Verb::Destroy(self.rng.bool().then(|| self.rng.u8(..3))),
        };
        let mishap = self.one_in(5).then(|| self.mishap()).map(|(it, writes)| (it, writes % 4));
        Command { verb, mishap, ..self.plain(owner) }
    }

    fn upset(&mut self, owner: Owner) -> Change {
        let key = match self.file(&self.head(owner), |_| true) {
            Some(file) if !self.one_in(5) => file.key(self.namespaces[owner as usize]),
            _ => self.pick(&Name::ALL).within(Namespace::Default),
        };
        match self.rng.u8(..16) {
            0..5 => Change::Outside(key, OutsideEdit::Put(self.rng.u8(..2))),
            5 | 6 => Change::Outside(key, OutsideEdit::Stop),
            7 => Change::Outside(key, OutsideEdit::Start),
            8 | 9 => Change::Outside(key, OutsideEdit::Purge),
            10 | 11 => Change::Die(key),
            12 | 13 => {
                Change::Outage(self.pick(&[Some(Outage::Registry), Some(Outage::Database), None]))
            }
            14 => Change::CollectGarbage,
            _ => Change::NewerRecord,
        }
    }

    fn file(&mut self, tree: &Tree, suits: impl Fn(Name) -> bool) -> Option<File> {
        let files: Vec<_> = tree.files.iter().filter(|file| suits(file.name)).collect();
        let favourite = files.iter().find(|file| file.name == self.favourite).copied();
        favourite.filter(|_| self.rng.bool()).or_else(|| self.rng.choice(files)).cloned()
    }

    fn job(&mut self, owner: Owner) -> Key {
        let namespace = self.namespaces[owner as usize];
        let file = self.file(&self.head(owner), Name::is_job);
        file.map_or(Name::Web.within(namespace), |file| file.key(namespace))
    }

    fn unused_name(&mut self, tree: &Tree, suits: impl Fn(Name) -> bool) -> Option<Name> {
        let unused = Name::ALL
            .into_iter()
            .chain(self.has_volumes.then_some(Name::Data))
            .filter(|it| tree.file(*it).is_none() && suits(*it));
        let unused: Vec<_> = unused.collect();
        let favourite = Some(self.favourite).filter(|it| unused.contains(it) && self.rng.bool());
        favourite.or_else(|| self.rng.choice(unused))
    }

    fn pushed(&mut self, owner: Owner, push: Push) -> Change {
        self.repositories[owner as usize].push(&push);
        Change::Push(owner, push)
    }

    fn push(&mut self, owner: Owner) -> Change {
        let (head, mut edits) = (self.head(owner), Vec::new());
        for _ in 0..self.pick(&[1, 1, 2, 2, 3]) {
            edits.extend(self.edit(&head.edited(&edits)));
        }
        let repository = &self.repositories[owner as usize];
        let has_branch = repository.resolve(Checkout::Branch) != repository.resolve(Checkout::Head);
        let push = match self.rng.u8(..20) {
            0..8 if has_branch => Push::Merge,
            8 | 9 => Push::Revert,
            10 | 11 => Push::Branch(edits),
            12 => Push::Force(if self.rng.bool() { edits } else { Vec::new() }),
            _ => Push::Commit(edits),
        };
        self.pushed(owner, push)
    }

    fn spec(&mut self, name: Name, before: Option<Spec>) -> Spec {
        self.last_version += 1;
        let version = self.last_version;
        if !name.is_job() {
            return Spec::at(version);
        }
        let flaws = [Flaw::Crashes, Flaw::Crashes, Flaw::Unplaceable, Flaw::Rejected];
        let had_secret = before.is_some_and(|it| it.sensitive > 0);
        Spec {
            version,
            flaw: self.one_in(if before.is_some() { 4 } else { 7 }).then(|| self.pick(&flaws)),
            needs: self.scarce.filter(|_| self.rng.bool()),
            auto_revert: self.one_in(3),
            sensitive: if self.one_in(3) != had_secret { version } else { 0 },
            has_template: self.one_in(5),
            has_volume: self.has_volumes && self.rng.bool(),
            is_in_pool: self.has_pool && self.rng.bool(),
        }
    }

    fn addition(&mut self, tree: &Tree) -> Vec<Edit> {
        let needs_job = !tree.files.iter().any(|file| file.name.is_job());
        let Some(name) = self.unused_name(tree, |it| it.is_job() || !needs_job) else {
            return Vec::new();
        };
        let mut edits = vec![Edit::Write(name, self.spec(name, None))];
        let last_job = tree.files.iter().rfind(|file| file.name.is_job());
        if let Some(earlier) = last_job.filter(|_| name.is_job() && self.rng.bool()) {
            edits.push(Edit::After(name, Some(earlier.name)));
        }
        edits.extend(self.one_in(10).then_some(Edit::Prune(name, false)));
        edits.extend(self.one_in(10).then_some(Edit::SelfHeal(name, false)));
        edits
    }

    fn rename(&mut self, tree: &Tree, file: &File) -> Vec<Edit> {
        let from = file.name;
        let to = self.unused_name(tree, |it| it.kind() == from.kind()).unwrap_or(from);
        let rename =
            Edit::Rename { from, to, moved_from: !self.one_in(3), keeps_file: self.rng.bool() };
        let changed = Spec { needs: file.spec.needs, ..self.spec(to, Some(file.spec)) };
        [rename].into_iter().chain(self.rng.bool().then_some(Edit::Write(to, changed))).collect()
    }

    fn mass_deletion(&mut self, tree: &Tree) -> Vec<Edit> {
        tree.files.iter().skip(self.rng.usize(..2)).map(|file| Edit::Delete(file.name)).collect()
    }

    fn edit(&mut self, tree: &Tree) -> Vec<Edit> {
        let Some(file) = self.file(tree, |_| true) else { return self.addition(tree) };
        let name = file.name;
        vec![match self.rng.u8(..32) {
            0..8 => Edit::Write(name, self.spec(name, Some(file.spec))),
            8 | 9 => {
                let ends = tree.files.first().into_iter().chain(tree.files.last());
                return ends
                    .map(|it| Edit::Write(it.name, self.spec(it.name, Some(it.spec))))
                    .collect();
            }
            10..14 => return self.addition(tree),
            14..18 => Edit::Delete(name),
            18..22 if name.is_job() => return self.rename(tree, &file),
            18..22 => Edit::Write(name, self.spec(name, None)),
            22 => {
                let to = file.namespace.unwrap_or_default().other();
                Edit::Move { name, to, moved_from: self.rng.bool() }
            }
            23 | 24 => Edit::After(name, self.file(tree, |it| it != name).map(|it| it.name)),
            25 | 26 => {
                let prune = Edit::Prune(name, tree.protected.contains(&name));
                return [prune]
                    .into_iter()
                    .chain(self.one_in(3).then_some(Edit::Delete(name)))
                    .collect();
            }
            27 => match tree.protected.first() {
                Some(protected) => {
                    return vec![Edit::Delete(*protected), Edit::Prune(*protected, true)];
                }
                None => Edit::MaxPrune(self.rng.usize(..3)),
            },
            28 => Edit::SelfHeal(name, !file.self_heal),
            29 => Edit::Exclude(name, !file.is_excluded),
            30 if self.peek(2) => Edit::UnreadFolder(!tree.has_unread_folder),
            30 => Edit::Freeze(!tree.is_frozen),
            _ => return self.mass_deletion(tree),
        }]
    }
}
