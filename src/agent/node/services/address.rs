//! Works out the address of a service and of its checks, for each `address_mode`.

use std::net::SocketAddr;
use std::sync::Arc;

use crate::agent::node::driver::Endpoint;
use crate::agent::node::environment::Environment;
use crate::agent::node::launch::Launcher;
use crate::api::AssignedAlloc;
use crate::model::{Node, Service, ServiceCheck, Task};

/// Resolves addresses from the point of view of one task, or of the group as a whole.
pub struct AddressResolver {
    pub environment: Environment,
    node: Arc<Node>,
    /// The group's own network address if it has one, followed by those of its containers, with
    /// this task's first.
    endpoints: Vec<Endpoint>,
    /// The task is on a user-defined Docker network, and is reached at its address there.
    has_named_network: bool,
    may_have_endpoint: bool,
}

pub struct ServiceAddress {
    pub host: String,
    pub port: u16,
    /// The address inside a container that the port is forwarded to.
    pub forwarded_to: Option<SocketAddr>,
}

impl ServiceAddress {
    pub fn authority(&self) -> String {
        match self.host.contains(':') {
            true => format!("[{}]:{}", self.host, self.port),
            false => format!("{}:{}", self.host, self.port),
        }
    }
}

impl AddressResolver {
    pub fn new(launcher: &Launcher, assigned: &AssignedAlloc, task: &str) -> Option<Self> {
        let (context, alloc) = (&launcher.context, &assigned.alloc);
        let group = assigned.job.group(&alloc.task_group)?;
        let placeholder = Task { driver: group.tasks.first()?.driver.clone(), ..Task::default() };
        let task = group.task(task).unwrap_or(&placeholder);
        let (driver, node) = (context.drivers.get(&task.driver)?, context.fingerprint.node());
        let folder = context.store.alloc_folder(&alloc.id);

        let observed = launcher.tracked.observed.borrow();
        let mut running: Vec<_> = observed.running.iter().collect();
        running.sort_by_key(|(name, _)| **name != task.name);
        let task_endpoints =
            running.into_iter().filter_map(|(_, it)| it.run.endpoint.get().cloned());
        let network = task.config.get("network_mode").and_then(|it| it.as_str()).unwrap_or("");
        let is_in_container = context.drivers.engine(&task.driver).is_some() && network != "host";
        let mut environment = Environment::new(assigned, task, node.clone(), &folder, &*driver);
        let from_templates =
            observed.running.get(&task.name).and_then(|it| it.run.template_variables.get());
        environment.variables.extend(from_templates.cloned().unwrap_or_default());
        Some(Self {
            environment,
            endpoints: launcher
                .group_endpoint
                .lock()
                .clone()
                .into_iter()
                .chain(task_endpoints)
                .collect(),
            has_named_network: !["", "bridge", "default", "host", "none"].contains(&network)
                && !network.contains(':')
                && task.driver == "docker",
            may_have_endpoint: launcher.bridge.is_some() || is_in_container,
            node,
        })
    }

    pub fn service_address(&self, service: &Service) -> Result<ServiceAddress, String> {
        let mode = match service.address_mode.as_str() {
            "auto" if self.has_named_network && service.address.is_empty() => "driver",
            mode => mode,
        };
        self.resolve(&service.port_label, mode, &service.address)
    }

    /// `address` is the `address` setting of the check's service.
    pub fn check_address(
        &self,
        check: &ServiceCheck,
        address: &str,
    ) -> Result<ServiceAddress, String> {
        let address = if check.address_mode == "host" { "" } else { address };
        self.resolve(&check.port_label, &check.address_mode, address)
    }

    fn resolve(&self, label: &str, mode: &str, address: &str) -> Result<ServiceAddress, String> {
        let label = self.environment.interpolate(label);
        let port = self.environment.ports.iter().find(|it| it.label == label);
        let on_host =
            port.map(|it| it.value).or(label.parse().ok()).or(label.is_empty().then_some(0));
        let on_host = on_host.ok_or_else(|| format!("the group has no port `{label}`"))?;
        let forwarded = |it: &Endpoint| Some(SocketAddr::new(it.address, *it.ports.get(&on_host)?));
        let forwarded_to = self.endpoints.iter().find_map(forwarded);
        if matches!(mode, "driver" | "alloc") && self.may_have_endpoint {
            let first = self.endpoints.first().ok_or("the task has no address of its own yet")?;
            let inside = port.and_then(|it| u16::try_from(it.to).ok()).filter(|&to| to > 0);
            let address =
                forwarded_to.unwrap_or(SocketAddr::new(first.address, inside.unwrap_or(on_host)));
            return Ok(ServiceAddress {
                host: address.ip().to_string(),
                port: address.port(),
                forwarded_to: None,
            });
        }
        let host = match port {
            _ if !address.is_empty() => self.environment.interpolate(address),
            Some(port) => port.host_ip.clone(),
            None => self.node.capacity.networks.get("default").cloned().unwrap_or_default(),
        };
        Ok(ServiceAddress { host, port: on_host, forwarded_to })
    }
}
