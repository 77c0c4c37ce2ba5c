//! A running dashboard, and plain requests to it.

use std::io::{Read, Write};
use std::net::TcpStream;

use trueup::testing::{Background, Sandbox, until};

pub struct Served {
    pub process: Background,
    /// The address that it has printed.
    pub url: String,
    pub host: String,
    pub cookie: String,
}

impl Served {
    pub fn start(sandbox: &Sandbox, args: &[&str]) -> Self {
        let process = sandbox.spawn(args);
        process.until_it_says("/?key=");
        let url = until("the address is printed", || {
            process.output().lines().find(|it| it.starts_with("http://")).map(str::to_owned)
        });
        let (host, key) = url["http://".len()..].split_once("/?key=").unwrap();
        let cookie = format!("Cookie: trueup_{}={key}", host.rsplit(':').next().unwrap());
        Self { host: host.to_owned(), url, cookie, process }
    }

    pub fn at(&self, path: &str) -> String {
        format!("http://{}{path}", self.host)
    }

    /// `start` is a method and a path. The `Host` is the dashboard's own unless `headers` has one.
    pub fn connect(&self, start: &str, headers: &[&str], body: &str) -> TcpStream {
        let own = format!("Host: {}", self.host);
        let host = Some(&*own).filter(|_| headers.iter().all(|it| !it.starts_with("Host:")));
        let headers =
            String::from_iter(headers.iter().copied().chain(host).map(|it| format!("{it}\r\n")));
        let (form, length) = ("Content-Type: application/x-www-form-urlencoded", body.len());
        let mut stream = TcpStream::connect(&self.host).unwrap();
        write!(
            stream,
            "{start} HTTP/1.1\r\n{headers}{form}\r\nContent-Length: {length}\r\n\r\n{body}"
        )
        .unwrap();
        stream
    }

    /// Returns the status, and the whole reply.
    pub fn send(&self, start: &str, headers: &[&str], body: &str) -> (u16, String) {
        let mut reply = String::new();
        self.connect(start, headers, body).read_to_string(&mut reply).unwrap();
        (reply[9..12].parse().unwrap(), reply)
    }

    pub fn post(&self, form: &str) -> u16 {
        self.send("POST /act", &[&self.cookie, &format!("Origin: http://{}", self.host)], form).0
    }

    /// Returns the page once it has the text.
    #[track_caller]
    pub fn page_with(&self, path: &str, text: &str) -> String {
        let page = || self.send(&format!("GET {path}"), &[&self.cookie], "").1;
        until(&format!("{path} has {text:?}"), || Some(page()).filter(|it| it.contains(text)))
    }
}
