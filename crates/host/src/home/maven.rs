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
    let picked = settings.parse(user, &user.home(".m2/settings.xml"), |text| {
        Some(format!("<!-- {NOTICE} -->\n{}", pick(user, Document::parse(text).ok()?.root_element(), 0)))
    });
    settings.files.insert(".m2/settings.xml".into(), picked.unwrap_or_default());
}

fn pick(user: &User<'_>, element: Node<'_, '_>, depth: usize) -> String {
    let name = element.tag_name().name();
    if !ELEMENTS.contains(&name) || depth > MAX_DEPTH {
        return String::new();
    }
    let text: String = element.children().filter(Node::is_text).filter_map(|text| text.text()).collect();
    let text = without_secrets(&user.expand_variables(text.trim()))
        .replace('&', "&amp;")
        .replace('<', "&lt;")
        .replace('>', "&gt;");
    let inner: String = element.children().filter(Node::is_element).map(|child| pick(user, child, depth + 1)).collect();
    format!("<{name}>{text}{inner}</{name}>\n")
}
