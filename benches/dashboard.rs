//! Whether the dashboard stays as quick with 10,000 jobs as with 100, and as cheap with 50 pages as with one.
//!
//! `cargo bench --bench dashboard`. Each job belongs to a source, and has no allocation.

#![allow(clippy::unwrap_used, clippy::print_stdout)]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::os::unix::net::{UnixListener, UnixStream};
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use trueup::testing::figures::{Figures, Report, millis};
use trueup::testing::jobs::service;
use trueup::testing::{Background, Sandbox, binary, until_true};

const SIZES: [usize; 2] = [100, 10_000];
const LOADS: usize = 200;
const PAGES: [&str; 3] = ["/?", "/job?id=j0&", "/events?"];
/// A whole number of each interval at which the dashboard reads.
const COUNTED_FOR: Duration = Duration::from_secs(20);

struct Dashboard {
    host: String,
    key: String,
    requests: Arc<AtomicUsize>,
    _process: Background,
    sandbox: Sandbox,
}

/// Passes connections on to the agent, and counts the requests in them.
fn counting_proxy(sandbox: &Sandbox) -> (String, Arc<AtomicUsize>) {
    let (path, agent) = (sandbox.path("proxy.sock"), sandbox.data_dir.join("agent.sock"));
    let (listener, requests) = (UnixListener::bind(&path).unwrap(), Arc::new(AtomicUsize::new(0)));
    let counted = requests.clone();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (mut upstream, counted) = (UnixStream::connect(&agent).unwrap(), counted.clone());
            let (mut from, mut to) = (upstream.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut from, &mut to));
            std::thread::spawn(move || {
                let mut bytes = [0; 8192];
                while let Ok(length @ 1..) = (&client).read(&mut bytes) {
                    counted.fetch_add(usize::from(bytes.starts_with(b"GET ")), Ordering::Relaxed);
                    let _ = upstream.write_all(&bytes[..length]);
                }
            });
        }
    });
    (format!("unix://{}", path.display()), requests)
}

impl Dashboard {
    fn with_jobs(jobs: usize) -> Self {
        let sandbox = Sandbox::new();
        for name in (0..jobs).map(|nth| format!("j{nth}")) {
            sandbox.write(
                &format!("{name}.nomad.hcl"),
                &service(&name, "1").group("count = 0").text(),
            );
        }
        assert!(
            sandbox.program(binary()).args(["apply", "--local"]).output().unwrap().status.success()
        );
        let (address, requests) = counting_proxy(&sandbox);
        let process =
            Background::start(sandbox.program(binary()).current_dir(&sandbox.data_dir).args([
                "dashboard",
                "--address",
                &address,
            ]));
        process.until_it_says("/?key=");
        let output = process.output();
        let (host, key) =
            output.lines().find_map(|it| it.strip_prefix("http://")?.split_once("/?key=")).unwrap();
        let own = Self {
            host: host.to_owned(),
            key: key.to_owned(),
            requests,
            _process: process,
            sandbox,
        };
        let took = millis(|| {
            until_true("the jobs are read", || own.first_page().contains("jobs are live"))
        });
        println!("The first read of {jobs} jobs took {took:.0} ms.");
        own
    }

    fn request(&self, page: &str, accept: &str) -> TcpStream {
        let (mut stream, Self { host, key, .. }) = (TcpStream::connect(&self.host).unwrap(), self);
        stream
            .write_all(
                format!("GET {page}key={key} HTTP/1.0\r\nHost: {host}\r\nAccept: {accept}\r\n\r\n")
                    .as_bytes(),
            )
            .unwrap();
        stream
    }

    fn first_page(&self) -> String {
        std::io::read_to_string(self.request("/?", "text/html")).unwrap()
    }

    /// From the end of a command to its effect on an open page.
    fn change_millis(&self) -> f64 {
        let mut lines = BufReader::new(self.request("/?", "text/event-stream")).lines();
        let mut after = |command, text| {
            self.sandbox.ok(&[command, "--local", "j0"]);
            millis(|| lines.find(|it| it.as_ref().unwrap().contains(text)))
        };
        after("suspend", "needs a look").max(after("resume", "jobs are live"))
    }

    fn requests_with(&self, copies: usize) -> f64 {
        let open = Vec::from_iter(
            PAGES
                .iter()
                .flat_map(|page| (0..copies).map(|_| self.request(page, "text/event-stream"))),
        );
        for mut page in open.iter().map(|it| it.try_clone().unwrap()) {
            std::thread::spawn(move || std::io::copy(&mut page, &mut std::io::sink()));
        }
        std::thread::sleep(Duration::from_secs(2));
        let before = self.requests.load(Ordering::Relaxed);
        std::thread::sleep(COUNTED_FOR);
        open.iter().for_each(|it| it.shutdown(std::net::Shutdown::Both).unwrap());
        (self.requests.load(Ordering::Relaxed) - before) as f64
    }
}

fn main() -> ExitCode {
    let (both, mut report) = (SIZES.map(Dashboard::with_jobs), Report::default());
    report.heading(&["Measure", "100 jobs", "10,000 jobs", "Ratio", "At most"]);
    let load = |it: &Dashboard| {
        Figures::new(Vec::from_iter((0..LOADS).map(|_| millis(|| it.first_page())))).median()
    };
    report.compare("First page, ms", Figures::in_turns(|| both.each_ref().map(load)), 2.0);
    let [small, large] = both.each_ref().map(|it| it.first_page().len() as f64 / 1000.0);
    report.row("First page, KB", &format!("{small:.0} | {large:.0} | "), 200.0, large < 200.0);
    let [small, large] = Figures::in_turns(|| both.each_ref().map(Dashboard::change_millis));
    report.row(
        "A change is on the page, ms",
        &format!("{small} | {large} | "),
        1000.0,
        large.median() < 1000.0,
    );

    report.heading(&["Measure", "1 of each page", "50 of each", "Ratio", "At most"]);
    // A read may fall just inside or outside the time that is counted.
    let requests = Figures::in_turns(|| [1, 50].map(|copies| both[0].requests_with(copies)));
    report.compare("Requests to the target in 20 s", requests, 1.1);
    report.exit_code()
}
