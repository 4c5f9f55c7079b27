//! Replaces stand-ins with secrets, and secrets with stand-ins, in headers and in streams of bytes.

use std::cmp::Reverse;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use hyper::HeaderMap;
use hyper::header::{AUTHORIZATION, HeaderValue};
use memchr::memmem;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

/// What has to be percent-encoded in a part of a URL (RFC 3986).
pub const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
/// A shorter secret would be found in responses by chance.
const MIN_RECOGNISABLE: usize = 8;

/// Texts to find, each with its replacement.
#[derive(Clone, Default)]
pub struct Swaps(Arc<[(String, String)]>);

/// How a value is written inside a document.
#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Plain,
    Percent,
    Json,
    Xml,
}

/// Applies swaps to a stream that comes in pieces, also where a match spans two of them.
pub struct Swapper {
    swaps: Swaps,
    /// The end of what has come, which more bytes could make into a match.
    undecided: Vec<u8>,
    pub has_swapped: bool,
}

impl Encoding {
    fn encode(self, text: &str) -> String {
        match self {
            Self::Plain => text.to_owned(),
            Self::Percent => utf8_percent_encode(text, RESERVED).to_string(),
            Self::Json => {
                let quoted = serde_json::Value::from(text).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
            Self::Xml => {
                let entities = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;"), ('\'', "&apos;")];
                entities.into_iter().fold(text.to_owned(), |text, (plain, entity)| text.replace(plain, entity))
            }
        }
    }
}

impl Swaps {
    pub fn new(pairs: impl Iterator<Item = (String, String)>) -> Self {
        let mut pairs: Vec<_> = pairs.filter(|(from, _)| !from.is_empty()).collect();
        // Where two texts start at one place, the longer is replaced.
        pairs.sort_by(|(one, _), (other, _)| (Reverse(one.len()), one).cmp(&(Reverse(other.len()), other)));
        pairs.dedup_by(|(one, _), (other, _)| one == other);
        Self(pairs.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether no swap changes the length of a text.
    pub fn keep_length(&self) -> bool {
        self.0.iter().all(|(from, to)| from.len() == to.len())
    }

    /// Leaves out the swaps that would change a length.
    pub fn only_of_equal_length(&self) -> Self {
        Self::new(self.0.iter().filter(|(from, to)| from.len() == to.len()).cloned())
    }

    /// Cuts or pads each replacement to the length of what it replaces.
    pub fn fitted_to_length(&self) -> Self {
        let fit = |to: &str, length| to.chars().chain(std::iter::repeat('x')).take(length).collect();
        Self::new(self.0.iter().map(|(from, to)| (from.clone(), fit(to, from.len()))))
    }

    /// Writes each replacement as a document in this encoding needs it.
    pub fn encoded(&self, encoding: Encoding) -> Self {
        Self::new(self.0.iter().map(|(from, to)| (from.clone(), encoding.encode(to))))
    }

    /// Whether no encoding changes any replacement.
    pub fn need_no_encoding(&self) -> bool {
        self.0.iter().all(|(_, to)| Encoding::Percent.encode(to) == *to)
    }

    /// Whether `text` starts with something that is to be replaced.
    pub fn match_start_of(&self, text: &[u8]) -> bool {
        self.0.iter().any(|(from, _)| text.starts_with(from.as_bytes()))
    }

    /// From the real values back to their stand-ins, in each way that a server may write them. `request` has the
    /// headers that the command sent, since a server may also repeat a Basic login.
    pub fn reversed(&self, request: &HeaderMap) -> Self {
        let recognisable = self.0.iter().filter(|(_, real)| real.len() >= MIN_RECOGNISABLE);
        let spellings = recognisable.flat_map(|(stand_in, real)| {
            let [percent, json, xml] = [Encoding::Percent, Encoding::Json, Encoding::Xml].map(|it| it.encode(real));
            // Forms write a space as a plus. PHP's JSON escapes slashes, and Go's escapes the marks of HTML.
            let in_go = json.replace('&', "\\u0026").replace('<', "\\u003c").replace('>', "\\u003e");
            let (in_form, in_php) = (percent.replace("%20", "+"), json.replace('/', "\\/"));
            [real.clone(), percent, in_form, json, in_php, in_go, xml].map(|spelling| (spelling, stand_in.clone()))
        });
        let logins = request.get_all(AUTHORIZATION).iter().filter_map(basic_login);
        Self::new(spellings.chain(logins.filter_map(|login| Some((self.apply_to_login(login)?, login.to_owned())))))
    }

    /// `None` if a replacement cannot be in a header.
    pub fn apply_to_headers(&self, headers: &mut HeaderMap) -> Option<()> {
        for (name, value) in headers.iter_mut() {
            // git and curl put a token in a Basic login, where it is encoded.
            let in_login = basic_login(value).filter(|_| name == AUTHORIZATION).and_then(|it| self.apply_to_login(it));
            let in_login = in_login.map(|login| format!("Basic {login}").into_bytes());
            if let Some(swapped) = in_login.or_else(|| self.apply(value.as_bytes())) {
                *value = HeaderValue::from_bytes(&swapped).ok()?;
                value.set_sensitive(true);
            }
        }
        Some(())
    }

    /// `None` if nothing matches.
    pub fn apply(&self, text: &[u8]) -> Option<Vec<u8>> {
        let (swapped, done) = self.swap_decided(text, true);
        (done > 0).then(|| [&swapped, &text[done..]].concat())
    }

    fn apply_to_login(&self, encoded: &str) -> Option<String> {
        self.apply(&BASE64_STANDARD.decode(encoded).ok()?).map(|login| BASE64_STANDARD.encode(login))
    }

    /// Swaps the start of `text`, up to the end of the last match that no later byte could change. Returns the result,
    /// and how many bytes of `text` it stands for.
    fn swap_decided(&self, text: &[u8], is_whole: bool) -> (Vec<u8>, usize) {
        let mut matches: Vec<_> =
            self.0.iter().flat_map(|swap| memmem::find_iter(text, &swap.0).map(move |at| (at, swap))).collect();
        matches.sort_by_key(|(at, _)| *at);
        let (mut swapped, mut done) = (Vec::new(), 0);
        let mut undecided = if is_whole { text.len() } else { self.start_of_partial_match(text, 0) };
        for (at, (from, to)) in matches {
            if (done..undecided).contains(&at) {
                swapped.extend_from_slice(&text[done..at]);
                swapped.extend_from_slice(to.as_bytes());
                done = at + from.len();
                if done > undecided {
                    undecided = self.start_of_partial_match(text, done);
                }
            }
        }
        (swapped, done)
    }

    /// The first place, from `start` on, where the rest of `text` is the beginning of a match. Else its length.
    fn start_of_partial_match(&self, text: &[u8], start: usize) -> usize {
        let longest = self.0.first().map_or(0, |(from, _)| from.len());
        let begins =
            |rest: &[u8]| self.0.iter().any(|(it, _)| it.len() > rest.len() && it.as_bytes().starts_with(rest));
        (text.len().saturating_sub(longest).max(start)..text.len())
            .find(|at| begins(&text[*at..]))
            .unwrap_or(text.len())
    }
}

impl Swapper {
    pub fn new(swaps: Swaps) -> Self {
        Self { swaps, undecided: Vec::new(), has_swapped: false }
    }

    /// Takes the next piece, and gives what can be sent on so far.
    pub fn push(&mut self, piece: Bytes) -> Bytes {
        let text = if self.undecided.is_empty() { piece } else { [&self.undecided, &piece[..]].concat().into() };
        let (mut swapped, done) = self.swaps.swap_decided(&text, false);
        let undecided = self.swaps.start_of_partial_match(&text, done);
        self.undecided = text[undecided..].to_vec();
        if done == 0 {
            return text.slice(..undecided);
        }
        self.has_swapped = true;
        swapped.extend_from_slice(&text[done..undecided]);
        swapped.into()
    }

    /// What is being held back.
    pub fn undecided(&self) -> &[u8] {
        &self.undecided
    }

    /// Gives all that was held back.
    pub fn finish(&mut self) -> Bytes {
        let rest = std::mem::take(&mut self.undecided);
        self.swaps.apply(&rest).inspect(|_| self.has_swapped = true).unwrap_or(rest).into()
    }
}

/// The encoded part of a Basic login.
fn basic_login(value: &HeaderValue) -> Option<&str> {
    let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("basic").then_some(encoded.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn swaps(pairs: &[(&str, &str)]) -> Swaps {
        Swaps::new(pairs.iter().map(|(from, to)| (from.to_string(), to.to_string())))
    }

    proptest::proptest! {
        #[test]
        fn where_a_stream_is_cut_does_not_change_what_is_swapped(text in "(fake|fa|ke|x| ){0,30}", size in 1..9usize) {
            let mut swapper = Swapper::new(swaps(&[("fakex", "short"), ("fakex fa", "long")]));
            let pieces = text.as_bytes().chunks(size).map(|piece| swapper.push(Bytes::copy_from_slice(piece)));
            let sent = [pieces.collect::<Vec<_>>().concat(), swapper.finish().into()].concat();
            let expected = regex_lite::Regex::new("fakex( fa)?").unwrap().replace_all(&text, |found: &regex_lite::Captures| {
                if found.get(1).is_some() { "long" } else { "short" }
            });
            assert_eq!(String::from_utf8(sent).unwrap(), expected);
        }
    }

    #[test]
    fn a_secret_is_found_in_each_spelling_and_in_the_login_that_carried_it() {
        let swaps = swaps(&[("stand_in", "a/b \"c\"&d"), ("other", "short")]);
        let mut request = HeaderMap::new();
        request.insert(AUTHORIZATION, format!("basic {}", BASE64_STANDARD.encode("me:stand_in")).try_into().unwrap());
        let reversed = swaps.reversed(&request);
        for spelling in [
            r#"a/b "c"&d"#,
            "a%2Fb%20%22c%22%26d",
            "a%2Fb+%22c%22%26d",
            r#"a/b \"c\"&d"#,
            r#"a\/b \"c\"&d"#,
            r#"a/b \"c\"\u0026d"#,
            "a/b &quot;c&quot;&amp;d",
        ] {
            assert_eq!(reversed.apply(format!("<{spelling}>").as_bytes()).unwrap(), b"<stand_in>", "{spelling}");
        }
        assert_eq!(reversed.apply(b"short"), None);

        swaps.apply_to_headers(&mut request).unwrap();
        assert_eq!(request[AUTHORIZATION], format!("Basic {}", BASE64_STANDARD.encode("me:a/b \"c\"&d")));
        let echoed = reversed.apply(request[AUTHORIZATION].as_bytes()).unwrap();
        assert_eq!(echoed, format!("Basic {}", BASE64_STANDARD.encode("me:stand_in")).as_bytes());
    }

    #[test]
    fn a_secret_cannot_add_a_header() {
        let mut headers = HeaderMap::from_iter([(AUTHORIZATION, HeaderValue::from_static("stand_in"))]);
        assert_eq!(swaps(&[("stand_in", "a\r\nHost: b")]).apply_to_headers(&mut headers), None);
    }
}
