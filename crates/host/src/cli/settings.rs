//! Finds, reads and layers the command line's settings.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_platform::arguments::Options;
use cordon_platform::log::say;
use cordon_policy::{Defaults, Layer, Origin, Policy, Strictness, settings};
use cordon_protocol::error::Step;
use cordon_protocol::{Error, Result};
use serde_json::Value;

use super::flags;

#[cfg(not(target_os = "macos"))]
const PRESETS: &str = include_str!("../../../../lib/presets.json");
#[cfg(target_os = "macos")]
const PRESETS: &str = include_str!("../../../../lib/presets.macos.json");
const IN_HOME: &str = ".srt-settings.json";

/// The policy, and the files that no command may change because a later run would read them.
pub fn load(options: &Options) -> Result<(Policy, Vec<PathBuf>)> {
    let origin = current_origin()?;
    let mut layers = Layer::strict(options.preset.as_deref().map(preset).transpose()?)?;
    let in_home = origin.home.join(IN_HOME);
    let mut files: Vec<PathBuf> = options.settings.iter().map(|file| origin.cwd.join(file)).collect();
    // A dangling link is a file that was meant to be there.
    let is_absent = |file: &Path| {
        file.symlink_metadata()
            .is_err_and(|error| matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory))
    };
    if files.is_empty() && options.preset.is_none() && !is_absent(&in_home) {
        files.push(in_home.clone());
    }
    for file in &files {
        let layer = read(file).and_then(|bytes| checked(&bytes, &file.display().to_string()));
        layers.push(layer.map_err(|error| Error::Policy(format!("{}: {error}", file.display())))?);
    }
    let has_own_cwd = layers.iter().any(|layer| layer.alone.cwd.is_some());
    layers.push(flags::layer(&options.rules, has_own_cwd.then_some(&origin.cwd))?);
    let defaults = if options.preset.is_some() { Defaults::Cordon } else { Defaults::Srt };
    let policy = Policy::of_layers(&layers, Arc::new(origin), defaults);
    let mut names: Vec<String> = files.iter().map(|file| file.display().to_string()).collect();
    names.extend((options.rules != Default::default()).then(|| "the flags".to_owned()));
    let policy = policy.map_err(|error| Error::Policy(format!("{}: {error}", names.join(", "))))?;
    files.retain(|file| file.is_file());
    files.push(in_home);
    Ok((policy, files))
}

/// One layer, with its warnings printed.
pub fn checked(bytes: &[u8], source: &str) -> Result<Layer> {
    let layer = Layer::new(settings::decode(bytes)?, Strictness::Settings)?;
    layer.warnings.iter().for_each(|warning| say(format_args!("{source}: {warning}")));
    Ok(layer)
}

fn preset(name: &str) -> Result<Value> {
    let preset =
        serde_json::from_str::<Value>(PRESETS).ok().and_then(|mut presets| presets.get_mut(name).map(Value::take));
    preset.ok_or_else(|| Error::Policy(format!("--preset: expected coding, default or strict, not {name:?}")))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(file)
        .and_then(|file| file.take(settings::MAX_BYTES as u64 + 1).read_to_end(&mut bytes))
        .step("read it")?;
    Ok(bytes)
}

/// The folder, the home and the variables of this process.
pub fn current_origin() -> Result<Origin> {
    let variables =
        std::env::vars_os().filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()));
    let cwd = std::env::current_dir().step("find the working directory")?;
    Ok(Origin {
        home: cwd.join(std::env::home_dir().unwrap_or_else(|| "/nonexistent".into())),
        cwd,
        env: variables.collect(),
    })
}
