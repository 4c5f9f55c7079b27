mod agreement;
mod evaluator;
mod first_run;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_host::plan::{Overrides, SandboxContext, Scanner};
use cordon_platform::links;
use cordon_platform::macos::assess::{assess, cures, enforcement};
use cordon_platform::macos::log_line::Refusal;
use cordon_policy::{Defaults, Origin, Policy};
use cordon_protocol::features::{MacFeatures as Features, ProfileSyntax};
use cordon_protocol::messages::Report;
use cordon_protocol::outcome::Backend;
use cordon_protocol::plan::Plan;
use cordon_rules::files::{Access, Denial};
use cordon_rules::paths::PathRule;
use cordon_rules::values::Guarantee;
use serde_json::{Value, json};

use self::evaluator::Evaluator;
use super::profile::{LaunchDetails, render};

const MARK: &str = "cordon.command.7-1";
const WORKING: Features =
    Features { seatbelt: Ok(()), finds_marks: true, syntax: ProfileSyntax::FULL, user: (501, 20) };

/// A home with a repository in it, called `project`.
struct Home {
    root: PathBuf,
    _removed_on_drop: tempfile::TempDir,
}

impl Home {
    fn with(files: &[&str]) -> Self {
        // Not in `TMPDIR`, since the snapshots name the folders above the home.
        let folder = tempfile::Builder::new().prefix("home").tempdir_in("/tmp").unwrap();
        let root = links::resolve(folder.path()).real;
        for file in files.iter().chain(&["project/.git/config"]).map(|file| root.join(file)) {
            fs::create_dir_all(file.parent().unwrap()).and_then(|()| fs::write(file, "")).unwrap();
        }
        Self { root, _removed_on_drop: folder }
    }

    fn plan(&self, document: Value) -> Plan {
        self.plan_with(document, Defaults::Cordon)
    }

    fn plan_with(&self, document: Value, defaults: Defaults) -> Plan {
        let origin = Origin { cwd: self.root.join("project"), home: self.root.clone(), env: [].into() };
        let policy = Policy::new(document, Arc::new(origin), defaults).unwrap();
        let (scratch_root, temp) = (self.root.join("scratch"), self.root.join("scratch/1/tmp"));
        let context = SandboxContext { scratch_root, temp, ..SandboxContext::default() };
        let mut plan = cordon_host::plan::build(&policy, &context, &Overrides::default(), &Scanner::default()).unwrap();
        cordon_host::macos::complete(&mut plan, &policy).unwrap();
        plan
    }

    fn seatbelt(&self, document: Value) -> Evaluator {
        Evaluator::new(&profile(&self.plan(document)).unwrap())
    }

    #[track_caller]
    fn expect(&self, seatbelt: &Evaluator, operation: &str, allowed: &[&str], refused: &[&str]) {
        let whole =
            |paths: &[&str]| paths.iter().map(|path| format!("{}/{path}", self.root.display())).collect::<Vec<_>>();
        expect(seatbelt, operation, &whole(allowed), &whole(refused));
    }
}

fn profile(plan: &Plan) -> cordon_protocol::Result<String> {
    profile_in(plan, ProfileSyntax::FULL)
}

fn profile_in(plan: &Plan, syntax: ProfileSyntax) -> cordon_protocol::Result<String> {
    let (executable, terminals) = (Path::new("/opt/cordon"), &[PathBuf::from("/dev/ttys001")]);
    let exists = &|path: &Path| path.symlink_metadata().is_ok();
    render(plan, &LaunchDetails { mark: MARK, executable, proxy_ports: &[50000], terminals, exists, syntax })
}

#[track_caller]
fn expect(seatbelt: &Evaluator, operation: &str, allowed: &[impl AsRef<str>], refused: &[impl AsRef<str>]) {
    let cases = allowed.iter().map(|it| (it.as_ref(), true)).chain(refused.iter().map(|it| (it.as_ref(), false)));
    for (target, wanted) in cases {
        assert_eq!(seatbelt.allows(operation, target), wanted, "{operation} {target:?}");
    }
}

/// `UPDATE_SNAPSHOTS=1 cargo test` rewrites the files.
#[test]
fn profiles_match_their_snapshots() {
    let ordinary = json!({ "filesystem": { "allowWrite": ["."], "denyRead": ["**/.env"], "denyWrite": ["vendor/"] } });
    let every_key = json!({
        "default": "allow", "allowPty": true, "allowAppleEvents": true, "enableWeakerNetworkIsolation": true,
        "network": { "default": "deny", "allowLocalBinding": true, "allowAllUnixSockets": true, "allowMachLookup": ["org.example.*"] },
        "filesystem": { "disabled": true },
    });
    for (name, document) in [("ordinary", ordinary), ("every-key", every_key)] {
        let home = Home::with(&["project/app/.env", ".ssh/key"]);
        let text = profile(&home.plan(document)).unwrap();
        let root = home.root.to_str().unwrap();
        let text = text.replace(root, "/Users/me").replace(&root.replace('.', r"\\."), "/Users/me");
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("src/macos/tests/{name}.sb"));
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            fs::write(&file, &text).unwrap();
        }
        let lines = |text: &str| text.lines().map(str::to_owned).collect::<Vec<_>>();
        assert_eq!(lines(&text), lines(&fs::read_to_string(file).unwrap()));
        Evaluator::new(&text);
    }
}

#[test]
fn protected_names_hold_present_or_absent_and_in_any_spelling() {
    let home = Home::with(&[]);
    let seatbelt = home.seatbelt(json!({ "filesystem": { "allowWrite": ["."], "denyWrite": ["café", "**/*.pem"] } }));
    let allowed = ["project/bashrc", "project/.git/index", "project/new/.git", "project/cafe", "scratch/1/tmp/x"];
    let refused =
        [".bashrc", ".BashRC", ".baſhrc", ".proﬁle", ".git/config", ".git/HOOKS/x", ".claude", ".Claude/agents/x"];
    let refused =
        refused.into_iter().chain(["CAFÉ", "cafe\u{301}/x", "a\nb/KEY.PEM", "../other", "../scratch/2/tmp/x"]);
    let refused: Vec<String> =
        refused.map(|it| it.strip_prefix("../").map_or(format!("project/{it}"), Into::into)).collect();
    home.expect(&seatbelt, "file-write-create", &allowed, &refused.iter().map(String::as_str).collect::<Vec<_>>());
    home.expect(&seatbelt, "file-link", &["project/file"], &["project/.git/config", "other"]);
}

#[test]
fn folders_above_a_denied_path_stay_in_place() {
    let home =
        Home::with(&["project/a/b/secret", "project/app/.env", "project/src/main.c", "project/.git/modules/m/config"]);
    let seatbelt =
        home.seatbelt(json!({ "filesystem": { "allowWrite": ["."], "denyRead": ["a/b/secret", "**/.env"] } }));
    let pinned = ["project", "project/a", "project/a/b", "project/app", "project/.git", "project/.git/modules/new"];
    for operation in ["file-write-unlink", "file-write-create"] {
        home.expect(&seatbelt, operation, &["project/src", "project/a/b/other", "project/app/main.c"], &pinned);
    }
}

#[test]
fn a_pattern_reopens_part_of_another() {
    let home = Home::with(&[]);
    let files = json!({ "allowWrite": ["."], "denyRead": ["~/**/.env*"], "allowRead": ["**/.env.example"] });
    let seatbelt = home.seatbelt(json!({ "filesystem": files }));
    let (open, hidden) =
        (["project/.env.example", "project/a/.env.example"], ["project/a/.env", "project/.env.example/.env"]);
    for operation in ["file-read-data", "file-write-data", "process-exec"] {
        home.expect(&seatbelt, operation, &open, &hidden);
    }
}

#[test]
fn a_path_stays_text_whatever_is_in_it() {
    let long = vec!["\"\\é".repeat(50); 4].join("/");
    for name in ["a\") (allow default) (\"", "back\\slash\\", "[x](y){z}|^$.+", "line\nbreak;", "日本語", &long] {
        let home = Home::with(&[]);
        let literal = |path: String| json!({ "path": path, "literal": true });
        let files = json!({ "allowWrite": ["."], "denyWrite": [literal(format!("{name}/shut"))] });
        let mut plan = home.plan(json!({ "filesystem": files }));
        plan.files.rules.allow_write.insert(PathRule::literal(home.root.join(name), ""));
        let seatbelt = Evaluator::new(&profile(&plan).unwrap());
        let allowed = [format!("{name}/x"), format!("project/{name}/open")];
        let refused = [format!("{name}x"), format!("project/{name}/shut"), "other".into()];
        home.expect(
            &seatbelt,
            "file-write-data",
            &allowed.each_ref().map(String::as_str),
            &refused.each_ref().map(String::as_str),
        );
    }
}

#[test]
fn rules_that_do_not_fit_a_profile_are_refused() {
    let mut plan = Home::with(&[]).plan(json!({}));
    assert!(profile(&plan).is_ok());
    let not_text = <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(b"/\xff");
    let mut odd = plan.clone();
    odd.files.rules.secrets.insert(PathRule::literal(not_text, "the odd rule"));
    assert!(profile(&odd).unwrap_err().to_string().contains("cannot enforce the odd rule"));
    plan.files.rules.secrets.extend((0..10_000).map(|number| PathRule::literal(format!("/absent/{number:060}"), "")));
    assert!(profile(&plan).unwrap_err().to_string().contains("512 fit"));
}

#[test]
fn the_network_is_the_gate_and_what_the_policy_lists() {
    let home = Home::with(&[]);
    let (control, resolver) = ("/private/tmp/cordon-control-1-2-ab", "/private/var/run/mDNSResponder");
    let outbound = |network: Value, allowed: &[&str], refused: &[&str]| {
        let seatbelt = home.seatbelt(json!({ "network": network }));
        let connects = |target: &&str| seatbelt.allows_given("network-outbound", target, "vnode-type SOCKET");
        assert!(allowed.iter().all(connects) && !refused.iter().any(connects), "{network}");
    };
    outbound(json!({}), &["localhost:50000"], &["localhost:80", "example.com:50000", "/srv/x.sock", control, resolver]);
    let listed = json!({ "allowedDomains": ["localhost:81", "localhost:83"], "deniedDomains": ["localhost:83"], "allowLocalPorts": [82] });
    outbound(listed, &["localhost:81", "localhost:82"], &["localhost:80", "localhost:83"]);
    outbound(json!({ "allowLocalBinding": true }), &["localhost:80"], &["example.com:80"]);
    outbound(json!({ "allowUnixSockets": ["/srv", "/private"] }), &["/srv/x.sock"], &["/srvx", control, resolver]);
    outbound(json!({ "allowAllUnixSockets": true }), &["/srv/x.sock"], &["localhost:80", control, resolver]);
    outbound(json!({ "mode": "open" }), &["example.com:80", resolver], &["/srv/x.sock", control]);
    for binds in [false, true] {
        let seatbelt = home.seatbelt(json!({ "network": { "allowLocalBinding": binds } }));
        assert_eq!(seatbelt.allows("network-bind", "localhost:3000"), binds);
    }
    let seatbelt = home.seatbelt(json!({ "filesystem": { "disabled": true } }));
    expect(&seatbelt, "file-write-unlink", &["/private/tmp/other"], &[control]);
}

#[test]
fn each_key_opens_its_own_operation() {
    let home = Home::with(&[]);
    for (document, operation, target) in [
        (json!({ "allowPty": true }), "file-write-data", "/dev/ptmx"),
        (json!({ "allowAppleEvents": true }), "appleevent-send", ""),
        (json!({ "enableWeakerNetworkIsolation": true }), "mach-lookup", "com.apple.trustd.agent"),
        (json!({ "network": { "allowMachLookup": ["org.example.*"] } }), "mach-lookup", "org.example.db"),
        (json!({ "filesystem": { "allowDevices": ["/dev/cu.usb"] } }), "file-ioctl", "/dev/cu.usb"),
        (json!({ "default": "allow", "network": { "default": "deny" } }), "sysctl-read", "kern.uuid"),
    ] {
        assert!(!home.seatbelt(json!({})).allows(operation, target), "{operation} {target}");
        let seatbelt = home.seatbelt(document);
        assert!(seatbelt.allows(operation, target), "{operation} {target}");
        expect(&seatbelt, "file-read-data", &["/dev/ttys001", "/dev/null"], &["/dev/ttys002", "/dev/bpf0"]);
        assert!(!seatbelt.allows_given("file-ioctl", "/dev/ttys001", "ioctl-command 2147578994"));
        for operation in ["signal", "process-info-pidinfo"] {
            assert!(seatbelt.allows_given(operation, "", "target same-sandbox") && !seatbelt.allows(operation, ""));
        }
    }
}

#[test]
fn a_command_bears_only_its_own_mark() {
    let seatbelt = Home::with(&[]).seatbelt(json!({ "network": { "allowMachLookup": ["*"] } }));
    expect(&seatbelt, "mach-lookup", &[MARK, "org.example"], &[&format!("{MARK}.refused"), "cordon.command.8-1"]);
}

#[test]
fn what_seatbelt_cannot_hold_is_refused_by_name() {
    let home = Home::with(&[]);
    let blind = Features { finds_marks: false, ..WORKING };
    let memory = json!({ "limits": { "maxMemoryMB": 64, "timeoutMs": 9 }, "runAs": { "uid": 501, "gid": 20 }, "require": ["network"] });
    assert_eq!(assess(&home.plan(memory.clone()), &WORKING, true).unwrap().backend, Backend::Seatbelt);
    for (document, features, rule) in [
        (memory, &blind, "limits.maxMemoryMB"),
        (json!({ "limits": { "maxDiskMB": 1 } }), &WORKING, "limits.maxDiskMB"),
        (json!({ "runAs": { "uid": 0, "gid": 0 } }), &WORKING, "runAs"),
        (json!({ "denySyscalls": ["ptrace"] }), &WORKING, "denySyscalls"),
        (json!({ "require": ["processIsolation"] }), &WORKING, "require \"processIsolation\""),
        (json!({ "require": ["network"], "network": { "allowLocalBinding": true } }), &WORKING, "require \"network\""),
    ] {
        let error = assess(&home.plan(document), features, false).unwrap_err();
        assert!(
            error.code() == "ERR_UNSUPPORTED" && error.to_string().starts_with(&format!("cannot enforce {rule}:")),
            "{error}"
        );
    }
    let broken = Features { seatbelt: Err("the trial failed".into()), ..WORKING };
    assert!(enforcement(&WORKING).guarantees[&Guarantee::Writes] && cures(&WORKING, Path::new("")).is_empty());
    assert!(enforcement(&broken).backend == Backend::None && cures(&broken, Path::new("")).len() == 1);
}

#[test]
fn a_masked_file_is_hidden_with_a_warning() {
    let home = Home::with(&["token"]);
    let mut plan = home.plan(json!({ "filesystem": { "allowRead": ["~/token"] } }));
    plan.files.masked.push((home.root.join("token").into(), Vec::new()));
    home.expect(&Evaluator::new(&profile(&plan).unwrap()), "file-read-data", &["other"], &["token"]);
    assert!(assess(&plan, &WORKING, false).unwrap().warnings.iter().any(|text| text.contains("cannot mask")));
}

#[test]
fn the_kernels_log_entries_become_reports() {
    let rules = Home::with(&[]).plan(json!({})).files.rules;
    let parse = |process: u32, text: &str| {
        let message = format!("Sandbox: my (tool)(42) deny(1) {text}\n{MARK}");
        Refusal::parse(json!({ "processID": process, "eventMessage": message }).to_string().as_bytes())
    };
    let write = parse(0, "file-write-create /srv/a b\nc").unwrap();
    assert_eq!(write.mark, MARK);
    let unlisted = Denial::Unlisted(Access::Write);
    assert!(
        matches!(write.to_report(&rules), Some(Report::File { path, denial, .. }) if path == "/srv/a b\nc" && denial == unlisted)
    );
    let report = |text| parse(0, text).unwrap().to_report(&rules);
    assert!(matches!(report("network-outbound /private/var/run/docker.sock"), Some(Report::UnixSocket(_))));
    assert!(report("network-outbound /private/var/run/mDNSResponder").is_none() && report("lsopen").is_none());
    assert_eq!((parse(42, "file-write-create /srv/forged"), Refusal::parse(b"Filtering the log data")), (None, None));
}
