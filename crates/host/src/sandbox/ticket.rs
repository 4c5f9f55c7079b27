//! What a wrapped command carries. The host keeps nothing for it, and nobody else can read or forge it.

use std::path::PathBuf;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use cordon_platform::random;
use cordon_protocol::{Error, Result};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::plan::Overrides;

/// What the kernel takes as one argument, less room for the host's address.
const MAX_SEALED_LENGTH: usize = (128 << 10) - 512;

#[derive(Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub sandbox: u64,
    /// The policy at the time of wrapping. Without it, the sandbox's at the time of launch.
    pub snapshot: Option<usize>,
    pub run: u64,
    pub options: RunOptions,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct RunOptions {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_id: Option<String>,
    /// Reported in place of the command's own text.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub command_text: Option<String>,
    /// The descriptors above standard error that its caller passes, if Cordon spawns it and so knows them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub descriptors: Option<Vec<i32>>,
    /// Whether it is a lasting shell, which does nothing between its runs.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub is_shell: bool,
    #[serde(flatten)]
    pub overrides: Overrides,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub layers: Vec<Value>,
    /// srt's `customConfig`, and the folder that its relative entries start from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub custom: Option<(Value, PathBuf)>,
}

/// Its nonces are random, which is safe for billions of tickets and does not tell how many there have been.
pub struct TicketKey(LessSafeKey);

impl TicketKey {
    pub fn generate() -> Result<Self> {
        let key = UnboundKey::new(&CHACHA20_POLY1305, &random::bytes::<32>()?);
        key.map(|key| Self(LessSafeKey::new(key))).map_err(|_| Error::Unsupported("cannot make a key".into()))
    }

    pub fn seal(&self, ticket: &Ticket) -> Result<String> {
        let nonce = random::bytes::<NONCE_LEN>()?;
        let mut bytes = serde_json::to_vec(ticket).map_err(|error| Error::Policy(error.to_string()))?;
        let sealed = self.0.seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), Aad::empty(), &mut bytes);
        let text = sealed.ok().map(|()| BASE64_URL_SAFE_NO_PAD.encode([&nonce[..], &bytes].concat()));
        text.filter(|text| text.len() <= MAX_SEALED_LENGTH)
            .ok_or_else(|| Error::Policy("one command's own policy and variables may take 95 KiB at most".into()))
    }

    pub fn open(&self, text: &str) -> Result<Ticket> {
        let open = || {
            let mut bytes = BASE64_URL_SAFE_NO_PAD.decode(text).ok()?;
            let (nonce, sealed) = bytes.split_first_chunk_mut()?;
            let plain = self.0.open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::empty(), sealed).ok()?;
            serde_json::from_slice(plain).ok()
        };
        open().ok_or_else(|| Error::Refused("the ticket was not issued by this host".into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ticket(secret: &str) -> Ticket {
        let overrides = Overrides { cwd: None, env: [("KEY".to_owned(), secret.to_owned())].into() };
        Ticket { sandbox: 7, snapshot: None, run: 1, options: RunOptions { overrides, ..RunOptions::default() } }
    }

    #[test]
    fn only_the_issuer_opens_a_ticket_and_only_unchanged() {
        let key = TicketKey::generate().unwrap();
        let sealed = key.seal(&ticket("hunter2")).unwrap();
        assert_eq!(key.open(&sealed).unwrap().options.overrides.env["KEY"], "hunter2");
        assert!(!String::from_utf8_lossy(&BASE64_URL_SAFE_NO_PAD.decode(&sealed).unwrap()).contains("hunter2"));
        assert!(TicketKey::generate().unwrap().open(&sealed).is_err());
        for at in 0..sealed.len() {
            let other = if &sealed[at..=at] == "A" { "B" } else { "A" };
            assert!(key.open(&format!("{}{other}{}", &sealed[..at], &sealed[at + 1..])).is_err());
            assert!(key.open(&sealed[..at]).is_err());
        }
    }

    #[test]
    fn a_ticket_too_long_for_an_argument_is_refused() {
        let key = TicketKey::generate().unwrap();
        assert!(key.seal(&ticket(&"x".repeat(90 << 10))).is_ok());
        assert!(key.seal(&ticket(&"x".repeat(96 << 10))).is_err());
    }
}
