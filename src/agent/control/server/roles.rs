//! The lowest role that each route needs. A route that is not listed here needs `admin`.

use axum::http::{Method, Uri};

use crate::api::Role;

/// The prefix of the variables that hold the reconciler's records, which contain no secrets.
const RECORDS: &str = "trueup/";

/// The routes that `plan` may GET. Each list gives what follows `/v1/`, with `*` for a parameter.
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
    "trueup/latest-job-deletion",
    "trueup/stands-in-for-consul",
];
/// These routes are called with PUT or POST but change nothing, so `plan` may call them.
const PLAN_QUERIES: &[&str] = &["job/*/plan", "jobs/parse", "trueup/plan", "validate/job"];
/// The further routes that `read` may GET.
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
/// The further routes that `read` may call with PUT or POST.
const READ_QUERIES: &[&str] = &["search"];
/// The routes that `deploy` may call with any method.
const DEPLOY_ROUTES: &[&str] = &[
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

/// `route` is the pattern that the router matched, so an unusual spelling of the path cannot lead
/// to a different role.
pub fn required(method: &Method, route: &str, uri: &Uri) -> Role {
    let parts = route.trim_start_matches("/v1/").split('/');
    let route = parts
        .map(|part| if part.starts_with('{') { "*" } else { part })
        .collect::<Vec<_>>()
        .join("/");
    let is = |routes: &[&str]| routes.contains(&&*route);
    let (is_get, is_put_or_post) =
        (method == Method::GET, method == Method::PUT || method == Method::POST);
    let values_of = |name: &'static str| {
        let pairs = url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
        pairs.filter(move |(key, _)| key == name).map(|(_, value)| value)
    };
    let reads_records = match &*route {
        "var/*" => uri.path().trim_start_matches("/v1/var/").starts_with(RECORDS),
        "vars" => values_of("prefix").map(|it| it.starts_with(RECORDS)).min() == Some(true),
        _ => false,
    };
    // `plan` may not filter, because a filter would reveal whether a hidden field has a guessed
    // value.
    let filters = values_of("filter").any(|filter| !filter.is_empty());
    let lists_names = route == "vars" && values_of("items").all(|items| items == "false");
    if !filters
        && ((is_get && (is(PLAN_READS) || reads_records)) || (is_put_or_post && is(PLAN_QUERIES)))
    {
        Role::Plan
    } else if (is_get && (is(PLAN_READS) || is(READS) || lists_names))
        || (is_put_or_post && is(READ_QUERIES))
    {
        Role::Read
    } else if is(DEPLOY_ROUTES) {
        Role::Deploy
    } else {
        Role::Admin
    }
}
