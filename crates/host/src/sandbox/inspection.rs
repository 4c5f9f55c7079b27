//! What a sandbox keeps in order to look inside its commands' requests.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use cordon_policy::Policy;
use cordon_policy::inspection::{CredentialMode, NoMatchHandling};
use cordon_protocol::Result;
use cordon_protocol::outcome::Backend;
use cordon_protocol::plan::Plan;
use cordon_proxy::inspect::secrets::Secrets;
use parking_lot::Mutex;

use super::masking::{Masked, Masker};
use super::trust_files::TrustFiles;
use crate::plan::{Overrides, SandboxContext};

/// Costs nothing until a policy asks for it.
pub struct Inspection {
    pub trust: TrustFiles,
    /// Stand-ins are derived from it, so that they last as long as the sandbox and mean nothing in another.
    mask_key: OnceLock<[u8; 32]>,
    /// The values that masked variables had when `SandboxManager` last wrapped a command.
    latest_variables: Mutex<BTreeMap<String, String>>,
    /// How many terminated tunnels are open.
    pub tunnels: Arc<AtomicUsize>,
}

impl Inspection {
    /// `folder` is the sandbox's own. A CA that cannot be used is an error here, before any command needs it.
    pub fn new(folder: &Path, policy: &Policy) -> Result<Self> {
        let trust = TrustFiles::new(PathBuf::from(folder));
        trust.prepare(policy)?;
        Ok(Self { trust, mask_key: OnceLock::new(), latest_variables: Mutex::default(), tunnels: Arc::default() })
    }

    /// Gives one command its CA and its stand-ins, and takes real values out of its own variables.
    pub fn provide(&self, policy: &Policy, context: &mut SandboxContext, own: &mut Overrides) -> Result<Masked> {
        self.trust.provide(policy, context)?;
        self.mask(policy, context, own)
    }

    /// The secrets for the proxy of `getProxyPort`, which belongs to no command.
    pub fn latest_secrets(&self, policy: &Policy) -> Result<Secrets> {
        let mut own = Overrides { env: self.latest_variables.lock().clone(), ..Overrides::default() };
        Ok(self.mask(policy, &mut SandboxContext::default(), &mut own)?.secrets)
    }

    /// srt masks as it wraps a command. So this notes the values that the masked variables have in `own`, and fails if
    /// `onExtractNoMatch: "error"` would stop the launch.
    pub fn note_wrap(&self, policy: &Policy, own: &Overrides) -> Result<()> {
        self.latest_variables.lock().extend(own.env.clone());
        let credentials = &policy.config.credentials;
        let of_files = credentials.files.iter().map(|entry| entry.on_extract_no_match);
        let mut handlings = credentials.env_vars.iter().map(|entry| entry.on_extract_no_match).chain(of_files);
        if handlings.any(|it| it == Some(NoMatchHandling::Error)) {
            self.mask(policy, &mut SandboxContext::default(), &mut own.clone())?;
        }
        Ok(())
    }

    fn mask(&self, policy: &Policy, context: &mut SandboxContext, own: &mut Overrides) -> Result<Masked> {
        let credentials = &policy.config.credentials;
        let mut modes = credentials.env_vars.iter().map(|it| it.mode).chain(credentials.files.iter().map(|it| it.mode));
        if !modes.any(|mode| mode == CredentialMode::Mask) {
            return Ok(Masked::default());
        }
        let fresh = cordon_platform::random::bytes()?;
        Masker::new(self.mask_key.get_or_init(|| fresh), policy).mask(context, own)
    }
}

/// Only a mount or the broker can put other text in a file's place.
pub fn unshown_files(plan: &Plan, backend: Backend) -> Vec<String> {
    let hidden = plan
        .files
        .masked
        .iter()
        .filter(|_| !matches!(backend, Backend::Namespaces | Backend::Landlock | Backend::Container));
    let warn = |path: &Path| format!("credentials.files: this host cannot mask {}, so it is hidden", path.display());
    hidden.map(|(path, _)| warn(path.as_ref())).collect()
}
