//! Puts the real secrets into a request that is on its way to a host that may have them.

use std::io;

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::HeaderMap;
use hyper::body::Body as _;
use hyper::header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, HeaderValue, TRANSFER_ENCODING};
use hyper::http::request::Parts;

use super::edited_body::{Editor, edit};
use super::sigv4::{self, Signing};
use crate::held_body::{Held, MAX_HELD};
use crate::message::{Body, content_length};
use crate::secrets::swaps::{Encoding, Swapper, Swaps};

/// A message may end with this much of a stand-in by chance: it is the length of the prefix that most of them share.
const CHANCE_MATCH: usize = "fake_value_".len();

struct Injector {
    swapper: Swapper,
    /// Whether the body has no stated length, and so may be a stream of messages.
    is_open_ended: bool,
}

/// Swaps the stand-ins in the headers and the body, and makes `signing`'s signature. The error is why it cannot.
pub async fn inject(
    swaps: &Swaps,
    signing: Option<Signing<'_>>,
    head: &mut Parts,
    mut body: Held,
) -> Result<Body, String> {
    swaps.apply_to_headers(&mut head.headers).ok_or("a masked credential has a character that a header cannot hold")?;
    let unsigned_payload = signing.as_ref().and_then(|signing| signing.unsigned_payload);
    let (length, needs_hash) = (content_length(&head.headers), signing.is_some() && unsigned_payload.is_none());
    let mut swaps = swaps_for_body(swaps, &head.headers, &mut body).await?;
    // gRPC gives the length of each message, and S3 has to be told that of an unsigned upload before it starts. A body
    // that is too long to measure again also keeps the length that it has stated.
    if is_grpc(&head.headers) || unsigned_payload.is_some() || length.is_some_and(|length| length > MAX_HELD) {
        swaps = swaps.only_of_equal_length();
    }

    if let Some(length) = length.filter(|_| !swaps.keep_length()) {
        if body.reserve(length).is_ok() || needs_hash {
            body.hold_all().await?;
            let length: usize = swapped_blocks(&mut body, &swaps).map(|block| block.len()).sum();
            head.headers.insert(CONTENT_LENGTH, length.into());
        } else {
            head.headers.remove(CONTENT_LENGTH);
            head.headers.insert(TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
    }
    if let Some(signing) = signing {
        let payload_hash = match unsigned_payload {
            Some(word) => word.to_owned(),
            None => body.hold_all().await.map(|()| sigv4::hash(swapped_blocks(&mut body, &swaps)))?,
        };
        signing.sign(head, &payload_hash)?;
    }
    Ok(match swaps.is_empty() {
        true => body.boxed_unsync(),
        false => edit(body.boxed_unsync(), Injector { swapper: Swapper::new(swaps), is_open_ended: length.is_none() }),
    })
}

pub fn is_grpc(headers: &HeaderMap) -> bool {
    media_type(headers).starts_with("application/grpc")
}

fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
    value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase()
}

/// The swaps, with each secret encoded as this body needs it.
async fn swaps_for_body(swaps: &Swaps, headers: &HeaderMap, body: &mut Held) -> Result<Swaps, &'static str> {
    if body.is_end_stream() || headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity") {
        return Ok(Swaps::default());
    }
    let declared = match media_type(headers).as_str() {
        _ if swaps.need_no_encoding() => return Ok(swaps.clone()),
        "application/x-www-form-urlencoded" => Encoding::Percent,
        other if other.contains("json") && !is_grpc(headers) => Encoding::Json,
        other if other.ends_with("/xml") || other.ends_with("+xml") => Encoding::Xml,
        "text/plain" => Encoding::Plain,
        _ => return Ok(swaps.clone()),
    };
    if content_length(headers).is_some() && body.blocks().is_empty() {
        body.hold_more().await?;
    }
    let start = body.blocks().into_iter().next().unwrap_or_default();
    Ok(swaps.encoded(match start.trim_ascii_start() {
        // The body is the secret itself, such as a masked file, and not a document that holds one.
        start if swaps.match_start_of(start) => Encoding::Plain,
        // `fetch` calls every string plain text, in which other brackets are too common to mean anything.
        [b'{', b'"', ..] => Encoding::Json,
        _ if matches!(declared, Encoding::Plain) => declared,
        // curl calls every body a form unless it is told otherwise.
        [b'{' | b'[', ..] => Encoding::Json,
        [b'<', ..] => Encoding::Xml,
        _ => declared,
    }))
}

/// What the held bytes will be once they are swapped.
fn swapped_blocks(body: &mut Held, swaps: &Swaps) -> impl Iterator<Item = Bytes> + use<> {
    let mut swapper = Swapper::new(swaps.clone());
    let blocks = body.blocks().into_iter().map(Some).chain([None]);
    blocks.map(move |block| match block {
        Some(block) => swapper.push(block),
        None => swapper.finish(),
    })
}

impl Editor for Injector {
    fn push(&mut self, piece: Bytes) -> io::Result<Bytes> {
        Ok(self.swapper.push(piece))
    }

    fn can_release(&self) -> bool {
        self.is_open_ended && (1..=CHANCE_MATCH).contains(&self.swapper.undecided().len())
    }

    /// If they do turn out to begin a stand-in, the server gets the stand-in, which gives nothing away.
    fn release(&mut self) -> io::Result<Bytes> {
        Ok(self.swapper.finish())
    }

    fn finish(&mut self, _: Option<&mut HeaderMap>) -> io::Result<Bytes> {
        Ok(self.swapper.finish())
    }
}
