//! Blocking HTTP/1.0 requests over any stream.

use std::io::{Read, Write};

use super::wait::WAIT_TIMEOUT;

/// Sends one HTTP/1.0 request, and returns the reply's status and body.
pub fn exchange(
    mut stream: impl Read + Write,
    method: &str,
    path: &str,
    body: &str,
) -> Option<(u16, String)> {
    let length = body.len();
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: localhost\r\nContent-Length: {length}\r\n\r\n{body}"
    );
    stream.write_all(request.as_bytes()).ok()?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply).ok()?;
    Some((reply.split(' ').nth(1)?.parse().ok()?, reply.split_once("\r\n\r\n")?.1.to_owned()))
}

/// Gets a page from a port on loopback. Returns `None` unless the status is 200.
pub fn http_get(port: u16, path: &str) -> Option<String> {
    let stream = std::net::TcpStream::connect(("127.0.0.1", port)).ok()?;
    stream.set_read_timeout(Some(WAIT_TIMEOUT)).ok()?;
    exchange(stream, "GET", path, "").filter(|(status, _)| *status == 200).map(|(_, body)| body)
}
