//! The guard on resolved addresses, asked directly: no address here is ever dialled.

use std::net::{IpAddr, SocketAddr};

use serde_json::{Value, json};

use crate::host::{Destination, Host};
use crate::network::{Listing, NetworkRules};

const OWN: &str = "198.51.100.7";

fn rules(network: Value) -> NetworkRules {
    NetworkRules::new(&serde_json::from_value(serde_json::json!({ "network": network })).unwrap()).unwrap()
}

fn verdict(rules: &NetworkRules, name: &str, address: &str) -> Result<(), &'static str> {
    let resolved = SocketAddr::new(address.parse().unwrap(), 443);
    rules.check_resolved(&Host::parse(name).unwrap(), resolved, &[OWN.parse::<IpAddr>().unwrap()])
}

fn listing(rules: &NetworkRules, destination: &str) -> Listing {
    rules.listing(&Destination::parse(destination, None).unwrap())
}

/// An IPv4 address, and the IPv6 addresses that lead to it.
fn disguises(address: &str) -> Vec<String> {
    let [a, b, c, d] = address.parse::<std::net::Ipv4Addr>().unwrap().octets();
    let prefixed = ["", "::ffff:", "::ffff:0:", "64:ff9b::"].map(|prefix| format!("{prefix}{address}"));
    prefixed.into_iter().chain([format!("2002:{a:02x}{b:02x}:{c:02x}{d:02x}::1")]).collect()
}

#[test]
fn a_name_may_not_lead_to_a_special_address_in_any_disguise() {
    let rules = rules(json!({ "allowedDomains": ["a.test"] }));
    for (address, kind) in [
        ("127.0.0.1", "a loopback address"),
        ("127.255.0.9", "a loopback address"),
        ("0.0.0.0", "an unspecified address"),
        ("169.254.169.254", "a link-local address"),
        ("224.0.0.251", "a multicast address"),
        ("255.255.255.255", "the broadcast address"),
        ("100.100.100.200", "a cloud metadata address"),
        ("168.63.129.16", "a cloud metadata address"),
        (OWN, "one of this host's addresses"),
    ] {
        for disguise in disguises(address) {
            assert_eq!(verdict(&rules, "a.test", &disguise), Err(kind), "{disguise}");
        }
    }
    for address in ["::", "::1", "fe80::1", "ff02::1", "fd00:ec2::254"] {
        assert!(verdict(&rules, "a.test", address).is_err(), "{address}");
    }
    for address in disguises("192.0.2.10").into_iter().chain(["2001:db8::1".into()]) {
        assert_eq!(verdict(&rules, "a.test", &address), Ok(()), "{address}");
    }
}

#[test]
fn private_ranges_are_open_until_they_are_denied() {
    let (open, closed) = (rules(json!({})), rules(json!({ "deniedResolvedAddresses": ["10.0.0.0/8", "fc00::/7"] })));
    for address in disguises("10.1.2.3").into_iter().chain(["fd12::1".into()]) {
        assert_eq!(verdict(&open, "a.test", &address), Ok(()));
        assert_eq!(verdict(&closed, "a.test", &address), Err("a denied address"), "{address}");
    }
    assert_eq!(verdict(&closed, "a.test", "192.0.2.10"), Ok(()));
}

#[test]
fn only_a_listed_literal_with_the_right_port_lifts_the_guard() {
    let with = |entry: &str| verdict(&rules(json!({ "allowedDomains": [entry] })), "a.test", "127.0.0.1").is_ok();
    assert!(with("127.0.0.1") && with("127.0.0.1:443"));
    assert!(!with("127.0.0.1:80") && !with("*") && !with("localhost"));
}

#[test]
fn localhost_may_lead_only_to_loopback() {
    let rules = rules(json!({}));
    assert_eq!(verdict(&rules, "localhost", "::1"), Ok(()));
    assert_eq!(verdict(&rules, "app.localhost", "192.0.2.10"), Err("a non-loopback address"));
}

#[test]
fn a_denied_literal_holds_behind_a_name_and_in_any_disguise() {
    let rules = rules(json!({ "allowedDomains": ["*", "192.0.2.10"], "deniedDomains": ["192.0.2.10"] }));
    for disguise in disguises("192.0.2.10") {
        assert_eq!(verdict(&rules, "a.test", &disguise), Err("a denied address"), "{disguise}");
        let literal = Destination { host: Host::parse(&disguise).unwrap(), port: 443 };
        assert!(matches!(rules.listing(&literal), Listing::Denied(_)), "{disguise}");
    }
    assert_eq!(listing(&rules, "192.0.2.11:443"), Listing::Allowed("*".into()));
}

#[test]
fn a_listed_localhost_port_covers_its_other_spellings_and_no_other_port() {
    let rules = rules(json!({ "allowedDomains": ["localhost:5432"] }));
    for destination in ["localhost:5432", "127.0.0.1:5432", "[::1]:5432"] {
        assert_eq!(listing(&rules, destination), Listing::Allowed("localhost:5432".into()));
    }
    assert_eq!(
        [listing(&rules, "127.0.0.1:5433"), listing(&rules, "127.0.0.2:5432")],
        [const { Listing::Unlisted }; 2]
    );
}

#[test]
fn a_range_of_mapped_addresses_is_the_ipv4_range() {
    let parsed = |text| crate::address::parse_range(text).unwrap().to_string();
    assert_eq!(parsed("::ffff:203.0.113.0/120"), "203.0.113.0/24");
    assert_eq!(parsed("::ffff:203.0.113.0/64"), "::ffff:203.0.113.0/64");
}
