//! Runs Podman or Docker. Every value is joined to its option, and no shell is involved, so none can become an option.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use cordon_platform::linux::container::HOST_NAME;
use cordon_platform::linux::identity::own_ids;
use cordon_platform::random;
use cordon_protocol::container::Spec;
use cordon_protocol::error::Step;
use cordon_protocol::{Error, Result};
use cordon_rules::values::Engine;

use super::binds::Bind;
use super::own_files;
use crate::events::{wait_for, watch_exit};

/// What both engines are told.
const OPTIONS: [&str; 17] = [
    "--rm",
    "--interactive",
    "--pull=never",
    "--network=none",
    "--ipc=private",
    "--cap-drop=ALL",
    "--security-opt=no-new-privileges",
    // SELinux would refuse the binds, unless the user's files were labelled anew.
    "--security-opt=label=disable",
    "--read-only",
    // Newer versions of Podman would make this read-only too.
    "--tmpfs=/dev/shm:rw,nosuid,nodev,mode=1777,size=256m",
    // The streams carry every command's input and output, and the requests to the gate.
    "--log-driver=none",
    "--sig-proxy=false",
    "--no-healthcheck",
    "--init=false",
    "--privileged=false",
    "--workdir=/",
    "--label=cordon-sandbox",
];
/// These turn off what Podman adds by itself, or would by its settings.
const PODMAN_OPTIONS: [&str; 9] = [
    "--pid=private",
    "--read-only-tmpfs=false",
    "--image-volume=ignore",
    "--http-proxy=false",
    "--env-host=false",
    "--no-hosts",
    "--systemd=false",
    "--sdnotify=ignore",
    // Podman looks for these keys in the input even where there is no terminal.
    "--detach-keys=",
];
/// A stop for a fork bomb between two of init's readings. Podman has one of its own, wherever it can.
const DOCKER_PROCESS_LIMIT: &str = "--pids-limit=8192";
/// Docker would pass these in from its own settings, passwords included.
const DOCKER_PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "FTP_PROXY", "ALL_PROXY"];
/// gVisor needs a loopback and no more. It cannot join cgroups on every host, and Cordon sets no limit there.
const GVISOR_FLAGS: [&str; 2] = ["--runtime-flag=network=none", "--runtime-flag=ignore-cgroups"];
const MAX_COMPLAINT_BYTES: u64 = 2000;
/// How long an engine gets to remove a container whose process has ended.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(20);

/// One engine, as a spec has it run.
#[derive(Clone, Copy)]
pub struct Program<'a> {
    pub engine: Engine,
    pub path: &'a Path,
    pub spec: &'a Spec,
}

/// An engine's `run` that is under way.
pub struct Run<'a> {
    program: Program<'a>,
    name: String,
    child: Child,
    complaint: JoinHandle<Vec<u8>>,
}

impl<'a> Program<'a> {
    /// Starts a container. With the run come the container's standard output and input.
    pub fn run(self, binds: &[Bind]) -> Result<(Run<'a>, OwnedFd, OwnedFd)> {
        let name = format!("cordon-{}", random::hex::<8>()?);
        let words = self.arguments(&name, binds, self.is_rootless())?;
        let start = || {
            let ((output, into_output), (from_input, input), (mut errors, into_errors)) =
                (io::pipe()?, io::pipe()?, io::pipe()?);
            let complaint = std::thread::Builder::new().spawn(move || {
                let mut start = Vec::new();
                let _ = errors.by_ref().take(MAX_COMPLAINT_BYTES).read_to_end(&mut start);
                let _ = io::copy(&mut errors, &mut io::sink());
                start
            })?;
            let child = self.command().args(words).stdin(from_input).stdout(into_output).stderr(into_errors).spawn()?;
            io::Result::Ok((Run { program: self, name, child, complaint }, output.into(), input.into()))
        };
        start().step(format_args!("run {}", self.path.display()))
    }

    /// The error if the engine cannot run any container.
    pub fn check(self) -> Result<()> {
        self.ask(&["info"]).map(drop).map_err(|complaint| {
            let name = self.engine.name();
            Error::Unsupported(format!("{name} does not work: {complaint}. To mend it, make `{name} info` succeed"))
        })
    }

    /// Why an engine that works did not start the container. `complaint` is what it said.
    pub fn explain(self, complaint: &str) -> Error {
        let name = self.engine.name();
        let is_missing = |image: &&String| self.ask(&["image", "inspect", "--", image]).is_err();
        Error::Unsupported(match (self.spec.image.as_ref().filter(is_missing), &self.spec.runtime) {
            (Some(image), _) => {
                format!("{name} has no image {image}, and Cordon pulls none. To mend it, run `{name} pull {image}`")
            }
            (None, Some(runtime)) => format!(
                "{name} could not start a container with the runtime {runtime}: {complaint}. To mend it, install that \
                 runtime and make it known to {name}; `cordon doctor` lists those that work"
            ),
            (None, None) => format!(
                "{name} could not start a container: {complaint}. `cordon doctor` lists the runtimes that work, for \
                 container.runtime"
            ),
        })
    }

    fn arguments(self, name: &str, binds: &[Bind], is_rootless: bool) -> Result<Vec<OsString>> {
        let Spec { image, runtime, layout, scaffold, .. } = self.spec;
        let (uid, gid) = layout.run_as.map_or_else(own_ids, |user| (user.uid, user.gid));
        let user = format!("--user={uid}:{gid}");
        let is_gvisor =
            runtime.as_deref().is_some_and(|runtime| runtime.rsplit('/').take(1).any(|name| name.contains("runsc")));
        // gVisor cannot mount on a socket, and lets no process connect to one of the host's.
        let is_socket = |path: &Path| path.symlink_metadata().is_ok_and(|status| status.file_type().is_socket());
        let binds = binds.iter().filter(|bind| !(is_gvisor && is_socket(&bind.target)));
        let runtime = runtime.iter().map(|runtime| format!("--runtime={runtime}"));
        let mut words: Vec<String> = Vec::new();
        if self.engine == Engine::Podman {
            words.extend(runtime.chain(GVISOR_FLAGS.map(String::from).into_iter().filter(|_| is_gvisor)));
            words
                .extend(["--default-mounts-file=/dev/null", "run"].into_iter().chain(PODMAN_OPTIONS).map(String::from));
            words.extend([if is_rootless { "--userns=keep-id" } else { "--userns=host" }.to_owned(), user]);
        } else {
            words.extend(["run", DOCKER_PROCESS_LIMIT, "--userns=host"].map(String::from).into_iter().chain(runtime));
            let names = DOCKER_PROXY_VARIABLES.into_iter().flat_map(|name| [name.to_owned(), name.to_lowercase()]);
            words.extend(names.map(|name| format!("--env={name}=")));
            // Root in a rootless daemon's containers is the user.
            words.push(if is_rootless { "--user=0:0".to_owned() } else { user });
        }
        words.extend(OPTIONS.map(String::from));
        words.extend([format!("--name={name}"), format!("--hostname={HOST_NAME}")]);
        words.extend(binds.map(mount_option).collect::<Result<Vec<_>>>()?);
        let [loader, rest @ ..] = own_files::START;
        words.push(format!("--entrypoint={loader}"));
        let root: Vec<OsString> = match image {
            Some(image) => vec!["--".into(), image.into()],
            None => vec!["--rootfs".into(), "--".into(), scaffold.join(EMPTY_ROOT).into()],
        };
        let guest = rest.into_iter().chain(["--guest"]).map(OsString::from);
        Ok(words.into_iter().map(OsString::from).chain(root).chain(guest).collect())
    }

    fn is_rootless(self) -> bool {
        let daemon_options = || self.ask(&["info", "--format={{.SecurityOptions}}"]).unwrap_or_default();
        own_ids().0 != 0 && (self.engine == Engine::Podman || daemon_options().contains("name=rootless"))
    }

    /// What the engine prints, or else what it complains of.
    fn ask(self, words: &[&str]) -> Result<String, String> {
        let output = self.command().args(words).stdin(Stdio::null()).output().map_err(|error| error.to_string())?;
        if output.status.success() { Ok(one_line(&output.stdout)) } else { Err(one_line(&output.stderr)) }
    }

    fn command(self) -> Command {
        let mut command = Command::new(self.path);
        command.env_clear().envs(&self.spec.variables);
        command
    }
}

/// In the scaffold: the root of a container that has no image.
pub const EMPTY_ROOT: &str = "root";

impl Run<'_> {
    /// Returns once the container is gone, with what the engine complained of. `has_ended` says whether the
    /// container's output has closed, as it does when the guest exits.
    pub fn finish(mut self, has_ended: bool) -> String {
        let exit = watch_exit(rustix::process::Pid::from_child(&self.child)).ok().filter(|_| has_ended);
        let deadline = Instant::now() + REMOVAL_TIMEOUT;
        let has_exited = exit.is_some_and(|exit| wait_for([Some(exit.as_fd())], Some(deadline)) == Ok([true]));
        if !has_exited || !self.child.wait().is_ok_and(|status| status.success()) {
            // Each fails where there is nothing left for it to do.
            let _ = self.program.ask(&["kill", "--", &self.name]);
            let _ = self.child.kill().and_then(|()| self.child.wait());
            let _ = self.program.ask(&["rm", "--force", "--volumes", "--", &self.name]);
        }
        // A process that the engine has left running may hold the pipe open.
        let complaint = self.complaint.is_finished().then(|| self.complaint.join().ok()).flatten();
        one_line(&complaint.unwrap_or_default())
    }
}

/// Both engines read this option as a line of CSV, in which quotes make any text one field.
fn mount_option(bind: &Bind) -> Result<String> {
    let field = |key: &str, path: &Path| match path.to_str().filter(|text| is_plain(text)) {
        Some(text) => Ok(format!("\"{key}={}\"", text.replace('"', "\"\""))),
        None => Err(Error::unenforceable(
            format_args!("the rule for {path:?}"),
            "an engine cannot take a path that is not UTF-8, has a control character or ends in a space",
            "rename it",
        )),
    };
    let access = if bind.is_writable { "" } else { ",readonly" };
    Ok(format!("--mount=type=bind,{},{}{access}", field("source", &bind.source)?, field("target", &bind.target)?))
}

fn is_plain(path: &str) -> bool {
    !path.contains(char::is_control) && !path.ends_with(char::is_whitespace)
}

/// Some of it may come from inside the container, so no control character is passed on.
fn one_line(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace(char::is_control, " ");
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use cordon_protocol::container::Layout;
    use cordon_rules::values::Identity;

    use super::*;

    fn arguments(engine: Engine, runtime: &str, is_rootless: bool) -> String {
        let spec = Spec {
            engines: Vec::new(),
            variables: [].into(),
            image: Some("tools:1".into()),
            runtime: Some(runtime.into()),
            layout: Layout { run_as: Some(Identity { uid: 7, gid: 8 }), ..Layout::default() },
            scaffold: "/scaffold".into(),
        };
        let words = Program { engine, path: "/engine".as_ref(), spec: &spec }.arguments("name", &[], is_rootless);
        words.unwrap().join(" ".as_ref()).into_string().unwrap()
    }

    #[test]
    fn each_engine_gets_its_own_words_for_the_user_and_the_runtime() {
        let podman = arguments(Engine::Podman, "/opt/runsc", true);
        assert!(podman.starts_with("--runtime=/opt/runsc --runtime-flag=network=none"), "{podman}");
        assert!(podman.contains("--userns=keep-id --user=7:8") && podman.contains(" -- tools:1 --library-path"));
        assert!(
            arguments(Engine::Podman, "runc", false).starts_with("--runtime=runc --default-mounts-file=/dev/null run ")
        );
        assert!(arguments(Engine::Docker, "runsc", false).contains("--runtime=runsc --env=HTTP_PROXY= "));
        assert!(arguments(Engine::Docker, "runc", false).contains("--user=7:8"));
        assert!(arguments(Engine::Docker, "runc", true).contains("--user=0:0"));
    }

    #[test]
    fn a_path_stays_one_field() {
        let option = mount_option(&Bind::read_only("/a,target=/b\"", "/c:d")).unwrap();
        assert_eq!(option, r#"--mount=type=bind,"source=/a,target=/b""","target=/c:d",readonly"#);
        for path in ["/a\r\nb", "/a "] {
            assert!(mount_option(&Bind::read_only("/a", path)).is_err());
        }
    }
}
