//! Tests of single scheduler behaviours, each run on the virtual clock.

mod garbage;
mod launches;
mod nodes;
mod placement;
mod prefetch;
mod rollouts;
mod secrets;
mod shorthand;
mod slots;
mod volumes;
