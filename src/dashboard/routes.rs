//! Maps addresses to pages. Each page's address also serves its later states, as server-sent events.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{Html, IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Form, Router, middleware};
use futures_util::stream::{self, Stream};
use tokio::time::{sleep, timeout};

use super::access::{self, Access};
use super::actions::Request;
use super::pages::{self, Draw, Page, Params};
use super::site::Site;

/// How long a request waits for a first read. After that the page says what it is waiting for.
const FIRST_READ_TIMEOUT: Duration = Duration::from_secs(2);
/// Ages and countdowns move even when the cluster does not.
const REDRAW_EVERY: Duration = Duration::from_secs(1);
const MIN_REDRAW_DELAY: Duration = Duration::from_millis(50);
const MAX_FORM_BYTES: usize = 16 << 10;

pub fn all(site: Arc<Site>, access: Access) -> Router {
    let asset =
        |kind, text: &'static str| get(async move || ([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", page(pages::overview))
        .route("/job", page(pages::job))
        .route("/logs", page(pages::logs))
        .route("/order", page(pages::order))
        .route("/events", page(pages::events))
        .route("/nodes", page(pages::nodes))
        .route("/confirm", page(pages::confirm))
        .route("/act", post(act))
        .route("/style.css", asset("text/css; charset=utf-8", include_str!("assets/style.css")))
        .route("/live.js", asset("text/javascript; charset=utf-8", include_str!("assets/live.js")))
        .route("/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .fallback(page(pages::not_found))
        .layer(DefaultBodyLimit::max(MAX_FORM_BYTES))
        .layer(middleware::from_fn_with_state(Arc::new(access), access::guard))
        .with_state(site)
}

fn page(draw: Draw) -> MethodRouter<Arc<Site>> {
    get(
        async move |State(site): State<Arc<Site>>,
                    Query(params): Query<Params>,
                    headers: HeaderMap| {
            if headers.get(header::ACCEPT).is_some_and(|it| it == "text/event-stream") {
                return Sse::new(updates(site, params, draw))
                    .keep_alive(KeepAlive::new())
                    .into_response();
            }
            let mut news = site.workers.news.subscribe();
            let mut page = draw(&site, &params);
            let _ = timeout(FIRST_READ_TIMEOUT, async {
                while page.is_loading && news.changed().await.is_ok() {
                    page = draw(&site, &params);
                }
            })
            .await;
            respond(&site, &page)
        },
    )
}

fn respond(site: &Site, page: &Page) -> Response {
    (page.status, Html(page.document(site))).into_response()
}

/// Sends the page whenever it differs from what was sent last.
fn updates(
    site: Arc<Site>,
    params: Params,
    draw: Draw,
) -> impl Stream<Item = Result<Event, Infallible>> {
    let news = site.workers.news.subscribe();
    stream::unfold(
        (site, params, news, String::new()),
        move |(site, params, mut news, sent)| async move {
            while !site.workers.stopping.is_cancelled() {
                if !sent.is_empty() {
                    sleep(MIN_REDRAW_DELAY).await;
                    let _ = timeout(REDRAW_EVERY, news.changed()).await;
                }
                let html = draw(&site, &params).document(&site);
                if html != sent {
                    return Some((Ok(Event::default().data(&html)), (site, params, news, html)));
                }
            }
            None
        },
    )
}

async fn act(State(site): State<Arc<Site>>, Form(form): Form<Params>) -> Response {
    let cluster = site.cluster();
    let job = cluster.value.as_ref().and_then(|it| it.find(&form.namespace, &form.id));
    let refuse = |status, why: &str| respond(&site, &pages::refusal(&form, status, why));
    let (Some(actions), Some(job), Some((action, seen))) =
        (&site.actions, job, form.action.zip(form.seen))
    else {
        return match site.actions {
            None => refuse(StatusCode::FORBIDDEN, pages::ONLY_READS),
            Some(_) => refuse(StatusCode::NOT_FOUND, "There is no such job or action."),
        };
    };
    let request = Request {
        action,
        job: job.key(),
        version: form.version,
        seen,
        once: form.once.clone(),
        label: job.subject.label.clone(),
    };
    match actions.start(request, &site.target.client, &site.workers) {
        Ok(()) => Redirect::to(&Params::of_job(job).at("/job")).into_response(),
        Err(why) => refuse(StatusCode::CONFLICT, why),
    }
}
