//! Which release each member runs, and the protocol level that follows from that.
//!
//! A member tells both in its node's attributes. Servers of every release store those, so the
//! leader knows them whoever led before, and even for a member that is down.

use axum::http::StatusCode;

use super::{ApiError, Server};
use crate::agent::control::state::{Command, PROTOCOL_LEVEL, Rejection, State};
use crate::model::{Node, NodeId};

/// The version number alone, which the nodes of every release have.
const VERSION_ATTRIBUTE: &str = "trueup.version";
/// The version number with the commit, as `--version` prints it.
const BUILD_ATTRIBUTE: &str = "trueup.build";
const LEVEL_ATTRIBUTE: &str = "trueup.protocol_level";
/// The level of a release that does not tell its level.
const UNTOLD_LEVEL: u32 = 1;

pub fn add_own_version(node: &mut Node) {
    node.attributes.insert(BUILD_ATTRIBUTE.into(), env!("TRUEUP_VERSION").into());
    node.attributes.insert(LEVEL_ATTRIBUTE.into(), PROTOCOL_LEVEL.to_string());
}

pub fn version_of(node: &Node) -> Option<String> {
    node.attributes.get(BUILD_ATTRIBUTE).or(node.attributes.get(VERSION_ATTRIBUTE)).cloned()
}

pub fn level_of(node: &Node) -> u32 {
    node.attributes.get(LEVEL_ATTRIBUTE).and_then(|it| it.parse().ok()).unwrap_or(UNTOLD_LEVEL)
}

/// The command that raises the cluster to the highest level that every member knows, if it is
/// below that. `own` is the leader's node. A member that has not registered yet may know no more
/// than the cluster's level.
pub fn raise_if_due(state: &State, own: &NodeId) -> Option<Command> {
    let current = state.protocol_level();
    if current >= PROTOCOL_LEVEL {
        return None;
    }
    let others = state.access().members().filter(|member| member.id != *own);
    let levels = others.map(|member| state.node(&member.id).map_or(current, |it| level_of(it)));
    let level = levels.fold(PROTOCOL_LEVEL, u32::min);
    (level > current).then_some(Command::RaiseProtocolLevel { level })
}

/// Clears the fields of a report that level 1 lacks. A server of that level would drop them, and so
/// come to a state of its own.
pub fn fit_to_level(mut command: Command, state: &State) -> Command {
    if let (Command::Report(reports), false) = (&mut command, state.is_past_first_level()) {
        for report in reports {
            (report.is_steady, report.was_stopped) = (false, false);
            report.tasks.values_mut().for_each(|task| task.outcome_unknown = false);
            let events = report.tasks.values_mut().flat_map(|task| &mut task.events);
            events.for_each(|event| event.missed_deadline = None);
        }
    }
    command
}

impl Server {
    /// Refuses a command that some member could not apply. The level never falls, so a command
    /// that passes may be logged at any later time.
    pub(super) fn check_command_level(&self, command: &Command) -> Result<(), Rejection> {
        let (needed, level) = (command.protocol_level(), self.read(State::protocol_level));
        if needed <= level {
            return Ok(());
        }
        Err(Rejection::Invalid(format!(
            "this needs protocol level {needed}, and the cluster is at {level} until every member \
             has been upgraded; see `trueup cluster status`"
        )))
    }

    /// Refuses a machine that could not read what the cluster sends.
    pub(super) fn check_level(&self, told: Option<u32>) -> Result<(), ApiError> {
        let (level, needed) = (told.unwrap_or(UNTOLD_LEVEL), self.read(State::protocol_level));
        if level >= needed {
            return Ok(());
        }
        Err(ApiError(
            StatusCode::UPGRADE_REQUIRED,
            format!(
                "the cluster is at protocol level {needed}, and this machine's trueup knows only \
                 level {level}; upgrade it to {} or later",
                env!("TRUEUP_VERSION")
            ),
        ))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::agent::control::state::AccessCommand;
    use crate::api::Member;
    use crate::model::Time;

    fn id(name: &str) -> NodeId {
        name.to_owned().into()
    }

    #[test]
    fn the_level_rises_only_while_every_member_knows_it() {
        let mut state = State::default();
        let is_due = |state: &State| raise_if_due(state, &id("leader")).is_some();
        assert!(is_due(&state), "a new cluster starts at the newest level");

        let member = |name: &str| Member { id: id(name), key: name.into(), ..Member::default() };
        for command in [
            AccessCommand::Found(member("leader")),
            AccessCommand::Invite { digest: "a".into(), server: false, expires: Time(9) },
            AccessCommand::Admit { digest: "a".into(), member: member("worker") },
        ] {
            state.apply(Command::Access(command), Time(1)).unwrap();
        }
        assert!(!is_due(&state), "the worker has not registered");

        let old = Node { id: id("worker"), ..Node::default() };
        let mut new = old.clone();
        add_own_version(&mut new);
        for (node, expected) in [(&old, false), (&new, true), (&old, false), (&new, true)] {
            state.apply(Command::PutNode(Arc::new(node.clone())), Time(1)).unwrap();
            assert_eq!(is_due(&state), expected);
        }

        state.apply(raise_if_due(&state, &id("leader")).unwrap(), Time(1)).unwrap();
        assert_eq!((state.protocol_level(), is_due(&state)), (PROTOCOL_LEVEL, false));
    }
}
