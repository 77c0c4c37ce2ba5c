//! The web dashboard. `read` keeps what the pages need up to date, `pages` draws it, and `routes` serves
//! them. It judges nothing itself: every state and every reason comes from `gitops`.

mod access;
mod actions;
mod feed;
mod pages;
mod read;
mod routes;
mod site;

use std::net::SocketAddr;
use std::sync::Arc;

pub use read::plans::PlanSource;

use crate::api::client::Client;
use crate::gitops::status::Selection;
use crate::gitops::watch::server::{self, Replies};
use access::Access;
use actions::Actions;
use site::Site;

pub struct Settings {
    pub client: Client,
    /// The target as messages name it.
    pub target: String,
    pub selection: Selection,
    pub plan_source: PlanSource,
    pub listen: SocketAddr,
    /// The names, besides its addresses and `localhost`, under which a browser may reach it.
    pub hosts: Vec<String>,
    /// Without one, a random key is made.
    pub key: Option<String>,
    pub allows_actions: bool,
    /// What to do if the target does not answer.
    pub remedy: Option<&'static str>,
    pub warn: fn(&str),
}

pub struct Dashboard {
    /// It has the key in it, unless that was given.
    pub url: String,
    site: Arc<Site>,
}

impl Dashboard {
    /// Serves in the background.
    pub async fn start(settings: Settings) -> std::io::Result<Self> {
        let Settings {
            client,
            target,
            selection,
            plan_source,
            listen,
            hosts,
            key,
            allows_actions,
            remedy,
            warn,
        } = settings;
        let listener = tokio::net::TcpListener::bind(listen).await?;
        let access = Access::new(listener.local_addr()?, hosts, key);
        let actions = allows_actions.then(|| Actions::new(warn));
        let site = Arc::new(Site::start(client, target, remedy, selection, plan_source, actions));
        // Only the source knows all of its secrets.
        site.plans_ahead();
        let url = access.url();
        server::serve(listener, routes::all(site.clone(), access), Replies::Endless);
        Ok(Self { url, site })
    }

    /// An action that is still waiting for its outcome is stored as an event first.
    pub async fn stop(self) {
        self.site.workers.stop().await;
    }
}
