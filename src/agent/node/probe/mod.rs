//! Runs a service's checks, and sends each result to the allocation's runner.

mod grpc;

use std::io;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use reqwest::{Client, ClientBuilder, redirect};
use tokio::net::TcpStream;
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use super::environment::Environment;
use super::launch::Launcher;
use super::message::RunnerMessage;
use super::services::{AddressResolver, ServiceAddress};
use crate::agent::node::lifecycle::{Check, CheckResult, CheckStatus, ProbeId};
use crate::agent::node::threads::LOOKUPS;
use crate::api::root_cause;
use crate::model::ServiceCheck;

/// Until its first success, a check is retried after this delay, which then grows up to the check's
/// interval. That way a rollout does not wait a whole interval for a task that needed only a
/// moment.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const FIRST_SCRIPT_RETRY: Duration = Duration::from_millis(250);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const OUTPUT_BYTES: usize = 3 * 1024;
/// This is long enough for a container on this machine to refuse a connection.
const CONTAINER_CONNECT_TIMEOUT: Duration = Duration::from_millis(250);

pub async fn run(
    launcher: Arc<Launcher>,
    id: ProbeId,
    check: Check,
    results: mpsc::UnboundedSender<RunnerMessage>,
) {
    let (interval, limit) =
        (check.spec.interval.to_std().max(SHORTEST_INTERVAL), check.spec.timeout);
    let is_script = check.spec.check_type.eq_ignore_ascii_case("script");
    let mut pause = if is_script { FIRST_SCRIPT_RETRY } else { FIRST_RETRY };
    let mut prober = Prober { launcher, check, secure_client: None, grpc_tls: None };
    loop {
        let result = tokio::time::timeout(limit.to_std(), prober.probe()).await;
        let result = result.unwrap_or_else(|_| Err(format!("no answer within {limit}")));
        let result = result.unwrap_or_else(|answer| without_output(CheckStatus::Failing, answer));
        if result.status == CheckStatus::Passing {
            pause = interval;
        }
        let _ = results.send(RunnerMessage::Checked(id, result));
        tokio::time::sleep(pause.min(interval)).await;
        pause = interval.min(pause + pause / 2);
    }
}

fn without_output(status: CheckStatus, answer: String) -> CheckResult {
    CheckResult { status, summary: answer, output: String::new(), http_status: None }
}

struct Prober {
    launcher: Arc<Launcher>,
    check: Check,
    secure_client: Option<Client>,
    grpc_tls: Option<Arc<rustls::ClientConfig>>,
}

async fn resolve(host: &str, port: u16) -> Option<SocketAddr> {
    if let Ok(address) = host.parse() {
        return Some(SocketAddr::new(address, port));
    }
    // If the check's time runs out first, a lookup that has not begun is dropped.
    let name = (host.to_owned(), port);
    AbortOnDropHandle::new(LOOKUPS.spawn(move || name.to_socket_addrs().ok()?.next())).await.ok()?
}

impl Prober {
    async fn probe(&mut self) -> Result<CheckResult, String> {
        let assigned = self.launcher.tracked.assigned().ok_or("the allocation is gone")?;
        let resolver = AddressResolver::new(&self.launcher, &assigned, &self.check.spec.task_name);
        let resolver = resolver.ok_or("the check has no task")?;
        let kind = self.check.spec.check_type.to_lowercase();
        if kind == "script" {
            return self.check_script(&resolver.environment).await;
        }
        let ServiceAddress { host, port, forwarded_to } =
            resolver.check_address(&self.check.spec, &self.check.address)?;
        let target =
            resolve(&host, port).await.ok_or_else(|| format!("cannot resolve `{host}`"))?;
        match kind.as_str() {
            "tcp" => check_tcp(target, forwarded_to).await,
            "http" => self.check_http(target, host, &resolver.environment).await,
            "grpc" => {
                let answer = self.check_grpc(target, host, &resolver.environment).await;
                answer.map_err(|error| format!("{} at {target}", root_cause(&*error)))
            }
            other => Err(format!("this agent cannot run {other} checks")),
        }
    }

    async fn check_script(&self, environment: &Environment) -> Result<CheckResult, String> {
        let ServiceCheck { command, args, task_name, timeout, .. } = &self.check.spec;
        let handle = self.launcher.tracked.observed.borrow().running.get(task_name).cloned();
        let handle = handle.ok_or("a script check needs a `task` that runs")?;
        let argv =
            [command].into_iter().chain(args).map(|it| environment.interpolate(it)).collect();
        let (code, output) = handle.run_command(argv, timeout.to_std()).await?;
        let status = match code {
            0 => CheckStatus::Passing,
            1 => CheckStatus::Warning,
            _ => CheckStatus::Failing,
        };
        Ok(CheckResult {
            output: printable(&output),
            ..without_output(status, format!("exit code {code}"))
        })
    }

    /// The name that the service's certificate must have.
    fn server_name(&self, host: String, environment: &Environment) -> String {
        let name = environment.interpolate(&self.check.spec.tls_server_name);
        if name.is_empty() { host } else { name }
    }

    async fn check_grpc(
        &mut self,
        target: SocketAddr,
        host: String,
        environment: &Environment,
    ) -> Result<CheckResult, Box<dyn std::error::Error + Send + Sync>> {
        let spec = &self.check.spec;
        if spec.grpc_use_tls && self.grpc_tls.is_none() {
            self.grpc_tls = Some(grpc::tls_settings(spec.tls_skip_verify)?);
        }
        let tls = self.grpc_tls.clone().map(|it| (it, self.server_name(host, environment)));
        let (stream, service) =
            (TcpStream::connect(target).await?, environment.interpolate(&spec.grpc_service));
        let answer = grpc::check_health(stream, tls, &target.to_string(), &service).await?;
        let status = if answer == "SERVING" { CheckStatus::Passing } else { CheckStatus::Failing };
        Ok(without_output(status, format!("gRPC {answer}")))
    }

    async fn check_http(
        &mut self,
        target: SocketAddr,
        host: String,
        environment: &Environment,
    ) -> Result<CheckResult, String> {
        static PLAIN_CLIENT: LazyLock<reqwest::Result<Client>> =
            // This client never uses TLS, and the option saves it from reading the system's
            // certificates.
            LazyLock::new(|| client_builder().danger_accept_invalid_certs(true).build());

        let ServiceCheck { protocol, path, method, header, body, tls_skip_verify, .. } =
            &self.check.spec;
        let (client, origin) = if protocol == "https" {
            let name = self.server_name(host, environment);
            let client = match &self.secure_client {
                Some(client) => client,
                None => {
                    let builder = client_builder()
                        .danger_accept_invalid_certs(*tls_skip_verify)
                        .resolve(&name, target);
                    &*self
                        .secure_client
                        .insert(builder.build().map_err(|error| root_cause(&error))?)
                }
            };
            let host = if name.parse() == Ok(target.ip()) {
                target.to_string()
            } else {
                format!("{name}:{}", target.port())
            };
            (client, format!("https://{host}"))
        } else {
            (PLAIN_CLIENT.as_ref().map_err(|error| root_cause(error))?, format!("http://{target}"))
        };
        let method = if method.is_empty() { "GET".into() } else { method.to_uppercase() };
        let method = method.parse().map_err(|_| format!("`{method}` is not an HTTP method"))?;
        let url = format!("{origin}/{}", environment.interpolate(path).trim_start_matches('/'));
        let mut request = client.request(method, url).body(environment.interpolate(body));
        for (name, values) in header {
            request = values.iter().fold(request, |request, value| {
                request.header(name, environment.interpolate(value))
            });
        }

        let mut response =
            request.send().await.map_err(|error| format!("{} at {target}", root_cause(&error)))?;
        let mut output = Vec::new();
        while output.len() < OUTPUT_BYTES
            && let Ok(Some(chunk)) = response.chunk().await
        {
            output.extend_from_slice(&chunk);
        }
        output.truncate(OUTPUT_BYTES);
        let code = response.status().as_u16();
        let status = match code {
            200..400 => CheckStatus::Passing,
            429 => CheckStatus::Warning,
            _ => CheckStatus::Failing,
        };
        let output = printable(&String::from_utf8_lossy(&output));
        Ok(CheckResult { status, summary: format!("HTTP {code}"), output, http_status: Some(code) })
    }
}

/// Builds a client that follows redirects only within the service, because the job names no other
/// host.
fn client_builder() -> ClientBuilder {
    let redirects = redirect::Policy::custom(|attempt| match attempt.previous() {
        hops if hops.len() > 10 => attempt.error("too many redirects"),
        [first, ..] if first.origin() == attempt.url().origin() => attempt.follow(),
        _ => attempt.stop(),
    });
    Client::builder()
        .no_proxy()
        .pool_max_idle_per_host(0)
        .redirect(redirects)
        .user_agent("trueup-check")
}

/// An engine's proxy accepts connections whether or not the container listens, so a refusal by
/// the container itself fails the check too.
async fn check_tcp(
    target: SocketAddr,
    forwarded_to: Option<SocketAddr>,
) -> Result<CheckResult, String> {
    TcpStream::connect(target)
        .await
        .map_err(|error| format!("{} at {target}", root_cause(&error)))?;
    if let Some(forwarded_to) = forwarded_to
        && let Ok(Err(error)) =
            tokio::time::timeout(CONTAINER_CONNECT_TIMEOUT, TcpStream::connect(forwarded_to)).await
        && error.kind() == io::ErrorKind::ConnectionRefused
    {
        return Err(format!("connection refused at port {} of the container", forwarded_to.port()));
    }
    Ok(without_output(CheckStatus::Passing, "connected".into()))
}

fn printable(output: &str) -> String {
    output.replace(|c: char| c.is_control() && c != '\n', " ")
}
