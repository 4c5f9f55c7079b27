//! Gathers what a private home is to be given. Each tool's module picks its settings by an allow list and adds them.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::{Path, PathBuf};

use serde_json::{Map, Value};

use super::user::User;
use crate::secret_text::{REDACTED, holds_secret, without_secrets};

/// Starts each file that Cordon writes, in the file's own syntax for comments.
pub const NOTICE: &str = "Cordon writes this file from your own settings each time that a sandbox starts.";

/// What has been gathered so far.
#[derive(Default)]
pub struct Settings {
    /// The files to write, by their path in the private home. An empty one is removed if Cordon wrote it earlier.
    pub files: BTreeMap<PathBuf, String>,
    /// Variables for every command.
    pub variables: BTreeMap<String, String>,
    /// The host's variables without their secrets, for commands that would not get them otherwise.
    pub passed_variables: BTreeMap<String, String>,
    /// The user's own files that hold a secret.
    pub files_with_secrets: Vec<PathBuf>,
    /// The user's own files that a tool finds by searching upwards from the workspace, with their harmless part.
    pub stand_ins: BTreeMap<PathBuf, String>,
    /// The variables that would override a CA that one tool's own settings name.
    pub own_ca_variables: Vec<&'static str>,
    /// What could not be carried over, and why.
    pub warnings: Vec<String>,
}

impl Settings {
    /// The text of one of the user's settings files. The file is noted if it holds a secret.
    pub fn read(&mut self, user: &User<'_>, path: &Path) -> Option<String> {
        let text = self.read_plain(user, path)?;
        if holds_secret(&text) {
            self.files_with_secrets.push(path.to_owned());
        }
        if without_secrets(&text).matches(REDACTED).count() > text.matches(REDACTED).count() {
            let cause =
                format!("a part of a URL's path looks like a token, and becomes {REDACTED:?} in the private home");
            self.warnings.push(format!("{}: {cause}", path.display()));
        }
        Some(text)
    }

    /// The text of one of the user's files, with no byte-order mark and with plain line ends.
    pub fn read_plain(&mut self, user: &User<'_>, path: &Path) -> Option<String> {
        let bytes = user.read(path).map_err(|error| self.warn(path, error)).ok()??;
        let text = cordon_policy::settings::to_text(&bytes).unwrap_or_else(|| String::from_utf8_lossy(&bytes).into());
        Some(text.trim_start_matches('\u{feff}').replace("\r\n", "\n"))
    }

    /// Reads a file and parses it. A broken one gets a warning, which quotes nothing since that could be a secret.
    pub fn parse<T>(&mut self, user: &User<'_>, path: &Path, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let parsed = parse(&self.read(user, path)?);
        if parsed.is_none() {
            self.warn(path, "its syntax is not valid");
        }
        parsed
    }

    /// Notes that a file's settings are missing from the private home.
    pub fn warn(&mut self, path: &Path, cause: impl Display) {
        self.warnings.push(format!("the private home lacks the settings in {}: {cause}", path.display()));
    }

    /// Adds a file whose comments start with `#`.
    pub fn add_file(&mut self, path: impl Into<PathBuf>, text: &str) {
        self.files.insert(path.into(), if text.is_empty() { String::new() } else { format!("# {NOTICE}\n{text}") });
    }

    /// Sets a variable.
    pub fn set(&mut self, name: &str, value: impl Display) {
        self.variables.insert(name.to_owned(), value.to_string());
    }

    /// Passes on those of the host's variables that `is_wanted` picks, without their secrets.
    pub fn pass_variables(&mut self, user: &User<'_>, is_wanted: impl Fn(&str) -> bool) {
        for name in user.policy.origin.env.keys().filter(|name| is_wanted(name)) {
            self.passed_variables.extend(user.variable(name).map(|value| (name.clone(), without_secrets(value))));
        }
    }
}

/// The part of a TOML or YAML document that `keys` name, without its secrets. A key is dotted, `*` stands for any
/// one name, and a list is looked through. A table that a key ends at is left out, since it could hold anything.
pub fn pick(document: &Value, keys: &[&str]) -> Option<Value> {
    match document {
        Value::Object(table) => {
            let picked = table.iter().filter_map(|(name, value)| {
                let split = keys.iter().map(|key| key.split_once('.').unwrap_or((key, "")));
                let inner: Vec<&str> =
                    split.filter(|(first, _)| first == name || *first == "*").map(|(_, rest)| rest).collect();
                Some((without_secrets(name), pick(value, &inner)?))
            });
            Some(picked.collect::<Map<_, _>>()).filter(|table| !table.is_empty()).map(Value::Object)
        }
        Value::Array(items) => {
            let picked: Vec<Value> = items.iter().filter_map(|item| pick(item, keys)).collect();
            (!picked.is_empty()).then_some(picked.into())
        }
        _ if !keys.contains(&"") => None,
        Value::String(text) => Some(without_secrets(text).into()),
        other => Some(other.clone()).filter(|value| !value.is_null()),
    }
}

/// Parses TOML.
pub fn from_toml(text: &str) -> Option<Value> {
    toml::from_str(text).ok()
}

/// Writes what [`pick`] gave as TOML.
pub fn to_toml(picked: Option<&Value>) -> String {
    picked.and_then(|table| toml::to_string(table).ok()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_named_keys_are_picked() {
        let document = json!({
            "registries": { "own": { "index": "https://me:SECRET@own.test/", "token": "SECRET" } },
            "index": [{ "url": "https://own.test/", "password": "SECRET" }],
            "net": { "token": "SECRET" },
        });
        let expected = json!({ "registries": { "own": { "index": "https://own.test/" } }, "index": [{ "url": "https://own.test/" }] });
        assert_eq!(pick(&document, &["registries.*.index", "index.url", "net"]), Some(expected));
    }
}
