//! `GET /v1/client/allocation/:id/exec`: a command beside a task, over Nomad's WebSocket protocol.

use std::sync::Arc;
use std::time::Duration;

use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::extract::{Path, Query, State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::{Api, Reply};
use crate::agent::node::driver::{ExecInput, ExecSession};
use crate::agent::node::running::Running;
use crate::agent::node::supervise::Stream;
use crate::api::{ExecData, ExecFrame, ExecResult};
use crate::model::AllocId;

/// What a close frame has room for.
const REASON_BYTES: usize = 123;
/// Closing with input unread would reset the connection, and could lose the exit code.
const GOODBYE_LIMIT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct Request {
    task: String,
    /// A JSON list.
    command: String,
    #[serde(default)]
    tty: bool,
}

pub async fn open(
    State(api): State<Arc<Api>>,
    Path(id): Path<AllocId>,
    Query(request): Query<Request>,
    upgrade: WebSocketUpgrade,
) -> Reply<Response> {
    let refusal = |message: String| (StatusCode::BAD_REQUEST, message);
    let found = api.find(&id).await?;
    found.require_task(&request.task)?;
    let argv =
        serde_json::from_str(&request.command).ok().filter(|argv: &Vec<String>| !argv.is_empty());
    let argv = argv.ok_or_else(|| refusal("`command` must be a JSON list of text".into()))?;
    let running = found.tracked.view.borrow().running.get(&request.task).cloned();
    let running =
        running.ok_or_else(|| refusal(format!("task \"{}\" is not running", request.task)))?;
    Ok(upgrade.on_upgrade(async move |socket| {
        api.context.stopping.run_until_cancelled(serve(socket, running, argv, request.tty)).await;
    }))
}

fn message(frame: &ExecFrame) -> Message {
    Message::text(serde_json::to_string(frame).unwrap_or_default())
}

fn inputs(frame: ExecFrame) -> impl Iterator<Item = ExecInput> {
    let stdin = frame.stdin.unwrap_or_default();
    let resize =
        frame.tty_size.map(|size| ExecInput::Resize { rows: size.height, columns: size.width });
    let data = stdin
        .bytes()
        .ok()
        .filter(|bytes| !bytes.is_empty())
        .map(|bytes| ExecInput::Data(bytes.into()));
    [resize, data, stdin.close.then_some(ExecInput::End)].into_iter().flatten()
}

async fn serve(socket: WebSocket, running: Running, argv: Vec<String>, terminal: bool) {
    let (mut outgoing, mut incoming) = socket.split();
    let (to_command, input) = mpsc::channel(8);
    let (output, mut from_command) = mpsc::channel(8);
    let listen = async {
        while let Some(Ok(message)) = incoming.next().await {
            for input in inputs(serde_json::from_slice(&message.into_data()).unwrap_or_default()) {
                let _ = to_command.send(input).await;
            }
        }
    };
    let answer = async {
        let command =
            running.driver.exec(&running.run, ExecSession { argv, terminal, input, output });
        let forward = async {
            while let Some((stream, bytes)) = from_command.recv().await {
                let data = Some(ExecData::of(&bytes));
                let (stdout, stderr) =
                    if stream == Stream::Stdout { (data, None) } else { (None, data) };
                outgoing
                    .send(message(&ExecFrame { stdout, stderr, ..ExecFrame::default() }))
                    .await?;
            }
            Ok::<_, axum::Error>(())
        };
        let close = match tokio::try_join!(async { Ok(command.await) }, forward)?.0 {
            Ok(exit_code) => {
                let result = Some(ExecResult { exit_code });
                outgoing
                    .send(message(&ExecFrame { exited: true, result, ..ExecFrame::default() }))
                    .await?;
                CloseFrame { code: close_code::NORMAL, reason: "".into() }
            }
            Err(why) => CloseFrame {
                code: close_code::ERROR,
                reason: why[..why.floor_char_boundary(REASON_BYTES)].into(),
            },
        };
        outgoing.send(Message::Close(Some(close))).await?;
        tokio::time::sleep(GOODBYE_LIMIT).await;
        Ok::<_, axum::Error>(())
    };
    tokio::select! { () = listen => {}, _ = answer => {} }
}
