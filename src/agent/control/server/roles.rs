//! The least role that each route needs. A route that is not named here needs `admin`.

use axum::http::{Method, Uri};

use crate::api::Role;

/// The reconciler's records, which hold no secret.
const RECORDS: &str = "trueup/";

/// Routes after `/v1/`, with `*` for each parameter.
const PLAN_READS: &[&str] = &[
    "agent/health",
    "agent/self",
    "job/*",
    "job/*/deployment",
    "job/*/deployments",
    "job/*/evaluations",
    "job/*/summary",
    "jobs",
    "namespaces",
    "nodes",
    "regions",
    "status/leader",
    "trueup/agent",
    "trueup/stands-in-for-consul",
];
/// Sent with PUT or POST, and change nothing.
const PLAN_QUESTIONS: &[&str] = &["job/*/plan", "jobs/parse", "trueup/plan", "validate/job"];
const READS: &[&str] = &[
    "agent/members",
    "allocation/*",
    "allocations",
    "client/allocation/*/checks",
    "client/allocation/*/stats",
    "client/fs/logs/*",
    "client/stats",
    "deployment/*",
    "deployment/allocations/*",
    "deployments",
    "evaluation/*",
    "evaluation/*/allocations",
    "evaluations",
    "event/stream",
    "job/*/allocations",
    "job/*/scale",
    "job/*/versions",
    "metrics",
    "node/*",
    "node/*/allocations",
    "operator/raft/configuration",
    "service/*",
    "services",
    "status/peers",
    "trueup/cluster",
    "trueup/cluster/authority",
    "trueup/pulls",
];
const QUESTIONS: &[&str] = &["search"];
/// With any method.
const DEPLOYS: &[&str] = &[
    "allocation/*/stop",
    "client/allocation/*/exec",
    "client/allocation/*/restart",
    "client/allocation/*/signal",
    "client/fs/cat/*",
    "client/fs/ls/*",
    "client/fs/readat/*",
    "client/fs/stat/*",
    "deployment/fail/*",
    "deployment/promote/*",
    "job/*",
    "job/*/dispatch",
    "job/*/periodic/force",
    "job/*/revert",
    "job/*/scale",
    "jobs",
    "system/gc",
    "var/*",
    "vars",
];

/// `route` is the router's own pattern for the request, so no spelling of a path can differ from it.
pub fn needed(method: &Method, route: &str, uri: &Uri) -> Role {
    let parts = route.trim_start_matches("/v1/").split('/');
    let route = parts
        .map(|part| if part.starts_with('{') { "*" } else { part })
        .collect::<Vec<_>>()
        .join("/");
    let is = |routes: &[&str]| routes.contains(&&*route);
    let (reads, asks) = (method == Method::GET, method == Method::PUT || method == Method::POST);
    let values_of = |name: &'static str| {
        let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        pairs.filter(move |(key, _)| key == name).map(|(_, value)| value)
    };
    let reads_records = match &*route {
        "var/*" => uri.path().trim_start_matches("/v1/var/").starts_with(RECORDS),
        "vars" => values_of("prefix").map(|it| it.starts_with(RECORDS)).min() == Some(true),
        _ => false,
    };
    // A filter would tell whether a hidden field has a guessed value.
    let filters = values_of("filter").any(|filter| !filter.is_empty());
    let lists_names = route == "vars" && values_of("items").all(|items| items == "false");
    if !filters && ((reads && (is(PLAN_READS) || reads_records)) || (asks && is(PLAN_QUESTIONS))) {
        Role::Plan
    } else if (reads && (is(PLAN_READS) || is(READS) || lists_names)) || (asks && is(QUESTIONS)) {
        Role::Read
    } else if is(DEPLOYS) {
        Role::Deploy
    } else {
        Role::Admin
    }
}
