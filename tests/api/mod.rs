//! The API client.

mod nomad;
