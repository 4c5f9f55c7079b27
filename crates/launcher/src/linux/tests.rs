//! The choice of mechanisms and the layout of the mounts, for plans that the host makes from real policies.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_host::plan::{Overrides, SandboxContext, Scanner};
use cordon_platform::links;
use cordon_platform::linux::assess;
use cordon_platform::linux::strategy::{BrokeredCalls, Strategy, UnixGuard};
use cordon_policy::{Defaults, Origin, Policy};
use cordon_protocol::features::Features;
use cordon_protocol::mounts::Mount;
use cordon_protocol::mounts::MountKind::{self, Hidden, ReadOnly, Writable};
use cordon_protocol::outcome::Backend;
use cordon_protocol::plan::Plan;
use cordon_protocol::{Error, Result};
use cordon_rules::values::{Guarantee, ProcessScope};
use serde_json::{Value, json};

use super::layout::lower;

const FILES: [&str; 8] = [
    "work/code",
    "work/.bashrc",
    "work/docs/page",
    "work/docs/drafts/page",
    "work/secrets/key",
    "work/secrets/public/readme",
    "work/deep/id.pem",
    "other/file",
];

/// A folder with [`FILES`] in it. Policies start from its `work`.
struct Fixture {
    root: PathBuf,
    _removed_on_drop: tempfile::TempDir,
}

impl Fixture {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let root = links::resolve(folder.path()).real;
        for file in FILES.map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, "")).unwrap();
        }
        Self { root, _removed_on_drop: folder }
    }

    fn plan(&self, document: Value) -> Plan {
        let origin = Origin { cwd: self.root.join("work"), home: self.root.join("home"), env: [].into() };
        let policy = Policy::new(document, Arc::new(origin), Defaults::Cordon).unwrap();
        let (scratch_root, temp) = (self.root.join("scratch"), self.root.join("scratch/1/tmp"));
        let context = SandboxContext { scratch_root, temp, ..SandboxContext::default() };
        cordon_host::plan::build(&policy, &context, &Overrides::default(), &Scanner::default()).unwrap()
    }

    fn mounts(&self, filesystem: Value, features: &Features) -> (Plan, Vec<Mount>) {
        let plan = self.plan(json!({ "filesystem": filesystem }));
        let mounts = lower(&plan, &strategy(&plan, features).unwrap());
        (plan, mounts)
    }
}

/// A host that offers everything but what is named.
fn host(withheld: &[&str]) -> Features {
    let offers = |name| if withheld.contains(&name) { Err(Error::Unsupported(format!("no {name}"))) } else { Ok(()) };
    Features {
        namespaces: offers("namespaces"),
        fresh_proc: offers("proc"),
        seccomp: offers("seccomp"),
        listener: offers("listener"),
        landlock: if withheld.contains(&"landlock") { 0 } else { 9 },
        takes_descriptors: true,
        sets_affinity: true,
        is_root: false,
    }
}

fn strategy(plan: &Plan, features: &Features) -> Result<Strategy> {
    let mut strategy = Strategy::outline(&plan.outline(), features)?;
    strategy.fit(plan, features).map(|()| strategy)
}

/// The kind of the mount that a command finds `path` on.
fn kind_at<'a>(mounts: &'a [Mount], path: &Path) -> &'a MountKind {
    &mounts.iter().rfind(|mount| path.starts_with(&mount.path)).unwrap().kind
}

#[test]
fn each_host_gets_the_strongest_back_end_that_it_can_hold_or_none() {
    use Guarantee::{ProcessIsolation, Writes};
    let plan = Fixture::new().plan(json!({ "filesystem": { "allowWrite": ["."] } }));
    for (withheld, wanted) in [
        (&[][..], Some((Backend::Namespaces, &[][..]))),
        (&["landlock"], Some((Backend::Namespaces, &[]))),
        (&["listener"], Some((Backend::Namespaces, &[]))),
        (&["listener", "landlock"], Some((Backend::Namespaces, &[Writes]))),
        (&["namespaces"], Some((Backend::Landlock, &[ProcessIsolation]))),
        (&["proc"], Some((Backend::Landlock, &[ProcessIsolation]))),
        (&["namespaces", "listener"], None),
        (&["namespaces", "landlock"], None),
        (&["seccomp"], None),
    ] {
        match (assess(&plan, &host(withheld), false), wanted) {
            (Ok(found), Some((backend, missing))) => {
                let not_held: Vec<_> = Guarantee::ALL.into_iter().filter(|it| !found.guarantees[it]).collect();
                assert_eq!((found.backend, &not_held[..]), (backend, missing), "{withheld:?}");
                assert_eq!(found.warnings.is_empty(), withheld.is_empty(), "{withheld:?}");
            }
            (found, wanted) => {
                assert!(matches!((found, wanted), (Err(Error::Unenforceable { .. }), None)), "{withheld:?}")
            }
        }
    }
}

#[test]
fn a_rule_that_no_mount_can_hold_goes_to_the_broker_or_stops_the_launch() {
    let fixture = Fixture::new();
    let plan = |denied: &str| fixture.plan(json!({ "filesystem": { "allowWrite": ["."], "denyWrite": [denied] } }));
    let (literal, pattern) = (plan("docs"), plan("*.pem"));
    assert!(strategy(&pattern, &host(&[])).unwrap().files >= BrokeredCalls::Changes);
    assert!(strategy(&literal, &host(&["namespaces"])).unwrap().files > BrokeredCalls::Changes);
    assert!(!strategy(&literal, &host(&[])).unwrap().uses_placeholders);
    assert!(strategy(&literal, &host(&["listener"])).unwrap().uses_placeholders);
    let refused = strategy(&pattern, &host(&["listener"]));
    assert!(matches!(refused, Err(Error::Unenforceable { rule, .. }) if rule.contains("*.pem")));
}

#[test]
fn something_guards_the_hosts_unix_sockets_unless_the_policy_opens_them() {
    let fixture = Fixture::new();
    let guard = |document, features| strategy(&fixture.plan(document), &features).unwrap().unix_sockets;
    assert_eq!(guard(json!({}), host(&[])), UnixGuard::Landlock);
    assert_eq!(guard(json!({}), Features { landlock: 8, ..host(&[]) }), UnixGuard::Broker);
    assert_eq!(guard(json!({}), Features { landlock: 8, ..host(&["listener"]) }), UnixGuard::RefuseAll);
    assert_eq!(guard(json!({ "network": { "allowAllUnixSockets": true } }), host(&[])), UnixGuard::Nothing);
}

#[test]
fn a_required_guarantee_that_is_not_held_stops_the_launch() {
    let plan = Fixture::new().plan(json!({ "require": ["processIsolation"] }));
    assert!(assess(&plan, &host(&[]), false).is_ok());
    assert!(matches!(assess(&plan, &host(&["namespaces"]), false), Err(Error::Unenforceable { .. })));
}

#[test]
fn commands_share_processes_only_with_both_the_broker_and_landlock() {
    let plan = Plan { process_scope: ProcessScope::Sandbox, ..Fixture::new().plan(json!({})) };
    for (withheld, shares) in [(&[][..], true), (&["namespaces"], true), (&["listener"], false), (&["landlock"], false)]
    {
        let strategy = strategy(&plan, &host(withheld)).unwrap();
        assert_eq!((strategy.shares_processes, strategy.has_own_pids), (shares, !shares), "{withheld:?}");
        let warnings = assess(&plan, &host(withheld), false).unwrap().warnings;
        assert_eq!(warnings.iter().any(|warning| warning.contains("processScope")), !shares, "{withheld:?}");
    }
}

#[test]
fn the_mounts_agree_with_the_matcher_on_every_file() {
    let fixture = Fixture::new();
    let entries = [
        ("allowWrite", "."),
        ("allowWrite", "docs/drafts"),
        ("denyWrite", "docs"),
        ("denyRead", "secrets"),
        ("denyRead", "**/*.pem"),
        ("denyRead", ".."),
        ("allowRead", "secrets/public"),
    ];
    for chosen in 0..1 << entries.len() {
        let mut filesystem = json!({ "allowWrite": [], "denyWrite": [], "denyRead": [], "allowRead": [] });
        for (_, (key, entry)) in entries.iter().enumerate().filter(|(bit, _)| chosen >> bit & 1 == 1) {
            filesystem[key].as_array_mut().unwrap().push(json!(entry));
        }
        let (plan, mounts) = fixture.mounts(filesystem.clone(), &host(&[]));
        for file in FILES.map(|file| fixture.root.join(file)) {
            let wanted = match (plan.files.rules.check_read(&file), plan.files.rules.check_write(&file)) {
                (Err(_), _) => Hidden,
                (_, Err(_)) => ReadOnly,
                _ => Writable,
            };
            assert_eq!(kind_at(&mounts, &file), &wanted, "{file:?} under {filesystem}");
        }
        for (index, mount) in mounts.iter().enumerate().skip(1) {
            let nearest = mounts[..index].iter().rposition(|above| mount.path.starts_with(&above.path));
            assert_eq!(Some(mount.parent), nearest, "{mount}");
        }
    }
}

#[test]
fn an_absent_denied_name_in_a_writable_folder_has_a_placeholder() {
    let fixture = Fixture::new();
    let (_, mounts) = fixture.mounts(json!({ "allowWrite": ["."], "denyWrite": ["absent", "../absent"] }), &host(&[]));
    let has_placeholder =
        |name: &str| mounts.iter().any(|it| it.path == fixture.root.join(name) && it.placeholder.is_some());
    assert_eq!(["work/absent", "work/.mcp.json", "absent"].map(has_placeholder), [true, true, false]);
}

#[test]
fn no_policy_makes_the_kernels_folders_writable() {
    let (_, mounts) = Fixture::new().mounts(json!({ "allowWrite": ["/dev", "/proc/sys", "/sys"] }), &host(&[]));
    let kinds = ["/dev/sda", "/proc/sys/kernel", "/sys/fs"].map(|path| kind_at(&mounts, path.as_ref()).clone());
    assert_eq!(kinds, [MountKind::Devices, MountKind::Processes, ReadOnly]);
}

#[test]
fn an_allow_pattern_opens_its_folder_only_where_the_broker_narrows_it() {
    let fixture = Fixture::new();
    for (withheld, wanted) in [(&[][..], Writable), (&["listener"], ReadOnly)] {
        let (_, mounts) = fixture.mounts(json!({ "allowWrite": ["docs/*.md"] }), &host(withheld));
        assert_eq!(kind_at(&mounts, &fixture.root.join("work/docs/page")), &wanted);
    }
}

#[test]
fn hiding_proc_is_refused_by_name_where_init_would_lose_it() {
    let fixture = Fixture::new();
    let refusal = |path: &str, limits: Value, withheld: &[&str]| {
        let plan = fixture.plan(json!({ "filesystem": { "denyRead": [path] }, "limits": limits }));
        strategy(&plan, &host(withheld)).err().map(|error| error.to_string())
    };
    for path in ["/proc", "/pro*", "/proc/1"] {
        assert!(refusal(path, json!({}), &[]).unwrap().contains(&format!("filesystem.denyRead {path:?}")));
    }
    assert!(refusal("/proc", json!({ "maxMemoryMB": 100 }), &["listener"]).is_some());
    assert_eq!(refusal("/proc", json!({}), &["listener"]), None);
    assert_eq!(refusal("/proc", json!({}), &["namespaces"]), None);
    assert_eq!(refusal("/proc/version", json!({}), &[]), None);
}
