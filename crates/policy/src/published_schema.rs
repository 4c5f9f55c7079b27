//! `settings.schema.json`, which a test keeps in step with the configuration's types.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde_json::Value;

/// The schema's text.
pub const SCHEMA: &str = include_str!("../../../settings.schema.json");

/// Whether any object in a policy takes a key of this name.
pub fn is_known_key(name: &str) -> bool {
    static NAMES: LazyLock<HashSet<String>> = LazyLock::new(|| {
        let schema: Value = serde_json::from_str(SCHEMA).unwrap_or_default();
        let (mut names, mut pending) = (HashSet::new(), vec![&schema]);
        while let Some(part) = pending.pop() {
            names.extend(part["properties"].as_object().into_iter().flat_map(|properties| properties.keys().cloned()));
            pending.extend(part.as_object().into_iter().flat_map(|fields| fields.values()));
            pending.extend(part.as_array().into_iter().flatten());
        }
        names
    });
    NAMES.contains(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_are_known_in_sections_in_optional_sections_and_in_the_entries_of_lists() {
        for name in ["filesystem", "denyRead", "filterRequest", "runtime", "uid", "when", "unless", "injectHosts"] {
            assert!(is_known_key(name), "{name}");
        }
        for name in ["__esModule", "properties", "description"] {
            assert!(!is_known_key(name), "{name}");
        }
    }
}
