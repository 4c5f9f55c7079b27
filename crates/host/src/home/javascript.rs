//! The settings of npm, pnpm and Yarn.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;
use yaml_rust2::{Yaml, YamlLoader};

use super::settings::{Settings, pick};
use super::user::User;
use crate::secret_text::without_secrets;

/// Keys of `.npmrc` that say where packages come from, or which of them may be installed and run.
const NPM_KEYS: [&str; 12] = [
    "registry",
    "replace-registry-host",
    "disturl",
    "strict-ssl",
    "ca",
    "ca[]",
    "cafile",
    "ignore-scripts",
    "min-release-age",
    "minimum-release-age",
    "legacy-peer-deps",
    "save-exact",
];
/// pnpm records these in `node_modules`, and refuses to work there under other values.
const PNPM_LAYOUT_KEYS: [&str; 5] =
    ["node-linker", "shamefully-hoist", "hoist-pattern[]", "public-hoist-pattern[]", "virtual-store-dir-max-length"];
const YARN_KEYS: [&str; 7] = [
    "npmRegistryServer",
    "npmScopes.*.npmRegistryServer",
    "unsafeHttpWhitelist",
    "enableStrictSsl",
    "httpsCaFilePath",
    "enableScripts",
    "nodeLinker",
];
const PNPM_CONFIG: &str = if cfg!(target_os = "macos") { "Library/Preferences/pnpm" } else { ".config/pnpm" };

/// Adds the settings of all three. Returns the store that the user's pnpm is told to use, if any.
pub fn add(user: &User<'_>, home: &Path, settings: &mut Settings) -> Option<PathBuf> {
    let pnpm = user.variable("XDG_CONFIG_HOME").map_or_else(|| user.home(PNPM_CONFIG), |_| user.config("pnpm"));
    let named = ["npm_config_userconfig", "NPM_CONFIG_USERCONFIG"].into_iter().find_map(|name| user.variable(name));
    let npmrc = named.map_or_else(|| user.home(".npmrc"), |path| user.policy.anchor(path));
    let mut store = None;
    let mut lines = String::new();
    for path in [pnpm.join("rc"), npmrc] {
        for line in settings.read(user, &path).unwrap_or_default().lines() {
            let Some((key, value)) = line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) else {
                continue;
            };
            // Outside quotes, either mark starts a comment. A password may hold one too, so that goes first.
            let value = &without_secrets(value);
            let bare = value.split([';', '#']).next().filter(|_| !value.starts_with(['"', '\'']));
            let value = user.expand_variables(&path, bare.unwrap_or(value).trim_end());
            let as_path = || user.absolute(value.trim_matches(['"', '\'']), &user.policy.cwd);
            match key {
                // The host makes the store's folder, so no command may choose where.
                "store-dir" if user.is_trusted(&path) => store = Some(as_path()),
                "cafile" => {
                    lines.push_str(&format!("cafile={}\n", as_path().display()));
                    settings.own_ca_variables.push("npm_config_cafile");
                }
                _ if is_npm_key(key) => lines.push_str(&format!("{key}={}\n", without_secrets(&value))),
                _ => {}
            }
        }
    }
    settings.add_file(".npmrc", &lines);
    settings.stand_ins.insert(user.home(".npmrc"), lines);
    settings.pass_variables(user, |name| {
        let name = name.to_lowercase();
        let key = ["npm_config_", "pnpm_config_", "yarn_", "corepack_"].iter().find_map(|it| name.strip_prefix(it));
        let is_registry = |key: &str| matches!(key, "npm_registry" | "npm_registry_server");
        key.is_some_and(|key| is_registry(key) || key != "cafile" && is_npm_key(&key.replace('_', "-")))
    });
    add_yarn(user, home, settings);

    let yaml = pnpm.join("config.yaml");
    let in_yaml = read_yaml(user, &yaml, settings).filter(|_| user.is_trusted(&yaml));
    let in_yaml = in_yaml.and_then(|config| Some(user.absolute(config["storeDir"].as_str()?, &user.policy.cwd)));
    let names = ["npm_config_store_dir", "NPM_CONFIG_STORE_DIR", "pnpm_config_store_dir"];
    names.into_iter().find_map(|name| user.variable(name)).map(|path| user.policy.anchor(path)).or(store).or(in_yaml)
}

/// Names pnpm's store, in both of the files that its versions read. A project's own settings still win.
pub fn set_pnpm_store(settings: &mut Settings, store: &str) {
    let quoted = Value::from(store);
    settings.add_file(format!("{PNPM_CONFIG}/rc"), &format!("store-dir={quoted}\n"));
    settings.add_file(format!("{PNPM_CONFIG}/config.yaml"), &format!("storeDir: {quoted}\n"));
}

fn is_npm_key(key: &str) -> bool {
    let is_scope = key.starts_with('@') && key.ends_with(":registry");
    let is_mirror = ["mirror", "binary-host", "binary-site"].iter().any(|it| key.replace('_', "-").ends_with(it));
    let is_comment = key.starts_with([';', '#']);
    !is_comment && (NPM_KEYS.contains(&key) || PNPM_LAYOUT_KEYS.contains(&key) || is_scope || is_mirror)
}

fn add_yarn(user: &User<'_>, home: &Path, settings: &mut Settings) {
    // Yarn 1 has a format of its own: a key and a value on each line, either of them in quotes.
    let classic = settings.read(user, &user.home(".yarnrc")).unwrap_or_default();
    let pairs = classic.lines().filter_map(|line| line.trim().split_once(char::is_whitespace));
    let pairs: BTreeMap<_, _> = pairs.filter(|(key, _)| is_npm_key(key.trim_matches('"'))).collect();
    let mut classic: String = pairs.iter().map(|(key, value)| format!("{key} {}\n", without_secrets(value))).collect();
    if user.policy.config.run_as.map_or(rustix::process::geteuid().is_root(), |identity| identity.uid == 0) {
        // For root, Yarn 1 takes /usr/local/share as the home.
        for (key, folder) in [("cache-folder", ".cache/yarn"), ("prefix", ".yarn")] {
            classic.push_str(&format!("{key} {}\n", Value::from(home.join(folder).to_string_lossy())));
        }
    }

    let modern = read_yaml(user, &user.home(".yarnrc.yml"), settings);
    // JSON is YAML too.
    let modern = modern.and_then(|config| pick(&config, &YARN_KEYS)).map(|picked| format!("{picked:#}\n"));
    for (name, text) in [(".yarnrc", classic), (".yarnrc.yml", modern.unwrap_or_default())] {
        settings.add_file(name, &text);
        settings.stand_ins.insert(user.home(name), text);
    }
}

fn read_yaml(user: &User<'_>, file: &Path, settings: &mut Settings) -> Option<Value> {
    let to_json = |top: &Yaml| to_json(top, &|text| user.expand_variables(file, text));
    settings
        .parse(user, file, |text| Some(YamlLoader::load_from_str(text).ok()?.first().map(to_json).unwrap_or_default()))
}

fn to_json(yaml: &Yaml, expand: &dyn Fn(&str) -> String) -> Value {
    let to_json = |inner| to_json(inner, expand);
    match yaml {
        Yaml::String(text) => expand(text).into(),
        Yaml::Boolean(value) => (*value).into(),
        Yaml::Array(items) => items.iter().map(to_json).collect(),
        Yaml::Hash(table) => table.iter().filter_map(|(key, value)| Some((key.as_str()?, to_json(value)))).collect(),
        _ => Value::Null,
    }
}
