//! A secret from Vault that is stored with the task, because reading it again would give another.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::agent::node::lifecycle::{MonotonicTime, Now};
use crate::model::{Nanos, Query};

/// The lifetime of a certificate that has expired on arrival, by a clock that must be wrong.
const UNKNOWN_LIFETIME_SECONDS: i64 = 300;

/// An answer that Vault would not repeat, such as credentials that it generated for this task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub query: Query,
    pub answer: Value,
    /// When to renew the lease, or to fetch a new secret if it is not renewable. `None` means
    /// never.
    pub due: Option<MonotonicTime>,
    pub is_renewable: bool,
}

pub fn after_two_thirds_of(seconds: i64, now: MonotonicTime) -> MonotonicTime {
    now + Nanos::from_millis(seconds.clamp(1, u32::MAX.into()) * 667)
}

impl Lease {
    /// Returns `None` for an ordinary secret, which can simply be read again.
    pub fn from_answer(query: &Query, answer: &Value, now: Now) -> Option<Self> {
        let is_leased = answer["lease_id"].as_str().is_some_and(|it| !it.is_empty());
        // Certificates and tokens expire too, although they have no lease id.
        let expiry = answer["data"]["expiration"]
            .as_i64()
            .filter(|_| answer["data"]["certificate"].is_string())
            .map(|it| it.saturating_sub(now.wall.to_timestamp().as_second()))
            .map(|left| if left > 0 { left } else { UNKNOWN_LIFETIME_SECONDS });
        let seconds = (answer["lease_duration"].as_i64().filter(|_| is_leased))
            .or(answer["auth"]["lease_duration"].as_i64())
            .or(expiry);
        let is_unrepeatable = seconds.is_some() || !query.options.is_empty();
        (is_unrepeatable && !answer.is_null()).then(|| Self {
            query: query.clone(),
            answer: answer.clone(),
            due: seconds.filter(|it| *it > 0).map(|it| after_two_thirds_of(it, now.monotonic)),
            is_renewable: is_leased && answer["renewable"] == true,
        })
    }
}
