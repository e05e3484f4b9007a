//! SSRF protection: keeps a tenant's `jarURI` away from addresses that only the operator can reach.

use std::{
    net::{IpAddr, Ipv4Addr, SocketAddr},
    sync::Arc,
};

use reqwest::dns::{Addrs, Name, Resolve, Resolving};

/// Whether an address is anything but one of the public internet's.
pub fn is_restricted(address: IpAddr) -> bool {
    match address.to_canonical() {
        IpAddr::V4(v4) => {
            // 100.64/10 is shared space, where clusters have pods and one cloud its metadata service.
            let is_special = matches!(
                v4.octets(),
                [0 | 240.., ..] | [100, 64..=127, ..] | [192, 0, 0, _] | [198, 18 | 19, ..]
            );
            is_special || v4.is_loopback() || v4.is_link_local() || v4.is_private() || v4.is_multicast()
        }
        IpAddr::V6(v6) => {
            let inner = |high: u16, low: u16| {
                is_restricted(Ipv4Addr::from(u32::from(high) << 16 | u32::from(low)).into())
            };
            match v6.segments() {
                // NAT64 and 6to4 lead to the IPv4 address within them.
                [0x64, 0xff9b, 0, 0, 0, 0, high, low] | [0x2002, high, low, ..] => inner(high, low),
                // Teredo hides one.
                [0x2001, 0, ..] => true,
                [first, ..] => first & 0xe000 != 0x2000,
            }
        }
    }
}

/// The rule, and the hosts that the operator's configuration exempts from it.
#[derive(Clone)]
pub struct HostRule(pub Arc<[String]>);

impl HostRule {
    /// `host` is as the URL has it, and `address` what that stands for.
    pub fn check(&self, host: &str, address: IpAddr) -> Result<(), String> {
        if is_restricted(address) && !self.0.iter().any(|exempt| exempt.eq_ignore_ascii_case(host)) {
            return Err(format!("{host} is at a restricted address"));
        }
        Ok(())
    }
}

/// The client connects to the addresses that were checked, which prevents DNS rebinding.
impl Resolve for HostRule {
    fn resolve(&self, name: Name) -> Resolving {
        let rule = self.clone();
        Box::pin(async move {
            let addresses: Vec<SocketAddr> = tokio::net::lookup_host((name.as_str(), 0)).await?.collect();
            addresses.iter().try_for_each(|address| rule.check(name.as_str(), address.ip()))?;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_public_addresses_pass() {
        let restricted = "0.0.0.0 0.1.2.3 10.0.0.1 100.64.0.1 100.127.255.255 127.0.0.1 127.255.0.9 169.254.169.254 172.16.0.1 \
            172.31.255.255 192.0.0.8 192.168.1.1 198.18.0.1 224.0.0.1 240.0.0.1 255.255.255.255 :: ::1 ::ffff:10.0.0.1 ::10.0.0.1 \
            64:ff9b::a9fe:a9fe 64:ff9b:1::1 2002:7f00:1:: 2001::1 fc00::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        let public = "1.0.0.0 9.255.255.255 11.0.0.0 100.63.255.255 100.128.0.0 172.15.255.255 172.32.0.0 203.0.113.7 \
            223.255.255.255 ::ffff:203.0.113.7 64:ff9b::cb00:7107 2002:cb00:7107:: 2001:db8::1";
        for (addresses, expected) in [(restricted, true), (public, false)] {
            for address in addresses.split_whitespace() {
                assert_eq!(is_restricted(address.parse().unwrap()), expected, "{address}");
            }
        }
    }

    #[test]
    fn an_exemption_is_for_its_host_alone() {
        let (rule, private) = (HostRule(["Jars.internal".to_owned()].into()), "10.0.0.1".parse().unwrap());
        assert_eq!(rule.check("jars.internal", private), Ok(()));
        assert_eq!(
            rule.check("x.jars.internal", private).unwrap_err(),
            "x.jars.internal is at a restricted address"
        );
    }
}
