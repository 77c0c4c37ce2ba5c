//! Ports that one test has to itself.

use std::ops::RangeInclusive;

use super::lease::Lease;

/// All the ranges end below 32768, where the ports that Linux picks by itself begin.
const LOWEST_PORT: u16 = 20_000;
const RANGES: u16 = 240;
const PORTS_EACH: u16 = 50;
const FIXED_PORTS: u16 = 10;

/// Neighbouring ports that no other test is given while this value lives.
///
/// Use it for a server that must be told its port, and for a port that must stay closed. A port
/// that was found by binding port 0 and then closed can be taken by anybody.
pub struct PortRange(Lease);

impl PortRange {
    pub fn reserve() -> Self {
        Self(Lease::take("port ranges", RANGES))
    }

    /// The first of ten ports that the test may assign by hand.
    pub fn first(&self) -> u16 {
        LOWEST_PORT + self.0.number * PORTS_EACH
    }

    /// The other ports, which a scheduler may give to tasks.
    pub fn dynamic(&self) -> RangeInclusive<u16> {
        self.first() + FIXED_PORTS..=self.first() + PORTS_EACH - 1
    }
}
