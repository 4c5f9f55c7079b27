//! Takes a decoded file call through the other three steps.

use std::ffi::OsStr;
use std::fs::File;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::rc::Rc;

use cordon_git::vetting::Vetter;
use cordon_protocol::messages::Report;
use cordon_protocol::plan::{GitVetting, Plan};
use cordon_rules::files::{Access, Denial, FileRules};
use cordon_rules::paths::PathRule;
use rustix::fs::Mode;
use rustix::io::{Errno, Result};

use super::asking::Asking;
use super::devices::Devices;
use super::git::{self, Drafts};
use super::granted_reads::GrantedReads;
use super::husky::{Discarded, HuskyScripts, Script};
use super::inherited::InheritedFiles;
use super::judge::{FilePolicy, Judge, Refusal};
use super::name_lock::{Hold, NameLock, NameLockHandle};
use super::operation::Operation;
use super::perform::perform;
use super::replaced::ReplacedFiles;
use super::umask::{ThreadUmask, Umasks};
use super::{created, disk};
use crate::linux::broker::address::unix_address;
use crate::linux::broker::call::{Change, FileCall, FileRef, NewFile, OpenHow, PathAt};
use crate::linux::broker::caller::Caller;
use crate::linux::broker::context::Context;
use crate::linux::broker::reply::Reply;
use crate::linux::broker::resolve::{FolderCache, Found, Inode, Resolver};
use crate::linux::landlock::ReadGrants;
use cordon_platform::linux::strategy::{BrokeredCalls, Strategy};

/// How often a name may appear and vanish under one `open` before the call fails.
const MAX_ATTEMPTS: usize = 16;
const MAX_REPORTED_PATH: usize = 4096;

/// What all the broker's threads share to serve file calls.
pub struct FileService {
    policy: FilePolicy,
    /// The policy if every question gets a yes, where questions can be asked.
    if_approved: Option<FilePolicy>,
    resolver: Resolver,
    names: NameLock,
    umasks: Umasks,
    replaced: ReplacedFiles,
    reports_reads: bool,
    git_vetting: Option<GitVetting>,
    git_drafts: Drafts,
    husky_scripts: HuskyScripts,
    /// The host is told when an entry with one of these names is created.
    reported_names: Vec<String>,
    read_grants: Option<ReadGrants>,
}

/// Serves file calls on one thread.
pub struct FileWorker<'a> {
    service: &'a FileService,
    context: &'a Context,
    judge: Judge<'a>,
    folders: FolderCache,
    granted_reads: Option<GrantedReads<'a>>,
    names: NameLockHandle<'a>,
    umask: ThreadUmask,
}

impl FileService {
    /// `move_lock` is the plan's lock file, already open.
    pub fn new(
        plan: Plan,
        strategy: &Strategy,
        inherited: InheritedFiles,
        move_lock: Option<File>,
        read_grants: Option<ReadGrants>,
    ) -> Result<Self> {
        let resolver = Resolver::new((!strategy.has_namespaces).then(|| plan.temp().to_owned()))?;
        let replaced = ReplacedFiles::new(&plan, strategy);
        let mut rule_sets = std::iter::once(&plan.files.rules).chain(&plan.files.rules_until_approved);
        let names = NameLock::new(move_lock, rule_sets.any(FileRules::has_patterns));
        let (mut rules, mut if_approved) = match plan.files.rules_until_approved {
            Some(until_approved) => (until_approved, Some(plan.files.rules)),
            None => (plan.files.rules, None),
        };
        let named = |folders: [&str; 2], source: &str| folders.map(|folder| PathRule::literal(folder, source));
        for rules in std::iter::once(&mut rules).chain(&mut if_approved) {
            if strategy.has_namespaces {
                rules.allow_write.extend(named(["/dev/shm", "/dev/pts"], "the command's own /dev"));
            } else {
                rules.deny_write.extend(named(["/proc", "/sys"], "the protection of the kernel's settings"));
                // No mount covers a masked file, so the real one is hidden from every call that `replaced` does not
                // answer.
                let masked = plan.files.masked.iter().map(|(path, _)| PathRule::literal(path, "credentials.files"));
                rules.secrets.extend(masked);
            }
        }
        let policy = FilePolicy {
            rules,
            socket_folders: plan.unix_sockets.unwrap_or_default(),
            inherited,
            host_devices: (!strategy.has_namespaces).then_some(Devices(plan.devices)),
        };
        let if_approved = if_approved.map(|rules| FilePolicy { rules, ..policy.clone() });
        let reports_reads = plan.linux.report_reads;
        Ok(Self {
            policy,
            if_approved,
            resolver,
            names,
            umasks: Umasks::default(),
            replaced,
            git_vetting: plan.files.git_vetting,
            git_drafts: Drafts::default(),
            husky_scripts: HuskyScripts::new(plan.files.husky_scripts),
            reported_names: plan.files.reported_names,
            reports_reads,
            read_grants,
        })
    }

    /// Call this on the thread that will use the worker.
    pub fn worker<'a>(&'a self, context: &'a Context) -> FileWorker<'a> {
        FileWorker {
            service: self,
            context,
            judge: Judge::new(&self.policy),
            folders: FolderCache::default(),
            granted_reads: self.read_grants.as_ref().map(GrantedReads::new),
            names: self.names.handle(),
            // A container's seccomp filter may kill a process that calls `unshare`. The probe calls that before it
            // tries affinity, so if it got that far, the call is safe.
            umask: self.umasks.for_this_thread(context.strategy.sets_affinity),
        }
    }

    /// Notes a `umask` call that the kernel is about to make.
    pub fn expect_umask(&self, caller: &Caller, umask: Mode) {
        self.umasks.expect_change(caller, umask);
    }

    /// Vets the git configs that the command has finished creating, and puts them in place.
    pub fn publish_drafts(&self, context: &Context, has_tree_ended: bool) {
        for refusal in
            self.vetter().into_iter().flat_map(|vetter| self.git_drafts.publish_closed(vetter, has_tree_ended))
        {
            self.refuse(refusal, context);
        }
    }

    fn vetter(&self) -> Option<Vetter<'_>> {
        self.git_vetting.map(|parts| Vetter {
            rules: &self.policy.rules,
            if_approved: &self.if_approved.as_ref().unwrap_or(&self.policy).rules,
            vets_config: parts.config,
            vets_hooks: parts.hooks,
        })
    }

    /// Reports a violation. Returns the error that a read-only mount or a closed file would give.
    fn refuse(&self, refusal: Refusal, context: &Context) -> Errno {
        let (access, path, denial) = match refusal {
            Refusal::Failed(error) => return error,
            Refusal::Denied { access, path, denial } => (access, path, denial),
        };
        let is_read_only = matches!(denial, Denial::Unlisted(Access::Write) | Denial::UnlistedFolder);
        if access == Access::Write || self.reports_reads {
            let bytes = path.as_os_str().as_bytes();
            let path = OsStr::from_bytes(&bytes[..bytes.len().min(MAX_REPORTED_PATH)]).into();
            context.host.tell(&Report::File { access, path, denial });
        }
        if is_read_only { Errno::ROFS } else { Errno::ACCESS }
    }
}

impl<'a> FileWorker<'a> {
    /// Serves one call.
    pub fn serve(&mut self, caller: &Caller, call: &FileCall) -> Result<Reply> {
        self.service.publish_drafts(self.context, false);
        let has_mounts = self.context.strategy.has_namespaces && !self.context.strategy.opens_despite_mounts;
        if let FileCall::Open(at, how @ OpenHow { resolve: None, .. }) = call
            && let Some(reply) = self.service.replaced.open(&at.path, how)
        {
            return reply;
        }
        match call {
            FileCall::Open(at, how) if has_mounts && (how.is_plain_read() || self.kernel_performs()) => {
                self.report_if_refused(caller, at, how);
                return Ok(Reply::Continue);
            }
            FileCall::Open(at, how) if self.landlock_allows(caller, at, how) => return Ok(Reply::Continue),
            FileCall::Execute { .. } if has_mounts => return Ok(Reply::Continue),
            _ => {}
        }
        for _ in 0..MAX_ATTEMPTS {
            let operation = Operation::resolve(call, &mut self.service.resolver.walk(caller, &mut self.folders))?;
            if let Operation::Open { file: Inode { path: Some(path), .. }, how } = &operation
                && let Some(reply) = self.service.replaced.open(path.as_os_str(), how)
            {
                return reply;
            }
            if let Some(discarded) = self.service.husky_scripts.find(&operation) {
                return self.discard(caller, operation, discarded);
            }
            let may_open_existing = matches!(&operation, Operation::OpenNew { how, .. } if !how.is_exclusive());
            match self.judge_and_perform(caller, operation) {
                // Somebody else has created the file since it was looked up.
                Err(Errno::EXIST) if may_open_existing => {}
                result => return result,
            }
        }
        Err(Errno::LOOP)
    }

    /// Binds a Unix socket to `path`, which the caller gave as `address`. Returns the socket file.
    pub fn bind(&mut self, caller: &Caller, socket: &OwnedFd, path: &Path, address: &[u8]) -> Result<Inode> {
        let FileService { resolver, names, .. } = self.service;
        // The kernel resolves the address again, so no name may change from here on.
        let mut names = names.handle();
        let _names = names.lock(Hold::Exclusive, &resolver.proc)?;
        let mut walk = resolver.walk(caller, &mut self.folders);
        // The working directory is taken once, since another thread can change it.
        let cwd = Rc::new(walk.descriptor(libc::AT_FDCWD)?);
        let entry = walk.entry_from(Some(cwd.clone()), path.as_os_str().as_bytes())?;
        if entry.kind().is_ok() {
            return Err(Errno::ADDRINUSE);
        }
        let (folder, name) = (entry.folder.clone(), entry.name.clone());
        // Programs read the address back, so it stays as given wherever it means the same to the broker.
        // After `..` the way depends on whether a name is a link, and another command can remove that with no lock.
        let climbs = path.components().any(|part| part == std::path::Component::ParentDir);
        let (cwd, address) = match walk.depends_on_caller || climbs {
            true => (folder.clone(), unix_address(Path::new(&name))),
            false => (cwd, address.to_vec()),
        };
        self.judge_and_perform(caller, Operation::Bind { entry, socket, cwd, address })?;
        let mut walk = resolver.walk(caller, &mut self.folders);
        match walk.entry_from(Some(folder), name.as_bytes()).and_then(|entry| walk.find(entry, false))? {
            Found::Existing(file) => Ok(file),
            Found::Missing(_) => Err(Errno::NOENT),
        }
    }

    /// Resolves a file that must exist, and judges nothing.
    pub fn find(&mut self, caller: &Caller, file: &FileRef) -> Result<Inode> {
        self.service.resolver.walk(caller, &mut self.folders).existing(file)
    }

    /// Fails for a file that the policy hides.
    pub fn check_visible(&self, file: &Inode) -> Result<()> {
        self.judge.check_readable(file).map_err(|refusal| self.service.refuse(refusal, self.context))
    }

    /// Every change that the broker makes to a file passes through here, apart from the empty file of `discard`.
    fn judge_and_perform(&mut self, caller: &Caller, operation: Operation<'_>) -> Result<Reply> {
        let (service, context, kernel_performs) = (self.service, self.context, self.kernel_performs());
        let approved_by =
            self.ask_if_refused(caller, &operation).map_err(|refusal| service.refuse(refusal, context))?;
        let hold = match &operation {
            Operation::Rename { from, to, .. }
                if service.names.guards_patterns()
                    || approved_by.is_some()
                    || self.judge.depends_on_file_type(from, to) =>
            {
                Hold::Exclusive
            }
            Operation::Rename { .. } | Operation::Link { .. } => Hold::Redirecting,
            Operation::Create { new: NewFile::Symlink { .. }, .. } => Hold::Redirecting,
            _ => Hold::Plain,
        };
        // `bind` holds the lock already.
        let needs_lock = operation.changes_names() && !matches!(operation, Operation::Bind { .. });
        let _names = needs_lock.then(|| self.names.lock(hold, &service.resolver.proc)).transpose()?;

        let verdict = match approved_by {
            Some(asking) => asking.check(caller, &operation),
            None => self.judge.check(caller, &operation),
        };
        verdict.map_err(|refusal| service.refuse(refusal, context))?;

        let (vetter, refuse) = (service.vetter(), |refusal| service.refuse(refusal, context));
        let permit = vetter.map(|vetter| git::permit(vetter, &operation)).transpose().map_err(refuse)?;

        let recorded = context.recorder.as_ref().map(|recorder| recorder.record(&operation)).transpose();
        let _recorded = recorded.map_err(refuse)?;

        // Landlock does not restrict changes to metadata, so the broker makes those even under the command's own layer.
        let is_metadata = matches!(operation, Operation::Change { change, .. } if !matches!(change, Change::Length(_)));
        let disk_cost = disk::cost_of(&operation);
        // `bind` comes this far only when the broker is to make it, and has to know the socket file.
        if kernel_performs && !is_metadata && !matches!(operation, Operation::Bind { .. }) {
            disk::charge(disk_cost);
            return Ok(Reply::Continue);
        }
        if operation.waits_for_peer() && !context.pool.prepare_to_wait() {
            return Err(Errno::AGAIN);
        }
        let umask = operation.uses_umask().then(|| service.umasks.of(caller)).transpose()?;
        let _umask = umask.map(|umask| self.umask.set(umask));
        let created = created::to_report(&operation, &service.reported_names, &service.policy.rules);
        let perform = |operation| perform(operation, caller, &service.resolver, &service.policy.inherited);
        let reply = match vetter.zip(permit.as_ref()).filter(|(_, permit)| permit.replaces_config) {
            Some((vetter, permit)) => {
                git::change_config(vetter, permit, &service.git_drafts, operation, perform).map_err(refuse)?
            }
            None => perform(operation)?,
        };
        disk::charge(disk_cost);
        if let Some(identity) = created.as_ref().and_then(created::identity_of) {
            context.host.tell(&Report::Created(identity));
        }
        Ok(reply)
    }

    /// Answers an `open` of one of husky's scripts, and leaves that script as it is.
    fn discard(&mut self, caller: &Caller, operation: Operation<'_>, discarded: Discarded) -> Result<Reply> {
        let (service, context) = (self.service, self.context);
        match (discarded.script, &operation) {
            // What may be removed lies in a writable folder, and under no other rule.
            (Script::AbsentButNeeded, Operation::OpenNew { entry, .. })
                if service.policy.rules.check_removal(&entry.path).is_ok() =>
            {
                let _names = self.names.lock(Hold::Plain, &service.resolver.proc)?;
                let recorded = context.recorder.as_ref().map(|recorder| recorder.record(&operation)).transpose();
                let _recorded = recorded.map_err(|refusal| service.refuse(refusal, context))?;
                let _umask = self.umask.set(service.umasks.of(caller)?);
                perform(operation, caller, &service.resolver, &service.policy.inherited)?;
            }
            (Script::Present, _) => {}
            _ => _ = self.judge.check(caller, &operation).map_err(|refusal| service.refuse(refusal, context)),
        }
        discarded.reply()
    }

    /// If the rules refuse the operation and a yes would allow it, waits for that yes, and returns the rules that then
    /// hold.
    fn ask_if_refused(
        &self,
        caller: &Caller,
        operation: &Operation<'_>,
    ) -> std::result::Result<Option<Asking<'a>>, Refusal> {
        let is_denied = |_: &_| matches!(self.judge.check(caller, operation), Err(Refusal::Denied { .. }));
        let Some(if_approved) = self.service.if_approved.as_ref().filter(is_denied) else { return Ok(None) };
        let asking = Asking { rules: &self.service.policy.rules, if_approved };
        Ok(asking.ask(caller, operation, self.context)?.then_some(asking))
    }

    fn landlock_allows(&mut self, caller: &Caller, at: &PathAt, how: &OpenHow) -> bool {
        let walk = self.service.resolver.walk(caller, &mut self.folders);
        self.granted_reads.as_mut().is_some_and(|granted| granted.can_continue(at, how, &walk))
    }

    /// Whether the mounts hold every rule, so that the broker only reports what they will refuse.
    fn kernel_performs(&self) -> bool {
        self.context.strategy.files == BrokeredCalls::None || self.context.nested_landlock.restricts_files()
    }

    /// For an `open` that the mounts decide. A hidden folder looks empty, so a name that is missing there is refused
    /// too.
    fn report_if_refused(&mut self, caller: &Caller, at: &PathAt, how: &OpenHow) {
        let rules = &self.service.policy.rules;
        let is_in_hidden_folder = |path: &Path| path.parent().is_some_and(|folder| rules.check_read(folder).is_err());
        let mut walk = self.service.resolver.walk(caller, &mut self.folders);
        let path = match walk.entry(at).and_then(|entry| walk.find(entry, true)) {
            Ok(Found::Existing(file)) => self.judge.check_open(caller, &file, how).err().and(file.path),
            Ok(Found::Missing(entry)) => Some(entry.path).filter(|path| how.creates() || is_in_hidden_folder(path)),
            Err(_) => walk.intended(at).filter(|path| is_in_hidden_folder(path)),
        };
        let access = if how.writes() || how.creates() { Access::Write } else { Access::Read };
        if let Some(path) = path
            && let Err(denial) = rules.check(access, &path)
        {
            self.service.refuse(Refusal::Denied { access, path, denial }, self.context);
        }
    }
}
