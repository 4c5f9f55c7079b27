//! The places where tools keep the user's logins. `createSandbox` and the presets hide them without being asked.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use cordon_platform::links;
use cordon_policy::Policy;
use cordon_rules::paths::PathRule;
use rustix::fs::OFlags;

use super::git_files::is_absence;
use crate::secret_text::holds_secret;
use crate::untrusted_tree::open_without_links;

/// Relative to the host's home.
pub const CREDENTIAL_STORES: &[&str] = &[
    // Keys and passwords
    ".ssh",
    ".gnupg",
    ".netrc",
    ".pgpass",
    ".pg_service.conf",
    ".my.cnf",
    ".mylogin.cnf",
    ".password-store",
    ".vault-token",
    ".config/op",
    ".config/sops/age",
    ".local/share/keyrings",
    ".local/share/kwalletd",
    ".local/share/python_keyring",
    "Library/Keychains",
    // Clouds
    ".aws",
    ".azure",
    ".config/gcloud",
    ".boto",
    ".s3cfg",
    ".kube",
    ".oci",
    ".terraform.d/credentials.tfrc.json",
    ".terraformrc",
    ".pulumi/credentials.json",
    ".config/doctl",
    ".config/rclone/rclone.conf",
    ".config/helm/registry/config.json",
    ".config/helm/repositories.yaml",
    ".fly/config.yml",
    ".wrangler/config",
    ".config/.wrangler/config",
    ".config/netlify/config.json",
    ".local/share/com.vercel.cli/auth.json",
    ".config/configstore/firebase-tools.json",
    ".databrickscfg",
    // Git
    ".git-credentials",
    ".config/git/credentials",
    ".git-credential-cache",
    ".cache/git/credential",
    ".config/gh",
    ".config/hub",
    ".config/glab-cli",
    // Registries
    ".npmrc",
    ".config/pnpm/auth.ini",
    ".pypirc",
    ".config/pypoetry/auth.toml",
    ".local/share/uv/credentials",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".gem/credentials",
    ".local/share/gem/credentials",
    ".m2/settings.xml",
    ".m2/settings-security.xml",
    ".gradle/gradle.properties",
    ".composer/auth.json",
    ".config/composer/auth.json",
    ".docker/config.json",
    ".dockercfg",
    ".config/containers/auth.json",
    // Models
    ".cache/huggingface/token",
    ".cache/huggingface/stored_tokens",
    ".huggingface/token",
    ".kaggle/kaggle.json",
    ".ollama/id_ed25519",
    // Agents
    ".claude/.credentials.json",
    ".claude.json",
    ".claude/backups",
    ".codex/auth.json",
    ".codex/.credentials.json",
    ".cursor/auth.json",
    ".config/cursor/auth.json",
    ".gemini/.env",
    ".gemini/oauth_creds.json",
    ".gemini/mcp-oauth-tokens.json",
    ".gemini/gemini-credentials.json",
    ".qwen/oauth_creds.json",
    ".config/github-copilot",
    ".copilot/config.json",
    ".local/share/opencode/auth.json",
    ".local/share/opencode/mcp-auth.json",
    ".local/share/amp/secrets.json",
    ".config/goose/secrets.yaml",
    ".aider/oauth-keys.env",
    ".mcp-auth",
];

/// Settings that a tool needs, and that only some users keep a token in. They are hidden if they hold one.
const SETTINGS_FILES: &[&str] = &[
    ".yarnrc",
    ".yarnrc.yml",
    ".config/pnpm/rc",
    ".bunfig.toml",
    ".pip/pip.conf",
    ".config/pip/pip.conf",
    ".config/uv/uv.toml",
    ".condarc",
    ".cargo/config",
    ".cargo/config.toml",
    ".config/go/env",
    ".bundle/config",
];
const MAX_SETTINGS_BYTES: u64 = 1 << 20;

/// Variables that move a store or the folder that holds it, each with the usual place.
const MOVED_BY: [(&str, &str); 25] = [
    ("XDG_CONFIG_HOME", ".config"),
    ("XDG_DATA_HOME", ".local/share"),
    ("XDG_CACHE_HOME", ".cache"),
    ("GNUPGHOME", ".gnupg"),
    ("NETRC", ".netrc"),
    ("PGPASSFILE", ".pgpass"),
    ("PASSWORD_STORE_DIR", ".password-store"),
    ("AWS_SHARED_CREDENTIALS_FILE", ".aws"),
    ("AZURE_CONFIG_DIR", ".azure"),
    ("CLOUDSDK_CONFIG", ".config/gcloud"),
    ("GOOGLE_APPLICATION_CREDENTIALS", ".config/gcloud"),
    ("KUBECONFIG", ".kube"),
    ("GH_CONFIG_DIR", ".config/gh"),
    ("NPM_CONFIG_USERCONFIG", ".npmrc"),
    ("npm_config_userconfig", ".npmrc"),
    ("PIP_CONFIG_FILE", ".pip/pip.conf"),
    ("UV_CONFIG_FILE", ".config/uv/uv.toml"),
    ("CARGO_HOME", ".cargo"),
    ("GRADLE_USER_HOME", ".gradle"),
    ("DOCKER_CONFIG", ".docker"),
    ("HF_HOME", ".cache/huggingface"),
    ("HF_TOKEN_PATH", ".cache/huggingface/token"),
    ("CLAUDE_CONFIG_DIR", ".claude"),
    ("CLAUDE_CONFIG_DIR", ".claude.json"),
    ("CODEX_HOME", ".codex"),
];

/// A rule for each store: in its usual place, where the host's variables move it, and for copies in the home.
/// `unlisted` is told of each folder that could not be searched for copies.
pub fn rules(policy: &Policy, unlisted: impl FnMut(&Path, io::Error)) -> Vec<PathRule> {
    let home = &policy.origin.home;
    let moved = moved_places(policy);
    let places = |store: &'static str| {
        let elsewhere = moved.iter().filter_map(move |(usual, place)| {
            Some(place.iter().chain(Path::new(store).strip_prefix(usual).ok()?).collect::<PathBuf>())
        });
        std::iter::once(home.join(store)).chain(elsewhere)
    };
    let stores = CREDENTIAL_STORES.iter().flat_map(|store| places(store));
    let settings = SETTINGS_FILES.iter().flat_map(|file| places(file)).filter(|path| has_secret(path));
    // A variable may name any folder, and hiding the one that holds the workspace would stop all work.
    let paths = stores.chain(settings).chain(copies(home, unlisted)).filter(|path| !home.starts_with(path));
    paths
        .filter(|path| path.starts_with(home) || !policy.cwd.starts_with(path))
        .map(|path| rule(policy, path))
        .collect()
}

/// The rule that hides one store.
pub fn rule(policy: &Policy, path: PathBuf) -> PathRule {
    let name = path.strip_prefix(&policy.origin.home).map_or_else(|_| path.clone(), |rest| Path::new("~").join(rest));
    let source = format!("the default that hides {}, which naming it in filesystem.allowRead lifts", name.display());
    PathRule::literal(path, source)
}

/// Whether a settings file holds a token. One that is too large, or cannot be read, counts as holding one.
fn has_secret(path: &Path) -> bool {
    if !path.metadata().map_or_else(|error| !is_absence(&error), |status| status.is_file()) {
        return false;
    }
    let mut bytes = Vec::new();
    let file = open_without_links(&links::resolve(path).real, OFlags::RDONLY, 0, |_| false);
    let length = file.and_then(|file| file.take(MAX_SETTINGS_BYTES).read_to_end(&mut bytes));
    // Dropping the NULs makes UTF-16 readable enough.
    let text = || String::from_utf8_lossy(&bytes).replace('\0', "");
    !length.is_ok_and(|length| (length as u64) < MAX_SETTINGS_BYTES && !holds_secret(&text()))
}

/// Each usual place that a variable has moved, with where it now is.
fn moved_places(policy: &Policy) -> Vec<(&'static str, PathBuf)> {
    let mut moved = Vec::new();
    for (variable, usual) in MOVED_BY {
        // A policy that passes a login's path on by name means commands to use that login.
        let is_passed_on = CREDENTIAL_STORES.contains(&usual) && policy.config.env.keep.iter().any(|it| it == variable);
        let value = policy.origin.env.get(variable).filter(|_| !is_passed_on);
        let places = value.into_iter().flat_map(std::env::split_paths);
        let places = places.filter(|place| place.is_absolute() && !place.starts_with("/dev"));
        // Claude Code keeps this file beside its folder, or inside it once the folder is moved.
        moved.extend(places.map(|place| (usual, if usual == ".claude.json" { place.join(usual) } else { place })));
    }
    moved
}

/// Whether this is a backup or a variant that tools and people leave, such as `.claude.json.backup`, `.netrc~` and
/// `.npmrc-work`.
pub fn is_copy(home: &Path, path: &Path) -> bool {
    let name = path.strip_prefix(home).ok().and_then(Path::to_str).unwrap_or_default();
    let goes_on = |files: &[&str], marks: &[char]| {
        files.iter().filter_map(|file| name.strip_prefix(file)).any(|ending| ending.starts_with(marks))
    };
    let is_variant = goes_on(CREDENTIAL_STORES, &['-', '_']) || goes_on(SETTINGS_FILES, &['.', '~', '-', '_']);
    goes_on(CREDENTIAL_STORES, &['.', '~']) || is_variant && has_secret(path)
}

fn copies(home: &Path, mut unlisted: impl FnMut(&Path, io::Error)) -> Vec<PathBuf> {
    let mut paths = Vec::new();
    for folder in ["", ".cargo", ".m2"].map(|folder| home.join(folder)) {
        match folder.read_dir().and_then(Iterator::collect::<io::Result<Vec<_>>>) {
            Ok(entries) => paths.extend(entries.iter().map(|entry| entry.path()).filter(|path| is_copy(home, path))),
            // A folder that can be entered and not listed still gives up each file whose name is known.
            Err(error) if folder.join(".").metadata().is_ok() => unlisted(folder.components().as_path(), error),
            Err(_) => {}
        }
    }
    paths
}
