//! The tasks and ports that Nomad adds to a group for Consul Connect. A job may refer to them
//! although it does not declare them.

use crate::model::TaskGroup;

/// Whether Nomad itself may add a task or port of this name to the group.
pub fn has_name(group: &TaskGroup, name: &str) -> bool {
    let mut connects = group.services.iter().filter_map(|service| service.connect.as_ref());
    connects.any(|it| {
        name.starts_with("connect-")
            || it.sidecar_task.as_ref().is_some_and(|task| task.name == name)
    })
}

/// Whether Nomad adds a proxy task to the group, so that it needs no task of its own.
pub fn has_task(group: &TaskGroup) -> bool {
    let mut connects = group.services.iter().filter_map(|service| service.connect.as_ref());
    connects.any(|it| it.gateway.is_some() || it.sidecar_service.is_some())
}
