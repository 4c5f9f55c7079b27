//! The HTTP proxy: CONNECT, and requests with an absolute URL.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use cordon_policy::host::Destination;
use hyper::body::Incoming;
use hyper::ext::ReasonPhrase;
use hyper::header::{HeaderValue, PROXY_AUTHENTICATE, PROXY_AUTHORIZATION};
use hyper::service::service_fn;
use hyper::{Method, Request, Response, StatusCode};
use hyper_util::rt::TokioIo;
use subtle::ConstantTimeEq;

use crate::failure::Failure;
use crate::gate::Gate;
use crate::inspect::{Channel, Transport};
use crate::message::{Body, http1_server, refusal, text};
use crate::stream::Socket;
use crate::target::{Filtered, Http1Filter};
use crate::tunnel::Tunnel;

/// hyper clears room for as many headers as it allows, and most connections carry nothing but one CONNECT.
const MAX_CONNECT_HEADERS: usize = 100;

struct Session {
    channel: Channel,
    password: Option<String>,
}

/// Serves one connection. With a `password`, each request has to show it.
pub async fn serve(gate: Arc<Gate>, client: Socket, password: Option<String>, is_tunnel: bool) -> io::Result<()> {
    let session = &Session { channel: Channel::new(gate, client.clone(), Transport::Plain), password };
    let service = service_fn(|request| async move { Ok::<_, Infallible>(session.answer(request).await) });
    let client = Filtered::new(client, Http1Filter::new(session.channel.framing_conflict.clone()));
    let mut server = http1_server();
    if is_tunnel {
        server.max_headers(MAX_CONNECT_HEADERS);
    }
    server.serve_connection(TokioIo::new(client), service).with_upgrades().await.map_err(io::Error::other)?;
    session.channel.upgrade.run().await
}

impl Session {
    async fn answer(&self, request: Request<Incoming>) -> Response<Body> {
        if self.password.as_ref().is_some_and(|password| !shows_password(&request, password)) {
            let mut response = text(StatusCode::PROXY_AUTHENTICATION_REQUIRED, "The proxy needs its password");
            response.headers_mut().insert(PROXY_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"sandbox\""));
            return response;
        }
        let is_connect = request.method() == Method::CONNECT;
        let default_port = match request.uri().scheme_str() {
            None if is_connect => None,
            Some("http" | "ws") if !is_connect => Some(80),
            Some("https" | "wss") if !is_connect => Some(443),
            _ => return text(StatusCode::BAD_REQUEST, "Expected CONNECT, or an absolute http or https URL"),
        };
        let authority = request.uri().authority().and_then(|authority| authority.as_str().rsplit('@').next());
        let Some(destination) = authority.and_then(|authority| Destination::parse(authority, default_port)) else {
            return text(StatusCode::BAD_REQUEST, "Malformed host");
        };
        let answered = match is_connect {
            true => self.connect(destination, request).await,
            false => self.forward(destination, default_port == Some(443), request).await,
        };
        answered.unwrap_or_else(|failure| refusal(&failure, is_connect))
    }

    async fn connect(&self, destination: Destination, request: Request<Incoming>) -> Result<Response<Body>, Failure> {
        let tunnel = Tunnel::open(&self.channel.gate, destination, &self.channel.client).await?;
        self.channel.upgrade.set(async move {
            let upgraded = hyper::upgrade::on(request).await.map_err(io::Error::other)?;
            let parts = upgraded
                .downcast::<TokioIo<Filtered<Socket, Http1Filter>>>()
                .map_err(|_| io::Error::other("not the client's socket"))?;
            let (client, unread) = parts.io.into_inner().into_parts();
            tunnel.carry(client, [&parts.read_buf[..], &unread].concat()).await
        });
        let mut response = Response::new(Body::default());
        response.extensions_mut().insert(ReasonPhrase::from_static(b"Connection Established"));
        Ok(response)
    }

    async fn forward(
        &self,
        destination: Destination,
        secure: bool,
        request: Request<Incoming>,
    ) -> Result<Response<Body>, Failure> {
        let admitted = self.channel.gate.admit(destination, &self.channel.client).await?;
        Box::pin(self.channel.answer(&admitted, secure, request)).await
    }
}

fn shows_password(request: &Request<Incoming>, password: &str) -> bool {
    let header = request.headers().get(PROXY_AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let login = header.and_then(|(_, encoded)| BASE64_STANDARD.decode(encoded.trim()).ok()).unwrap_or_default();
    login.rsplit(|&byte| byte == b':').next().is_some_and(|given| given.ct_eq(password.as_bytes()).into())
}
