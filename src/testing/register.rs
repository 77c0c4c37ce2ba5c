//! The model of one variable, against which histories of reads and writes are checked for
//! linearizability.

use porcupine_rs::Model;

/// Every write has a value of its own, and an absent variable reads as 0.
#[derive(Clone, Copy, Debug)]
pub enum Access {
    Read(u64),
    Write(u64),
    /// `swapped` is `None` if no reply said whether the write happened.
    Swap {
        from: u64,
        to: u64,
        swapped: Option<bool>,
    },
}

#[derive(Clone, Debug)]
pub struct Register;

impl Model for Register {
    type State = u64;
    type Op = Access;
    type Metadata = ();

    fn init() -> u64 {
        0
    }

    fn step(&value: &u64, access: &Access) -> (bool, u64) {
        match *access {
            Access::Read(seen) => (seen == value, value),
            Access::Write(new) => (true, new),
            Access::Swap { from, to, swapped } => (
                swapped.is_none_or(|it| it == (from == value)),
                if from == value { to } else { value },
            ),
        }
    }
}
