//! srt's Zod schemas, served by Cordon's parser.

use serde::Serialize;
use serde_json::{Value, json};

use super::lint;
use super::parse::{Issue, IssueKind, KeyPath, read, take_nulls};

const REQUIRED: [(&str, &[&str]); 2] =
    [("network", &["allowedDomains", "deniedDomains"]), ("filesystem", &["denyRead", "allowWrite", "denyWrite"])];

#[derive(Debug, Default, Serialize)]
pub struct Verdict {
    pub issues: Vec<Issue>,
    /// Unknown keys, which Zod drops from its result.
    pub stripped: Vec<KeyPath>,
}

/// Judges `value` as the part of a configuration at the dotted path `section`, or as a whole one when that is empty.
pub fn judge(section: &str, value: Value) -> Verdict {
    let names: Vec<&str> = section.split_terminator('.').collect();
    let mut document = names.iter().rev().fold(value, |inner, name| json!({ *name: inner }));
    let mut verdict = Verdict { issues: take_nulls(&mut document, &KeyPath::default()), ..Verdict::default() };
    verdict.issues.extend(missing(&document, section));
    match read(&mut document) {
        Err(issue) => verdict.issues.push(issue),
        Ok((config, unknown)) => {
            for (issue, _) in unknown {
                match is_in_closed_object(&issue.path) {
                    true => verdict.issues.push(blame_parent(issue)),
                    false => verdict.stripped.push(issue.path),
                }
            }
            verdict.issues.extend(lint::suspect(&config).into_iter().chain(lint::unusable(&config)));
            if section.is_empty() {
                verdict.issues.extend(lint::inconsistent(&config));
            }
        }
    }
    for path in verdict.issues.iter_mut().map(|issue| &mut issue.path).chain(&mut verdict.stripped) {
        path.0.drain(..names.len().min(path.0.len()));
    }
    verdict
}

fn missing(document: &Value, section: &str) -> Vec<Issue> {
    let wanted =
        REQUIRED.into_iter().filter(|(name, _)| document.is_object() && (section.is_empty() || section == *name));
    let paths = wanted.flat_map(|(name, lists)| match &document[name] {
        Value::Null => vec![KeyPath::of(name)],
        Value::Object(given) => {
            lists.iter().filter(|list| !given.contains_key(**list)).map(|list| KeyPath::of(name).with(*list)).collect()
        }
        _ => Vec::new(),
    });
    paths.map(|path| path.issue(IssueKind::InvalidType, "Required")).collect()
}

fn is_in_closed_object(path: &KeyPath) -> bool {
    matches!(&path.0[..], [top, next, ..] if top == "credentials" && next != "files" && next != "envVars")
}

fn blame_parent(mut issue: Issue) -> Issue {
    if let Some(key) = issue.path.0.pop() {
        issue.message = format!("{key}: {}", issue.message);
    }
    issue
}
