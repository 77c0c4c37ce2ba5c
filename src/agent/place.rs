//! Taking a place in a cluster: where to listen, founding one, and joining one.

use std::io;
use std::net::IpAddr;
use std::path::Path;

use tokio::net::TcpListener;

use super::AgentError;
use crate::agent::control::raft;
use crate::agent::control::server::{Keyring, Server};
use crate::agent::control::state::{AccessCommand, Command, FOUNDER};
use crate::agent::mesh::{self, CallError, Invitation, Key, Membership, Mesh};
use crate::agent::node::{self, Settings};
use crate::api::{JoinRequest, ListenRequest, Member, ServerSecrets, split_address};
use crate::host::DataDir;
use crate::model::{Nanos, NodeId, Time};

/// Nomad's, so that its clients need only the host.
const DEFAULT_PORT: u16 = 4646;
const SECRETS_LIMIT: std::time::Duration = std::time::Duration::from_secs(10);

/// A port that is bound, and how others reach it.
pub struct Door {
    pub listener: TcpListener,
    /// With the port filled in.
    pub request: ListenRequest,
    pub address: String,
}

fn invalid(why: impl ToString) -> AgentError {
    AgentError::Invalid(why.to_string())
}

pub fn with_port(address: &str, port: u16) -> Result<String, AgentError> {
    let whole = match address.parse::<IpAddr>() {
        Ok(ip) => std::net::SocketAddr::new(ip, port).to_string(),
        Err(_) if split_address(address).is_none() => format!("{address}:{port}"),
        Err(_) => address.to_owned(),
    };
    split_address(&whole).map(|_| whole.clone()).ok_or_else(|| {
        invalid(format!("{address:?} is not an address such as 10.0.0.5:{DEFAULT_PORT}"))
    })
}

impl Door {
    pub async fn open(request: &ListenRequest, settings: &Settings) -> Result<Self, AgentError> {
        let asked = with_port(&request.listen, DEFAULT_PORT)?;
        let refused = |error: io::Error| invalid(format!("cannot listen on {asked}: {error}"));
        let listener = TcpListener::bind(&asked).await.map_err(refused)?;
        let bound = listener.local_addr().map_err(refused)?;
        let host = split_address(&asked).unwrap_or_default().0;
        let listen = with_port(host, bound.port())?;
        let address = match &request.advertise {
            Some(address) => with_port(address, bound.port())?,
            None if bound.ip().is_unspecified() => {
                with_port(&node::default_address(settings)?, bound.port())?
            }
            None => listen.clone(),
        };
        let (host, port) = split_address(&address).unwrap_or_default();
        if port == 0 || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            return Err(invalid(format!(
                "no other machine can reach {address}; name one with --advertise"
            )));
        }
        Ok(Self { listener, request: ListenRequest { listen, ..request.clone() }, address })
    }

    pub fn note_in(&self, membership: &mut Membership) {
        membership.listen = self.request.clone();
        membership.member.address.clone_from(&self.address);
    }
}

impl DataDir {
    pub fn membership(&self) -> Result<Option<Membership>, AgentError> {
        Membership::load(self.membership_file()).map_err(AgentError::at(self.membership_file()))
    }

    pub(super) fn save(&self, membership: &Membership) -> Result<(), AgentError> {
        membership.save().map_err(AgentError::at(self.membership_file()))
    }

    /// Made when it is first needed.
    pub(super) fn member_key(&self) -> Result<Key, AgentError> {
        let file = self.member_key_file();
        let key = match std::fs::read_to_string(&file) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Key::generate()
                .and_then(|key| mesh::write_private(&file, key.to_pem().as_bytes()).map(|()| key)),
            pem => pem.and_then(|pem| Key::from_pem(&pem)),
        };
        key.map_err(AgentError::at(file))
    }

    pub(super) fn mesh(&self, membership: Membership, lifetime: Nanos) -> Result<Mesh, AgentError> {
        let key = self.member_key()?;
        if key.public() != membership.member.key {
            let file = self.member_key_file();
            return Err(invalid(format!("{} is not this member's key; {REJOIN}", file.display())));
        }
        Mesh::new(key, membership, lifetime).map_err(AgentError::at(self.membership_file()))
    }

    /// Refuses a member that must not run as it is.
    pub(super) fn check(&self, membership: &Membership) -> Result<(), AgentError> {
        if membership.removed {
            return Err(invalid(
                "this machine was removed from its cluster; `trueup agent --listen ADDR --join INVITE` joins \
                 one again, and another --data-dir runs it alone",
            ));
        }
        if self.has_lost_its_log(membership) {
            return Err(invalid(format!(
                "this server's {} is gone; {REJOIN}",
                self.state_file().display()
            )));
        }
        Ok(())
    }

    /// A voter that has forgotten its votes and its log could undo acknowledged writes.
    fn has_lost_its_log(&self, membership: &Membership) -> bool {
        membership.member.raft_id.is_some() && !self.state_file().exists()
    }
}

pub const REJOIN: &str = "take this machine out with `trueup cluster remove` on another server, and --join with a new invitation";

/// Nothing is deleted: what is replaced stays beside it under another name.
pub fn set_aside(file: &Path) -> Result<(), AgentError> {
    let aside =
        file.with_added_extension(format!("old-{}", Time::now().to_timestamp().as_millisecond()));
    match std::fs::rename(file, aside) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(AgentError::at(file)(error)),
        _ => Ok(()),
    }
}

/// Makes this one machine, with all that it runs, the first member of a cluster.
pub async fn found(
    data_dir: &DataDir,
    server: &Server,
    node: &NodeId,
    door: &Door,
) -> Result<Membership, AgentError> {
    let authority = Key::generate().map_err(AgentError::at(data_dir.membership_file()))?;
    let key = data_dir.member_key()?.public();
    let member = Member { id: node.clone(), key, raft_id: Some(FOUNDER), ..Member::default() };
    let mut membership = Membership::new(data_dir.membership_file(), member, authority.public());
    door.note_in(&mut membership);
    server.write(Command::Access(AccessCommand::Found(membership.member.clone()))).await?;
    membership.roster = server.read(|state| state.access().roster());
    membership.authority_pem = Some(authority.to_pem());
    data_dir.save(&membership)?;
    Ok(membership)
}

/// Until the last step the data folder is as it was, so a join that is cut short can be repeated.
pub async fn join(
    data_dir: &DataDir,
    node: &NodeId,
    door: &Door,
    invitation: &Invitation,
    lifetime: Nanos,
) -> Result<Membership, AgentError> {
    let used = Some(mesh::digest(&invitation.secret));
    let before = data_dir.membership()?;
    if let Some(before) = before.as_ref().filter(|before| before.joined_with == used) {
        return Ok(before.clone());
    }
    let was_removed = before.as_ref().is_some_and(|before| before.removed);
    let before = before.filter(|before| before.authority == invitation.authority && !was_removed);
    match &before {
        Some(before) if data_dir.has_lost_its_log(before) => {
            set_aside(&data_dir.member_key_file())?
        }
        None if !was_removed => refuse_to_lose_state(data_dir)?,
        _ => {}
    }
    let key = data_dir.member_key()?;
    let request = JoinRequest {
        member: Member {
            id: node.clone(),
            address: door.address.clone(),
            key: key.public(),
            ..Member::default()
        },
        proof: key.prove(&invitation.secret).map_err(AgentError::at(data_dir.member_key_file()))?,
        secret: Some(invitation.secret.clone()),
    };
    let servers = invitation.addresses.iter().map(|address| (address.clone(), None)).collect();
    let admission =
        mesh::ask_to_join(&invitation.authority, servers, &request).await.map_err(cannot_join)?;

    let raft_id = admission.member.raft_id;
    let mut membership =
        Membership::new(data_dir.membership_file(), admission.member, invitation.authority.clone());
    (membership.certificate, membership.roster) = (admission.certificate, admission.roster);
    membership.joined_with = used;
    door.note_in(&mut membership);
    let secrets = match raft_id {
        Some(_) => Some(fetch_secrets(&data_dir.mesh(membership.clone(), lifetime)?).await?),
        None => None,
    };
    let key_file = data_dir.path().join(Keyring::FILE_NAME);
    if before.is_none_or(|before| before.member.raft_id != raft_id) {
        [data_dir.state_file(), key_file.clone()].iter().try_for_each(|file| set_aside(file))?;
    }
    if let Some(secrets) = secrets {
        let keyring = Keyring::in_folder(data_dir.path());
        keyring.import(&secrets.variables_key).map_err(AgentError::at(key_file))?;
        membership.authority_pem = Some(secrets.authority_pem);
        raft::create_empty(&data_dir.state_file())?;
    }
    data_dir.save(&membership)?;
    tracing::info!(
        "joined the cluster as a {}",
        if raft_id.is_some() { "server" } else { "worker" }
    );
    Ok(membership)
}

fn cannot_join(error: CallError) -> AgentError {
    AgentError::Unreachable(format!("cannot join the cluster: {error}"))
}

fn refuse_to_lose_state(data_dir: &DataDir) -> Result<(), AgentError> {
    let file = data_dir.state_file();
    if !file.exists() {
        return Ok(());
    }
    let state = raft::read_stored_state(&file)?;
    let has_jobs = state.jobs().any(|(_, entry)| !entry.current.stopped);
    if has_jobs || state.variables().next().is_some() || state.access().members().count() > 1 {
        return Err(invalid(format!(
            "this machine has jobs, variables or members of its own, which joining would abandon; invite the \
             other machines to this one, or join with another --data-dir, or move {} away first",
            file.display()
        )));
    }
    Ok(())
}

async fn fetch_secrets(mesh: &Mesh) -> Result<ServerSecrets, AgentError> {
    let mut failure = CallError::Failed("no server answers".to_owned());
    for server in mesh.other_servers() {
        match tokio::time::timeout(SECRETS_LIMIT, mesh.call(&server, "secrets", &())).await {
            Ok(Ok(secrets)) => return Ok(secrets),
            Ok(Err(error)) => failure = error,
            Err(_) => {}
        }
    }
    Err(cannot_join(failure))
}
