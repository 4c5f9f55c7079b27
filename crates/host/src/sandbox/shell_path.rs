//! Picks the shell that runs a command's text.

use std::path::Path;

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_protocol::container::DEFAULT_SHELL;
use cordon_protocol::{Error, Result};
use rustix::fs::{Access, access};

const SYSTEM_PATH: &str = "/usr/bin:/bin:/usr/local/bin";

/// Searches the host's PATH, but not where a command could have left a program of that name. With no name, it is
/// bash, or `sh` on a system that has none. In a container, init does the searching.
pub fn find_shell(policy: &Policy, name: Option<&str>) -> Result<String> {
    let name = name.filter(|name| !name.is_empty());
    if let Some(path) = name.filter(|name| name.contains('/')) {
        return Ok(policy.anchor(path).display().to_string());
    } else if policy.config.container.is_some() {
        return Ok(name.unwrap_or(DEFAULT_SHELL).to_owned());
    }
    let is_writable = |path: &Path| {
        let resolved = links::resolve(path);
        let roots =
            policy.entries.allow_write.iter().map(|entry| entry.pattern.as_ref().unwrap_or(&entry.literal).base());
        roots
            .map(|root| links::resolve(root).real)
            .any(|root| resolved.links.iter().chain([&resolved.real]).any(|it| it.starts_with(&root)))
    };
    let search = |name: &str, folders: &str, trusted: bool| {
        let candidates =
            folders.split(':').filter(|folder| folder.starts_with('/')).map(|folder| Path::new(folder).join(name));
        let mut programs = candidates.filter(|path| path.is_file() && access(path, Access::EXEC_OK).is_ok());
        programs.find(|path| trusted || is_in_system(path) || !is_writable(path))
    };
    let host_path = policy.origin.env.get("PATH").map_or("", String::as_str);
    let names = name.map_or(vec!["bash", "sh"], |name| vec![name]);
    let found =
        names.iter().find_map(|name| search(name, host_path, false).or_else(|| search(name, SYSTEM_PATH, true)));
    found.map(|path| path.display().to_string()).ok_or_else(|| {
        Error::Unsupported(format!("the shell {:?} is not on PATH, outside the writable folders", names.join(" or ")))
    })
}

fn is_in_system(program: &Path) -> bool {
    program.parent().is_some_and(|folder| folder == "/usr/bin" || folder == "/bin")
}
