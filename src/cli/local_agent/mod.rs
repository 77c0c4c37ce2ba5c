//! The command line's only way to the embedded agent. Each build compiles one of the two modules,
//! which have the same functions, so that the rest of `cli` is the same with and without the agent.

#[cfg(not(feature = "agent"))]
mod absent;
#[cfg(feature = "agent")]
mod built_in;

#[cfg(not(feature = "agent"))]
pub use absent::*;
#[cfg(feature = "agent")]
pub use built_in::*;
