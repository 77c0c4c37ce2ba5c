//! The routes for a running task: its resource usage, and running a command in it.

use futures_util::{Sink, SinkExt, Stream, StreamExt};
use reqwest::Method;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Error;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::errors::{ClientError, ClientResult};
use super::transport::Client;
use crate::api::{AllocUsage, ExecFrame};
use crate::model::{AllocatedResources, Allocation};

impl Client {
    pub async fn usage(&self, alloc: &Allocation) -> ClientResult<AllocUsage> {
        let route = format!("client/allocation/{}/stats", alloc.id);
        self.call(self.request(Method::GET, &route, &alloc.namespace)).await
    }

    /// The allocation's resources. Nomad leaves them out of listings, so they may have to be
    /// fetched.
    pub async fn resources(&self, alloc: &Allocation) -> ClientResult<AllocatedResources> {
        if !alloc.allocated_resources.tasks.is_empty() {
            return Ok(alloc.allocated_resources.clone());
        }
        let route = format!("allocation/{}", alloc.id);
        let whole: Allocation =
            self.call(self.request(Method::GET, &route, &alloc.namespace)).await?;
        Ok(whole.allocated_resources)
    }

    /// Starts the command, and returns the sending and receiving halves of the WebSocket to it.
    pub async fn exec(
        &self,
        alloc: &Allocation,
        task: &str,
        argv: &[String],
        terminal: bool,
    ) -> ClientResult<(
        impl Sink<ExecFrame> + Unpin,
        impl Stream<Item = ClientResult<ExecFrame>> + Unpin,
    )> {
        let route = format!("client/allocation/{}/exec", alloc.id);
        let command = serde_json::Value::from(argv).to_string();
        let request = self
            .request(Method::GET, &route, &alloc.namespace)
            .query(&[("task", task), ("command", &command), ("tty", &terminal.to_string())])
            .header("Connection", "Upgrade")
            .header("Upgrade", "websocket")
            .header("Sec-WebSocket-Version", "13")
            .header("Sec-WebSocket-Key", generate_key());
        let target = self.0.name.clone();
        let connection_lost =
            move |cause: String| ClientError::Unreachable { target: target.clone(), cause };
        let response = tokio::time::timeout(self.request_timeout(), self.send(request));
        let response = self.report_if_slow(response).await;
        let response =
            response.map_err(|_| connection_lost("it did not answer in time".into()))??;
        let upgraded = response.upgrade().await.map_err(|error| self.unreachable(&error))?;
        let (outgoing, incoming) =
            WebSocketStream::from_raw_socket(upgraded, Role::Client, None).await.split();
        let outgoing = outgoing.with(|frame: ExecFrame| {
            let text = serde_json::to_string(&frame).unwrap_or_default();
            std::future::ready(Ok::<_, Error>(Message::text(text)))
        });
        let incoming = incoming.map(move |message| match message {
            Ok(Message::Close(Some(close))) if !close.reason.is_empty() => {
                Err(ClientError::Rejected(close.reason.to_string()))
            }
            Ok(message) => Ok(serde_json::from_slice(&message.into_data()).unwrap_or_default()),
            Err(error) => Err(connection_lost(error.to_string())),
        });
        Ok((outgoing, incoming))
    }
}
