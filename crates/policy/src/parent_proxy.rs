//! The proxies that allowed traffic goes on to, and the hosts that skip them.

use std::collections::BTreeMap;
use std::fmt;

use percent_encoding::percent_decode_str;

use crate::address::parse_range;
use crate::config::ParentProxyConfig;
use crate::host::{Destination, Host, split_port};

/// What a parent proxy speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Protocol {
    Http,
    Https,
    Socks,
}

/// One proxy, as its URL describes it.
#[derive(Clone, PartialEq)]
pub struct ParentProxy {
    pub protocol: Protocol,
    pub address: Destination,
    /// The user's name and password.
    pub login: Option<(String, String)>,
}

/// The proxies for plain HTTP and for tunnels, from `network.parentProxy` or else the host's variables.
#[derive(Debug, Default)]
pub struct ParentProxies {
    plain: Option<ParentProxy>,
    tunnels: Option<ParentProxy>,
    bypassed: Vec<String>,
}

impl ParentProxy {
    /// Reads a URL. One with no scheme is an HTTP proxy's.
    pub fn parse(text: &str) -> Option<Self> {
        // People paste passwords in without encoding them, so the login is cut out before the URL is parsed.
        let (scheme, rest) = text.trim().split_once("://").unwrap_or(("http", text.trim()));
        let (login, rest) = rest.rsplit_once('@').map_or((None, rest), |(login, rest)| (Some(login), rest));
        let url: http::Uri = format!("{}://{rest}", scheme.to_ascii_lowercase()).parse().ok()?;
        let (protocol, default_port) = match url.scheme_str()? {
            "http" => (Protocol::Http, 80),
            "https" => (Protocol::Https, 443),
            "socks" | "socks5" | "socks5h" => (Protocol::Socks, 1080),
            _ => return None,
        };
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let login = login.map(|login| login.split_once(':').unwrap_or((login, "")));
        Some(Self {
            protocol,
            address: Destination::parse(url.authority()?.as_str(), Some(default_port))?,
            login: login.map(|(user, password)| (decode(user), decode(password))),
        })
    }
}

/// Leaves the password out.
impl fmt::Debug for ParentProxy {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?} proxy at {}", self.protocol, self.address)
    }
}

impl ParentProxies {
    pub fn new(config: &ParentProxyConfig, env: &BTreeMap<String, String>) -> Self {
        let variable = |name: &str| {
            [name.to_owned(), name.to_lowercase()].iter().find_map(|name| env.get(name).filter(|it| !it.is_empty()))
        };
        let plain = config.http.as_ref().or(variable("HTTP_PROXY"));
        let tunnels = config.https.as_ref().or(variable("HTTPS_PROXY")).or(plain);
        let parse = |url: Option<&String>| ParentProxy::parse(url.or(variable("ALL_PROXY"))?);
        let bypassed = config.no_proxy.as_ref().or(variable("NO_PROXY")).map_or("", String::as_str);
        let bypassed =
            bypassed.split(|each: char| each == ',' || each.is_whitespace()).filter(|entry| !entry.is_empty());
        Self { plain: parse(plain), tunnels: parse(tunnels), bypassed: bypassed.map(str::to_lowercase).collect() }
    }

    /// The proxy for this destination, or `None` if it is reached directly.
    pub fn route(&self, destination: &Destination, is_tunnel: bool) -> Option<&ParentProxy> {
        let parent = if is_tunnel { &self.tunnels } else { &self.plain };
        let is_bypassed = || self.bypassed.iter().any(|entry| bypasses(entry, destination));
        parent.as_ref().filter(|_| !destination.host.is_local() && !is_bypassed())
    }
}

/// Whether an entry of `NO_PROXY` covers the destination. As in curl, a name covers itself and all beneath it, with or
/// without a leading or trailing dot. As in Go, an entry with a port covers only that port.
fn bypasses(entry: &str, destination: &Destination) -> bool {
    let Some((entry, port)) = split_port(entry) else { return false };
    let entry = entry.trim_matches(['[', ']']);
    let suffix = entry.trim_start_matches('*').trim_matches('.');
    let covers_host = match &destination.host {
        _ if entry == "*" => true,
        Host::Ip(address) => parse_range(entry).is_some_and(|range| range.contains(address)),
        Host::Name(name) => name.strip_suffix(suffix).is_some_and(|rest| rest.is_empty() || rest.ends_with('.')),
    };
    covers_host && port.is_none_or(|port| port == destination.port)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_proxy_is_read_as_curl_and_go_read_it() {
        let list =
            "a.test:8080, .B.test.\t*.c.test,192.0.2.1:81,198.51.100.0/24,[2001:db8::1]:82,2001:db8:1::/48,d.test:x";
        let env = [("HTTP_PROXY", "proxy.test:3128"), ("no_proxy", list)].map(|(name, it)| (name.into(), it.into()));
        let proxies = ParentProxies::new(&ParentProxyConfig::default(), &env.into());
        let is_direct = |text| proxies.route(&Destination::parse(text, Some(80)).unwrap(), false).is_none();
        for direct in ["a.test:8080", "x.a.test:8080", "b.test", "x.b.test", "x.c.test", "192.0.2.1:81"] {
            assert!(is_direct(direct), "{direct}");
        }
        for direct in ["198.51.100.9", "[2001:db8::1]:82", "[2001:db8:1::5]", "localhost"] {
            assert!(is_direct(direct), "{direct}");
        }
        for proxied in ["a.test", "xb.test", "192.0.2.1", "[2001:db8::1]", "198.51.101.9", "d.test"] {
            assert!(!is_direct(proxied), "{proxied}");
        }
    }

    #[test]
    fn a_password_need_not_be_encoded() {
        let proxy = ParentProxy::parse(" SOCKS5://me:p@s/s%21@[::1]/ ").unwrap();
        assert_eq!((proxy.protocol, proxy.address.to_string()), (Protocol::Socks, "[::1]:1080".into()));
        assert_eq!(proxy.login, Some(("me".into(), "p@s/s!".into())));
        assert!(["ftp://a.test", "http://", "a.test:99999"].iter().all(|url| ParentProxy::parse(url).is_none()));
    }
}
