//! Compare-and-set writes and reads of variables, recorded and checked for linearizability.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use porcupine_rs::{CheckResult, Operation, check_operations_timeout};
use serde_json::{Value, json};
use trueup::testing::register::{Access, Register};
use trueup::testing::{WAIT_TIMEOUT, exchange};

/// A client gives up on a paused server after this long. Its write may still happen later.
const CALL_LIMIT: Duration = Duration::from_secs(2);

fn operation(op: Access, call_time: i64, return_time: i64) -> Operation<Register> {
    Operation { client_id: None, call_time, return_time, op, metadata: None }
}

pub struct History {
    began: Instant,
    by_key: Mutex<BTreeMap<String, Vec<Operation<Register>>>>,
}

#[derive(Debug, Default)]
pub struct OperationCounts {
    pub reads: usize,
    pub acknowledged: usize,
    pub refused: usize,
    pub in_doubt: usize,
}

fn call(socket: &Path, method: &str, path: &str, body: &str) -> Option<(u16, String)> {
    let stream = UnixStream::connect(socket).ok()?;
    stream.set_read_timeout(Some(CALL_LIMIT)).ok()?;
    exchange(stream, method, path, body)
}

impl History {
    pub fn new() -> Self {
        Self { began: Instant::now(), by_key: Mutex::default() }
    }

    fn now(&self) -> i64 {
        self.began.elapsed().as_nanos() as i64
    }

    fn record(&self, key: &str, access: Access, called: i64, returned: i64) {
        self.by_key
            .lock()
            .entry(key.to_owned())
            .or_default()
            .push(operation(access, called, returned));
    }

    /// Reads the key, and returns its value and index if the server answers.
    pub fn read(&self, socket: &Path, key: &str) -> Option<(u64, u64)> {
        let called = self.now();
        let (value, index) = match call(socket, "GET", &format!("/v1/var/{key}"), "")? {
            (404, _) => (0, 0),
            (200, text) => {
                let variable: Value = serde_json::from_str(&text).ok()?;
                (
                    variable["Items"]["value"].as_str()?.parse().ok()?,
                    variable["ModifyIndex"].as_u64()?,
                )
            }
            _ => return None,
        };
        self.record(key, Access::Read(value), called, self.now());
        Some((value, index))
    }

    pub fn swap(&self, socket: &Path, key: &str, (from, index): (u64, u64), to: u64) {
        let (called, body) = (self.now(), json!({"Items": {"value": to.to_string()}}).to_string());
        let swapped = match call(socket, "PUT", &format!("/v1/var/{key}?cas={index}"), &body) {
            Some((200, _)) => Some(true),
            Some((409, _)) => Some(false),
            _ => None,
        };
        let returned = if swapped.is_some() { self.now() } else { i64::MAX };
        self.record(key, Access::Swap { from, to, swapped }, called, returned);
    }

    pub fn keys(&self) -> Vec<String> {
        self.by_key.lock().keys().cloned().collect()
    }

    #[track_caller]
    pub fn check(&self, prefix: &str) -> OperationCounts {
        let mut counts = OperationCounts::default();
        for (key, operations) in
            self.by_key.lock().iter().filter(|(key, _)| key.starts_with(prefix))
        {
            let result = check_operations_timeout(operations, WAIT_TIMEOUT);
            assert!(result == CheckResult::Ok, "{key} is {result:?}: {operations:?}");
            for operation in operations {
                *match operation.op {
                    Access::Read(_) => &mut counts.reads,
                    Access::Write(_) | Access::Swap { swapped: Some(true), .. } => {
                        &mut counts.acknowledged
                    }
                    Access::Swap { swapped: Some(false), .. } => &mut counts.refused,
                    Access::Swap { swapped: None, .. } => &mut counts.in_doubt,
                } += 1;
            }
        }
        counts
    }
}

#[test]
fn the_checker_finds_a_lost_write_and_one_that_was_refused_yet_happened() {
    let passes = |swapped, returned, seen| {
        let write = operation(Access::Swap { from: 0, to: 1, swapped }, 1, returned);
        porcupine_rs::check_operations(&[write, operation(Access::Read(seen), 3, 4)])
    };
    assert!(passes(Some(true), 2, 1));
    assert!(passes(None, i64::MAX, 0) && passes(None, i64::MAX, 1));
    assert!(!passes(Some(true), 2, 0));
    assert!(!passes(Some(false), 2, 1));
}
