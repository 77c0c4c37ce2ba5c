//! Decides from what a data folder holds whether an agent may start on it.
//!
//! An agent that took a lost file for "nothing" would stop every task and delete its data. So each
//! file that is missing, empty, older or unreadable is a [`Refusal`], which names the file and the
//! way to recover. Nothing here reads a file: `inspection` gathers the [`Findings`].

use std::path::{Path, PathBuf};

use super::control::raft::{Condition, Loss};
use super::control::state::State;
use super::mesh::Membership;
use crate::host::DataDir;
use crate::model::NodeId;

/// What reading one file gave.
pub enum Found<T> {
    Missing,
    Unreadable(String),
    Read(T),
}

pub struct Findings {
    pub membership: Found<Membership>,
    /// The public half of this member's key.
    pub member_key: Found<String>,
    pub node_id: Option<NodeId>,
    pub store: Result<(Condition, State), String>,
    /// A key that decrypts none of the variables counts as unreadable.
    pub cluster_key: Found<()>,
    /// The key's public half exists. A server writes it only once its store is complete, so a crash
    /// during the first start leaves none.
    pub has_been_server: bool,
    /// An assignment is stored, which only a member of a cluster does.
    pub has_been_member: bool,
    pub has_allocations: bool,
    /// Another file of the folder was written from a later state than the store's.
    pub store_is_behind: bool,
}

#[derive(Debug, PartialEq)]
pub enum Start {
    AsFound,
    /// This server must copy the log from the others before it votes.
    WithoutLog(Loss),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    Alone,
    OnlyServer,
    OneOfServers,
    Worker,
}

/// Each text says what is wrong with the file, as in "is missing".
#[derive(Debug, PartialEq)]
pub enum Refusal {
    Removed,
    Membership(String),
    MemberKey(Role, String),
    NodeId { expected: NodeId },
    Store(Role, String),
    ClusterKey(String),
}

impl<T> Found<T> {
    fn or_why(&self) -> Result<&T, String> {
        match self {
            Self::Missing => Err("is missing".to_owned()),
            Self::Unreadable(cause) => Err(unreadable(cause)),
            Self::Read(value) => Ok(value),
        }
    }
}

fn unreadable(cause: &str) -> String {
    format!("cannot be used ({cause})")
}

impl Findings {
    pub fn decide(&self) -> Result<Start, Refusal> {
        let role = self.role()?;
        self.check_node_id()?;
        if let Found::Read(membership) = &self.membership {
            let key = self.member_key.or_why().map_err(|why| Refusal::MemberKey(role, why))?;
            if *key != membership.member.key {
                return Err(Refusal::MemberKey(role, "is not this member's key".to_owned()));
            }
        }
        if role == Role::Worker {
            return Ok(Start::AsFound);
        }
        let start = match (self.store_loss(), role) {
            (Ok(None), _) => Start::AsFound,
            (Ok(Some(loss)), Role::OneOfServers) => Start::WithoutLog(loss),
            (Ok(Some(loss)), _) => return Err(Refusal::Store(role, loss.to_string())),
            (Err(why), _) => return Err(Refusal::Store(role, why)),
        };
        let has_variables = self.state().is_some_and(|it| it.variables().next().is_some());
        let has_had_key = self.has_been_server || has_variables || role != Role::Alone;
        if has_had_key || !matches!(self.cluster_key, Found::Missing) {
            self.cluster_key.or_why().map_err(Refusal::ClusterKey)?;
        }
        Ok(start)
    }

    /// Whether an agent has run here, and may have left tasks running.
    pub fn is_in_use(&self) -> bool {
        !matches!(self.store, Ok((Condition::Absent, _))) || self.shows_earlier_state()
    }

    fn shows_earlier_state(&self) -> bool {
        let is_member = !matches!(self.membership, Found::Missing);
        is_member || self.has_been_member || self.has_been_server || self.has_allocations
    }

    /// What the store has lost, or else why it cannot be used at all.
    pub fn store_loss(&self) -> Result<Option<Loss>, String> {
        match self.store.as_ref().map_err(|cause| unreadable(cause))?.0 {
            Condition::Intact if self.store_is_behind => {
                Err("is older than the other files of this data folder".to_owned())
            }
            Condition::Intact => Ok(None),
            Condition::Absent => Ok(self.shows_earlier_state().then_some(Loss::Empty)),
            Condition::Lost(loss) => Ok(Some(loss)),
            Condition::Foreign => Err("is not the file that this agent last wrote".to_owned()),
        }
    }

    fn state(&self) -> Option<&State> {
        self.store.as_ref().ok().filter(|(it, _)| *it == Condition::Intact).map(|(_, state)| state)
    }

    fn role(&self) -> Result<Role, Refusal> {
        if matches!(self.membership, Found::Missing) && !self.needs_membership() {
            return Ok(Role::Alone);
        }
        let Membership { member, roster, removed, .. } =
            self.membership.or_why().map_err(Refusal::Membership)?;
        match member.raft_id {
            _ if *removed => Err(Refusal::Removed),
            None => Ok(Role::Worker),
            Some(_) if roster.servers.iter().any(|it| it.id != member.id) => Ok(Role::OneOfServers),
            Some(_) => Ok(Role::OnlyServer),
        }
    }

    /// A founder records itself before it saves its membership, and a restore on a new machine
    /// records a member without a key. Neither has lost anything.
    fn needs_membership(&self) -> bool {
        let Some(state) = self.state() else { return self.has_been_member };
        let mut members = state.access().members();
        members.next().is_some_and(|it| self.has_been_member && !it.key.is_empty())
            || members.next().is_some()
    }

    /// With another id, the node would find that none of its allocations are assigned to it.
    fn check_node_id(&self) -> Result<(), Refusal> {
        let own = self.node_id.as_ref();
        let expected = match (&self.membership, self.state()) {
            (Found::Read(membership), _) => Some(&membership.member.id),
            (_, Some(state)) => state.access().members().map(|it| &it.id).next().or_else(|| {
                let own_or_newest =
                    state.nodes().max_by_key(|it| (Some(&it.id) == own, it.status_since));
                own_or_newest.map(|node| &node.id)
            }),
            _ => None,
        };
        match expected {
            Some(expected) if own != Some(expected) => {
                Err(Refusal::NodeId { expected: expected.clone() })
            }
            _ => Ok(()),
        }
    }
}

const JOIN: &str = "`trueup agent --listen ADDR --join INVITE`";

impl Refusal {
    pub fn explain(&self, data_dir: &DataDir) -> String {
        let (file, why, remedy) = match self {
            Self::Removed => {
                return format!(
                    "this machine was removed from its cluster; {JOIN} joins one again, and \
                     another --data-dir runs it alone"
                );
            }
            Self::Membership(why) => (
                data_dir.membership_file(),
                &**why,
                format!(
                    "put it back; or move it and any state.redb away, and join again with a new \
                     invitation, by {JOIN}; or, on a cluster's only server, run `trueup cluster \
                     recover`"
                ),
            ),
            Self::MemberKey(Role::OnlyServer, why) => {
                (data_dir.member_key_file(), &**why, "put it back, or run `trueup cluster recover`".into())
            }
            Self::MemberKey(_, why) => (
                data_dir.member_key_file(),
                &**why,
                format!(
                    "put it back; or move it away, take this machine out with `trueup cluster \
                     remove` on a server, and join again by {JOIN}"
                ),
            ),
            Self::NodeId { expected } => (
                data_dir.path().join("node/id.json"),
                "is missing or damaged, or has another node's id",
                format!("put it back, or run `trueup agent repair`, which restores the id {expected}"),
            ),
            Self::Store(Role::OneOfServers, why) => (
                data_dir.state_file(),
                &**why,
                "move it away and start again, and this server copies the state from the others".into(),
            ),
            Self::Store(_, why) => (
                data_dir.state_file(),
                &**why,
                "put the right file back, or restore a snapshot with `trueup cluster snapshot \
                 restore FILE`; `trueup cluster recover` says what going on without either would lose"
                    .into(),
            ),
            Self::ClusterKey(why) => (
                cluster_key_file(data_dir.path()),
                &**why,
                "copy it from another server or a backup; `trueup cluster recover` says what going \
                 on without it would lose"
                    .into(),
            ),
        };
        format!(
            "{} {why}. No task was stopped and nothing was deleted. To recover, {remedy}",
            file.display()
        )
    }
}

pub fn cluster_key_file(data_dir: &Path) -> PathBuf {
    data_dir.join(DataDir::KEYRING_FILE_NAME)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::agent::control::state::{AccessCommand, Command};
    use crate::api::Member;
    use crate::model::{Node, Time};

    fn id(name: &str) -> NodeId {
        name.to_owned().into()
    }

    fn never_used() -> Findings {
        Findings {
            membership: Found::Missing,
            member_key: Found::Missing,
            node_id: None,
            store: Ok((Condition::Absent, State::default())),
            cluster_key: Found::Missing,
            has_been_server: false,
            has_been_member: false,
            has_allocations: false,
            store_is_behind: false,
        }
    }

    fn whole(role: Role) -> Findings {
        let raft_id = (role != Role::Worker).then_some(1);
        let me = Member { id: id("me"), key: "key".into(), raft_id, ..Member::default() };
        let mut state = State::default();
        let node = Node { id: id("me"), ..Node::default() };
        state.apply(Command::PutNode(node.into()), Time(1)).unwrap();
        let mut findings = Findings { node_id: Some(id("me")), ..never_used() };
        if role != Role::Alone {
            state.apply(Command::Access(AccessCommand::Found(me.clone())), Time(1)).unwrap();
            let mut membership = Membership::new(PathBuf::new(), me.clone(), String::new());
            let other = Member { id: id("other"), ..Member::default() };
            membership.roster.servers = vec![if role == Role::OnlyServer { me } else { other }];
            findings.membership = Found::Read(membership);
            (findings.member_key, findings.has_been_member) = (Found::Read("key".into()), true);
        }
        if role != Role::Worker {
            findings.store = Ok((Condition::Intact, state));
            (findings.cluster_key, findings.has_been_server) = (Found::Read(()), true);
        }
        findings
    }

    #[test]
    fn a_crash_at_any_point_of_the_first_start_is_no_dead_end() {
        let mut findings = never_used();
        assert!(!findings.is_in_use());
        let steps: [fn(&mut Findings); 5] = [
            |_| (),
            |it| it.node_id = Some(id("me")),
            |it| it.store = Ok((Condition::Intact, State::default())),
            |it| it.cluster_key = Found::Read(()),
            |it| it.has_been_server = true,
        ];
        for step in steps {
            step(&mut findings);
            assert_eq!(findings.decide(), Ok(Start::AsFound));
        }
    }

    #[test]
    fn each_role_refuses_to_start_without_each_file_that_it_needs() {
        fn store(condition: Condition) -> Result<(Condition, State), String> {
            Ok((condition, State::default()))
        }
        // The outcomes are for a lone machine, an only server, one of several servers and a worker.
        type Damage = fn(&mut Findings);
        let damages: [(Damage, [&str; 4]); 12] = [
            (|_| (), ["Ok(AsFound"; 4]),
            (|it| it.store = store(Condition::Absent), ["Store", "Store", "WithoutLog", "AsFound"]),
            (
                |it| it.store = store(Condition::Lost(Loss::Older)),
                ["Store", "Store", "WithoutLog", "AsFound"],
            ),
            (|it| it.store = store(Condition::Foreign), ["Store", "Store", "Store", "AsFound"]),
            (|it| it.store = Err("torn".into()), ["Store", "Store", "Store", "AsFound"]),
            (
                |it| it.membership = Found::Missing,
                ["AsFound", "Membership", "Membership", "Membership"],
            ),
            (|it| it.membership = Found::Unreadable("torn".into()), ["Membership"; 4]),
            (
                |it| it.member_key = Found::Missing,
                ["AsFound", "MemberKey", "MemberKey", "MemberKey"],
            ),
            (
                |it| it.member_key = Found::Read("another".into()),
                ["AsFound", "MemberKey", "MemberKey", "MemberKey"],
            ),
            (
                |it| it.cluster_key = Found::Missing,
                ["ClusterKey", "ClusterKey", "ClusterKey", "AsFound"],
            ),
            (|it| it.node_id = None, ["NodeId"; 4]),
            (|it| it.node_id = Some(id("another")), ["NodeId"; 4]),
        ];
        let roles = [Role::Alone, Role::OnlyServer, Role::OneOfServers, Role::Worker];
        for (nth, (damage, outcomes)) in damages.into_iter().enumerate() {
            for (role, expected) in roles.into_iter().zip(outcomes) {
                let mut findings = whole(role);
                damage(&mut findings);
                let decided = format!("{:?}", findings.decide());
                assert!(decided.contains(expected), "damage {nth}, {role:?}: {decided}");
            }
        }
    }
}
