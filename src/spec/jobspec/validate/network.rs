//! Rules for networks and ports, and for the names that refer to them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use regex::Regex;

use super::checker::{Checker, each, is_interpolated};
use crate::model::{Network, Port, Task, TaskGroup};
use crate::spec::jobspec::{SpecPath, did_you_mean};

pub fn check(c: &mut Checker, group: &TaskGroup, at: &SpecPath) {
    let rule = "a group has one `network`; Nomad uses only the first";
    c.as_warnings(|c| c.ensure(group.networks.len() <= 1, &at.nth("network", 1), rule));
    let (mut labels, mut numbers) = (BTreeSet::new(), BTreeMap::new());
    for (network, at) in each(&group.networks, at, "network") {
        settings(c, network, &at);
        for port in network.ports() {
            let at = &at.block("port", &port.label);
            c.ensure(
                labels.insert(&port.label),
                at,
                format_args!("the port label `{}` is used twice", port.label),
            );
            port_numbers(c, port, &mut numbers, at);
            c.require(
                !port.ignore_collision || network.mode() == "host",
                at,
                "ignore_collision",
                "needs host networking",
            );
        }
    }
    for task in &group.tasks {
        for port in task.ports() {
            let at = &at
                .block("task", &task.name)
                .attr("resources")
                .attr("network")
                .block("port", &port.label);
            c.ensure(
                !labels.contains(&port.label),
                at,
                format_args!("the port label `{}` is used twice", port.label),
            );
            port_numbers(c, port, &mut numbers, at);
        }
    }
}

fn settings(c: &mut Checker, network: &Network, at: &SpecPath) {
    if !network.mode().starts_with("cni/") {
        c.one_of(network.mode(), &["host", "bridge", "none", "cni/NAME"], at, "mode");
    }
    let hostname = &network.hostname;
    if !hostname.is_empty() {
        let is_name =
            hostname.trim_end_matches('.').split('.').all(|part| (1..=63).contains(&part.len()));
        c.require(is_name || is_interpolated(hostname), at, "hostname", "is not a valid DNS name");
        c.require(network.mode() != "host", at, "hostname", "cannot be set with host networking");
    }
    let mut args = network.cni.iter().flat_map(|cni| &cni.args);
    let is_plain = args.all(|(key, value)| !key.contains(';') && !value.contains(';'));
    c.require(is_plain, &at.attr("cni"), "args", "cannot contain `;`");
}

fn port_numbers<'a>(
    c: &mut Checker,
    port: &'a Port,
    taken: &mut BTreeMap<(&'a str, u16), &'a str>,
    at: &SpecPath,
) {
    c.require(port.value <= 65_535, at, "static", "must be at most 65535");
    c.as_warnings(|c| c.not_negative(Some(port.value), at, "static"));
    c.require((-1..=65_535).contains(&port.to), at, "to", "must be from 1 to 65535, or -1");
    if let Some(number) = port.static_port().filter(|_| !port.ignore_collision)
        && let Some(other) = taken.insert((port.host_network(), number), &port.label)
    {
        c.require(false, at, "static", format_args!("port {number} is already taken by `{other}`"));
    }
}

/// Returns the port labels that the task can refer to or, without a task, that the group can.
pub fn labels<'a>(group: &'a TaskGroup, task: Option<&'a Task>) -> Vec<&'a str> {
    let legacy = group.tasks.iter().filter(|it| task.is_none_or(|task| task.name == it.name));
    group.ports().chain(legacy.flat_map(Task::ports)).map(|port| port.label.as_str()).collect()
}

/// Warns of `${NOMAD_PORT_x}` and similar variables if no port is labelled `x`.
pub fn port_variables(c: &mut Checker, text: &str, group: &TaskGroup, at: impl Fn() -> SpecPath) {
    static NAME: LazyLock<Option<Regex>> = LazyLock::new(|| {
        Regex::new(r#"(?-u)(?:\$\{|env ")(NOMAD_(?:HOST_|ALLOC_)?(?:PORT|ADDR|IP)_([\w-]+))[}"]"#)
            .ok()
    });
    let Some(pattern) = text.contains("NOMAD_").then(|| NAME.as_ref()).flatten() else { return };
    let known = labels(group, None);
    let plain = |label: &str| label.replace(|c: char| !c.is_ascii_alphanumeric(), "_");
    for (_, [variable, label]) in pattern.captures_iter(text).take(1_000).map(|it| it.extract()) {
        // The legacy form puts a task's name before the label, and Connect adds ports of its own.
        let is_port = |known: &&str| {
            plain(label) == plain(known) || plain(label).ends_with(&plain(&format!("_{known}")))
        };
        let is_set = group.tasks.iter().any(|task| task.env.contains_key(variable));
        if !known.iter().any(is_port) && !label.starts_with("connect") && !is_set {
            let message =
                format_args!("`{variable}` will not be set: the group has no port `{label}`");
            c.as_warnings(|c| {
                c.report(at().text(variable), message, did_you_mean(label, known.iter().copied()))
            });
        }
    }
}
