//! A fake of the comment, status and pull request routes of GitHub and GitLab, written from their API
//! documentation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

pub const TOKEN: &str = "token-of-the-tests";
const OWN_ID: u64 = 41;

#[derive(Clone, Copy, PartialEq)]
pub enum ForgeKind {
    GitHub,
    GitLab,
}

/// An error reply to the next write.
pub struct Fault {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub message: &'static str,
    pub is_carried_out: bool,
}

pub struct Repository {
    kind: ForgeKind,
    pub comments: Vec<Value>,
    pub statuses: Vec<Value>,
    pub pulls: Vec<Value>,
    pub faults: VecDeque<Fault>,
}

pub struct FakeForge {
    pub url: String,
    repository: Arc<Mutex<Repository>>,
    _runtime: tokio::runtime::Runtime,
}

impl FakeForge {
    pub fn start(kind: ForgeKind) -> Self {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let repository = Repository {
            kind,
            comments: Vec::new(),
            statuses: Vec::new(),
            pulls: Vec::new(),
            faults: VecDeque::new(),
        };
        let repository = Arc::new(Mutex::new(repository));
        let routes = axum::Router::new().fallback(respond).with_state(repository.clone());
        runtime.spawn(async { axum::serve(listener, routes).await });
        Self { url, repository, _runtime: runtime }
    }

    pub fn repository(&self) -> MutexGuard<'_, Repository> {
        self.repository.lock()
    }
}

fn refusal(status: u16, message: &str) -> Response {
    (StatusCode::from_u16(status).unwrap(), axum::Json(json!({"message": message}))).into_response()
}

async fn respond(
    State(repository): State<Arc<Mutex<Repository>>>,
    Query(query): Query<BTreeMap<String, String>>,
    (method, uri, headers): (Method, Uri, HeaderMap),
    body: String,
) -> Response {
    let mut repository = repository.lock();
    let has = |name, value: &str| headers.get(name).is_some_and(|it| it == value);
    let is_known = match repository.kind {
        ForgeKind::GitHub => {
            has("authorization", &format!("Bearer {TOKEN}")) && headers.contains_key("user-agent")
        }
        ForgeKind::GitLab => has("private-token", TOKEN),
    };
    if !is_known {
        return refusal(401, "Bad credentials");
    }
    let body = serde_json::from_str(&body).unwrap_or_default();
    let fault = if method == Method::GET { None } else { repository.faults.pop_front() };
    let mut carry_out = || repository.route(method.as_str(), uri.path(), &query, &body);
    let Some(fault) = fault else { return carry_out() };
    if fault.is_carried_out {
        carry_out();
    }
    (axum::response::AppendHeaders(fault.headers), refusal(fault.status, fault.message))
        .into_response()
}

impl Repository {
    pub fn add_comment(&mut self, author: u64, body: &str) {
        let user = json!({"id": author, "type": if author == OWN_ID { "Bot" } else { "User" }});
        let field = if self.kind == ForgeKind::GitHub { "user" } else { "author" };
        self.comments.push(json!({"id": 1000 + self.comments.len(), "body": body, field: user}));
    }

    fn route(
        &mut self,
        method: &str,
        path: &str,
        query: &BTreeMap<String, String>,
        body: &Value,
    ) -> Response {
        let (user, root, list, one, edit, longest) = match self.kind {
            ForgeKind::GitHub => (
                "/user",
                "/repos/ops/jobs/",
                "issues/7/comments",
                "issues/comments/",
                "PATCH",
                65_536,
            ),
            ForgeKind::GitLab => (
                "/api/v4/user",
                "/api/v4/projects/12/",
                "merge_requests/7/notes",
                "merge_requests/7/notes/",
                "PUT",
                1_000_000,
            ),
        };
        let (route, text) = (
            path.strip_prefix(root).unwrap_or_default(),
            body["body"].as_str().unwrap_or_default(),
        );
        let pulls = if self.kind == ForgeKind::GitHub { "pulls" } else { "merge_requests" };
        if let Some(number) = route.strip_prefix(pulls).filter(|it| !it.contains("/notes")) {
            return self.pull_requests(
                method,
                edit,
                number.trim_start_matches('/').parse().ok(),
                query,
                body,
            );
        }
        let edited = route.strip_prefix(one).and_then(|id| {
            self.comments.iter().position(|it| it["id"].as_u64() == id.parse().ok())
        });
        match (method, edited) {
            ("GET", _) if path == user && self.kind == ForgeKind::GitLab => {
                return axum::Json(json!({"id": OWN_ID})).into_response();
            }
            ("GET", _) if path == user => {
                return refusal(403, "Resource not accessible by integration");
            }
            ("GET", _) if route == list => return self.page(query),
            _ if text.chars().count() > longest => return refusal(422, "Validation Failed"),
            ("POST", _) if route == list => self.add_comment(OWN_ID, text),
            // A token that may write can edit anybody's comment.
            (_, Some(nth)) if method == edit => self.comments[nth]["body"] = text.into(),
            ("POST", _) if route.starts_with("statuses/") => {
                return self.add_status(&route["statuses/".len()..], body);
            }
            _ => return refusal(404, "Not Found"),
        }
        axum::Json(json!({})).into_response()
    }

    /// `edit` is the method that changes one.
    fn pull_requests(
        &mut self,
        method: &str,
        edit: &str,
        number: Option<usize>,
        query: &BTreeMap<String, String>,
        body: &Value,
    ) -> Response {
        let (next, mut fields) = (self.pulls.len() + 1, body.clone());
        let side = |branch: &Value| json!({"ref": branch, "repo": {"id": 12}});
        match (method, number) {
            ("GET", None) => {
                let matches = |it: &&Value| {
                    let head = format!("ops:{}", it["head"]["ref"].as_str().unwrap_or_default());
                    ["state", "source_branch"]
                        .iter()
                        .all(|name| query.get(*name).is_none_or(|wanted| it[name] == **wanted))
                        && query.get("head").is_none_or(|wanted| *wanted == head)
                };
                return axum::Json(Vec::from_iter(self.pulls.iter().filter(matches)))
                    .into_response();
            }
            ("POST", None) => {
                fields = match self.kind {
                    ForgeKind::GitHub => {
                        json!({"number": next, "state": "open", "html_url": format!("pull/{next}"), "head": side(&body["head"]), "base": side(&body["base"]), "body": body["body"]})
                    }
                    ForgeKind::GitLab => {
                        json!({"iid": next, "state": "opened", "web_url": format!("merge/{next}"), "source_branch": body["source_branch"], "description": body["description"]})
                    }
                };
                fields["title"] = body["title"].clone();
                self.pulls.push(fields.clone());
            }
            (_, Some(number)) if method == edit => {
                if self.kind == ForgeKind::GitLab && body["state_event"] == "close" {
                    fields["state"] = "closed".into();
                }
                self.pulls[number - 1]
                    .as_object_mut()
                    .unwrap()
                    .extend(fields.as_object().unwrap().clone());
            }
            _ => return refusal(404, "Not Found"),
        }
        axum::Json(fields).into_response()
    }

    fn page(&self, query: &BTreeMap<String, String>) -> Response {
        let number = |name: &str| query.get(name).map(|it| it.parse::<usize>().unwrap());
        let (size, page) =
            (number("per_page").map_or(20, |it| it.min(100)), number("page").unwrap_or(1));
        let mut comments = self.comments.clone();
        if self.kind == ForgeKind::GitLab {
            comments.reverse();
        }
        // The link names another address than this server's, as it would behind a proxy.
        let link = |page, rel| {
            format!("<http://127.0.0.1:1/comments?per_page={size}&page={page}>; rel=\"{rel}\"")
        };
        let next = (comments.len() > size * page).then(|| match self.kind {
            ForgeKind::GitHub => {
                [("link", format!("{}, {}", link(1, "first"), link(page + 1, "next")))]
            }
            ForgeKind::GitLab => [("x-next-page", (page + 1).to_string())],
        });
        (next, axum::Json(comments.chunks(size).nth(page - 1).unwrap_or_default())).into_response()
    }

    fn add_status(&mut self, commit: &str, body: &Value) -> Response {
        let (states, longest) = match self.kind {
            ForgeKind::GitHub => (&["error", "failure", "pending", "success"][..], 140),
            ForgeKind::GitLab => {
                (&["pending", "running", "success", "failed", "canceled", "skipped"][..], 255)
            }
        };
        if !states.iter().any(|it| body["state"] == *it)
            || body["description"].to_string().len() > longest
        {
            return refusal(422, "Validation Failed");
        }
        self.statuses.push(body.clone());
        self.statuses.last_mut().unwrap()["sha"] = commit.into();
        (StatusCode::CREATED, axum::Json(body)).into_response()
    }
}
