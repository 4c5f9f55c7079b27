//! The part of `cordon doctor` that tries each container engine with each runtime, by starting a container.

use std::fmt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use cordon_policy::Policy;
use cordon_protocol::container::{Layout, Spec};
use cordon_rules::values::Engine;
use serde::Serialize;

use crate::container::{Container, engines};

const RUNTIMES: [&str; 5] = ["runc", "crun", "runsc", "youki", "kata-runtime"];

/// One engine with one runtime, or with its default.
#[derive(Serialize)]
pub struct Finding {
    engine: Engine,
    runtime: Option<String>,
    /// `None` if it could not be tried.
    works: Option<bool>,
    detail: Option<String>,
}

/// With no image in `policy`, Podman runs an empty root, and Docker is only asked. `folder` must be empty.
pub fn examine(policy: &Policy, executable: &Path, folder: &Path) -> Vec<Finding> {
    let Ok(spec) = engines::spec(policy, policy, Layout::default(), folder.join("scaffold")) else { return Vec::new() };
    let mut findings = Vec::new();
    for (engine, program) in spec.engines.clone() {
        let finding = |runtime, works, detail| Finding { engine, runtime, works, detail };
        let runtimes = match engine {
            Engine::Podman => Ok(RUNTIMES.into_iter().filter(|it| is_installed(it, &spec)).map(String::from).collect()),
            Engine::Docker => known_to_docker(&program),
        };
        let runtimes = match runtimes {
            Ok(runtimes) => runtimes,
            Err(complaint) => {
                findings.push(finding(None, Some(false), Some(complaint)));
                continue;
            }
        };
        for runtime in [None].into_iter().chain(runtimes.into_iter().map(Some)) {
            if engine == Engine::Docker && spec.image.is_none() {
                findings.push(finding(runtime, None, Some("to try it, add --image NAME".into())));
                continue;
            }
            let trial = Spec { engines: vec![(engine, program.clone())], runtime: runtime.clone(), ..spec.clone() };
            let failure = try_to_start(executable, trial).err();
            findings.push(finding(runtime, Some(failure.is_none()), failure));
        }
    }
    findings
}

fn try_to_start(executable: &Path, spec: Spec) -> Result<(), String> {
    let container = Container::start(executable, spec).map_err(|error| error.to_string())?;
    let runtime = tokio::runtime::Builder::new_current_thread().build().map_err(|error| error.to_string())?;
    runtime.block_on(Arc::new(container).release());
    Ok(())
}

/// Debian puts runc where only root's PATH leads.
fn is_installed(runtime: &str, spec: &Spec) -> bool {
    let on_path = spec.variables.get("PATH").into_iter().flat_map(|folders| folders.split(':'));
    on_path.chain(["/usr/sbin"]).any(|folder| Path::new(folder).join(runtime).is_file())
}

fn known_to_docker(program: &Path) -> Result<Vec<String>, String> {
    let format = "--format={{range $name, $_ := .Runtimes}}{{$name}} {{end}}";
    let output =
        Command::new(program).args(["info", format]).stdin(Stdio::null()).output().map_err(|it| it.to_string())?;
    let names: Vec<String> = String::from_utf8_lossy(&output.stdout).split_whitespace().map(String::from).collect();
    // Some versions exit with 0 although they reach no daemon.
    if output.status.success() && !names.is_empty() {
        return Ok(names);
    }
    Err(String::from_utf8_lossy(&output.stderr).lines().next().unwrap_or("`docker info` fails").to_owned())
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let works = self.works.map_or("not tried", |works| if works { "works" } else { "FAILS" });
        write!(out, "{:<18}{:<21}{works}", self.engine.name(), self.runtime.as_deref().unwrap_or("(default)"))?;
        self.detail.iter().try_for_each(|detail| write!(out, ": {detail}"))
    }
}
