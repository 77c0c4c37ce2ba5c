//! What each role may call and see. A route that is not listed needs `admin`, and `plan` sees only
//! the fields that `plan_views` lists.

mod plan_views;
mod view;

use axum::http::{Method, Uri};

use crate::api::Role;
use crate::model::Variable;
pub use plan_views::PlanView;

/// Who may make a request.
pub enum Access {
    /// Every role. `plan` gets this view of the reply.
    Everyone(&'static PlanView),
    /// This role and those above it.
    From(Role),
}

/// The further routes that `read` may GET. Each list gives what follows `/v1/`, with `*` for a
/// parameter.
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
    "trueup/events",
    "trueup/pulls",
    "trueup/volume-usage",
    "trueup/volumes",
    "volume/host/*",
];
/// The further routes that `read` may call with PUT or POST.
const READ_QUERIES: &[&str] = &["search", "trueup/job-views"];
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
    "job/*/evaluate",
    "job/*/periodic/force",
    "job/*/revert",
    "job/*/scale",
    "jobs",
    "system/gc",
    "var/*",
    "vars",
    "volume/host/create",
];

/// `route` is the pattern that the router matched, so an unusual spelling of the path cannot lead
/// to a different role.
pub fn access(method: &Method, route: &str, uri: &Uri) -> Access {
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
    let is_record = |path: &str| path.starts_with(Variable::RESERVED_PREFIX);
    let reads_records = match &*route {
        "var/*" => uri.path().strip_prefix("/v1/var/").is_some_and(is_record),
        "vars" => values_of("prefix").map(|it| is_record(&it)).min() == Some(true),
        _ => false,
    };
    // `plan` may not filter, because a filter would reveal whether a hidden field has a guessed
    // value.
    let filters = values_of("filter").any(|filter| !filter.is_empty());
    let lists_names = route == "vars" && values_of("items").all(|items| items == "false");
    let view_in = |views: &'static [(&str, PlanView)]| {
        views.iter().find(|(listed, _)| *listed == route).map(|(_, view)| view)
    };
    let plan_view = match () {
        () if is_get && reads_records => Some(&plan_views::RECORDS),
        () if is_get && lists_names => Some(&plan_views::VARIABLE_NAMES),
        () if is_get => view_in(plan_views::READS),
        () if is_put_or_post => view_in(plan_views::QUERIES),
        () => None,
    };
    let is_read = (is_get && is(READS)) || (is_put_or_post && is(READ_QUERIES));
    match plan_view {
        Some(view) if !filters => Access::Everyone(view),
        Some(_) => Access::From(Role::Read),
        None if is_read => Access::From(Role::Read),
        None if is(DEPLOY_ROUTES) => Access::From(Role::Deploy),
        None => Access::From(Role::Admin),
    }
}
