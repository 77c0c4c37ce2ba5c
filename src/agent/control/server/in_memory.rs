//! A server with the real routes and state, but no Raft, disk or leader loop. Its owner decides
//! when each write is applied.

use std::sync::Arc;

use axum::Router;
use tokio::sync::mpsc;

use super::liveness::{DEFAULT_GRACE, Liveness};
use super::proposal::Proposal;
use super::{Keyring, Server};
use crate::agent::control::raft::RaftGroup;
use crate::agent::control::state::{ApplyResult, Command, State};
use crate::model::{NodeId, Variable};

pub struct InMemoryServer {
    pub routes: Router,
    server: Server,
    queue: mpsc::Receiver<Proposal>,
}

impl InMemoryServer {
    pub fn new() -> Self {
        let (proposals, queue) = mpsc::channel(16);
        let server = Server {
            epoch: 0,
            group: RaftGroup::without_log(),
            node: NodeId::default(),
            keyring: Keyring::in_memory(),
            liveness: Arc::new(Liveness::new(DEFAULT_GRACE)),
            proposals,
        };
        Self { routes: server.routes(), server, queue }
    }

    pub fn read<T>(&self, view: impl FnOnce(&State) -> T) -> T {
        self.server.read(view)
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        self.server.group.replica.change(change)
    }

    /// The next write that a route waits for, with the tag by which to answer it.
    pub fn next_write(&mut self) -> Option<(u64, Command)> {
        self.queue.try_recv().ok().map(|it| (it.tag, it.command))
    }

    pub fn answer_write(&self, tag: u64, outcome: ApplyResult) {
        self.server.group.replica.answer_write(tag, outcome);
    }

    pub fn seal(&self, variable: Variable) -> Variable {
        self.server.keyring.seal(variable).unwrap()
    }

    pub fn open(&self, variable: &Variable) -> Variable {
        self.server.keyring.open(variable).unwrap()
    }
}
