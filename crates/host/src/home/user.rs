//! Reads the user's own files on a sandbox's behalf, without letting a command choose what is read.

use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::{Entry, Policy};
use cordon_rules::files::FileRules;
use cordon_rules::paths::{PathRule, PathSet};
use rustix::fs::OFlags;

use crate::secret_text::is_secret_name;
use crate::untrusted_tree::open_without_links;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// The user who runs the host: their home, their variables and their files.
pub struct User<'a> {
    /// The policy of the sandbox that the files are read for.
    pub policy: &'a Policy,
    /// What the policy itself says. The credential stores are left out, since settings are taken from some.
    rules: FileRules,
}

impl<'a> User<'a> {
    /// The user as `policy` lets a sandbox know them.
    pub fn new(policy: &'a Policy) -> Self {
        let real = |rule: &PathRule| rule.moved_to(links::resolve(rule.base()).real);
        let set = |entries: &[Entry]| -> PathSet { entries.iter().flat_map(Entry::rules).map(real).collect() };
        let entries = &policy.entries;
        let rules = FileRules {
            allow_read: set(&entries.allow_read),
            deny_read: set(&entries.deny_read),
            secrets: set(&entries.secrets),
            allow_write: policy.writable_rules().iter().map(real).collect(),
            ..FileRules::default()
        };
        Self { policy, rules }
    }

    /// A path in the user's real home.
    pub fn home(&self, path: impl AsRef<Path>) -> PathBuf {
        self.policy.origin.home.join(path)
    }

    /// One of the host's variables, unless it is empty or the policy withholds or masks it.
    pub fn variable(&self, name: &str) -> Option<&'a str> {
        let is_credential = self.policy.config.credentials.env_vars.iter().any(|variable| variable.name == name);
        self.policy.origin.env.get(name).map(String::as_str).filter(|value| !value.is_empty() && !is_credential)
    }

    /// Fills in each `${NAME}`, since commands do not get the host's variables. One that holds a secret stays a name.
    /// Maven writes `${env.NAME}`, and Yarn may add `:-DEFAULT`. `text` is from `file`.
    pub fn expand_variables(&self, file: &Path, text: &str) -> String {
        if !text.contains("${") || !self.is_trusted(file) {
            return text.to_owned();
        }
        let value_of = |given: &str| {
            let name = given.split(":-").next()?.trim_start_matches("env.");
            self.variable(name).filter(|value| !is_secret_name(name) && !name.ends_with("KEY") && !value.contains('\n'))
        };
        let mut parts = text.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.fold(start, |expanded, part| {
            match part.split_once('}').and_then(|(name, rest)| Some((value_of(name)?, rest))) {
                Some((value, rest)) => expanded + value + rest,
                None => expanded + "${" + part,
            }
        })
    }

    /// The absolute path that a variable names, or else `default` in the home.
    pub fn place(&self, variable: &str, default: &str) -> PathBuf {
        let named = self.variable(variable).map(PathBuf::from).filter(|path| path.is_absolute());
        named.unwrap_or_else(|| self.home(default))
    }

    /// A path in the user's folder of settings, as the XDG specification places it.
    pub fn config(&self, path: &str) -> PathBuf {
        self.place("XDG_CONFIG_HOME", ".config").join(path)
    }

    /// A path from a settings file, made to mean the same under another home. A relative one starts at `folder`.
    pub fn absolute(&self, path: &str, folder: &Path) -> PathBuf {
        path.strip_prefix("~/").map_or_else(|| folder.join(path), |rest| self.home(rest))
    }

    /// Whether the policy lets commands write this real path.
    pub fn is_writable(&self, real: &Path) -> bool {
        self.rules.allow_write.covers(real)
    }

    /// Whether no command could have written `file`.
    pub fn is_trusted(&self, file: &Path) -> bool {
        self.locate(file).is_some_and(|real| !self.is_writable(&real))
    }

    /// Where `path` really is. `None` if the policy hides it, or a command could have made a link on the way.
    pub fn locate(&self, path: &Path) -> Option<PathBuf> {
        let resolved = links::resolve(path);
        let is_planted = resolved.links.iter().any(|link| self.is_writable(link));
        (!is_planted && self.rules.check_read(&resolved.real).is_ok()).then_some(resolved.real)
    }

    /// The bytes of a regular file. `None` if there is none, or [`Self::locate`] does not give it.
    pub fn read(&self, path: &Path) -> io::Result<Option<Vec<u8>>> {
        let Some(real) = path.is_file().then(|| self.locate(path)).flatten() else { return Ok(None) };
        let mut bytes = Vec::new();
        open_without_links(&real, OFlags::RDONLY, 0, |_| false)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)?;
        match bytes.len() as u64 > MAX_FILE_BYTES {
            true => Err(io::Error::new(ErrorKind::FileTooLarge, "it is larger than 1 MiB")),
            false => Ok(Some(bytes)),
        }
    }
}
