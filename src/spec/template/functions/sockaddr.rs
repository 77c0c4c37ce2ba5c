//! The commonly used part of go-sockaddr's language, which chooses among the machine's addresses.

use std::net::IpAddr;

use ipnet::IpNet;

use super::call::{Call, CallResult};
use crate::model::compile_regex;
use crate::spec::template::format;
use crate::spec::template::parse::{self, Node, Operand, Term};
use crate::spec::template::value::Value;

type Interface = (String, IpAddr);

fn is_private(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(it) => it.is_private() || (it.octets()[0] == 100 && it.octets()[1] >> 6 == 1),
        IpAddr::V6(it) => it.is_unique_local(),
    }
}

fn is_forwardable(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(it) => it.is_link_local(),
        IpAddr::V6(it) => it.is_unicast_link_local(),
    };
    !address.is_loopback() && !is_link_local
}

fn is_public(address: IpAddr) -> bool {
    is_forwardable(address) && !is_private(address)
}

pub fn evaluate(a: &mut Call) -> CallResult {
    a.state.spend(64 << 10)?;
    let text = format!("{{{{ {} }}}}", a.texts_from(0)?.join(" "));
    let template = parse::parse(&text, ("{{", "}}")).map_err(|error| error.kind.to_string())?;
    let [Node::Print(pipeline)] = &template.body[..] else {
        return Err("it takes one pipeline".into());
    };
    let mut chosen = (a.state.inputs.interfaces)();
    chosen.sort_by_key(|(_, address)| address.is_ipv6());
    for command in &pipeline.commands {
        let word = |operand: &Operand| match &operand.term {
            Term::Function(name) => name.to_string(),
            Term::Constant(value) => format::plain_text(value),
            _ => String::new(),
        };
        let words: Vec<_> = command.iter().map(word).collect();
        if let Some(result) = step(&Vec::from_iter(words.iter().map(String::as_str)), &mut chosen)?
        {
            return Ok(result);
        }
    }
    Err("end it with `attr` or `join`".into())
}

/// Runs one command of the pipeline, which either narrows `chosen` or returns the result.
fn step(words: &[&str], chosen: &mut Vec<Interface>) -> CallResult<Option<Value>> {
    let mut keep = |is_kept: &dyn Fn(&Interface) -> bool| chosen.retain(is_kept);
    match *words {
        ["GetAllInterfaces"] => {}
        ["GetPrivateInterfaces" | "GetPrivateIP" | "GetPrivateIPs"] => keep(&|it| is_private(it.1)),
        ["GetPublicInterfaces" | "GetPublicIP" | "GetPublicIPs"] => keep(&|it| is_public(it.1)),
        ["GetInterfaceIP" | "GetInterfaceIPs", name] => {
            let matches = matcher("name", name)?;
            keep(&|it| matches(it) && is_forwardable(it.1));
        }
        [verb @ ("include" | "exclude"), selector, wanted] => {
            let matches = matcher(selector, wanted)?;
            keep(&|it| matches(it) == (verb == "include"));
        }
        ["limit", count] => chosen.truncate(count.parse().map_err(|_| "`limit` takes a count")?),
        ["attr", name] => return joined(chosen, 1, name, ""),
        ["join", name, between] => return joined(chosen, usize::MAX, name, between),
        _ => return Err(format!("the embedded agent does not have `{}` in that form", words[0])),
    }
    match words[0] {
        name if name.ends_with("IP") => joined(chosen, 1, "address", ""),
        name if name.ends_with("IPs") => joined(chosen, usize::MAX, "address", " "),
        _ => Ok(None),
    }
}

fn joined(
    chosen: &[Interface],
    most: usize,
    attribute: &str,
    between: &str,
) -> CallResult<Option<Value>> {
    let part = |(name, address): &Interface| match attribute {
        "name" => Ok(name.clone()),
        "address" => Ok(address.to_string()),
        _ => Err(format!("the embedded agent does not have the attribute `{attribute}`")),
    };
    Ok(Some(
        chosen.iter().take(most).map(part).collect::<CallResult<Vec<_>>>()?.join(between).into(),
    ))
}

type Matcher = Box<dyn Fn(&Interface) -> bool>;

fn matcher(selector: &str, wanted: &str) -> CallResult<Matcher> {
    let regex = || compile_regex(wanted).map_err(|_| "the regular expression is invalid");
    let by_address = |test: fn(IpAddr) -> bool| -> Matcher { Box::new(move |it| test(it.1)) };
    Ok(match (selector, wanted.to_lowercase().as_str()) {
        ("name", _) => {
            regex().map(|regex| Box::new(move |it: &Interface| regex.is_match(&it.0)))?
        }
        ("address", _) => regex()
            .map(|regex| Box::new(move |it: &Interface| regex.is_match(&it.1.to_string())))?,
        ("network", _) => {
            let networks: Result<Vec<IpNet>, _> = wanted.split('|').map(str::parse).collect();
            let networks = networks.map_err(|_| "`network` takes a CIDR block")?;
            Box::new(move |it| networks.iter().any(|network| network.contains(&it.1)))
        }
        ("type", "ipv4") => by_address(|it| it.is_ipv4()),
        ("type", "ipv6") => by_address(|it| it.is_ipv6()),
        ("flag" | "flags", "loopback") => by_address(|it| it.is_loopback()),
        ("flag" | "flags", "forwardable") => by_address(is_forwardable),
        _ => return Err(format!("the embedded agent cannot select by `{selector}` in that form")),
    })
}
