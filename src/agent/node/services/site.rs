//! Where a service and its checks are to be found, under each `address_mode`.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::agent::node::driver::Endpoint;
use crate::agent::node::environment::Environment;
use crate::agent::node::launch::Launcher;
use crate::api::Assigned;
use crate::model::{Node, Service, ServiceCheck, Task};

/// An allocation as one of its tasks sees it, or as the group does.
pub struct Site {
    pub environment: Environment,

    node: Arc<Node>,
    /// The addresses of their own that the tasks have, this task's first.
    endpoints: Vec<Endpoint>,
    /// The task is on an engine's network that somebody made for it, and is reached there.
    has_named_network: bool,
    may_have_endpoint: bool,
}

pub struct Target {
    pub host: String,
    pub port: u16,
    /// Where that port is forwarded to.
    pub inner: Option<SocketAddr>,
}

impl Target {
    pub fn authority(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

impl Site {
    pub fn of(launcher: &Launcher, assigned: &Assigned, task: &str) -> Option<Self> {
        let (context, alloc) = (&launcher.context, &assigned.alloc);
        let group = assigned.job.group(&alloc.task_group)?;
        let bare = Task { driver: group.tasks.first()?.driver.clone(), ..Task::default() };
        let task = group.task(task).unwrap_or(&bare);
        let (driver, node) = (context.drivers.get(&task.driver)?, context.fingerprint.node());
        let folder = context.store.folder_of(&alloc.id);

        let view = launcher.tracked.view.borrow();
        let mut running: Vec<_> = view.running.iter().collect();
        running.sort_by_key(|(name, _)| **name != task.name);
        let own = running.into_iter().filter_map(|(_, it)| it.run.endpoint.get().cloned());
        let network = task.config.get("network_mode").and_then(|it| it.as_str()).unwrap_or("");
        let is_contained = context.drivers.engine(&task.driver).is_some() && network != "host";
        Some(Self {
            environment: Environment::of(assigned, task, node.clone(), &folder, &*driver),
            endpoints: launcher.group_endpoint.lock().clone().into_iter().chain(own).collect(),
            has_named_network: !["", "bridge", "default", "host", "none"].contains(&network)
                && !network.contains(':')
                && task.driver == "docker",
            may_have_endpoint: launcher.bridge.is_some() || is_contained,
            node,
        })
    }

    pub fn of_service(&self, service: &Service) -> Result<Target, String> {
        let mode = match service.address_mode.as_str() {
            "auto" if self.has_named_network && service.address.is_empty() => "driver",
            mode => mode,
        };
        self.target(&service.port_label, mode, &service.address)
    }

    /// `address` is its service's.
    pub fn of_check(&self, check: &ServiceCheck, address: &str) -> Result<Target, String> {
        let address = if check.address_mode == "host" { "" } else { address };
        self.target(&check.port_label, &check.address_mode, address)
    }

    fn target(&self, label: &str, mode: &str, address: &str) -> Result<Target, String> {
        let label = self.environment.replace(label);
        let port = self.environment.ports.iter().find(|it| it.label == label);
        let on_host =
            port.map(|it| it.value).or(label.parse().ok()).or(label.is_empty().then_some(0));
        let on_host = on_host.ok_or_else(|| format!("the group has no port `{label}`"))?;
        let forwarded = |it: &Endpoint| Some(SocketAddr::new(it.address, *it.ports.get(&on_host)?));
        let inner = self.endpoints.iter().find_map(forwarded);
        if matches!(mode, "driver" | "alloc") && self.may_have_endpoint {
            let first = self.endpoints.first().ok_or("the task has no address of its own yet")?;
            let inside = port.and_then(|it| u16::try_from(it.to).ok()).filter(|&to| to > 0);
            let own = inner.unwrap_or(SocketAddr::new(first.address, inside.unwrap_or(on_host)));
            return Ok(Target { host: own.ip().to_string(), port: own.port(), inner: None });
        }
        let host = match port {
            _ if !address.is_empty() => self.environment.replace(address),
            Some(port) => port.host_ip.clone(),
            None => self.node.capacity.networks.get("default").cloned().unwrap_or_default(),
        };
        Ok(Target { host, port: on_host, inner })
    }
}
