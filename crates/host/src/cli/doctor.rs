//! `cordon doctor`: runs a real command that tries one allowed and one forbidden thing for each guarantee.

use std::collections::BTreeMap;
use std::fs;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::Arc;

use cordon_platform::arguments::Options;
use cordon_platform::command_line::print;
use cordon_platform::{backend, random};
use cordon_policy::{Defaults, Policy};
use cordon_protocol::error::Step;
use cordon_protocol::outcome::{Backend, Enforcement, Status};
use cordon_protocol::{Error, Result};
use cordon_rules::values::Guarantee;
use serde_json::json;

use super::doctor_macos::Findings;
use super::{doctor_engines, flags, settings};
use crate::monitor::Monitor;

/// Whether the allowed thing worked, and whether the forbidden one was refused.
pub type Trials = BTreeMap<Guarantee, (bool, bool)>;

pub fn examine(options: &Options) -> Result<Status> {
    let executable = cordon_platform::command_line::own_executable()?;
    let (_version, features) = crate::helper::ask::<(String, _)>(&executable, "--probe")?.0;
    let mut found = backend::enforcement(&features);
    let trials = match found.backend {
        Backend::None => Trials::new(),
        _ => try_guarantees(&executable).unwrap_or_else(|error| {
            found = Enforcement::none(error.to_string());
            Trials::new()
        }),
    };
    for (guarantee, held) in &mut found.guarantees {
        let refused = trials.get(guarantee).is_some_and(|(_, refused)| *refused);
        if *held && !refused {
            found.warnings.push(format!("{} should hold here, and did not when it was tried", guarantee.name()));
        }
        *held &= refused;
    }
    let cures = backend::cures(&features, &executable);
    let on_macos = cfg!(target_os = "macos").then(|| examine_macos(&executable)).transpose()?;
    let engines = examine_engines(options, &executable)?;
    if options.json {
        let tried: BTreeMap<_, _> = trials
            .iter()
            .map(|(name, (allowed, refused))| (name, json!({ "allowed": allowed, "refused": refused })))
            .collect();
        let mut report = json!({ "backend": found.backend, "guarantees": found.guarantees, "warnings": found.warnings, "tried": tried, "cures": cures, "engines": engines });
        if let Some(findings) = on_macos {
            report["macos"] = json!(findings);
        }
        print(report);
    } else {
        print(format_args!(
            "back end: {}\n\n{:<18}{:<10}{:<11}held",
            json!(found.backend).as_str().unwrap_or_default(),
            "guarantee",
            "allowed",
            "forbidden"
        ));
        for (guarantee, held) in &found.guarantees {
            let words = trials.get(guarantee).map(|&(allowed, refused)| {
                (if allowed { "works" } else { "FAILS" }, if refused { "refused" } else { "WORKS" })
            });
            let (allowed, forbidden) = words.unwrap_or(("-", "-"));
            print(format_args!(
                "{:<18}{allowed:<10}{forbidden:<11}{}",
                guarantee.name(),
                if *held { "yes" } else { "NO" }
            ));
        }
        if cfg!(target_os = "linux") {
            let heading = format!("{:<18}{:<21}state", "container engine", "runtime");
            print(format_args!(
                "\n{}",
                if engines.is_empty() { "container engine: none is installed" } else { &heading }
            ));
            engines.iter().for_each(print);
        }
        on_macos.inspect(|findings| print(format_args!("\n{findings}")));
        found.warnings.iter().chain(&cures).for_each(|text| print(format_args!("\n{text}")));
    }
    Ok(Status::Exited(u8::from(found.backend == Backend::None)))
}

pub fn try_guarantees(executable: &Path) -> Result<Trials> {
    in_new_folder(|folder| try_in(folder, executable))?
}

/// Only `--image` counts here, so that a broken settings file does not stop the doctor.
fn examine_engines(options: &Options, executable: &Path) -> Result<Vec<doctor_engines::Finding>> {
    if cfg!(target_os = "macos") {
        return Ok(Vec::new());
    }
    let origin = Arc::new(settings::current_origin()?);
    let policy = Policy::of_layers(&[flags::layer(&options.rules, None)?], origin, Defaults::Srt)?;
    in_new_folder(|folder| doctor_engines::examine(&policy, executable, folder))
}

fn examine_macos(executable: &Path) -> Result<Findings> {
    in_new_folder(|folder| Findings::gather(executable, folder, Monitor::default().start(executable)))
}

/// The folder's path is short enough for a socket's, and the folder is removed afterwards.
fn in_new_folder<T>(work: impl FnOnce(&Path) -> T) -> Result<T> {
    let base = Some(std::env::temp_dir())
        .filter(|base| base.as_os_str().len() < 60 && base.is_dir())
        .unwrap_or_else(|| "/tmp".into());
    let folder = base.join(format!("cordon-doctor-{}", random::hex::<4>()?));
    fs::create_dir(&folder).step("make a folder to try things in")?;
    let result = work(&folder);
    let _ = fs::remove_dir_all(&folder);
    Ok(result)
}

fn try_in(folder: &Path, executable: &Path) -> Result<Trials> {
    let at = |name: &str| folder.join(name).display().to_string();
    let prepare = || {
        fs::create_dir(at("open"))?;
        ["plain", "secret"].into_iter().try_for_each(|name| fs::write(at(name), "text"))?;
        let sockets = [UnixListener::bind(at("listed"))?, UnixListener::bind(at("unlisted"))?];
        let servers = [TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?];
        let addresses = [servers[0].local_addr()?.to_string(), servers[1].local_addr()?.to_string()];
        let settings = json!({
            "network": { "allowedDomains": [addresses[0]], "allowUnixSockets": [at("listed")] },
            "filesystem": { "allowWrite": [at("open")], "denyRead": [at("secret")] },
        });
        fs::write(at("settings.json"), settings.to_string()).map(|()| (sockets, servers, addresses))
    };
    let (_sockets, _servers, [listed, unlisted]) = prepare().step("set the trials up")?;
    let trials = [
        (Guarantee::Writes, "write", at("open/file"), at("file")),
        (Guarantee::Reads, "read", at("plain"), at("secret")),
        (Guarantee::ProtectedNames, "write", at("open/notes"), at("open/.bashrc")),
        (Guarantee::Network, "connect", listed, unlisted),
        (Guarantee::UnixSockets, "socket", at("listed"), at("unlisted")),
        (Guarantee::ProcessIsolation, "process", "self".to_owned(), std::process::id().to_string()),
    ];
    let mut command = Command::new(executable);
    command
        .args(["-s", &at("settings.json"), "--"])
        .arg(executable)
        .arg("--try")
        .current_dir(folder)
        .stdin(Stdio::null());
    command.args(
        trials.iter().flat_map(|(_, kind, allowed, forbidden)| [kind, allowed.as_str(), kind, forbidden.as_str()]),
    );
    let output = command.output().step("run a command in the sandbox")?;
    let results = output.stdout.trim_ascii().as_chunks().0;
    if results.len() != trials.len() {
        return Err(Error::Unsupported(format!(
            "a trial command did not run: {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    Ok(trials
        .iter()
        .zip(results)
        .map(|((guarantee, ..), [allowed, forbidden])| (*guarantee, (*allowed == b'y', *forbidden == b'n')))
        .collect())
}
