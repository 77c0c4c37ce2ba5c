//! Answers a query for a name under `.consul` or `.trueup`, in the way that Consul does.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use hickory_proto::op::{Message, Query, ResponseCode};
use hickory_proto::rr::rdata::{CNAME, SOA, SRV};
use hickory_proto::rr::{Name, RData, Record, RecordType};

use crate::api::{DirectoryEntry, ServiceDirectory};
use crate::model::DEFAULT_NAMESPACE;

/// An instance may stop at any moment, so no answer may be cached.
const TTL: u32 = 0;

pub struct Zone<'a> {
    directory: Option<&'a ServiceDirectory>,
    /// The namespace of the task that asks. The host's programs have none, and may name any.
    namespace: Option<&'a str>,
    domain: String,
    labels: Vec<String>,
}

impl<'a> Zone<'a> {
    /// Returns `None` for a name that is not ours.
    pub fn of(
        name: &Name,
        directory: Option<&'a ServiceDirectory>,
        namespace: Option<&'a str>,
    ) -> Option<Self> {
        let mut labels =
            Vec::from_iter(name.iter().map(|it| String::from_utf8_lossy(it).to_lowercase()));
        let domain = labels.pop()?;
        let is_ours =
            domain == "trueup" || (domain == "consul" && directory.is_none_or(|it| !it.has_consul));
        is_ours.then_some(Self { directory, namespace, domain, labels })
    }

    pub fn answer(&self, query: &Query, reply: &mut Message) {
        let Some(directory) = self.directory else {
            reply.metadata.response_code = ResponseCode::ServFail;
            return;
        };
        reply.metadata.authoritative = true;
        let mut found = self.find(directory);
        fastrand::shuffle(&mut found);
        for entry in &found {
            let record = match query.query_type {
                RecordType::SRV => self.service_record(&query.name, entry, reply),
                wanted => address_record(&query.name, &entry.address).filter(|it| {
                    let is_address = matches!(wanted, RecordType::A | RecordType::AAAA);
                    it.record_type() == wanted
                        || wanted == RecordType::ANY
                        || (is_address && it.record_type() == RecordType::CNAME)
                }),
            };
            reply.answers.extend(record.filter(|it| !reply.answers.contains(it)));
        }
        // A CNAME must be the only record of its name.
        let is_alias = |it: &Record| it.record_type() == RecordType::CNAME;
        match reply.answers.iter().all(is_alias) {
            true => reply.answers.truncate(1),
            false => reply.answers.retain(|it| !is_alias(it)),
        }
        if found.is_empty() && !self.labels.is_empty() {
            reply.metadata.response_code = ResponseCode::NXDomain;
        }
        if reply.answers.is_empty() {
            reply.authorities.extend(self.start_of_authority());
        }
    }

    fn find(&self, directory: &ServiceDirectory) -> Vec<DirectoryEntry> {
        let labels = Vec::from_iter(self.labels.iter().map(String::as_str));
        let is_kind = |it: &&str| ["service", "node", "addr"].contains(it);
        // A service or a tag may itself be called `service`, so the last such label counts.
        let Some(at) = labels.iter().rposition(is_kind).filter(|at| *at > 0) else {
            return Vec::new();
        };
        let (namespace, datacenter) = match labels[at + 1..] {
            [] => (None, None),
            [datacenter] | [datacenter, "dc"] => (None, Some(datacenter)),
            [namespace, "ns"] => (Some(namespace), None),
            [namespace, "ns", datacenter, "dc"] => (Some(namespace), Some(datacenter)),
            _ => return Vec::new(),
        };
        let found = match (labels[at], &labels[..at]) {
            ("addr", [hex]) => {
                return Vec::from_iter(
                    decode_address(hex)
                        .map(|it| DirectoryEntry { address: it.to_string(), ..Default::default() }),
                );
            }
            ("node", name) => Vec::from_iter(directory.nodes.get(&name.join("."))),
            ("service", name) => self.instances(directory, name, namespace),
            _ => Vec::new(),
        };
        let is_there = |it: &&DirectoryEntry| {
            datacenter.is_none_or(|wanted| it.datacenter.eq_ignore_ascii_case(wanted))
        };
        found.into_iter().filter(is_there).cloned().collect()
    }

    /// As in a template, a Consul service is seen from every namespace, and any other only from its own.
    fn instances<'d>(
        &self,
        directory: &'d ServiceDirectory,
        labels: &[&str],
        named: Option<&str>,
    ) -> Vec<&'d DirectoryEntry> {
        let (name, tag) = match labels {
            [name, tag] if name.starts_with('_') && tag.starts_with('_') => {
                (&name[1..], if *tag == "_tcp" { String::new() } else { tag[1..].to_owned() })
            }
            [tag @ .., name] => (*name, tag.join(".")),
            [] => return Vec::new(),
        };
        let own = self.namespace.or(named).unwrap_or(DEFAULT_NAMESPACE);
        let sees_others =
            self.domain == "consul" && !directory.previews.contains(&own.to_lowercase());
        let is_visible = |it: &&DirectoryEntry| {
            let is_in = |namespace: &str| it.namespace.eq_ignore_ascii_case(namespace);
            (is_in(own) || (it.is_consul && sees_others)) && named.is_none_or(is_in)
        };
        let all = directory.services.get(name).into_iter().flatten();
        all.filter(is_visible).filter(|it| tag.is_empty() || it.tags.contains(&tag)).collect()
    }

    /// Its target is a name that spells the address, and `reply` gets that name's record too.
    fn service_record(
        &self,
        name: &Name,
        entry: &DirectoryEntry,
        reply: &mut Message,
    ) -> Option<Record> {
        let hex = match entry.address.parse() {
            Ok(IpAddr::V4(address)) => Some(hex::encode(address.octets())),
            Ok(IpAddr::V6(address)) => Some(hex::encode(address.octets())),
            Err(_) => None,
        };
        let target = match hex {
            Some(hex) => {
                let labels = [&hex, "addr", &entry.datacenter, &self.domain];
                let target = Name::from_labels(labels.map(str::as_bytes)).ok()?;
                let address = address_record(&target, &entry.address);
                reply.additionals.extend(address.filter(|it| !reply.additionals.contains(it)));
                target
            }
            None => host_name(&entry.address)?,
        };
        Some(Record::from_rdata(name.clone(), TTL, RData::SRV(SRV::new(1, 1, entry.port, target))))
    }

    /// It tells a cache not to keep the lack of an answer either.
    fn start_of_authority(&self) -> Option<Record> {
        let name = |first: &str| host_name(&format!("{first}{}", self.domain));
        let data = SOA::new(name("ns.")?, name("hostmaster.")?, 1, 3600, 600, 86400, TTL);
        Some(Record::from_rdata(name("")?, TTL, RData::SOA(data)))
    }
}

fn host_name(text: &str) -> Option<Name> {
    Name::from_ascii(format!("{}.", text.trim_end_matches('.'))).ok()
}

fn address_record(name: &Name, address: &str) -> Option<Record> {
    let data = match address.parse() {
        Ok(IpAddr::V4(address)) => RData::A(address.into()),
        Ok(IpAddr::V6(address)) => RData::AAAA(address.into()),
        Err(_) => RData::CNAME(CNAME(host_name(address)?)),
    };
    Some(Record::from_rdata(name.clone(), TTL, data))
}

fn decode_address(text: &str) -> Option<IpAddr> {
    let bytes = hex::decode(text).ok()?;
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(|it| Ipv4Addr::from(it).into());
    v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(|it| Ipv6Addr::from(it).into())).ok()
}
