//! Makes UUIDs from the round's seeded generator, so that a seed always gives the same decisions.

use fastrand::Rng;

pub fn new_id<Id: From<String>>(rng: &mut Rng) -> Id {
    uuid::Builder::from_random_bytes(rng.u128(..).to_le_bytes()).into_uuid().to_string().into()
}
