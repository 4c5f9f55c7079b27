//! Which settings a command may change in a config file that the host's git obeys.
//!
//! Git gains keys that name programs with most releases, so this lists the keys that are known to name none.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use crate::config::Setting;

/// Sections in which no key names a program.
const HARMLESS_SECTIONS: [&str; 16] = [
    "advice",
    "apply",
    "author",
    "checkout",
    "color",
    "column",
    "committer",
    "feature",
    "i18n",
    "index",
    "log",
    "pack",
    "rerere",
    "status",
    "tag",
    "user",
];

/// Sections, each with the names in it that are harmless whatever their value. `section.*` has any subsection.
const HARMLESS_KEYS: [(&str, &str); 23] = [
    ("blame", "ignorerevsfile"),
    ("branch", "autosetupmerge autosetuprebase sort"),
    ("commit", "cleanup gpgsign verbose"),
    (
        "core",
        "abbrev autocrlf bare commentchar commitgraph compression eol excludesfile filemode ignorecase \
         logallrefupdates longpaths precomposeunicode preloadindex quotepath repositoryformatversion safecrlf \
         sparsecheckout sparsecheckoutcone symlinks trustctime untrackedcache whitespace",
    ),
    ("diff", "algorithm colormoved context mnemonicprefix noprefix renamelimit renames submodule"),
    ("extensions", "objectformat relativeworktrees worktreeconfig"),
    ("fetch", "parallel prune prunetags recursesubmodules writecommitgraph"),
    ("gc", "auto autodetach autopacklimit pruneexpire reflogexpire reflogexpireunreachable worktreepruneexpire"),
    ("http", "lowspeedlimit lowspeedtime postbuffer version"),
    ("init", "defaultbranch"),
    ("lfs", "fetchexclude fetchinclude repositoryformatversion"),
    ("lfs.*", "access locksverify"),
    ("maintenance", "auto autodetach"),
    ("merge", "autostash conflictstyle ff log renamelimit renames"),
    ("protocol", "version"),
    ("pull", "autostash ff rebase"),
    ("push", "autosetupremote default followtags recursesubmodules"),
    ("rebase", "autosquash autostash updaterefs"),
    ("receive", "denydeletes denynonfastforwards"),
    (
        "remote.*",
        "fetch followremotehead gh-resolved mirror partialclonefilter promisor prune prunetags push skipdefaultupdate \
         skipfetchall tagopt",
    ),
    ("submodule", "active fetchjobs recurse"),
    ("submodule.*", "active branch fetchrecursesubmodules ignore shallow"),
    ("uploadpack", "allowanysha1inwant allowfilter"),
];

/// For any other scheme, git runs a program called `git-remote-SCHEME`.
const BUILT_IN_SCHEMES: [&str; 7] = ["https", "http", "ssh", "git", "file", "git+ssh", "ssh+git"];

/// Whether git runs no program on account of this setting, beyond those that it runs anyway.
pub fn is_harmless(setting: &Setting) -> bool {
    let value = String::from_utf8_lossy(setting.value.as_deref().unwrap_or(b"true"));
    let section = if setting.subsection.is_some() { format!("{}.*", setting.section) } else { setting.section.clone() };
    match (section.as_str(), setting.name.as_str()) {
        ("remote.*", "url" | "pushurl")
        | ("submodule.*", "url")
        | ("branch.*", "remote" | "pushremote")
        | ("remote", "pushdefault")
        | ("extensions", "partialclone") => is_built_in_transport(&value),
        // The options can name a merge strategy, which is a program. Tools keep notes of their own in this section.
        ("branch.*", name) => name != "mergeoptions",
        ("submodule.*", "update") => matches!(&*value, "checkout" | "rebase" | "merge" | "none"),
        ("extensions", "refstorage") => matches!(&*value, "files" | "reftable"),
        ("receive", "denycurrentbranch") => !value.eq_ignore_ascii_case("updateInstead"),
        ("core", "fsmonitor") => value == "false",
        (section, name) => {
            let lists_name = |names: &str| names.split(' ').any(|listed| listed == name);
            HARMLESS_SECTIONS.contains(&setting.section.as_str())
                || HARMLESS_KEYS.iter().any(|(listed, names)| *listed == section && lists_name(names))
        }
    }
}

/// Whether git reaches this remote, given by name, path or URL, without a helper program that the text chooses.
fn is_built_in_transport(remote: &str) -> bool {
    let is_scheme = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-.".contains(&byte));
    let names_helper = remote.split_once(':').is_some_and(|(scheme, rest)| {
        is_scheme(scheme) && (rest.starts_with(':') || rest.starts_with("//") && !BUILT_IN_SCHEMES.contains(&scheme))
    });
    !names_helper && !remote.starts_with('-') && !remote.contains("://-") && !remote.contains(char::is_control)
}

/// Where `core.worktree` leads from `git_folder`, if it has the form that git gives it for a submodule: up out of a
/// `modules` folder, and then down.
pub fn submodule_work_tree(setting: &Setting, git_folder: &Path) -> Option<PathBuf> {
    let value = setting.value.as_deref().filter(|_| setting.is("core", "worktree"))?;
    let mut components = Path::new(OsStr::from_bytes(value)).components().peekable();
    let (mut path, mut left_modules) = (git_folder.to_owned(), false);
    while components.next_if_eq(&Component::ParentDir).is_some() {
        left_modules |= path.ends_with("modules");
        path.pop();
    }
    let goes_down = components.peek().is_some() && components.clone().all(|it| matches!(it, Component::Normal(_)));
    path.extend(components);
    (left_modules && goes_down).then_some(path)
}

/// The first setting that is added, changed, moved or removed between `old` and `new`, and that is not `allowed`.
///
/// Removing counts too, since a setting may switch off a program that the user's own config names.
pub fn first_refused_change<'a>(
    old: &'a [Setting],
    new: &'a [Setting],
    allowed: impl Fn(&Setting) -> bool,
) -> Option<&'a Setting> {
    let mut new = new.iter().filter(|setting| !allowed(setting)).peekable();
    let mut first_removed = None;
    for setting in old.iter().filter(|setting| !allowed(setting)) {
        let goes_with_its_section = matches!(setting.section.as_str(), "remote" | "branch" | "submodule");
        if new.next_if_eq(&setting).is_none() && !goes_with_its_section {
            first_removed.get_or_insert(setting);
        }
    }
    let first_added = new.next();
    // One that was only pushed down by an earlier addition is not to blame.
    first_added.or(first_removed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::parse;

    fn refused(old: &str, new: &str) -> Option<String> {
        let (old, new) = (parse(old.as_bytes()).unwrap(), parse(new.as_bytes()).unwrap());
        first_refused_change(&old, &new, is_harmless).map(Setting::key)
    }

    #[test]
    fn daily_settings_pass() {
        let text = "[user]\nname = A\n[remote \"o\"]\nurl = git@example.test:a/b.git\npushurl = ssh://[::1]/b\n\
                    url = ../up.git\nfetch = +refs/*:refs/*\n[branch \"a.b\"]\nremote = o\nvscode-merge-base = o/main\n\
                    [submodule \"s\"]\nurl = https://example.test/s\nupdate = rebase\n[color \"diff\"]\nold = red";
        assert_eq!(refused("", text), None);
        assert_eq!(refused(text, ""), None);
    }

    #[test]
    fn a_setting_that_names_a_program_is_refused_by_its_key() {
        for (text, key) in [
            ("[CORE]\nFsMonitor = ./x", "core.fsmonitor"),
            ("[user] name = a\n[core] pager = x", "core.pager"),
            ("[alias]\nst = !x", "alias.st"),
            ("[include]\npath = x", "include.path"),
            ("[diff \"renames\"]\ncommand = x", "diff.renames.command"),
            ("[filter.f]\nclean = x", "filter.f.clean"),
            ("[remote \"o\"]\nurl = ext::x", "remote.o.url"),
            ("[remote \"o\"]\nurl = helper://x", "remote.o.url"),
            ("[remote \"o\"]\nuploadpack = x", "remote.o.uploadpack"),
            ("[branch \"b\"]\nremote = ext::x", "branch.b.remote"),
            ("[branch \"b\"]\nmergeOptions = -s x", "branch.b.mergeoptions"),
            ("[submodule \"s\"]\nupdate = !x", "submodule.s.update"),
            ("[future]\nkey = x", "future.key"),
        ] {
            assert_eq!(refused("", text).as_deref(), Some(key), "{text}");
        }
    }

    #[test]
    fn the_users_own_programs_may_stay_and_may_not_change() {
        let old = "[core]\npager = less\neditor = vi\n[remote \"o\"]\nuploadpack = x\n";
        assert_eq!(refused(old, &format!("[user]\nname = A\n{old}")), None);
        assert_eq!(refused(old, "[core]\npager = less\neditor = vi\n"), None);
        assert_eq!(refused(old, &old.replace("vi", "x")).as_deref(), Some("core.editor"));
        assert_eq!(refused(old, &old.replace("pager = less", "")).as_deref(), Some("core.pager"));
        assert_eq!(refused(old, &format!("[alias]\na = b\n{old}")).as_deref(), Some("alias.a"));
    }

    #[test]
    fn only_a_submodule_names_its_work_tree() {
        let leads = |value: &str, folder: &str| {
            let settings = parse(format!("[core]\nworktree = {value}").as_bytes()).unwrap();
            submodule_work_tree(&settings[0], Path::new(folder))
        };
        assert_eq!(leads("../../../lib/a", "/w/.git/modules/a"), Some("/w/lib/a".into()));
        assert_eq!(leads("../lib", "/w/.git"), None);
        assert_eq!(leads("/w/lib", "/w/.git/modules/a"), None);
        assert_eq!(leads("../../../lib/../..", "/w/.git/modules/a"), None);
    }
}
