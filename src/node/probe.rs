//! Running a service's HTTP and TCP checks.

use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use reqwest::{Client, ClientBuilder, redirect};
use tokio::net::TcpStream;
use tokio::sync::mpsc;

use super::environment::Environment;
use super::launch::Launcher;
use super::runner::Message;
use super::tracked::Tracked;
use crate::driver::Endpoint;
use crate::lifecycle::{Check, CheckResult, CheckStatus, ProbeId};
use crate::model::ServiceCheck;
use crate::wire::Assigned;

/// Until its first success a check is retried after this long, and then ever more slowly up to its
/// interval, so that a rollout does not wait an interval for a task that needed a moment.
const FIRST_RETRY: Duration = Duration::from_millis(20);
const SHORTEST_INTERVAL: Duration = Duration::from_millis(10);
const OUTPUT_BYTES: usize = 3 * 1024;
/// Long enough for a container on this machine to refuse.
const INNER_LIMIT: Duration = Duration::from_millis(250);

pub async fn run(
    launcher: Arc<Launcher>,
    tracked: Arc<Tracked>,
    id: ProbeId,
    check: Check,
    results: mpsc::UnboundedSender<Message>,
) {
    let Some(assigned) = tracked.assigned() else { return };
    let (interval, limit) =
        (check.spec.interval.to_std().max(SHORTEST_INTERVAL), check.spec.timeout);
    let mut prober = Prober { launcher, tracked, assigned, check, secure_client: None };
    let mut pause = FIRST_RETRY;
    loop {
        let result = tokio::time::timeout(limit.to_std(), prober.probe()).await;
        let result = result.unwrap_or_else(|_| Err(format!("no answer within {limit}")));
        let result = result.unwrap_or_else(|answer| plain(CheckStatus::Failing, answer));
        if result.status == CheckStatus::Passing {
            pause = interval;
        }
        let _ = results.send(Message::Checked(id, result));
        tokio::time::sleep(pause.min(interval)).await;
        pause = interval.min(pause + pause / 2);
    }
}

fn plain(status: CheckStatus, answer: String) -> CheckResult {
    CheckResult { status, answer, output: String::new(), http_status: None }
}

struct Prober {
    launcher: Arc<Launcher>,
    tracked: Arc<Tracked>,
    assigned: Assigned,
    check: Check,
    secure_client: Option<Client>,
}

impl Prober {
    async fn probe(&mut self) -> Result<CheckResult, String> {
        let environment = self.environment().ok_or("the check has no task")?;
        let (target, inner) = self.addresses(&environment).await?;
        match self.check.spec.check_type.to_lowercase().as_str() {
            "tcp" => connect(target, inner).await,
            "http" => self.request(target, &environment).await,
            other => Err(format!("this agent cannot run {other} checks")),
        }
    }

    fn environment(&self) -> Option<Environment> {
        let context = &self.launcher.context;
        let group = self.assigned.job.group(&self.assigned.alloc.task_group)?;
        let task = group.task(&self.check.spec.task_name).or(group.tasks.first())?;
        let (driver, folder) =
            (context.drivers.get(&task.driver)?, context.store.folder_of(&self.assigned.alloc.id));
        Some(Environment::of(&self.assigned, task, context.fingerprint.node(), &folder, &*driver))
    }

    /// The addresses of their own that the check's tasks have.
    async fn endpoints(&self) -> Vec<Endpoint> {
        if let Some(engine) = &self.launcher.bridge {
            let network = engine.find_network(&self.assigned.alloc.id).await;
            return Vec::from_iter(network.and_then(|network| network.endpoint));
        }
        let (view, task) = (self.tracked.view.borrow(), &self.check.spec.task_name);
        let mut running: Vec<_> = view.running.iter().collect();
        running.sort_by_key(|(name, _)| *name != task);
        running.into_iter().filter_map(|(_, it)| it.run.endpoint.get().cloned()).collect()
    }

    /// Where to connect, and where that port is forwarded to.
    async fn addresses(
        &self,
        environment: &Environment,
    ) -> Result<(SocketAddr, Option<SocketAddr>), String> {
        let spec = &self.check.spec;
        let label = environment.replace(&spec.port_label);
        let port = self.assigned.alloc.port(&label);
        let on_host = port.map(|it| it.value).or(label.parse().ok());
        let on_host = on_host.ok_or_else(|| format!("the group has no port `{label}`"))?;
        let endpoints = self.endpoints().await;
        let inner =
            endpoints.iter().find_map(|it| Some((it.address, *it.ports.get(&on_host)?).into()));
        if matches!(spec.address_mode.as_str(), "driver" | "alloc")
            && let Some(first) = endpoints.first()
        {
            let inside = port.and_then(|it| u16::try_from(it.to).ok()).filter(|&to| to > 0);
            return Ok((inner.unwrap_or((first.address, inside.unwrap_or(on_host)).into()), None));
        }
        let node = self.launcher.context.fingerprint.node();
        let host = match port {
            _ if !self.check.address.is_empty() => environment.replace(&self.check.address),
            Some(port) => port.host_ip.clone(),
            None => node.capacity.networks.get("default").cloned().unwrap_or_default(),
        };
        let found = tokio::net::lookup_host((host.as_str(), on_host))
            .await
            .ok()
            .and_then(|mut it| it.next());
        Ok((found.ok_or_else(|| format!("cannot resolve `{host}`"))?, inner))
    }

    async fn request(
        &mut self,
        target: SocketAddr,
        environment: &Environment,
    ) -> Result<CheckResult, String> {
        static PLAIN_CLIENT: LazyLock<reqwest::Result<Client>> =
            // It never speaks TLS, and this spares it reading the system's certificates.
            LazyLock::new(|| client().danger_accept_invalid_certs(true).build());

        let ServiceCheck {
            protocol,
            path,
            method,
            header,
            body,
            tls_server_name,
            tls_skip_verify,
            ..
        } = &self.check.spec;
        let (client, origin) = if protocol == "https" {
            let name = environment.replace(tls_server_name);
            let client = match &self.secure_client {
                Some(client) => client,
                None => {
                    let builder = client()
                        .danger_accept_invalid_certs(*tls_skip_verify)
                        .resolve(&name, target);
                    &*self
                        .secure_client
                        .insert(builder.build().map_err(|error| root_cause(&error))?)
                }
            };
            let host = if name.is_empty() {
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
        let url = format!("{origin}/{}", environment.replace(path).trim_start_matches('/'));
        let mut request = client.request(method, url).body(environment.replace(body));
        for (name, values) in header {
            request = values
                .iter()
                .fold(request, |request, value| request.header(name, environment.replace(value)));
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
        let output =
            String::from_utf8_lossy(&output).replace(|c: char| c.is_control() && c != '\n', " ");
        Ok(CheckResult { status, answer: format!("HTTP {code}"), output, http_status: Some(code) })
    }
}

/// It follows redirects only within the service, since nobody named any other place.
fn client() -> ClientBuilder {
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
async fn connect(target: SocketAddr, inner: Option<SocketAddr>) -> Result<CheckResult, String> {
    TcpStream::connect(target)
        .await
        .map_err(|error| format!("{} at {target}", root_cause(&error)))?;
    if let Some(inner) = inner
        && let Ok(Err(error)) = tokio::time::timeout(INNER_LIMIT, TcpStream::connect(inner)).await
        && error.kind() == io::ErrorKind::ConnectionRefused
    {
        return Err(format!("connection refused at port {} of the container", inner.port()));
    }
    Ok(plain(CheckStatus::Passing, "connected".into()))
}

fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    let root = std::iter::successors(Some(error), |it| it.source()).last().unwrap_or(error);
    match root.downcast_ref::<io::Error>().filter(|it| it.raw_os_error().is_some()) {
        Some(error) => error.kind().to_string(),
        None => root.to_string(),
    }
}
