//! Maven's settings.

use roxmltree::{Document, Node};

use super::settings::{NOTICE, Settings};
use super::user::User;
use crate::secret_text::without_secrets;

/// The elements that are carried over. Servers, proxies and a profile's properties hold passwords, so they are not.
const ELEMENTS: [&str; 30] = [
    "settings",
    "offline",
    "mirrors",
    "mirror",
    "mirrorOf",
    "mirrorOfLayouts",
    "blocked",
    "profiles",
    "profile",
    "activation",
    "activeByDefault",
    "jdk",
    "activeProfiles",
    "activeProfile",
    "repositories",
    "repository",
    "pluginRepositories",
    "pluginRepository",
    "pluginGroups",
    "pluginGroup",
    "id",
    "name",
    "url",
    "layout",
    "releases",
    "snapshots",
    "enabled",
    "updatePolicy",
    "checksumPolicy",
    "interactiveMode",
];
/// Deeper than any of those elements lies.
const MAX_DEPTH: usize = 8;

/// Adds the mirrors and repositories.
pub fn add(user: &User<'_>, settings: &mut Settings) {
    let file = user.home(".m2/settings.xml");
    let expand = |text: &str| user.expand_variables(&file, text);
    let picked = settings.parse(user, &file, |text| {
        Some(format!("<!-- {NOTICE} -->\n{}", pick(&expand, Document::parse(text).ok()?.root_element(), 0)))
    });
    settings.files.insert(".m2/settings.xml".into(), picked.unwrap_or_default());
}

fn pick(expand: &dyn Fn(&str) -> String, element: Node<'_, '_>, depth: usize) -> String {
    let name = element.tag_name().name();
    if !ELEMENTS.contains(&name) || depth > MAX_DEPTH {
        return String::new();
    }
    let text: String = element.children().filter(Node::is_text).filter_map(|text| text.text()).collect();
    let text = without_secrets(&expand(text.trim())).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let inner: String =
        element.children().filter(Node::is_element).map(|child| pick(expand, child, depth + 1)).collect();
    format!("<{name}>{text}{inner}</{name}>\n")
}
