//! The layer that `--allow-host`, `--allow-write`, `--deny-read`, `--timeout`, `--image` and `--track` make.

use std::path::Path;

use cordon_platform::arguments::Rules;
use cordon_policy::host_groups::GROUPS;
use cordon_policy::{Layer, Strictness, is_allow_entry};
use cordon_protocol::{Error, Result};
use cordon_rules::glob::Glob;
use serde_json::{Value, json};

/// Relative paths are joined to `base`, where the settings would anchor them elsewhere than the shell does.
pub fn layer(rules: &Rules, base: Option<&Path>) -> Result<Layer> {
    let is_group = |word: &&String| GROUPS.iter().any(|(_, name, _)| name == word);
    let (groups, hosts): (Vec<_>, Vec<_>) = rules.allowed_hosts.iter().partition(is_group);
    if let Some(wrong) = hosts.iter().find(|host| !is_allow_entry(host)) {
        let groups = GROUPS.map(|(_, name, _)| name).join(", ");
        return Err(Error::Policy(format!(
            "--allow-host: expected a host such as example.com, *.example.com or localhost:3000, or one of {groups}; \
             not {wrong:?}"
        )));
    }
    let entries = |paths: &[String]| paths.iter().map(|path| entry(path, base)).collect::<Vec<_>>();
    let mut document = json!({});
    for (section, key, list) in [
        ("network", "allowedDomains", json!(hosts)),
        ("network", "allowedGroups", json!(groups)),
        ("filesystem", "allowWrite", json!(entries(&rules.writable))),
        ("filesystem", "denyRead", json!(entries(&rules.hidden))),
    ] {
        if list != json!([]) {
            document[section][key] = list;
        }
    }
    if let Some(text) = &rules.timeout {
        document["limits"]["timeoutMs"] = json!(milliseconds(text)?);
    }
    if let Some(image) = &rules.image {
        document["container"]["image"] = json!(image);
    }
    if rules.tracks_changes {
        document["changes"]["track"] = json!(true);
    }
    Ok(Layer::new(document, Strictness::Strict)?)
}

/// Only the literal form lets a command create an entry that is missing, whatever the defaults.
fn entry(path: &str, base: Option<&Path>) -> Value {
    let base = base.filter(|_| !Path::new(path).starts_with("~"));
    let anchored = base.map_or_else(|| path.to_owned(), |base| base.join(path).display().to_string());
    if Glob::has_wildcard(path) { json!(anchored) } else { json!({ "path": anchored, "literal": true }) }
}

/// As for timeout(1), a bare number is seconds, and 0 is no limit.
fn milliseconds(text: &str) -> Result<Option<f64>> {
    let seconds = text.parse().ok().or_else(|| Some(humantime::parse_duration(text).ok()?.as_secs_f64()));
    let seconds =
        seconds.filter(|seconds: &f64| (seconds * 1000.0).is_finite() && *seconds >= 0.0).ok_or_else(|| {
            Error::Policy(format!("--timeout: expected seconds, or a time such as 500ms, 90s, 10m or 2h; not {text:?}"))
        })?;
    Ok((seconds > 0.0).then_some(seconds * 1000.0))
}
