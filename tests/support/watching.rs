//! Running a watcher, and causing the drift that it must heal.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc;

use serde_json::Value;
use trueup::testing::{Background, Sandbox, until};

/// What the tests of the watcher and of drift do in a sandbox.
pub trait WatchSandbox {
    /// Starts a watcher that polls once an hour, so whatever it notices during a test came as an
    /// event.
    fn watch(&self, more: &[&str]) -> Background;

    fn watch_in_sync(&self, more: &[&str]) -> Background;

    /// Changes a job as `nomad job run` would, without the reconciler's knowledge.
    fn tamper(&self, job: &str, edit: impl FnOnce(&mut serde_json::Value));

    fn stop_by_hand(&self, job: &str);
}

impl WatchSandbox for Sandbox {
    fn watch(&self, more: &[&str]) -> Background {
        self.spawn(&[&["reconcile", "--watch", "--interval", "1h"], more].concat())
    }

    #[track_caller]
    fn watch_in_sync(&self, more: &[&str]) -> Background {
        let watcher = self.watch(more);
        watcher.until_it_says("in sync");
        watcher
    }

    fn tamper(&self, job: &str, edit: impl FnOnce(&mut serde_json::Value)) {
        let mut spec = self.get(&format!("/v1/job/{job}"));
        edit(&mut spec);
        self.api("PUT", "/v1/jobs", &serde_json::json!({"Job": spec}));
    }

    fn stop_by_hand(&self, job: &str) {
        self.api("DELETE", &format!("/v1/job/{job}"), &serde_json::Value::Null);
        until("it has stopped", || self.running(job).is_empty().then_some(()));
    }
}

pub fn port_after(watcher: &Background, words: &str) -> u16 {
    let output = watcher.output();
    let rest = output.split_once(&format!("{words} on http://127.0.0.1:")).unwrap().1;
    rest.lines().next().unwrap().parse().unwrap()
}

/// Starts a server that answers its first request with a 503. Returns its URL, and the later
/// bodies.
pub fn receiver(secret: &str) -> (String, mpsc::Receiver<Value>) {
    let (listener, (bodies, received)) =
        (TcpListener::bind("127.0.0.1:0").unwrap(), mpsc::channel());
    let url = format!("http://{}/hooks/{secret}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (nth, stream) in listener.incoming().flatten().enumerate() {
            let mut reader = BufReader::new(&stream);
            let head: Vec<_> = reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|it| !it.is_empty())
                .collect();
            let length =
                head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
            let body = serde_json::from_reader(reader.take(length.unwrap())).unwrap();
            let status = if nth == 0 { 503 } else { 200 };
            write!(&stream, "HTTP/1.0 {status} \r\nContent-Length: 0\r\n\r\n").unwrap();
            if nth > 0 && bodies.send(body).is_err() {
                return;
            }
        }
    });
    (url, received)
}
