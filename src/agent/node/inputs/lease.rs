//! A secret from Vault that is stored with the task, because reading it again would give another.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::{Nanos, Query, Time};

/// An answer that Vault would not repeat, such as credentials that it generated for this task.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub query: Query,
    pub answer: Value,
    /// When to renew the lease, or to fetch a new secret if it is not renewable. `None` means
    /// never.
    pub due: Option<Time>,
    pub is_renewable: bool,
}

pub fn after_two_thirds_of(seconds: i64) -> Time {
    Time::now() + Nanos::from_millis(seconds.clamp(1, u32::MAX.into()) * 667)
}

impl Lease {
    /// Returns `None` for an ordinary secret, which can simply be read again.
    pub fn from_answer(query: &Query, answer: &Value) -> Option<Self> {
        let is_leased = answer["lease_id"].as_str().is_some_and(|it| !it.is_empty());
        // Certificates and tokens expire too, although they have no lease id.
        let expiry = answer["data"]["expiration"]
            .as_i64()
            .filter(|_| answer["data"]["certificate"].is_string());
        let seconds = (answer["lease_duration"].as_i64().filter(|_| is_leased))
            .or(answer["auth"]["lease_duration"].as_i64())
            .or(expiry.map(|it| it.saturating_sub(Time::now().to_timestamp().as_second())));
        let is_unrepeatable = seconds.is_some() || !query.options.is_empty();
        (is_unrepeatable && !answer.is_null()).then(|| Self {
            query: query.clone(),
            answer: answer.clone(),
            due: seconds.filter(|it| *it > 0).map(after_two_thirds_of),
            is_renewable: is_leased && answer["renewable"] == true,
        })
    }
}
