//! Finds the programs that the host chooses: the shell for a command's text, and a container engine.

use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_protocol::container::DEFAULT_SHELL;
use cordon_protocol::{Error, Result};
use rustix::fs::{Access, access};

const SYSTEM_FOLDERS: [&str; 3] = ["/usr/bin", "/bin", "/usr/local/bin"];

/// With no name, it is bash, or `sh` on a system that has none. In a container, init does the searching.
pub fn find_shell(policy: &Policy, name: Option<&str>) -> Result<String> {
    let name = name.filter(|name| !name.is_empty());
    if let Some(path) = name.filter(|name| name.contains('/')) {
        return Ok(policy.anchor(path).display().to_string());
    } else if policy.config.container.is_some() {
        return Ok(name.unwrap_or(DEFAULT_SHELL).to_owned());
    }
    let names = name.map_or(vec!["bash", "sh"], |name| vec![name]);
    names.iter().find_map(|name| find_program(policy, name)).map(|path| path.display().to_string()).ok_or_else(|| {
        Error::Unsupported(format!("the shell {:?} is not on PATH, outside the writable folders", names.join(" or ")))
    })
}

/// Searches the host's PATH, but not where a command could have left a program of that name, and then the system's.
pub fn find_program(policy: &Policy, name: &str) -> Option<PathBuf> {
    let is_program = |path: &PathBuf| path.is_file() && access(path, Access::EXEC_OK).is_ok();
    let mut on_path = host_folders(policy).map(|folder| folder.join(name)).filter(is_program);
    let trusted = on_path.find(|path| path.parent().is_some_and(is_system) || !is_writable(policy, path));
    trusted.or_else(|| SYSTEM_FOLDERS.iter().map(|folder| Path::new(folder).join(name)).find(is_program))
}

/// The folders of the host's PATH that no command can write.
pub fn trusted_folders(policy: &Policy) -> impl Iterator<Item = &Path> {
    host_folders(policy).filter(|folder| is_system(folder) || !is_writable(policy, folder))
}

fn host_folders(policy: &Policy) -> impl Iterator<Item = &Path> {
    let search_path = policy.origin.env.get("PATH").map_or("", String::as_str);
    search_path.split(':').map(Path::new).filter(|folder| folder.is_absolute())
}

fn is_writable(policy: &Policy, path: &Path) -> bool {
    let resolved = links::resolve(path);
    let roots = policy.entries.allow_write.iter().map(|entry| entry.pattern.as_ref().unwrap_or(&entry.literal).base());
    roots
        .map(|root| links::resolve(root).real)
        .any(|root| resolved.links.iter().chain([&resolved.real]).any(|it| it.starts_with(&root)))
}

fn is_system(folder: &Path) -> bool {
    folder == "/usr/bin" || folder == "/bin"
}
