//! Git's settings: the user's name, their global ignore and attributes files, and their harmless preferences.

use std::path::{Path, PathBuf};

use cordon_git::allow_list::is_harmless;
use cordon_git::config::{self, MAX_INCLUDE_DEPTH, Setting};

use super::settings::Settings;
use super::user::User;
use crate::plan::credential_stores;
use crate::secret_text::{holds_secret, without_secrets};

/// Files that include each other would otherwise multiply.
const MAX_INCLUDES: usize = 64;
/// Each key that names a file of patterns, and that file's name in git's own folder of settings.
const PATTERN_FILES: [(&str, &str); 2] = [("excludesfile", "ignore"), ("attributesfile", "attributes")];

/// Rewrites the user's config files. Includes stay includes, so that git itself judges their conditions.
struct Rewriter<'a> {
    user: &'a User<'a>,
    /// The private home.
    home: &'a Path,
    settings: &'a mut Settings,
    /// How many included and named files have been added.
    added: usize,
}

/// Adds git's settings. `home` is the private home.
pub fn add(user: &User<'_>, home: &Path, settings: &mut Settings) {
    let mut rewriter = Rewriter { user, home, settings, added: 0 };
    for (_, name) in PATTERN_FILES {
        let patterns = rewriter.read_patterns(&user.config("git").join(name));
        rewriter.settings.add_file(Path::new(".config/git").join(name), &patterns);
    }
    let files = match user.variable("GIT_CONFIG_GLOBAL") {
        Some(path) => vec![user.policy.anchor(path)],
        None => vec![user.config("git/config"), user.home(".gitconfig")],
    };
    let text: String = files.iter().map(|path| rewriter.rewrite(path, 0)).collect();
    settings.add_file(".gitconfig", &text);
    settings.pass_variables(user, |name| {
        matches!(name, "GIT_AUTHOR_NAME" | "GIT_AUTHOR_EMAIL" | "GIT_COMMITTER_NAME" | "GIT_COMMITTER_EMAIL" | "EMAIL")
    });
}

impl Rewriter<'_> {
    fn rewrite(&mut self, path: &Path, depth: usize) -> String {
        let parsed = self.settings.parse(self.user, path, |text| config::parse(text.as_bytes()).ok());
        let folder = path.parent().unwrap_or(path);
        let kept = parsed.into_iter().flatten().filter_map(|setting| self.carry_over(setting, folder, depth));
        kept.map(|setting| String::from_utf8_lossy(&setting.to_text()).into_owned()).collect()
    }

    /// The setting as it should read in the private home, if it belongs there. `folder` holds the file that it is in.
    fn carry_over(&mut self, mut setting: Setting, folder: &Path, depth: usize) -> Option<Setting> {
        let (user, text) =
            (self.user, |bytes: &Option<Vec<u8>>| Some(String::from_utf8_lossy(bytes.as_ref()?).into_owned()));
        let as_path = |start: &Path| setting.path(start, &user.policy.origin.home);
        let (mut subsection, mut value) = (text(&setting.subsection), text(&setting.value));
        if setting.is_include() {
            let path = as_path(folder).filter(|_| depth < MAX_INCLUDE_DEPTH - 1 && self.added < MAX_INCLUDES)?;
            let file = self.next_file();
            let included = self.rewrite(&path, depth + 1);
            value = Some(self.add_file(file, &included)?);
            subsection = subsection.map(|condition| self.anchor_condition(&condition, folder));
        } else if PATTERN_FILES.iter().any(|(key, _)| setting.is("core", key)) {
            let (file, patterns) = (self.next_file(), self.read_patterns(&as_path(&user.policy.cwd)?));
            value = Some(self.add_file(file, &format!("{patterns}\n"))?);
        } else if setting.section == "http" && setting.name == "sslcainfo" {
            value = Some(as_path(&user.policy.cwd)?.display().to_string());
            self.settings.own_ca_variables.push("GIT_SSL_CAINFO");
        } else if !is_preference(&setting) {
            return None;
        }
        let strip = |text: String| without_secrets(&text).into_bytes();
        (setting.subsection, setting.value) = (subsection.map(strip), value.map(strip));
        Some(setting)
    }

    /// Makes `gitdir:~/work/` and `gitdir:./work/` mean what they mean to the user.
    fn anchor_condition(&self, condition: &str, folder: &Path) -> String {
        let Some((kind @ ("gitdir" | "gitdir/i"), pattern)) = condition.split_once(':') else {
            return condition.into();
        };
        let (start, rest) = match pattern.split_at_checked(2) {
            Some(("~/", rest)) => (self.user.policy.origin.home.as_path(), rest),
            Some(("./", rest)) => (folder, rest),
            _ => return condition.into(),
        };
        let start = cordon_platform::links::resolve(start).real.display().to_string();
        let escaped: String =
            start.chars().flat_map(|it| "*?[\\".contains(it).then_some('\\').into_iter().chain([it])).collect();
        format!("{kind}:{}/{rest}", escaped.trim_end_matches('/'))
    }

    /// This is copied whole, so a setting that names a credential store must not get that copied.
    fn read_patterns(&mut self, path: &Path) -> String {
        let Some(real) = path.is_file().then(|| self.user.locate(path)).flatten() else { return String::new() };
        let resolve = |path: &Path| cordon_platform::links::resolve(path).real;
        // A copy in a folder that cannot be listed has no rule, so it is known by its name.
        let stores = credential_stores::rules(self.user.policy, |_, _| {});
        if stores.iter().any(|store| real.starts_with(resolve(store.base())))
            || credential_stores::is_copy(&resolve(&self.user.policy.origin.home), &real)
        {
            return String::new();
        }
        self.settings.read_plain(self.user, &real).unwrap_or_default()
    }

    fn next_file(&mut self) -> PathBuf {
        self.added += 1;
        format!(".config/git/included-{}", self.added).into()
    }

    /// Returns the file's absolute path, unless there is nothing to write.
    fn add_file(&mut self, file: PathBuf, text: &str) -> Option<String> {
        let path = self.home.join(&file).display().to_string();
        self.settings.add_file(file, text);
        (!text.is_empty()).then_some(path)
    }
}

/// Whether the setting helps inside a sandbox, and holds no secret.
fn is_preference(setting: &Setting) -> bool {
    let value = String::from_utf8_lossy(setting.value.as_deref().unwrap_or_default());
    let subsection = String::from_utf8_lossy(setting.subsection.as_deref().unwrap_or_default());
    match (setting.section.as_str(), setting.name.as_str()) {
        // The keys are hidden, so signing would fail every commit.
        (_, "gpgsign" | "forcesignannotated" | "signingkey") => false,
        ("user" | "author" | "committer", name) => matches!(name, "name" | "email" | "useconfigonly"),
        // An alias that starts with `!` is shell text, in which people write tokens.
        ("alias", _) => !value.starts_with('!') && !holds_secret(&value),
        // A mirror works inside. A rewrite to SSH would turn a fetch that works into one that needs the hidden keys.
        ("url", "insteadof") => {
            subsection.starts_with(['/']) || ["http:", "https:", "file:"].iter().any(|it| subsection.starts_with(it))
        }
        // Without this filter, a commit would store large files in place of their pointers.
        ("filter", _) => subsection == "lfs",
        ("safe", "directory") | ("protocol", "allow") | ("pretty", _) | ("format", "pretty") => true,
        ("http", name) => name == "sslverify" || is_harmless(setting),
        _ => is_harmless(setting),
    }
}
