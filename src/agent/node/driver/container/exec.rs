//! Runs a command inside a running container.

use std::time::Duration;

use bollard::Docker;
use bollard::container::LogOutput;
use bollard::errors::Error;
use bollard::exec::{StartExecOptions, StartExecResults};
use bollard::models::ExecConfig;
use bollard::query_parameters::ResizeExecOptions;
use futures_util::StreamExt;
use tokio::io::AsyncWriteExt;

use crate::agent::node::driver::{ExecInput, ExecSession};
use crate::agent::node::supervise::Stream;

pub async fn run(client: &Docker, container: &str, mut session: ExecSession) -> Result<i32, Error> {
    let config = ExecConfig {
        attach_stdin: Some(true),
        attach_stdout: Some(true),
        attach_stderr: Some(true),
        tty: Some(session.terminal),
        cmd: Some(session.argv),
        ..Default::default()
    };
    let id = client.create_exec(container, config).await?.id;
    let options = StartExecOptions { tty: session.terminal, ..Default::default() };
    if let StartExecResults::Attached { mut output, mut input } =
        client.start_exec(&id, Some(options)).await?
    {
        // A command may end without reading its input, so failing to feed it is no error.
        let feed = async {
            while let Some(message) = session.input.recv().await {
                match message {
                    ExecInput::Data(bytes) => drop(input.write_all(&bytes).await),
                    ExecInput::End if session.terminal => drop(input.write_all(b"\x04").await),
                    ExecInput::End => drop(input.shutdown().await),
                    ExecInput::Resize { rows, columns } => {
                        let size = ResizeExecOptions { h: rows.into(), w: columns.into() };
                        let _ = client.resize_exec(&id, size).await;
                    }
                }
            }
            std::future::pending().await
        };
        let copy = async {
            while let Some(Ok(chunk)) = output.next().await {
                let is_error = matches!(chunk, LogOutput::StdErr { .. });
                let stream = if is_error { Stream::Stderr } else { Stream::Stdout };
                let _ = session.output.send((stream, chunk.into_bytes())).await;
            }
        };
        tokio::select! { () = feed => {}, () = copy => {} }
    }
    // The engine may close the streams a moment before it knows the exit code. It has no call that
    // waits for the code, so this polls.
    for pause in (0..12).map(|round| Duration::from_millis(1 << round)) {
        let state = client.inspect_exec(&id).await?;
        if let (Some(false), Some(code)) = (state.running, state.exit_code) {
            return Ok(code as i32);
        }
        tokio::time::sleep(pause).await;
    }
    Err(Error::DockerStreamError { error: "the engine did not say how the command ended".into() })
}
