//! Gathers the user's set-up, and writes it into a private home.

use std::io;
use std::path::{Path, PathBuf};

use cordon_platform::{backend, links};
use cordon_policy::Policy;
use cordon_protocol::plan::{FilePlan, PrivateMount};
use cordon_rules::files::Denial;

use super::settings::{NOTICE, Settings};
use super::user::User;
use super::writer::Folder;
use super::{cargo, git, go, installed, javascript, maven, pnpm_store, python};
use crate::plan::SandboxContext;
use crate::untrusted_tree::descend;

/// Distributions set PATH anew in `/etc/profile`. This puts back the one that the command started with.
const KEEP_PATH: &str = "PATH=${CORDON_PATH:-$PATH}\n";

/// A private home that has been set up, and what each command under it needs besides.
pub struct SetUp {
    /// The home's real path.
    pub home: PathBuf,
    /// What was gathered for it.
    settings: Settings,
    /// Where the user's pnpm store is, if the sandbox's own is to be mounted there.
    pnpm_store: Option<PathBuf>,
    /// What is weaker on this host. It is told once with the sandbox's enforcement, rather than with each command.
    limitations: Vec<String>,
}

impl SetUp {
    /// Writes git's settings into `home`, and with `userTools` all the rest. What fails becomes a warning, so that
    /// nothing that a command has left in its home can keep the next one from starting.
    pub fn write(policy: &Policy, home: PathBuf, has_mounts: bool) -> Self {
        let user = User::new(policy);
        let mut set_up = Self { home, settings: Settings::default(), pnpm_store: None, limitations: Vec::new() };
        git::add(&user, &set_up.home, &mut set_up.settings);
        if policy.config.user_tools {
            set_up.add_tools(&user, has_mounts);
        }
        let written = backend::as_user(policy.config.run_as, || {
            let home = Folder::open(&set_up.home)?;
            let files = set_up.settings.files.iter();
            let mut failures: Vec<String> = files
                .filter_map(|(path, text)| {
                    write_file(&home, path, text).err().map(|error| format!("{path:?}: {error}"))
                })
                .collect();
            if policy.config.user_tools && policy.config.container.is_none() {
                failures.extend(installed::lend(&user, &home).err().map(|error| format!("installed tools: {error}")));
            }
            Ok(failures)
        });
        let failures = written.unwrap_or_else(|error: io::Error| vec![error.to_string()]);
        let warnings = failures.iter().map(|failure| format!("the private home is not fully set up: {failure}"));
        set_up.settings.warnings.extend(warnings);
        set_up.settings.stand_ins.retain(|path, _| path.is_file() && user.locate(path).is_some());
        set_up
    }

    /// Whether the files that were written are still there. A cleaner or a command may have deleted them.
    pub fn is_in_place(&self) -> bool {
        let mut written = self.settings.files.iter().filter(|(_, text)| !text.is_empty());
        written.all(|(path, _)| self.home.join(path).symlink_metadata().is_ok())
    }

    /// Adds the home, its variables and the user's files that must be hidden to what one plan is made from.
    pub fn provide(&self, policy: &Policy, context: &mut SandboxContext) {
        let settings = &self.settings;
        context.private_home = Some(self.home.clone());
        context.home_variables.clone_from(&settings.variables);
        context.passed_variables.clone_from(&settings.passed_variables);
        context.own_ca_variables.clone_from(&settings.own_ca_variables);
        context.files_with_secrets.clone_from(&settings.files_with_secrets);
        if policy.config.user_tools {
            // Java takes neither from a variable of its own.
            context.java_options.push(format!("-Duser.home={}", self.home.display()));
            context.java_options.push(format!("-Djava.io.tmpdir={}", context.temp.display()));
        }
    }

    /// Adds to a plan what depends on its finished rules.
    pub fn complete(&self, policy: &Policy, files: &mut FilePlan) {
        for (path, text) in &self.settings.stand_ins {
            let (real, rules) = (links::resolve(path).real, &files.rules);
            if rules.check_read(&real).is_err() && real.parent().is_some_and(|folder| rules.check_read(folder).is_ok())
            {
                files.redacted.push((real.into(), text.clone().into_bytes()));
            }
        }
        let is_unlisted = |store: &&PathBuf| matches!(files.rules.check_write(store), Err(Denial::Unlisted(_)));
        if let Some(store) = self.pnpm_store.as_ref().filter(is_unlisted) {
            // A command may have removed the folder, or put a link in its place.
            let make = || Folder::open(&self.home)?.make(pnpm_store::OWN_STORE).map(drop);
            match backend::as_user(policy.config.run_as, make) {
                Ok(()) if store.is_dir() => files.private_mounts.push(PrivateMount {
                    path: store.into(),
                    folder: self.home.join(pnpm_store::OWN_STORE).into(),
                    host_entries: Vec::new(),
                }),
                _ => files.limitations.push(pnpm_store::WARNING.to_owned()),
            }
        }
        files.warnings.extend(self.settings.warnings.iter().cloned());
        files.limitations.extend(self.limitations.iter().cloned());
    }

    fn add_tools(&mut self, user: &User<'_>, has_mounts: bool) {
        let (home, settings) = (&self.home, &mut self.settings);
        let configured_store = javascript::add(user, home, settings);
        python::add(user, home, settings);
        cargo::add(user, home, settings);
        go::add(user, settings);
        maven::add(user, settings);
        // An image brings its own tools.
        if user.policy.config.container.is_none() {
            installed::add_variables(user, settings);
        }
        settings.add_file(".profile", KEEP_PATH);
        settings.add_file(".zprofile", KEEP_PATH);

        let mut store = home.join(pnpm_store::OWN_STORE);
        if let Some(theirs) = pnpm_store::of_user(user, configured_store) {
            let is_used = pnpm_store::is_used(user);
            let may_be_used = is_used || theirs.is_dir() || user.policy.cwd.join("package.json").exists();
            let should_mount = has_mounts && may_be_used && !pnpm_store::is_recorded(user, &store);
            match user.locate(&theirs) {
                Some(real) if user.is_writable(&real) => store = theirs,
                // A mount needs a folder to stand on. It stays empty, and pnpm would make it anyway.
                Some(real) if should_mount && descend(&real, |_| true).is_ok() => {
                    (store, self.pnpm_store) = (theirs, Some(real));
                }
                _ => self.limitations.extend(is_used.then(|| pnpm_store::WARNING.to_owned())),
            }
        }
        javascript::set_pnpm_store(settings, &store.to_string_lossy());
    }
}

fn write_file(home: &Folder, path: &Path, text: &str) -> io::Result<()> {
    let Some((parent, name)) = path.parent().zip(path.file_name()) else { return Ok(()) };
    if !text.is_empty() {
        return home.make(parent)?.write(name, text.as_bytes());
    }
    // The user no longer has these settings. A file that a command made itself stays.
    let is_from_cordon = |folder: &Folder| {
        ["# ", "<!-- "].iter().any(|start| folder.compare(name, format!("{start}{NOTICE}").as_bytes()).is_some())
    };
    home.find(parent).filter(is_from_cordon).inspect(|folder| folder.remove(name));
    Ok(())
}
