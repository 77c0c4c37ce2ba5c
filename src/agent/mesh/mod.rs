//! The connections between members: certificates, mutual TLS, and who is at the other end.
//!
//! A certificate alone admits nobody. Both ends also compare the key in it with the one that the
//! cluster has on record, so a removed server gains nothing from knowing the authority's key.

mod certificates;
mod dial;
mod invitation;
mod listen;
mod membership;
mod tls;

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use sha2::{Digest, Sha256};
use tokio_util::sync::CancellationToken;

use certificates::issue;
pub use certificates::{Key, verify_proof};
pub use dial::{CallError, ask_to_join};
pub use invitation::Invitation;
pub use listen::{Caller, Routers};
pub use membership::{Membership, write_private};

use crate::api::{Certificate, JoinRequest, Member, Roster};
use crate::model::{Nanos, NodeId, Time};

/// Members' routes start with this.
const ROUTES: &str = "/v1/trueup/member";
/// Says where the caller listens, which is how a new address spreads while there is no quorum.
const ADDRESS_HEADER: &str = "trueup-address";

/// Empty until the agent listens on the network, which a running one may begin to do.
pub type MeshSlot = Arc<OnceLock<Mesh>>;

#[derive(Clone)]
pub struct Mesh(Arc<Shared>);

struct Shared {
    key: Key,
    membership: Mutex<Membership>,
    /// Of the certificates that this member issues, if it is a server.
    lifetime: Nanos,
    tls: RwLock<tls::Configs>,
    /// What servers have said of their own addresses, which is newer than the roster.
    announced: Mutex<BTreeMap<NodeId, String>>,
    idle: dial::Pool,
    removed: CancellationToken,
}

impl Mesh {
    pub fn new(key: Key, mut membership: Membership, lifetime: Nanos) -> io::Result<Self> {
        // A server's certificate names its address, which may be new.
        if let Some(authority) = membership.authority_key()? {
            membership.certificate = issue(&authority, &membership.member, lifetime)?;
        }
        Ok(Self(Arc::new(Shared {
            tls: RwLock::new(tls::Configs::new(&key, &membership)?),
            key,
            membership: Mutex::new(membership),
            lifetime,
            announced: Mutex::default(),
            idle: dial::Pool::default(),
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

    /// At their newest addresses.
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

    /// Ignores a roster that is older than the one it has.
    pub fn adopt(&self, roster: Roster) {
        let mut membership = self.0.membership.lock();
        if roster.version > membership.roster.version {
            let has_moved = |id: &NodeId| roster.address_of(id) != membership.roster.address_of(id);
            self.0.announced.lock().retain(|id, _| !has_moved(id));
            membership.roster = roster;
            membership.save_or_warn();
        }
    }

    pub fn note_removal(&self) {
        let mut membership = self.0.membership.lock();
        if !std::mem::replace(&mut membership.removed, true) {
            membership.save_or_warn();
        }
        self.0.removed.cancel();
    }

    pub async fn until_removed(&self) {
        self.0.removed.cancelled().await;
    }

    /// Tells a member where this server listens. Both then have the newer of their rosters.
    pub async fn greet(&self, member: &Member) {
        if let Ok(roster) = self.call(member, "hello", &self.roster()).await {
            self.adopt(roster);
        }
    }

    /// Only a server can.
    pub fn certify(&self, member: &Member) -> io::Result<Certificate> {
        issue(&self.authority()?, member, self.0.lifetime)
    }

    /// PEM, for clients of the API.
    pub fn authority_certificate(&self) -> io::Result<String> {
        certificates::of_authority(&self.authority()?)
    }

    fn authority(&self) -> io::Result<Key> {
        let key = self.0.membership.lock().authority_key()?;
        key.ok_or_else(|| io::Error::other("only a server has the authority's key"))
    }

    /// The key is the proof, so this works however long ago the certificate expired.
    pub async fn renew_if_due(&self) -> Result<(), CallError> {
        let Membership { member, authority, certificate, .. } = self.membership();
        if Time::now() < certificate.renew_at {
            return Ok(());
        }
        let certificate = if member.raft_id.is_some() {
            self.certify(&member)?
        } else {
            let request = JoinRequest { proof: self.0.key.prove("")?, secret: None, member };
            let servers = self.other_servers().into_iter().map(|it| (it.address, Some(it.key)));
            let admission = ask_to_join(&authority, servers.collect(), &request).await?;
            self.adopt(admission.roster);
            admission.certificate
        };
        let mut membership = self.0.membership.lock();
        membership.certificate = certificate;
        *self.0.tls.write() = tls::Configs::new(&self.0.key, &membership)?;
        membership.save_or_warn();
        tracing::info!("renewed this member's certificate");
        Ok(())
    }
}

/// In hex.
pub fn new_secret() -> io::Result<String> {
    let mut bytes = [0; invitation::SECRET_BYTES];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| io::Error::other("no randomness"))?;
    Ok(hex::encode(bytes))
}

/// What is stored of a secret. Secrets are random and long, so a fast hash is enough.
pub fn digest(secret: &str) -> String {
    hex::encode(Sha256::digest(secret))
}
