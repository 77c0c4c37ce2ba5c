//! A cluster whose machines have network namespaces on one bridge, so that links can be cut.

use trueup::testing::{Cluster, GRACE_SECONDS, NetworkNamespace};

/// Connects machines to a bridge without starting them. The bridge lasts as long as the returned
/// namespace.
pub fn cluster_on_a_bridge(machines: usize) -> (Cluster, NetworkNamespace) {
    let mut cluster = Cluster::empty();
    (cluster.subnet, cluster.grace_seconds) = ("10.77.0".to_owned(), GRACE_SECONDS);
    let bridge = NetworkNamespace::create().unwrap();
    ip(&bridge, "link add switch up type bridge");
    for nth in 0..machines {
        let own = NetworkNamespace::create().unwrap();
        ip(&bridge, &format!("link add port{nth} type veth peer name eth0 netns {}", own.path()));
        ip(&bridge, &format!("link set port{nth} master switch up"));
        ip(&own, &format!("address add {}/24 dev eth0", ip_address(&cluster, nth)));
        ip(&own, "link set eth0 up");
        cluster.add().namespace = Some(own);
    }
    (cluster, bridge)
}

/// Cuts and restores the links of a cluster made by [`cluster_on_a_bridge`].
pub trait Partitions {
    /// Drops every packet that is sent to the machine.
    fn drop_incoming(&self, nth: usize);

    /// Drops every packet that the machine sends.
    fn drop_outgoing(&self, nth: usize);

    /// Closes the machine's port, so that it can call the others but they cannot call it.
    fn close_port(&self, nth: usize);

    fn cut_off(&self, nth: usize);

    fn heal(&self);
}

impl Partitions for Cluster {
    fn drop_incoming(&self, nth: usize) {
        drop_arriving(self[nth].namespace.as_ref().unwrap(), "");
    }

    fn drop_outgoing(&self, nth: usize) {
        let rule = format!("ip saddr {}", ip_address(self, nth));
        namespaces(self).for_each(|it| drop_arriving(it, &rule));
    }

    fn close_port(&self, nth: usize) {
        drop_arriving(self[nth].namespace.as_ref().unwrap(), "tcp dport 4646");
    }

    fn cut_off(&self, nth: usize) {
        self.drop_incoming(nth);
        self.drop_outgoing(nth);
    }

    fn heal(&self) {
        // Adding the table first lets the deletion succeed where there was none.
        let remove = "add table inet cut; delete table inet cut";
        namespaces(self).for_each(|it| it.run("nft", &[remove]));
    }
}

fn ip(namespace: &NetworkNamespace, words: &str) {
    namespace.run("ip", &words.split(' ').collect::<Vec<_>>());
}

fn ip_address(cluster: &Cluster, nth: usize) -> String {
    format!("{}.{}", cluster.subnet, nth + 1)
}

fn namespaces(cluster: &Cluster) -> impl Iterator<Item = &NetworkNamespace> {
    cluster.machines.iter().flat_map(|machine| &machine.namespace)
}

/// Silently drops the arriving packets that match an nftables rule.
fn drop_arriving(namespace: &NetworkNamespace, rule: &str) {
    let hook = "type filter hook input priority 0";
    let chain = format!("chain incoming {{ {hook}; iifname eth0 {rule} drop; }}");
    namespace.run("nft", &[&format!("table inet cut {{ {chain}; }}")]);
}
