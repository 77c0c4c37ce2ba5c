//! A listing of only what has changed, which trueup's agent gives for the parameter `changed_after`.
//! It names no deletions. Its checksum tells a client whether what it has kept is still complete.

/// The [`Checksum`] of the whole listing. A reply without it has left nothing out.
pub const CHECKSUM_HEADER: &str = "X-Trueup-Checksum";
/// A number that is new each time the agent starts. A restored state uses indexes again, so those of
/// two epochs cannot be compared.
pub const EPOCH_HEADER: &str = "X-Trueup-Epoch";

pub struct Listing<T> {
    pub items: Vec<T>,
    /// Without it, the items are the whole listing.
    pub position: Option<ListingPosition>,
}

#[derive(Clone, Copy)]
pub struct ListingPosition {
    pub epoch: u64,
    /// The index to ask after next time.
    pub index: u64,
    pub checksum: Checksum,
}

impl<T> Listing<T> {
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, position: None }
    }
}

/// It is made from the modify index of each item, in any order.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Checksum(pub u64);

impl Checksum {
    pub fn add(&mut self, modify_index: u64) {
        self.0 = self.0.wrapping_add(Self::term(modify_index));
    }

    pub fn remove(&mut self, modify_index: u64) {
        self.0 = self.0.wrapping_sub(Self::term(modify_index));
    }

    /// Client and agent must agree on this, so it is spelt out: it is the first output of SplitMix64.
    fn term(modify_index: u64) -> u64 {
        let mut mixed = modify_index.wrapping_add(0x9e37_79b9_7f4a_7c15);
        mixed = (mixed ^ (mixed >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }
}

impl FromIterator<u64> for Checksum {
    fn from_iter<I: IntoIterator<Item = u64>>(indexes: I) -> Self {
        let mut sum = Self::default();
        indexes.into_iter().for_each(|index| sum.add(index));
        sum
    }
}
