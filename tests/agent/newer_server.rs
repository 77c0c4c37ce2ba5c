//! A worker whose server answers in a way that only a later release can read. The server is a
//! stand-in with the real one's key and address.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ServerConfig, ServerConnection, StreamOwned};
use serde_json::{Value, json};
use trueup::testing::{Cluster, WAIT_TIMEOUT, preferring, until};

use crate::support::https::{Identity, MachineCredentials};
use crate::support::web_server::tls_server;

/// Answers one call. It returns `None` if the caller has hung up.
fn answer(
    config: &Arc<ServerConfig>,
    socket: TcpStream,
    reply_to: impl FnOnce(&Value) -> Value,
) -> Option<()> {
    socket.set_read_timeout(Some(WAIT_TIMEOUT)).unwrap();
    let connection = ServerConnection::new(config.clone()).unwrap();
    let mut stream = BufReader::new(StreamOwned::new(connection, socket));
    let head = stream.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty());
    let length = head.filter_map(|it| it.strip_prefix("content-length: ")?.parse().ok()).last()?;
    let mut call = vec![0; length];
    stream.read_exact(&mut call).ok()?;
    let body = reply_to(&serde_json::from_slice(&call).unwrap()).to_string();
    let head = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {}", body.len());
    stream.get_mut().write_all(format!("{head}\r\n\r\n{body}").as_bytes()).ok()
}

#[test]
fn a_worker_that_cannot_read_its_assignment_says_so_backs_off_and_keeps_its_task() {
    let mut cluster = Cluster::of(1, 1);
    cluster.apply(0, "web", 1, &preferring("m1"));
    let tasks = cluster.processes("web");
    let Identity(certificate, key) = cluster[0].identity();
    let config = tls_server(
        CertificateDer::from_pem_slice(certificate.as_bytes()).unwrap(),
        PrivateKeyDer::from_pem_slice(key.as_bytes()).unwrap(),
    );
    let roster = cluster[0].membership()["roster"].clone();
    cluster[0].kill();
    let listener = TcpListener::bind(&cluster[0].address).unwrap();
    listener.set_nonblocking(true).unwrap();

    let (mut heartbeats, mut assignments) = (0, 0);
    while heartbeats < 5 {
        let (socket, _) = until("the worker calls", || listener.accept().ok());
        answer(&config, socket, |call| {
            if call.get("Heartbeat").is_some() {
                heartbeats += 1;
                json!({"Alive": {"roster": roster, "again_in": 1_000_000_000, "is_registered": true}})
            } else if call.get("Assignment").is_some() {
                assignments += 1;
                json!({"AssignmentOfALaterRelease": {}})
            } else {
                json!("Done")
            }
        });
    }

    cluster[1].agent().until_it_has_said("it cannot read its assignment", 1);
    // Without a back-off there are up to ten for each heartbeat.
    assert!((1..=12).contains(&assignments), "{assignments}");
    assert_eq!(cluster.processes("web"), tasks);
}
