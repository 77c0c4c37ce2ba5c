//! The embedded agent, alone and in a cluster.

mod control;
mod link;
mod newer_server;
mod node;
mod startup;
mod stored_formats;
