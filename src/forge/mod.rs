//! Talks to git hosts: comments on pull requests, and commit statuses.
