//! The host ports that a pod takes.

use itertools::Itertools;
use serde::Deserialize;

use super::Text;
use crate::work;

/// An entry of a container's `ports`.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ContainerPort {
    pub host_port: i32,
    #[serde(rename = "hostIP")]
    host_ip: Option<Text>,
    protocol: Option<Text>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Port {
    number: i32,
    /// `None` is TCP.
    protocol: Option<Text>,
    /// `None` is every address, and sorts first.
    address: Option<Text>,
}

/// Sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Ports(Vec<Port>);

impl<'a> FromIterator<&'a ContainerPort> for Ports {
    fn from_iter<I: IntoIterator<Item = &'a ContainerPort>>(listed: I) -> Self {
        let read = |it: &ContainerPort| Port {
            number: it.host_port,
            protocol: it.protocol.clone().filter(|it| &**it != "TCP"),
            address: it.host_ip.clone().filter(|it| !matches!(&**it, "" | "0.0.0.0")),
        };
        Self(listed.into_iter().map(read).sorted_unstable().collect())
    }
}

impl Ports {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn clash_with(&self, other: &Self) -> bool {
        let (few, many) = if self.0.len() < other.0.len() { (self, other) } else { (other, self) };
        few.0.iter().any(|port| many.take(port))
    }

    fn take(&self, port: &Port) -> bool {
        work::search(self.0.len());
        let from = self.0.partition_point(|it| (it.number, &it.protocol) < (port.number, &port.protocol));
        let first = self.0.get(from).filter(|it| (it.number, &it.protocol) == (port.number, &port.protocol));
        first.is_some_and(|it| {
            it.address.is_none() || port.address.is_none() || self.0.binary_search(port).is_ok()
        })
    }
}
