//! Real Traefik in front of the embedded agent's services.

use std::collections::BTreeMap;
use std::net::TcpStream;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use trueup::testing::{PrivateNetwork, WAIT_TIMEOUT, exchange, http_get, until};

use crate::support::target::Target;

const CLIENTS: usize = 4;
const PACE: Duration = Duration::from_millis(20);

#[test]
#[ignore = "needs traefik"]
fn a_rolling_update_under_load_fails_no_request() {
    let _network = PrivateNetwork::enter();
    let target = Target::embedded();
    let port = target.ports.first();
    let apply = |greeting: &str| {
        let example = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/traefik");
        let api = format!("--var=api=unix://{}/agent.sock", target.data_dir.display());
        target.run(&[
            "apply",
            example,
            &api,
            &format!("--var=port={port}"),
            &format!("--var=greeting={greeting}"),
        ])
    };
    apply("old").exits(0);
    until("Traefik routes to the service", || http_get(port, "/"));

    let (is_finished, started) = (AtomicBool::new(false), Instant::now());
    let client = || {
        let mut replies = Vec::new();
        while !is_finished.load(Ordering::Relaxed) && started.elapsed() < WAIT_TIMEOUT {
            let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
            stream.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
            replies.push(exchange(stream, "GET", "/", ""));
            std::thread::sleep(PACE);
        }
        replies
    };
    let mut replies = BTreeMap::<_, u32>::new();
    std::thread::scope(|scope| {
        let clients = [(); CLIENTS].map(|()| scope.spawn(client));
        let rolled = apply("new");
        is_finished.store(true, Ordering::Relaxed);
        rolled.exits(0).says("healthy at version 1");
        clients
            .into_iter()
            .flat_map(|it| it.join().unwrap())
            .for_each(|it| *replies.entry(it).or_default() += 1);
    });
    println!("{replies:?}");
    let page = |text: &str| Some((200, format!("{text}\n")));
    assert_eq!(Vec::from_iter(replies.keys().cloned()), [page("new"), page("old")], "{replies:?}");
}
