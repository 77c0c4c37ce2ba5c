//! The embedded agent, alone and in a cluster.

mod control;
mod link;
mod node;
mod startup;
mod stored_formats;
