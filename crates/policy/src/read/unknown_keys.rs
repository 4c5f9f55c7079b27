//! Guesses what an unknown key was meant to be, and whether a command is as confined without it.

use serde_json::Value;

use crate::config::Config;
use crate::issue::{Issue, IssueKind, KeyPath};

/// How the keys that take something away from a command begin, and the words that people try in their place.
const RESTRICTING: [&str; 27] = [
    "deny",
    "denied",
    "disallow",
    "block",
    "forbid",
    "ask",
    "strict",
    "require",
    "refuse",
    "filter",
    "strip",
    "limit",
    "max",
    "timeout",
    "credential",
    "envvars",
    "inherit",
    "readdefault",
    "readonly",
    "runas",
    "auditlog",
    "mandatory",
    "tlsterminate",
    "mitmproxy",
    "parentproxy",
    "injecthosts",
    "ambiguous",
];

/// These keys only widen or describe, and so do those that begin with `allow` or `enable`.
const HARMLESS: [&str; 12] = [
    "$schema",
    "name",
    "home",
    "git",
    "mode",
    "httpProxyPort",
    "socksProxyPort",
    "ruleCallbacks",
    "disabled",
    "unprotect",
    "ignoreViolations",
    "deniedDomainReasons",
];

/// These keys of srt's are accepted and not used.
const UNUSED: [&str; 6] = ["ripgrep", "seccomp", "bwrapPath", "socatPath", "javaAgentJarPath", "windows"];

/// Longer keys are not compared: no known key comes near them.
const MAX_KEY_LENGTH: usize = 64;

/// A key that the configuration does not have.
pub struct UnknownKey {
    pub issue: Issue,
    pub loss: Loss,
}

/// What is lost by ignoring an unknown key.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// Nothing: it is a comment or `null`, or it is misplaced and has the value that holds anyway.
    Nothing,
    /// Something that could not have confined a command.
    Setting,
    /// Perhaps a restriction.
    Restriction,
}

/// Explains the keys at `places` in `document`. `config` is what the known keys of that document make.
pub fn explain(places: &[KeyPath], document: &Value, config: &Config) -> Vec<UnknownKey> {
    if places.is_empty() {
        return Vec::new();
    }
    let mut config = config.clone();
    config.network.tls_terminate.get_or_insert_default();
    let known = serde_json::to_value(config).unwrap_or_default();
    let all_keys = all_keys(&known);
    places.iter().filter_map(|at| explain_one(at, at.find(document)?, &known, &all_keys)).collect()
}

fn explain_one(at: &KeyPath, value: &Value, known: &Value, all_keys: &[(KeyPath, &str)]) -> Option<UnknownKey> {
    let (key, parent) = at.0.split_last()?;
    let key = key.as_str()?;
    let siblings = KeyPath(parent.to_vec()).find(known).and_then(Value::as_object).into_iter().flatten();
    let place_of = |wanted: &str| all_keys.iter().find(|(_, name)| *name == wanted);
    // By its letters alone, `blockedDomains` is nearest to `allowedDomains`.
    let usual = key.replace("blocked", "denied").replace("disallowed", "denied");
    let near_sibling = nearest(&usual, siblings.map(|(name, _)| name.as_str()));
    let near_elsewhere = || nearest(&usual, all_keys.iter().map(|(_, name)| *name)).and_then(place_of);
    let (meant, hint) = match (place_of(key), near_sibling) {
        (Some((path, name)), _) => (*name, format!("; it belongs at {path}")),
        (None, Some(name)) => (name, format!("; did you mean {name}?")),
        (None, None) => {
            near_elsewhere().map_or((key, String::new()), |(path, name)| (*name, format!("; did you mean {path}?")))
        }
    };
    let holds_anyway = place_of(key).and_then(|(path, _)| path.find(known)) == Some(value);
    let is_comment = key.starts_with(['/', '#']) || simplify(key).trim_start_matches('$') == "comment";
    let in_strict_section = parent.first().is_some_and(|top| top == "credentials" || top == "limits");
    let loss = if holds_anyway || is_comment || value.is_null() || is_unused(at) {
        Loss::Nothing
    } else if in_strict_section || restricts(key) || restricts(meant) || holds_restriction(value) {
        Loss::Restriction
    } else {
        Loss::Setting
    };
    Some(UnknownKey { issue: at.issue(IssueKind::UnrecognizedKeys, format!("unknown key{hint}")), loss })
}

/// Whether commands are no less confined when the value at this place is left out.
pub fn is_safe_to_lose(at: &KeyPath) -> bool {
    let key = match &at.0[..] {
        // A request rule that allows also narrows a host that `allowedDomains` lets in whole.
        [section, key, ..] if section == "network" && (key == "allowRead" || key == "allowWrite") => None,
        [section, key, ..] if section == "network" || section == "filesystem" => key.as_str(),
        steps => steps.first().and_then(Value::as_str),
    };
    is_unused(at)
        || key.is_some_and(|key| key.starts_with("allow") || key.starts_with("enable") || HARMLESS.contains(&key))
}

/// Whether the value at this place has no effect in Cordon, right or wrong.
pub fn is_unused(at: &KeyPath) -> bool {
    at.0.first().and_then(Value::as_str).is_some_and(|key| UNUSED.contains(&key))
}

/// The one of `known` that `word` is most likely a misspelling of.
fn nearest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let word = simplify(Some(word).filter(|word| word.len() <= MAX_KEY_LENGTH)?);
    let scored = known.map(|name| (strsim::damerau_levenshtein(&word, &simplify(name)), name));
    scored.filter(|&(distance, _)| distance <= word.len().div_ceil(4)).min().map(|(_, name)| name)
}

fn simplify(key: &str) -> String {
    key.to_lowercase().replace(['_', '-', ' '], "")
}

fn restricts(key: &str) -> bool {
    let last = simplify(key.rsplit('.').next().unwrap_or(key));
    RESTRICTING.iter().any(|start| last.starts_with(start))
}

fn holds_restriction(value: &Value) -> bool {
    value.as_object().is_some_and(|object| object.iter().any(|(key, value)| restricts(key) || holds_restriction(value)))
}

/// Every key of a section, with its place. Those of `filesystem` come first, since a stray `denyRead` is likelier theirs.
fn all_keys(known: &Value) -> Vec<(KeyPath, &str)> {
    fn collect<'a>(value: &'a Value, at: &KeyPath, keys: &mut Vec<(KeyPath, &'a str)>) {
        for (name, inner) in value.as_object().into_iter().flatten() {
            keys.push((at.with(name.as_str()), name));
            // The keys of these maps are the user's own words.
            if !["set", "ignoreViolations", "deniedDomainReasons"].contains(&name.as_str()) {
                collect(inner, &at.with(name.as_str()), keys);
            }
        }
    }
    let mut keys = Vec::new();
    collect(known, &KeyPath::default(), &mut keys);
    keys.sort_by_key(|(path, _)| !path.starts_with(&KeyPath::of("filesystem")));
    keys
}
