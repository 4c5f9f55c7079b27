//! Finds the engines, and the files that say what they do. A command that could change either could leave its container.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_protocol::container::{Layout, Spec};
use cordon_protocol::{Error, Result};
use cordon_rules::values::Engine;

const SYSTEM_FOLDERS: [&str; 12] = [
    "/etc/containers",
    "/etc/docker",
    "/run/containerd",
    "/run/containers",
    "/run/crun",
    "/run/docker",
    "/run/libpod",
    "/run/podman",
    "/run/runc",
    "/usr/share/containers",
    "/var/lib/containers",
    "/var/lib/docker",
];
const SYSTEM_SOCKET: &str = "/run/docker.sock";
/// Each is a variable, the folder under the home that stands in for it, and a name in that.
const USER_FOLDERS: [(&str, &str, &str); 5] = [
    ("XDG_CONFIG_HOME", ".config", "docker"),
    ("XDG_DATA_HOME", ".local/share", "docker"),
    ("XDG_CONFIG_HOME", ".config", "containers"),
    ("XDG_DATA_HOME", ".local/share", "containers"),
    ("DOCKER_CONFIG", ".docker", ""),
];
const IN_RUNTIME_FOLDER: [&str; 8] =
    ["containers", "crun", "docker", "docker.sock", "libpod", "podman", "runc", "runsc"];
/// With the user's id after them, these in /tmp stand in for `XDG_RUNTIME_DIR`.
const IN_TMP: [&str; 3] = ["containers-user-", "podman-run-", "storage-run-"];
const NAMED_BY: [&str; 5] =
    ["CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_STORAGE_CONF", "CONTAINER_HOST", "DOCKER_HOST"];

/// What starts a container under `policy`, while the sandbox's other commands run under `sandbox_wide`. With no
/// `container` key it has no image, which serves to try an engine.
pub fn spec(policy: &Policy, sandbox_wide: &Policy, layout: Layout, scaffold: PathBuf) -> Result<Spec> {
    let (config, is_trusted) = (policy.config.container.as_ref(), trust([policy, sandbox_wide]));
    let search_path = policy.origin.env.get("PATH").map_or("", String::as_str);
    let folders: Vec<&str> = search_path.split(':').filter(|folder| is_trusted(folder.as_ref())).collect();
    let find = |engine: &Engine| {
        let mut candidates = folders.iter().map(|folder| Path::new(folder).join(engine.name()));
        Some((*engine, candidates.find(|path| path.is_file() && is_trusted(path))?))
    };
    let wanted = config.and_then(|it| it.engine).map_or(Engine::ALL.to_vec(), |engine| vec![engine]);
    let engines: Vec<_> = wanted.iter().filter_map(find).collect();
    if engines.is_empty() {
        let names = wanted.iter().map(|engine| engine.name()).collect::<Vec<_>>().join(" or ");
        return Err(Error::Unsupported(format!(
            "container: there is no {names} on PATH, outside the workspace. To mend it, install {names}"
        )));
    }
    let (image, runtime) = (config.map(|it| it.image.clone()), config.and_then(|it| it.runtime.clone()));
    if let Some(path) = runtime.as_ref().filter(|runtime| runtime.contains('/') && !is_trusted(runtime.as_ref())) {
        return Err(Error::Policy(format!("container.runtime: {path} must be an absolute path outside the workspace")));
    }
    let mut variables: BTreeMap<_, _> = policy.origin.env.clone().into_iter().collect();
    // An engine looks for its runtime and its other helpers there.
    variables.insert("PATH".into(), folders.join(":"));
    Ok(Spec { engines, variables, image, runtime, layout, scaffold })
}

/// Says whether a program at a path may run unconfined. A command of an earlier sandbox may have written to the
/// workspace, whatever these policies allow.
fn trust(policies: [&Policy; 2]) -> impl Fn(&Path) -> bool {
    let rules = policies.into_iter().flat_map(Policy::writable_rules).map(|rule| rule.base().to_owned());
    let real = rules.chain([policies[0].cwd.clone()]).map(|root| links::resolve(&root).real);
    let roots: Vec<PathBuf> = real.filter(|root| root.parent().is_some()).collect();
    move |path| {
        let is_open = |path: &PathBuf| {
            roots.iter().any(|root| path.starts_with(root)) || path.iter().any(|name| name == "node_modules")
        };
        let resolved = links::resolve(path);
        path.is_absolute() && !resolved.links.iter().chain([&resolved.real]).any(is_open)
    }
}

/// The engines' folders of settings, images and sockets.
pub fn folders(policy: &Policy) -> Vec<PathBuf> {
    let (env, home) = (&policy.origin.env, &policy.origin.home);
    let of_user = USER_FOLDERS.iter().flat_map(|(variable, usual, name)| {
        env.get(*variable).map(PathBuf::from).into_iter().chain([home.join(usual)]).map(move |it| it.join(name))
    });
    let in_tmp = IN_TMP.map(|start| PathBuf::from(format!("/tmp/{start}{}", rustix::process::geteuid().as_raw())));
    let all = SYSTEM_FOLDERS.map(PathBuf::from).into_iter().chain(of_user).chain(in_tmp);
    all.filter(|path| path.is_absolute()).map(|path| path.components().collect()).collect()
}

/// Their sockets and files elsewhere.
pub fn files(policy: &Policy) -> Vec<PathBuf> {
    let env = &policy.origin.env;
    let named = NAMED_BY.iter().filter_map(|name| env.get(*name)).map(|it| it.trim_start_matches("unix://").into());
    let running =
        env.get("XDG_RUNTIME_DIR").into_iter().flat_map(|it| IN_RUNTIME_FOLDER.map(|name| Path::new(it).join(name)));
    named.chain(running).chain([SYSTEM_SOCKET.into()]).filter(|path: &PathBuf| path.is_absolute()).collect()
}
