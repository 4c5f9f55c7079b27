//! Step two, checking: one document becomes a [`Layer`], or is refused. Every way of giving a policy comes through here.

use serde_json::Value;

use crate::config::{Config, ConfigKeys};
use crate::error::Result;
use crate::issue::{Issue, KeyPath, refuse_any};
use crate::lint;
use crate::read::unknown_keys::{self, Loss, UnknownKey};
use crate::read::{Reading, lenient, read};

/// How much of what looks wrong is an error rather than a warning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Strictness {
    /// For `SandboxManager`: only a wrong type in a key that restricts. Most of its callers answer an error by
    /// running the command with no sandbox.
    Manager,
    /// For settings files: everything but an unknown key that could not have restricted anything.
    Settings,
    /// For `createSandbox`: everything.
    Strict,
}

/// One configuration as it was given, read into types and found valid by itself.
#[derive(Clone, Debug, Default)]
pub struct Layer {
    /// The keys that it gives. Those that it leaves out are `None`.
    pub keys: ConfigKeys,
    /// The configuration that it would make with no other layer.
    pub alone: Config,
    /// What was ignored in it.
    pub warnings: Vec<String>,
    /// Whether `network` has an unknown key or a `null` list of hosts, either of which may have been meant to restrict.
    pub(crate) has_unread_network_key: bool,
}

impl Layer {
    /// Reads and checks `document`. The error names the key at fault.
    pub fn new(mut document: Value, strictness: Strictness) -> Result<Self> {
        let is_lenient = strictness == Strictness::Manager;
        let has_null_list = document.pointer("/network/allowedDomains").is_some_and(Value::is_null);
        let mut warnings = match strictness {
            Strictness::Manager => lenient::coerce(&mut document),
            Strictness::Settings => {
                drop_nulls_that_srt_takes(&mut document);
                Vec::new()
            }
            Strictness::Strict => Vec::new(),
        };
        let Reading { keys, mistyped, unknown, .. } = read(&mut document, |at| {
            // A settings file has no functions, so its `ruleCallbacks` can only be empty.
            is_lenient && unknown_keys::is_safe_to_lose(at)
                || strictness == Strictness::Settings && *at == KeyPath::of("network.ruleCallbacks")
        });
        let keys = keys?;
        let alone = Config::from(&keys);

        let mut ignored: Vec<Issue> = mistyped.into_iter().filter(|it| !unknown_keys::is_unused(&it.path)).collect();
        for UnknownKey { issue, loss } in unknown_keys::explain(&unknown, &document, &alone) {
            match (strictness, loss) {
                (Strictness::Strict, _) | (Strictness::Settings, Loss::Restriction) => return Err(issue.into()),
                (_, Loss::Nothing) => {}
                _ => ignored.push(issue),
            }
        }
        warnings.extend(ignored.iter().map(|issue| format!("{issue}; it is ignored")));

        refuse_any(lint::unusable(&alone))?;
        let suspect = lint::suspect(&alone);
        match is_lenient {
            true => warnings.extend(suspect.ineffective.iter().map(Issue::to_string)),
            false => refuse_any(suspect.into_all())?,
        }
        let has_unread_network_key = has_null_list || unknown.iter().any(|at| at.starts_with(&KeyPath::of("network")));
        Ok(Self { keys, alone, warnings, has_unread_network_key })
    }

    /// Reads each of `documents` as `createSandbox` does.
    pub fn strict(documents: impl IntoIterator<Item = Value>) -> Result<Vec<Self>> {
        documents.into_iter().map(|document| Self::new(document, Strictness::Strict)).collect()
    }
}

impl Config {
    /// Reads `document` without checking it, for srt's `rulesOnHost`, which describes rules and enforces none.
    pub fn unchecked(mut document: Value) -> Result<Self> {
        Ok(Self::from(&read(&mut document, |_| false).keys?))
    }
}

/// srt drops the keys that it does not know from a settings file, so Cordon's own keys may be `null` there. In one of
/// srt's keys that restrict, a `null` stays an error: it is usually a list that a script failed to fill in.
fn drop_nulls_that_srt_takes(document: &mut Value) {
    let Some(sections) = document.as_object_mut() else { return };
    sections.retain(|name, section| {
        let is_srts = ["network", "filesystem", "credentials"].contains(&name.as_str());
        match section {
            Value::Object(keys) if is_srts => keys.retain(|key, value| {
                !value.is_null() || name == "credentials" || key.starts_with("den") || key.starts_with("ask")
            }),
            _ if name != "limits" => lenient::drop_nulls(section),
            _ => {}
        }
        is_srts || !section.is_null()
    });
}
