//! Turns a policy's file entries into rules over real paths.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_platform::links::Resolved;
use cordon_policy::config::Stance;
use cordon_policy::{Defaults, Entry, Policy};
use cordon_protocol::mounts::KERNEL_FOLDERS;
use cordon_protocol::plan::{FilePlan, Placeholder};
use cordon_rules::files::FileRules;
use cordon_rules::glob::Glob;
use cordon_rules::paths::{PathRule, PathSet};

use super::context::SandboxContext;
use super::own_repository::OwnRepository;
use super::planner::FilePlanner;
use super::scan::{Matches, Scanner};
use super::{asking, credential_stores, git_keys, private_folders, protected, readable, replaceable, volume_case};

/// Folders that srt lets every command write, where they exist.
const SRT_WRITABLE: [&str; 3] = ["/tmp/claude", "~/.npm/_logs", "~/.claude/debug"];

impl FilePlanner {
    /// Plans one command's file rules. Fails if something that says what to protect cannot be read.
    pub fn run(policy: &Policy, context: &SandboxContext, scanner: &Scanner) -> cordon_protocol::Result<FilePlan> {
        let mut planner = Self::default();
        let files = &policy.config.filesystem;
        let is_writable_by_default = policy.config.is_writable_by_default();
        planner.hide_secrets(policy, context);
        private_folders::add_rules(&mut planner.plan.rules, context);
        if !files.is_disabled() {
            planner.add_denies(policy, context);
        }
        if is_writable_by_default {
            planner.plan.rules.allow_write.insert(PathRule::literal("/", "filesystem.default"));
        }
        let mut roots = if files.is_disabled() { Vec::new() } else { planner.add_allows(policy, context) };
        roots.extend((is_writable_by_default && roots.is_empty()).then(|| links::resolve(&policy.cwd).real));
        if policy.config.container.is_some() {
            planner.show_workspace_only(policy);
        }
        if !is_writable_by_default {
            git_keys::apply(&mut planner.plan, policy, context.has_broker);
        }
        let asked = planner.plan.rules.deny_write.iter().filter(|rule| rule.asks && rule.base().is_dir());
        roots.extend(asked.map(|rule| rule.base().to_owned()));
        // This comes before the search, so that a pattern finds its matches in any case.
        volume_case::match_denies(&mut planner.plan, roots.iter().chain([&policy.cwd]));
        planner.add_matches(scanner);
        planner.plan.matched.sort_unstable();

        let work_trees = if files.is_disabled() || is_writable_by_default && files.protect.is_empty() {
            Vec::from_iter(OwnRepository::find(&policy.cwd).map(|found| (found.top, found.git_folder)))
        } else {
            protected::protect_names(&mut planner, policy, context, &roots, scanner)
        };
        for file in &context.own_files {
            let rule = PathRule::literal(file, "the protection of Cordon's own files, its settings and its audit log");
            planner.protect(&rule, links::resolve(file), Placeholder::File);
        }
        if !planner.plan.matched.is_empty() {
            // The matches may lie on further volumes.
            volume_case::match_denies(&mut planner.plan, std::iter::empty());
        }
        for (top, git_folder) in work_trees {
            scanner.tracked_files.add_stand_ins(&mut planner.plan, &top, &git_folder);
        }
        planner.finish(&scanner.pointers)
    }

    /// If a denied path is a symbolic link, its target is denied too.
    fn follow_deny(&mut self, rule: &PathRule) -> PathRule {
        let resolved = links::resolve(rule.base());
        self.protect_links(rule, &resolved);
        rule.moved_to(resolved.real)
    }

    fn hide_secrets(&mut self, policy: &Policy, context: &SandboxContext) {
        let own =
            context.secret_files.iter().map(|file| PathRule::literal(file, "the protection of keys and credentials"));
        for rule in policy.entries.secrets.iter().flat_map(Entry::rules).cloned().chain(own) {
            let rule = self.follow_deny(&rule);
            self.plan.rules.secrets.insert(rule);
        }
        for (file, shown) in &context.masked_files {
            let rule = self.follow_deny(&PathRule::literal(file, "credentials.files, which masks it"));
            self.plan.masked.push((rule.base().into(), shown.clone()));
            self.plan.rules.deny_write.insert(rule);
        }
    }

    fn add_denies(&mut self, policy: &Policy, context: &SandboxContext) {
        let unlisted = |folder: &Path, error| self.could_not_read(folder, &error, "the default that hides logins");
        let stores = (policy.defaults == Defaults::Cordon).then(|| credential_stores::rules(policy, unlisted));
        let given = policy.entries.deny_read.iter().flat_map(Entry::rules).cloned();
        let with_secrets = context.files_with_secrets.iter().filter(|_| policy.defaults == Defaults::Cordon);
        let with_secrets = with_secrets.map(|file| credential_stores::rule(policy, file.clone()));
        for rule in given.chain(stores.into_iter().flatten()).chain(with_secrets) {
            let rule = self.follow_deny(&rule);
            self.plan.rules.deny_read.insert(rule);
        }
        let denies = policy.entries.deny_read.iter().chain(&policy.entries.deny_write);
        self.plan.warnings.extend(
            denies
                .map(|entry| &entry.literal)
                .filter(|rule| looks_unexpanded(rule.base()))
                .map(|rule| format!("{} is taken as written: Cordon expands neither $NAME nor {{a,b}}", rule.source)),
        );
        // Like an allow, an entry that asks follows no link that a command could have made. It then only denies.
        let asking = policy.entries.ask_write.iter().map(|it| (it, !asking::may_be_redirected(&it.literal, policy)));
        for (entry, asks) in policy.entries.deny_write.iter().map(|entry| (entry, false)).chain(asking) {
            let marked = |rule: PathRule| if asks { rule.asking() } else { rule };
            let rule = marked(self.follow_deny(entry.pattern.as_ref().unwrap_or(&entry.literal)));
            self.note_placeholder(rule.base(), if entry.is_folder { Placeholder::Folder } else { Placeholder::File });
            self.plan.rules.deny_write.insert(rule);
            if entry.pattern.is_some() && entry.literal.base().to_string_lossy().contains('[') {
                let rule = marked(self.follow_deny(&entry.literal));
                self.plan.rules.deny_write.insert(rule);
            }
        }
    }

    /// Returns the writable roots in which names are protected.
    fn add_allows(&mut self, policy: &Policy, context: &SandboxContext) -> Vec<PathBuf> {
        let resolve = |rule: PathRule| (links::resolve(rule.base()), rule);
        let given: Vec<_> = policy.entries.allow_write.iter().map(narrowest).map(resolve).collect();
        let unguarded: Vec<_> = self.unguarded_folders(policy).into_iter().map(resolve).collect();
        let candidates = given.iter().chain(&unguarded).map(|(resolved, rule)| rule.moved_to(&resolved.real));
        let others = context.also_writable.iter().map(|rule| rule.moved_to(links::resolve(rule.base()).real));
        let mut command_writable: PathSet = candidates.chain(others).collect();
        command_writable.extend(self.plan.rules.allow_write.iter().filter(|rule| rule.base() != "/").cloned());

        let given = self.follow_allows(given, &command_writable);
        let unguarded = self.follow_allows(unguarded, &command_writable);
        let home = links::resolve(&policy.origin.home).real;
        let holds_home = |rule: &&PathRule| home.starts_with(rule.base());
        let roots: Vec<PathBuf> =
            given.iter().chain(unguarded.iter().filter(holds_home)).map(|rule| rule.base().into()).collect();
        self.plan.rules.allow_write.extend(unguarded);
        let (missing, present): (Vec<_>, Vec<_>) =
            given.into_iter().partition(|rule| rule.glob.is_none() && rule.base().symlink_metadata().is_err());
        self.plan.rules.allow_write.extend(present);
        for rule in missing {
            let creatable = (!self.plan.rules.allow_write.covers(rule.base())).then(|| creatable(&rule)).flatten();
            self.plan.rules.allow_write.insert(creatable.unwrap_or(rule));
        }

        self.plan.rules.allow_write = replaceable::by_name_where_replaceable(&self.plan.rules.allow_write);

        let given = policy.entries.allow_read.iter().map(narrowest).map(resolve).collect();
        let given = self.follow_allows(given, &command_writable);
        self.plan.rules.allow_read.extend(given);
        self.add_implied_reads(policy, &command_writable);

        if let Some(worktree) = &context.worktree {
            worktree.open(&mut self.plan);
        }
        roots
    }

    /// Writable folders that hold a tool's state rather than a project, and so are not searched for protected names.
    fn unguarded_folders(&self, policy: &Policy) -> Vec<PathRule> {
        let home = policy.config.home.as_deref().filter(|home| *home != "private");
        let srt_folders =
            SRT_WRITABLE.iter().filter(|_| policy.defaults == Defaults::Srt).map(|path| policy.anchor(path));
        let usable =
            srt_folders.filter(|path| path.is_dir() && !self.plan.rules.deny_read.covers(&links::resolve(path).real));
        let usable = usable.map(|path| PathRule::literal(path, "srt's default write paths"));
        usable.chain(home.map(|home| PathRule::literal(policy.anchor(home), "home"))).collect()
    }

    fn add_implied_reads(&mut self, policy: &Policy, command_writable: &PathSet) {
        let kernel = KERNEL_FOLDERS.map(Path::new);
        let is_named = |path: &Path| self.plan.rules.deny_read.deepest(path).is_some_and(|hit| hit.depth > 0);
        let spared: Vec<_> = kernel.into_iter().filter(|path| !is_named(path)).collect();
        self.plan.rules.allow_read.extend(spared.into_iter().map(|path| PathRule::literal(path, "the system")));
        if policy.config.filesystem.read_default == Some(Stance::Deny) && policy.config.container.is_none() {
            self.plan.rules.readable_by_default = false;
            for folder in readable::system_and_toolchains(policy) {
                let resolved = links::resolve(&folder);
                // Unlike `allowRead`, these reopen nothing that is denied.
                if !self.plan.rules.deny_read.covers(&resolved.real)
                    && !resolved.links.iter().any(|link| command_writable.covers(link))
                {
                    self.plan.links.extend(resolved.links.into_iter().map(OsString::from));
                    self.plan
                        .rules
                        .allow_read
                        .insert(PathRule::literal(resolved.real, "the system's folders and toolchains"));
                }
            }
        }
    }

    /// In a container the image takes the host's place. What no rule names is the workspace, and the masked files.
    fn show_workspace_only(&mut self, policy: &Policy) {
        let FilePlan { rules, masked, .. } = &mut self.plan;
        rules.readable_by_default = false;
        let cwd = links::resolve(&policy.cwd);
        let is_planted = cwd.links.iter().any(|link| rules.allow_write.covers(link));
        let is_wanted = policy.config.filesystem.read_default != Some(Stance::Deny) && cwd.real != Path::new("/");
        let masked = masked.iter().map(|(path, _)| PathBuf::from(path));
        for path in masked.chain((is_wanted && !is_planted).then_some(cwd.real)) {
            // Unlike `allowRead`, these reopen nothing that is denied.
            if !rules.deny_read.covers(&path) {
                rules.allow_read.insert(PathRule::literal(path, "the workspace of a container"));
            }
        }
    }

    /// A link in an allow entry is followed only where no command could have made it.
    fn follow_allows(&mut self, entries: Vec<(Resolved, PathRule)>, command_writable: &PathSet) -> Vec<PathRule> {
        let mut trusted = Vec::new();
        for (resolved, rule) in entries {
            match resolved.links.iter().find(|link| command_writable.covers(link)) {
                Some(link) => self.plan.warnings.push(format!(
                    "{} is left out: it goes through the link {link:?}, which a command could have made. Name its target instead",
                    rule.source
                )),
                None => {
                    self.plan.links.extend(resolved.links.into_iter().map(OsString::from));
                    trusted.push(rule.moved_to(resolved.real));
                }
            }
        }
        trusted
    }

    fn add_matches(&mut self, scanner: &Scanner) {
        for set in [&self.plan.rules.allow_read, &self.plan.rules.allow_write] {
            let found = search(set, scanner, false).into_iter().flat_map(|(_, matches)| matches.direct);
            self.plan.matched.extend(found.map(OsString::from));
        }
        let denies: [fn(&mut FileRules) -> &mut PathSet; 3] =
            [|rules| &mut rules.deny_read, |rules| &mut rules.secrets, |rules| &mut rules.deny_write];
        for set in denies {
            for (rule, matches) in search(set(&mut self.plan.rules), scanner, true) {
                self.plan.matched.extend(matches.direct.into_iter().map(OsString::from));
                matches.linked.iter().for_each(|resolved| self.protect_links(&rule, resolved));
                self.unlistable.extend(matches.unlistable.iter().cloned());
                let whole = matches.linked.into_iter().map(|resolved| resolved.real).chain(matches.unlistable);
                set(&mut self.plan.rules).extend(whole.map(|path| PathRule::literal(path, rule.source.clone())));
            }
        }
    }
}

/// Whether the path seems to have a `$NAME` or an `{a,b}` that its author expected a shell to expand.
fn looks_unexpanded(path: &Path) -> bool {
    let text = path.to_string_lossy();
    let has_choice = text.split('{').skip(1).any(|rest| rest.split_once('}').is_some_and(|(it, _)| it.contains(',')));
    let has_variable =
        text.split("/$").skip(1).any(|rest| rest.starts_with(|first: char| first == '{' || first.is_ascii_uppercase()));
    (has_choice || has_variable) && !path.exists()
}

/// Reads an allow entry with wildcards as a plain path if that path exists, as `app/[id]` may. It stays a pattern if the
/// pattern matches its own text, since a command could then have created the path.
fn narrowest(entry: &Entry) -> PathRule {
    let literal = entry.literal.base();
    let could_be_made = |pattern: &PathRule| PathSet::from_iter([pattern.clone()]).covers(literal);
    entry
        .pattern
        .as_ref()
        .filter(|pattern| !literal.exists() || could_be_made(pattern))
        .unwrap_or(&entry.literal)
        .clone()
}

/// Mounts and Landlock rules need something that exists. So a missing entry becomes a pattern that matches only that
/// path, in the nearest folder above it. `None` if nothing can be created there anyway.
fn creatable(rule: &PathRule) -> Option<PathRule> {
    let folder = rule.base().ancestors().find(|ancestor| ancestor.symlink_metadata().is_ok())?;
    let is_open = folder.is_dir() && rustix::fs::access(folder, rustix::fs::Access::WRITE_OK).is_ok();
    let rest = Glob::exactly(rule.base().strip_prefix(folder).ok()?.to_str()?).filter(|_| is_open)?;
    Some(PathRule::new(folder, Some(rest), rule.source.clone()))
}

/// Searches once for all the patterns that share a base.
fn search(set: &PathSet, scanner: &Scanner, follow_links: bool) -> Vec<(PathRule, Matches)> {
    let patterns: Vec<&PathRule> = set.patterns().collect();
    let by_base = patterns.chunk_by(|one, next| one.base() == next.base());
    let searched = by_base.filter_map(|rules| {
        let globs: Vec<&Glob> = rules.iter().filter_map(|rule| rule.glob.as_ref()).collect();
        let sources: Vec<&str> = rules.iter().take(3).map(|rule| &*rule.source).collect();
        let base = rules.first()?.base();
        Some((PathRule::literal(base, sources.join(" or ")), scanner.matches(base, &globs, follow_links)))
    });
    searched.collect()
}
