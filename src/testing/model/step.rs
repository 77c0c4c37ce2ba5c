//! The steps of a history. They are plain data, and any of them makes sense in any state, so a
//! failing history can be shrunk by leaving things out.

use std::fmt;

use super::names::{Key, Name, Namespace, Owner};
use super::node::Outage;
use super::repository::{Checkout, Push};

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Change(Change),
    Run(Command),
    /// Runs the command, and then does what its messages say, for as long as they name a remedy.
    FollowRemedies(Command),
    Wait {
        seconds: u16,
    },
    /// Starts each act that many milliseconds after the one before, without waiting for its end.
    Race(Vec<(u16, Act)>),
    /// The same, while a watcher runs.
    Watch(Command, Vec<(u16, Act)>),
    /// Makes these changes twice from the same state: under one-shot runs, and under a watcher.
    Compare(Command, Vec<Change>),
    /// Ends every outage, commits a source without flaws, and follows remedies until all is well.
    Mend(Command),
}

#[derive(Clone, Debug, PartialEq)]
pub enum Act {
    Change(Change),
    Run(Command),
    Preview(PreviewCommand),
}

/// `apply` or `destroy` of one of [`Owner::Shop`]'s previews.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct PreviewCommand {
    pub namespace: Namespace,
    /// The version to apply. Without one it is destroyed.
    pub version: Option<u8>,
    pub mishap: Option<(Mishap, u8)>,
    pub jitter: Option<u8>,
}

/// Anything that happens without the reconciler.
#[derive(Clone, Debug, PartialEq)]
pub enum Change {
    Push(Owner, Push),
    Outside(Key, OutsideEdit),
    /// A running task crashes.
    Die(Key),
    Outage(Option<Outage>),
    CollectGarbage,
    /// A third source leaves a record in a format that this trueup cannot read.
    NewerRecord,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum OutsideEdit {
    /// Creates a job or variable, or changes it.
    Put(u8),
    Stop,
    /// Starts a stopped job as it was.
    Start,
    /// Purges a job, or deletes a variable.
    Purge,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verb {
    Apply,
    Reconcile,
    Watch,
    /// Destroys the whole source, or the job of the file with this number.
    Destroy(Option<u8>),
    Plan,
    Status,
    Suspend(Key),
    Resume(Key),
    Rollback(Key),
    RunJob(Key),
    /// Returns the source to the command's commit.
    RollbackSource,
    ResumeSource,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Flag {
    Adopt,
    /// `--adopt-from` the other owner.
    AdoptFrom,
    Retry(Name),
    ForcePrune,
    AllowOlder,
    IgnoreWindows,
    Detach,
    /// The machine has no key for the encrypted files.
    NoKey,
    /// The clone has no commit but the ancestors of its own.
    ShallowClone,
}

/// What happens at one of a run's writes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    CrashBefore,
    CrashAfter,
    LoseRequest,
    LoseReply,
    Interrupt,
    /// The write arrives seconds late.
    Stall,
}

#[derive(Clone, PartialEq)]
pub struct Command {
    pub owner: Owner,
    pub verb: Verb,
    pub checkout: Checkout,
    /// Only the file of this job is applied.
    pub file: Option<Name>,
    /// `NOMAD_NAMESPACE`
    pub namespace: Namespace,
    pub flags: Vec<Flag>,
    /// The mishap, and how many writes come before it.
    pub mishap: Option<(Mishap, u8)>,
    /// Seeds the delays of its requests. Without it there are none.
    pub jitter: Option<u8>,
}

impl Verb {
    /// Whether it brings the cluster to a commit.
    pub fn is_pass(self) -> bool {
        matches!(self, Self::Apply | Self::Reconcile | Self::Watch)
    }

    pub fn is_unattended(self) -> bool {
        matches!(self, Self::Reconcile | Self::Watch)
    }

    pub fn only_reads(self) -> bool {
        matches!(self, Self::Plan | Self::Status)
    }
}

impl Command {
    pub fn ignores_windows(&self) -> bool {
        !self.verb.is_pass() || (self.verb == Verb::Apply && self.has(Flag::IgnoreWindows))
    }

    pub fn new(owner: Owner, verb: Verb) -> Self {
        Self {
            owner,
            verb,
            checkout: Checkout::Head,
            file: None,
            namespace: Namespace::Default,
            flags: Vec::new(),
            mishap: None,
            jitter: None,
        }
    }

    pub fn has(&self, flag: Flag) -> bool {
        self.flags.contains(&flag)
    }

    pub fn with(mut self, flag: Flag) -> Self {
        if !self.has(flag) {
            self.flags.push(flag);
        }
        self
    }

    /// The command as somebody typed it, without what then befell it.
    pub fn as_typed(&self) -> Self {
        Self { mishap: None, jitter: None, ..self.clone() }
    }
}

impl fmt::Debug for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let details = [
            (self.checkout != Checkout::Head).then(|| format!("at {:?}", self.checkout)),
            self.file.map(|it| format!("File({it:?})")),
            (self.namespace != Namespace::Default).then(|| format!("in {:?}", self.namespace)),
            (!self.flags.is_empty()).then(|| format!("{:?}", self.flags)),
            self.mishap.map(|(mishap, writes)| format!("{mishap:?}@{writes}")),
            self.jitter.map(|it| format!("Jitter({it})")),
        ];
        write!(f, "{:?} {:?}", self.owner, self.verb)?;
        details.iter().flatten().try_for_each(|it| write!(f, " {it}"))
    }
}
