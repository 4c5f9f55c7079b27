//! Finds the engines, and the files that say what they do. A command that could change either could leave its container.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use cordon_policy::Policy;
use cordon_protocol::container::{Layout, Spec};
use cordon_protocol::{Error, Result};
use cordon_rules::values::Engine;

use crate::search_path::{find_program, trusted_folders};

const SYSTEM_FOLDERS: [&str; 6] =
    ["/etc/containers", "/etc/docker", "/run/containerd", "/run/docker", "/run/podman", "/var/lib/containers"];
const SYSTEM_SOCKET: &str = "/run/docker.sock";
/// Each is a variable, the folder under the home that stands in for it, and a name in that.
const USER_FOLDERS: [(&str, &str, &str); 3] = [
    ("XDG_CONFIG_HOME", ".config", "containers"),
    ("XDG_DATA_HOME", ".local/share", "containers"),
    ("DOCKER_CONFIG", ".docker", ""),
];
const IN_RUNTIME_FOLDER: [&str; 4] = ["containers", "docker.sock", "libpod", "podman"];
const NAMED_BY: [&str; 5] =
    ["CONTAINERS_CONF", "CONTAINERS_CONF_OVERRIDE", "CONTAINERS_STORAGE_CONF", "CONTAINER_HOST", "DOCKER_HOST"];

/// What starts a container under `policy`. With no `container` key it has no image, which serves to try an engine.
pub fn spec(policy: &Policy, layout: Layout, scaffold: PathBuf) -> Result<Spec> {
    let config = policy.config.container.as_ref();
    let wanted = config.and_then(|it| it.engine).map_or(Engine::ALL.to_vec(), |engine| vec![engine]);
    let engines: Vec<_> = wanted.iter().filter_map(|it| Some((*it, find_program(policy, it.name())?))).collect();
    if engines.is_empty() {
        let names = wanted.iter().map(|engine| engine.name()).collect::<Vec<_>>().join(" or ");
        return Err(Error::Unsupported(format!(
            "container: there is no {names} on PATH, outside the writable folders. To mend it, install {names}"
        )));
    }
    // An engine looks for its runtime and its other helpers on PATH.
    let search_path = trusted_folders(policy).map(|folder| folder.display().to_string()).collect::<Vec<_>>().join(":");
    let mut variables: BTreeMap<_, _> = policy.origin.env.clone().into_iter().collect();
    variables.insert("PATH".into(), search_path);
    let (image, runtime) = (config.map(|it| it.image.clone()), config.and_then(|it| it.runtime.clone()));
    Ok(Spec { engines, variables, image, runtime, layout, scaffold })
}

/// The engines' folders of settings, images and sockets.
pub fn folders(policy: &Policy) -> Vec<PathBuf> {
    let (env, home) = (&policy.origin.env, &policy.origin.home);
    let of_user = USER_FOLDERS.iter().flat_map(|(variable, usual, name)| {
        env.get(*variable).map(PathBuf::from).into_iter().chain([home.join(usual)]).map(move |it| it.join(name))
    });
    let all = SYSTEM_FOLDERS.map(PathBuf::from).into_iter().chain(of_user);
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
