//! Access tokens and their roles. `Token` is a stored format too.

use std::fmt;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use serde::{Deserialize, Serialize};

use crate::model::{Nanos, Time};

/// What a token may do. Each role includes the rights of the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Plan,
    Read,
    Deploy,
    Admin,
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Plan => "plan",
            Self::Read => "read",
            Self::Deploy => "deploy",
            Self::Admin => "admin",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Token {
    /// Names the token in lists and for revoking. It gives no access.
    #[serde(rename = "ID")]
    pub id: String,
    pub name: String,
    pub role: Role,
    pub created: Time,
    pub expires: Option<Time>,
}

impl Token {
    pub fn has_expired(&self, now: Time) -> bool {
        self.expires.is_some_and(|expires| expires <= now)
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct TokenRequest {
    #[serde(default)]
    pub name: String,
    pub role: Role,
    #[serde(rename = "TTL")]
    pub ttl: Option<Nanos>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct IssuedToken {
    #[serde(flatten)]
    pub token: Token,
    pub secret: String,
}

/// Completes when the token of a request is revoked or expires. A handler whose work outlasts its
/// response finds it among the request's extensions.
#[derive(Clone)]
pub struct Revocation(Shared<BoxFuture<'static, ()>>);

impl Revocation {
    pub fn new(until_void: impl Future<Output = ()> + Send + 'static) -> Self {
        Self(until_void.boxed().shared())
    }

    /// A request on the socket, or from a member, has no token to lose.
    pub fn never() -> Self {
        Self::new(std::future::pending())
    }

    pub async fn wait(self) {
        self.0.await;
    }
}
