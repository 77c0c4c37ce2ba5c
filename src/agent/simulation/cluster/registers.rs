//! Clients that read and write variables all through a history, and the check that all they saw is
//! linearizable. A lost write shows as a read that no order of the operations explains.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use porcupine_rs::{Operation, check_operations};
use serde_json::{Value, json};

use super::operator::{Call, Reply};
use super::report::{Check, violated};
use crate::testing::register::{Access, Register};

const KEYS: u64 = 2;

#[derive(Clone, Default)]
pub struct Registers(Arc<Mutex<Log>>);

#[derive(Default)]
struct Log {
    /// Counts calls and replies. Only one thing happens at a time, so this is their true order.
    events: i64,
    /// A restore loses writes on purpose, so new keys are used after it.
    first_key: u64,
    operations: BTreeMap<String, Vec<Operation<Register>>>,
    /// The value and the index that each key was last read with.
    last_read: BTreeMap<String, (u64, u64)>,
}

impl Log {
    fn next_event(&mut self) -> i64 {
        self.events += 1;
        self.events
    }

    fn record(&mut self, key: &str, op: Access, call_time: i64, return_time: i64) -> usize {
        let operations = self.operations.entry(key.to_owned()).or_default();
        operations.push(Operation { client_id: None, call_time, return_time, op, metadata: None });
        operations.len() - 1
    }
}

impl Registers {
    pub fn any_access(&self) -> Call {
        let key = format!("register-{}", self.0.lock().first_key + fastrand::u64(..KEYS));
        match fastrand::u8(..6) {
            0 => self.write(key, false),
            1 => self.write(key, true),
            _ => self.read(key),
        }
    }

    /// Writes a key that nothing overwrites, so that a loss cannot be hidden.
    pub fn lasting_write(&self) -> Call {
        let key = format!("lasting-{}", self.0.lock().next_event());
        self.write(key, false)
    }

    pub fn keys(&self) -> Vec<String> {
        self.0.lock().operations.keys().cloned().collect()
    }

    pub fn read(&self, key: String) -> Call {
        let (log, called) = (self.0.clone(), self.0.lock().next_event());
        Call::get(format!("/v1/var/{key}")).on_reply(move |Reply { status, body, .. }| {
            let seen = match *status {
                StatusCode::NOT_FOUND => (0, 0),
                StatusCode::OK => (
                    body["Items"]["value"].as_str().unwrap().parse().unwrap(),
                    body["ModifyIndex"].as_u64().unwrap(),
                ),
                _ => return,
            };
            let mut log = log.lock();
            let returned = log.next_event();
            log.record(&key, Access::Read(seen.0), called, returned);
            log.last_read.insert(key, seen);
        })
    }

    /// Until a reply says more, the write may take effect at any later time, or never.
    fn write(&self, key: String, is_conditional: bool) -> Call {
        let mut log = self.0.lock();
        let called = log.next_event();
        let (to, (from, index)) =
            (called as u64, log.last_read.get(&key).copied().unwrap_or_default());
        let (access, query) = match is_conditional {
            true => (Access::Swap { from, to, swapped: None }, format!("?cas={index}")),
            false => (Access::Write(to), String::new()),
        };
        let nth = log.record(&key, access, called, i64::MAX);
        let (log, body): (_, Value) = (self.0.clone(), json!({"Items": {"value": to.to_string()}}));
        Call::new(Method::PUT, format!("/v1/var/{key}{query}"), body).on_reply(move |reply| {
            if [StatusCode::OK, StatusCode::CONFLICT].contains(&reply.status) {
                let mut log = log.lock();
                let returned = log.next_event();
                let operation = &mut log.operations.get_mut(&key).unwrap()[nth];
                operation.return_time = returned;
                if let Access::Swap { swapped, .. } = &mut operation.op {
                    *swapped = Some(reply.status == StatusCode::OK);
                }
            }
        })
    }

    pub fn check(&self) {
        for (key, operations) in &self.0.lock().operations {
            // A write without a reply that nobody has read may as well come last. Leaving those out
            // keeps the search short, unless one may be why a swap was refused.
            let is_read = |value| {
                operations.iter().any(|it| matches!(it.op, Access::Read(seen) if seen == value))
            };
            let is_refused_after = |time| {
                operations.iter().any(|it| {
                    matches!(it.op, Access::Swap { swapped: Some(false), .. })
                        && it.return_time > time
                })
            };
            let matters = |it: &&Operation<Register>| match it.op {
                Access::Write(to) | Access::Swap { to, .. } if it.return_time == i64::MAX => {
                    is_read(to) || is_refused_after(it.call_time)
                }
                _ => true,
            };
            if !check_operations(&operations.iter().filter(matters).cloned().collect::<Vec<_>>()) {
                let all = operations.iter().map(|it| (it.call_time, it.return_time, it.op));
                let all: Vec<_> = all.collect();
                violated(Check::VariablesAreLinearizable, format!("{key}: {all:?}"));
            }
        }
    }

    /// Checks what has happened so far, and goes on with new keys. Only the keys in `kept`, which
    /// were last written before the snapshot, must still have their values.
    pub fn note_restore(&self, kept: &[String]) {
        self.check();
        let mut log = self.0.lock();
        log.first_key += KEYS;
        log.operations.retain(|key, operations| {
            key.starts_with("lasting-")
                && kept.contains(key)
                && operations[0].return_time < i64::MAX
        });
    }
}
