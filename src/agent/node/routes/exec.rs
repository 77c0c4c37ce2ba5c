//! `GET /v1/client/allocation/:id/exec`: runs a command in a task's environment, over Nomad's
//! WebSocket protocol.

use std::sync::Arc;
use std::time::Duration;

use axum::Extension;
use axum::extract::ws::{CloseFrame, Message, WebSocket, close_code};
use axum::extract::{Path, Query, State, WebSocketUpgrade};
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::{SinkExt, StreamExt};
use serde::Deserialize;
use tokio::sync::mpsc;

use super::state::{RouteResult, RouteState};
use crate::agent::node::driver::{ExecInput, ExecSession};
use crate::agent::node::run_handle::RunHandle;
use crate::agent::node::supervise::Stream;
use crate::api::{ExecData, ExecFrame, ExecResult, Revocation};
use crate::model::AllocId;

/// The longest reason that fits in a close frame.
const MAX_REASON_BYTES: usize = 123;
/// How long to wait for the client to close. Closing with input unread would reset the connection,
/// and could lose the exit code.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Deserialize)]
pub struct ExecParams {
    task: String,
    /// The command and its arguments, as a JSON list.
    command: String,
    #[serde(default)]
    tty: bool,
}

pub async fn open(
    State(state): State<Arc<RouteState>>,
    Path(id): Path<AllocId>,
    Query(params): Query<ExecParams>,
    revoked: Option<Extension<Revocation>>,
    upgrade: WebSocketUpgrade,
) -> RouteResult<Response> {
    let bad_request = |message: String| (StatusCode::BAD_REQUEST, message);
    let found = state.find_alloc(&id).await?;
    found.require_task(&params.task)?;
    let argv =
        serde_json::from_str(&params.command).ok().filter(|argv: &Vec<String>| !argv.is_empty());
    let argv = argv.ok_or_else(|| bad_request("`command` must be a JSON list of text".into()))?;
    let handle = found.tracked.observed.borrow().running.get(&params.task).cloned();
    let handle =
        handle.ok_or_else(|| bad_request(format!("task \"{}\" is not running", params.task)))?;
    Ok(upgrade.on_upgrade(async move |socket| {
        tokio::select! {
        () = state.context.stopping.cancelled() => {}
        () = revoked.map_or_else(Revocation::never, |it| it.0).wait() => {}
        () = serve(socket, handle, argv, params.tty) => {}
        }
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

async fn serve(socket: WebSocket, handle: RunHandle, argv: Vec<String>, terminal: bool) {
    let (mut outgoing, mut incoming) = socket.split();
    let (to_command, input) = mpsc::channel(8);
    let (output, mut from_command) = mpsc::channel(8);
    let read_input = async {
        while let Some(Ok(message)) = incoming.next().await {
            for input in inputs(serde_json::from_slice(&message.into_data()).unwrap_or_default()) {
                let _ = to_command.send(input).await;
            }
        }
    };
    let run_and_reply = async {
        let command =
            handle.driver.exec(&handle.run, ExecSession { argv, terminal, input, output });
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
                reason: why[..why.floor_char_boundary(MAX_REASON_BYTES)].into(),
            },
        };
        outgoing.send(Message::Close(Some(close))).await?;
        tokio::time::sleep(CLOSE_TIMEOUT).await;
        Ok::<_, axum::Error>(())
    };
    tokio::select! { () = read_input => {}, _ = run_and_reply => {} }
}
