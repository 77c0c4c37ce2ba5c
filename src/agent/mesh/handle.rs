//! The state that all of a member's connections share: its key and certificate, and the roster of
//! servers.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use tokio_util::sync::CancellationToken;

use super::certificates::{self, Key, issue};
use super::connection::{CallError, Pool};
use super::membership::Membership;
use super::tls;
use crate::api::{Certificate, Member, Roster};
use crate::model::{Nanos, NodeId};

/// Holds the mesh once the agent listens on the network. A running agent can start to listen, so
/// the slot may be filled at any time.
pub type MeshSlot = Arc<OnceLock<Mesh>>;

#[derive(Clone)]
pub struct Mesh(pub(super) Arc<MeshState>);

pub(super) struct MeshState {
    pub key: Key,
    membership: Mutex<Membership>,
    /// How long the certificates last that this member issues, if it is a server.
    certificate_lifetime: Nanos,
    /// The highest protocol level that this member knows.
    pub protocol_level: u32,
    pub tls: RwLock<tls::Configs>,
    /// The addresses that servers have announced for themselves. They are newer than the roster's.
    pub announced: Mutex<BTreeMap<NodeId, String>>,
    pub pool: Pool,
    removed: CancellationToken,
}

impl Mesh {
    pub fn new(
        key: Key,
        mut membership: Membership,
        lifetime: Nanos,
        protocol_level: u32,
    ) -> io::Result<Self> {
        // A server's certificate names its address, which may be new.
        if let Some(authority) = membership.authority_key()? {
            membership.certificate = issue(&authority, &membership.member, lifetime)?;
        }
        Ok(Self(Arc::new(MeshState {
            tls: RwLock::new(tls::Configs::new(&key, &membership)?),
            key,
            membership: Mutex::new(membership),
            certificate_lifetime: lifetime,
            protocol_level,
            announced: Mutex::default(),
            pool: Pool::default(),
            removed: CancellationToken::new(),
        })))
    }

    pub fn membership(&self) -> Membership {
        self.0.membership.lock().clone()
    }

    pub fn me(&self) -> Member {
        self.0.membership.lock().member.clone()
    }

    pub fn roster(&self) -> Roster {
        self.0.membership.lock().roster.clone()
    }

    /// Returns every server but this member, each with its newest known address.
    pub fn other_servers(&self) -> Vec<Member> {
        let (me, mut servers) = (self.me().id, self.roster().servers);
        servers.retain(|server| server.id != me);
        let announced = self.0.announced.lock();
        for server in &mut servers {
            server.address = announced.get(&server.id).unwrap_or(&server.address).clone();
        }
        servers
    }

    pub fn server(&self, raft_id: u64) -> Result<Member, CallError> {
        let found = self.other_servers().into_iter().find(|it| it.raft_id == Some(raft_id));
        found.ok_or_else(|| CallError::Failed(format!("server {raft_id} is not known here yet")))
    }

    /// Takes and saves this roster, if it is newer than the current one.
    pub fn update_roster(&self, roster: Roster) {
        let mut membership = self.0.membership.lock();
        if roster.version > membership.roster.version {
            let has_moved = |id: &NodeId| roster.address_of(id) != membership.roster.address_of(id);
            self.0.announced.lock().retain(|id, _| !has_moved(id));
            membership.roster = roster;
            membership.save_or_warn();
        }
    }

    /// Records that this member was removed from the cluster.
    pub fn mark_removed(&self) {
        let mut membership = self.0.membership.lock();
        if !std::mem::replace(&mut membership.removed, true) {
            membership.save_or_warn();
        }
        self.0.removed.cancel();
    }

    pub async fn until_removed(&self) {
        self.0.removed.cancelled().await;
    }

    /// Fails on a worker, because only servers have the authority's key.
    pub fn issue_certificate(&self, member: &Member) -> io::Result<Certificate> {
        issue(&self.authority()?, member, self.0.certificate_lifetime)
    }

    /// Returns the authority's certificate as PEM, for clients of the API.
    pub fn authority_certificate(&self) -> io::Result<String> {
        certificates::authority_pem(&self.authority()?)
    }

    fn authority(&self) -> io::Result<Key> {
        let key = self.0.membership.lock().authority_key()?;
        key.ok_or_else(|| io::Error::other("only a server has the authority's key"))
    }

    /// Uses this certificate for new connections, and saves it.
    pub(super) fn install_certificate(&self, certificate: Certificate) -> io::Result<()> {
        let mut membership = self.0.membership.lock();
        membership.certificate = certificate;
        *self.0.tls.write() = tls::Configs::new(&self.0.key, &membership)?;
        membership.save_or_warn();
        Ok(())
    }
}
