//! Arithmetic on IP networks.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

use super::args::{Args, whole};
use super::error::CallResult;
use super::function::{Function, UNLIMITED, function};
use crate::spec::jobspec::value::Value;

pub const FUNCTIONS: &[Function] = &[
    function("cidrhost", 2..=2, cidrhost),
    function("cidrnetmask", 1..=1, |args| Ok(Network::of(args)?.0.netmask().to_string().into())),
    function("cidrsubnet", 3..=3, |args| Network::of(args)?.subnet(args.whole(1)?, args.whole(2)?)),
    function("cidrsubnets", 1..=UNLIMITED, cidrsubnets),
];

struct Network(IpNet);

/// Returns the largest number that fits in `bits` bits.
fn ones(bits: u8) -> u128 {
    u128::MAX.checked_shr(128 - u32::from(bits)).unwrap_or(0)
}

impl Network {
    fn of(args: &Args) -> CallResult<Self> {
        let parsed = |text: &Value| {
            text.to_text()?
                .parse()
                .map_err(|_| "expected a network, such as \"10.0.0.0/16\"".into())
        };
        args.read(0, parsed).map(Self)
    }

    fn host_bits(&self) -> u8 {
        self.0.max_prefix_len() - self.0.prefix_len()
    }

    /// Returns the address at `offset`, which must fit in the host bits.
    fn address(&self, offset: u128) -> IpAddr {
        match self.0.network() {
            IpAddr::V4(start) => Ipv4Addr::from_bits(start.to_bits() | offset as u32).into(),
            IpAddr::V6(start) => Ipv6Addr::from_bits(start.to_bits() | offset).into(),
        }
    }

    fn bits_left_after(&self, new_bits: u8) -> CallResult<u32> {
        let left = self.host_bits().checked_sub(new_bits);
        Ok(left.ok_or(format!("the network has no room for {new_bits} more bits"))?.into())
    }

    fn subnet(&self, new_bits: u8, number: u128) -> CallResult {
        let left = self.bits_left_after(new_bits)?;
        if number > ones(new_bits) {
            return Err(format!("{new_bits} more bits give no subnet number {number}").into());
        }
        let start = self.address(number.checked_shl(left).unwrap_or(0));
        Ok(format!("{start}/{}", self.0.prefix_len() + new_bits).into())
    }
}

fn cidrhost(args: &Args) -> CallResult {
    let (network, number) = (Network::of(args)?, args.whole::<i128>(1)?);
    let last = ones(network.host_bits());
    let offset =
        u128::try_from(number).ok().or_else(|| last.checked_sub(number.unsigned_abs() - 1));
    let offset = offset.filter(|&offset| offset <= last);
    Ok(network
        .address(offset.ok_or(format!("the network has no host {number}"))?)
        .to_string()
        .into())
}

fn cidrsubnets(args: &Args) -> CallResult {
    let network = Network::of(args)?;
    let (mut subnets, mut free) = (Vec::new(), 0_u128);
    for new_bits in args.rest(1, whole::<u8>)? {
        if new_bits == 0 {
            return Err("each subnet needs at least one more bit".into());
        }
        let size = 1_u128 << network.bits_left_after(new_bits)?;
        let number = free.div_ceil(size);
        subnets.push(network.subnet(new_bits, number).map_err(|_| "the subnets do not all fit")?);
        free = (number + 1).saturating_mul(size);
    }
    Ok(Value::list(subnets))
}
