//! The one writer. Each log entry holds the scheduler's decisions on the state as it is, then
//! whatever writes have queued up, so decisions never go stale and a burst costs one commit.

use std::path::PathBuf;
use std::time::Duration;

use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::WriteError;
use crate::cluster::{Applied, Command, Retention};
use crate::model::Time;
use crate::raft::{Member, RaftError, Replica};
use crate::scheduler::Scheduler;

const WRITES_PER_ENTRY: usize = 256;
/// Timers stand still while a machine sleeps, and wake-ups go by the wall clock.
const LONGEST_SLEEP: Duration = Duration::from_secs(60);
const REOPEN_PAUSE: Duration = Duration::from_secs(1);

pub struct Write {
    pub command: Command,
    pub reply: oneshot::Sender<Result<Applied, WriteError>>,
}

pub struct Leader {
    pub file: PathBuf,
    pub replica: Replica,
    pub retention: Retention,
    pub queue: mpsc::Receiver<Write>,
    pub stop: CancellationToken,
}

impl Leader {
    pub async fn run(mut self, mut member: Member) {
        loop {
            let led = self.lead(&member).await;
            member.stop().await;
            let Err(error) = led else { return };
            tracing::error!("{error}; running tasks are left alone, and the store is reopened");
            match self.reopen(error).await {
                Some(reopened) => member = reopened,
                None => return,
            }
        }
    }

    async fn lead(&mut self, member: &Member) -> Result<(), RaftError> {
        let mut scheduler = Scheduler::default();
        let mut writes: Vec<Write> = Vec::new();
        while !self.stop.is_cancelled() {
            let now = Time::now();
            let (mut commands, next_collection) = self.replica.read(|state| {
                let decisions = scheduler.round(state, now, fastrand::u64(..));
                let (garbage, next) = self.retention.due(state, now);
                (decisions.into_iter().chain(garbage).collect::<Vec<_>>(), next)
            });
            while writes.len() < WRITES_PER_ENTRY
                && let Ok(write) = self.queue.try_recv()
            {
                writes.push(write);
            }
            if commands.is_empty() && writes.is_empty() {
                let wakeup = scheduler.next_wakeup().into_iter().chain(next_collection).min();
                let pause =
                    wakeup.map_or(LONGEST_SLEEP, |at| (at - now).to_std().min(LONGEST_SLEEP));
                tokio::select! {
                    Some(write) = self.queue.recv() => writes.push(write),
                    () = tokio::time::sleep(pause) => {}
                    () = self.stop.cancelled() => {}
                }
                continue;
            }
            let own = commands.len();
            let (asked, replies): (Vec<_>, Vec<_>) =
                writes.drain(..).map(|it| (it.command, it.reply)).unzip();
            commands.extend(asked);
            let outcomes = member.propose(commands, now).await;
            for (nth, reply) in replies.into_iter().enumerate() {
                // A caller that has gone away needs no answer.
                let _ = reply.send(match &outcomes {
                    Ok(outcomes) => outcomes[own + nth].clone().map_err(WriteError::from),
                    Err(error) => Err(WriteError::Unavailable(error.to_string())),
                });
            }
            outcomes?;
        }
        Ok(())
    }

    /// A failed write, on a full disk say, closes the store. Until it opens again, writes are
    /// refused with the cause.
    async fn reopen(&mut self, cause: RaftError) -> Option<Member> {
        let refusal = WriteError::Unavailable(cause.to_string());
        loop {
            let pause = tokio::time::sleep(REOPEN_PAUSE);
            tokio::pin!(pause);
            loop {
                tokio::select! {
                    Some(write) = self.queue.recv() => drop(write.reply.send(Err(refusal.clone()))),
                    () = &mut pause => break,
                    () = self.stop.cancelled() => return None,
                }
            }
            if let Ok(member) = Member::start(&self.file, self.replica.clone()).await {
                tracing::info!("the store takes writes again");
                return Some(member);
            }
        }
    }
}
