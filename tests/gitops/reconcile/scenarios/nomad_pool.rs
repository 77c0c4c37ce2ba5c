//! Finds a Nomad for a scenario. Nomad is slow to start, so scenarios that overlap share one.

use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use trueup::testing::{Nomad, NomadOptions};

use crate::support::target::Target;

/// Runs the scenario on the Nomad that others are using, or starts one. The last scenario to end
/// stops it, so none is left when the tests exit.
pub fn shared(secured: bool, scenario: fn(&Target)) {
    static RUNNING: [Mutex<Weak<Nomad>>; 2] = [const { Mutex::new(Weak::new()) }; 2];

    let mut running = RUNNING[usize::from(secured)].lock();
    let nomad = running.upgrade().unwrap_or_else(|| Arc::new(start_shared(secured)));
    *running = Arc::downgrade(&nomad);
    drop(running);

    let _network = nomad.enter_network();
    // Stopping Nomad takes requests to it, so this is declared last and dropped inside its network.
    let in_use = nomad;
    scenario(&Target::on(&in_use));
}

/// Runs the scenario on a Nomad of its own.
pub fn exclusive(secured: bool, scenario: fn(&Target)) {
    scenario(&Target::on(&Nomad::start(NomadOptions { secured, ..NomadOptions::default() })));
}

fn start_shared(secured: bool) -> Nomad {
    // Any number of scenarios connect from one address, so the limit for an address is turned off.
    let settings = "limits { http_max_conns_per_client = 0 }".to_owned();
    let options = NomadOptions { secured, settings, ..NomadOptions::default() };
    // Starting Nomad moves a thread into its network until Nomad is dropped, which may happen on
    // another test's thread. So a thread that ends at once starts it.
    std::thread::spawn(|| Nomad::start(options)).join().unwrap()
}
