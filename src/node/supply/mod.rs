//! What a task is given before it starts and while it runs: artifacts, tokens and templates.
