//! Sends a client's requests on to their server, keeping the connection between them.

use std::io;
use std::sync::{Arc, Mutex};

use hyper::client::conn::http1;
use hyper::header::{CONNECTION, HOST, HeaderMap, HeaderValue, PROXY_AUTHORIZATION, TRANSFER_ENCODING, UPGRADE};
use hyper::{Request, Response, StatusCode, Uri, Version};
use hyper_util::rt::TokioIo;

use super::dial;
use super::gate::{Admitted, Failure, Gate};
use super::http::{Body, Sequel, into_body};
use crate::Locked;
use crate::policy::host::Destination;
use crate::policy::parent_proxy::{ParentProxy, Protocol};

const HOP_BY_HOP: [&str; 6] =
    ["connection", "keep-alive", "proxy-authenticate", "proxy-authorization", "proxy-connection", "upgrade"];

/// Serves one client connection.
pub struct Forwarder {
    gate: Arc<Gate>,
    kept: Mutex<Option<(Route, http1::SendRequest<Body>)>>,
}

#[derive(PartialEq)]
struct Route {
    destination: Destination,
    secure: bool,
    parent: Option<ParentProxy>,
}

impl Route {
    /// The parent, where it takes whole URLs rather than a tunnel.
    fn http_parent(&self) -> Option<&ParentProxy> {
        self.parent.as_ref().filter(|parent| !self.secure && parent.protocol != Protocol::Socks)
    }
}

impl Forwarder {
    pub fn new(gate: Arc<Gate>) -> Self {
        Self { gate, kept: Mutex::default() }
    }

    pub async fn send(
        &self,
        admitted: &Admitted,
        secure: bool,
        mut request: Request<Body>,
        sequel: &Sequel,
    ) -> Result<Response<Body>, Failure> {
        let route =
            Route { destination: admitted.destination.clone(), secure, parent: Gate::next_hop(admitted, secure) };
        let client_upgrade = request.headers().contains_key(UPGRADE).then(|| hyper::upgrade::on(&mut request));
        readdress(&mut request, &route).map_err(unreachable)?;
        let mut sender = self.sender(admitted, &route).await?;
        let mut response = sender.send_request(request).await.map_err(unreachable)?;
        *self.kept.locked() = Some((route, sender));

        let switches = response.status() == StatusCode::SWITCHING_PROTOCOLS;
        if let Some(client) = client_upgrade.filter(|_| switches) {
            let server = hyper::upgrade::on(&mut response);
            sequel.set(async move {
                let (client, server) = tokio::try_join!(client, server).map_err(io::Error::other)?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(client), &mut TokioIo::new(server)).await.map(drop)
            });
        }
        drop_hop_by_hop(response.headers_mut(), switches);
        Ok(response.map(into_body))
    }

    async fn sender(&self, admitted: &Admitted, route: &Route) -> Result<http1::SendRequest<Body>, Failure> {
        let kept = self.kept.locked().take().filter(|(kept, _)| kept == route);
        if let Some((_, mut sender)) = kept
            && sender.ready().await.is_ok()
        {
            return Ok(sender);
        }
        let mut stream = self.gate.dial_through(admitted, route.parent.as_ref(), route.http_parent().is_none()).await?;
        if route.secure {
            let secured = self.gate.trust.secure(stream, &route.destination.host, &[], &admitted.policy).await;
            stream = secured.map_err(Failure::Unreachable)?.0;
        }
        let handshake = http1::Builder::new().preserve_header_case(true).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(unreachable)?;
        self.gate.spawn(connection.with_upgrades());
        Ok(sender)
    }
}

fn unreachable(error: impl std::error::Error + Send + Sync + 'static) -> Failure {
    Failure::Unreachable(io::Error::other(error))
}

/// The server is told the host that the gate allowed, whatever the client put in its `Host` header.
fn readdress(request: &mut Request<Body>, route: &Route) -> hyper::http::Result<()> {
    let Destination { host, port } = &route.destination;
    let authority =
        if *port == if route.secure { 443 } else { 80 } { host.to_string() } else { format!("{host}:{port}") };
    let target = request.uri().path_and_query().map_or("/", |target| target.as_str());
    let target = if target.starts_with('?') { format!("/{target}") } else { target.to_owned() };
    *request.uri_mut() = match route.http_parent() {
        Some(_) => Uri::try_from(format!("http://{authority}{target}"))?,
        None => Uri::builder().path_and_query(target).build()?,
    };
    *request.version_mut() = Version::HTTP_11;
    let headers = request.headers_mut();
    drop_hop_by_hop(headers, true);
    headers.insert(HOST, HeaderValue::try_from(authority)?);
    if let Some(login) = route.http_parent().and_then(dial::authorization) {
        headers.insert(PROXY_AUTHORIZATION, HeaderValue::try_from(login)?);
    }
    Ok(())
}

fn drop_hop_by_hop(headers: &mut HeaderMap, keep_upgrade: bool) {
    let upgrade = headers.get(UPGRADE).cloned().filter(|_| keep_upgrade);
    let listed =
        headers.get_all(CONNECTION).iter().filter_map(|value| value.to_str().ok()).flat_map(|value| value.split(','));
    let listed: Vec<String> = listed.map(|name| name.trim().to_ascii_lowercase()).collect();
    // Framing is hyper's to redo, and no client may have it changed by naming it here.
    let listed =
        listed.iter().map(String::as_str).filter(|name| *name != TRANSFER_ENCODING && *name != "content-length");
    for name in HOP_BY_HOP.into_iter().chain(listed) {
        headers.remove(name);
    }
    if let Some(upgrade) = upgrade {
        headers.insert(CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(UPGRADE, upgrade);
    }
}
