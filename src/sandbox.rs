//! `createSandbox`.

use std::sync::{Arc, Weak};
use std::time::Duration;

use cordon_host::sandbox::host_state::HostState;
use cordon_host::sandbox::ticket::RunOptions;
use cordon_host::sandbox::{Sandbox as Inner, find_shell};
use cordon_protocol::outcome::Enforcement;
use napi::Env;
use napi::bindgen_prelude::{Object, Unknown};
use napi_derive::napi;
use serde_json::Value;

use crate::callbacks::Callbacks;
use crate::changes::ChangeSet;
use crate::errors::{Result, to_js};
use crate::file_tools::FileCall;
use crate::host::{Host, Origin, promise};
use crate::input::{self, Unreadable, read_policy};
use crate::shell::ShellRun;
use crate::to_object;

#[napi]
pub struct Sandbox {
    state: Arc<HostState>,
    /// Let go of on closing, so that nothing waits for the garbage collector.
    inner: Option<Arc<Inner>>,
    /// For as long as closing takes.
    closing: Weak<Inner>,
    #[napi(readonly)]
    pub id: f64,
    enforcement: Enforcement,
    callbacks: Callbacks,
}

#[napi(object)]
pub struct Launcher {
    /// The words before the command's own.
    pub argv: Vec<String>,
    /// The number that its events will carry.
    pub run: f64,
}

/// What is known of an image and its runtime only once a container runs.
#[napi(object)]
pub struct Image {
    pub has_bash: bool,
    pub warnings: Vec<String>,
}

#[napi]
impl Sandbox {
    #[napi(constructor, catch_unwind)]
    pub fn new(
        env: &Env,
        host: &Host,
        layers: Vec<Unknown<'_>>,
        origin: Origin,
        asks: bool,
        approves: bool,
    ) -> Result<Self> {
        let mut callbacks = Callbacks::default();
        let (inner, enforcement) = read_layers(env, layers, &mut callbacks)
            .and_then(|layers| Inner::create(&host.state, layers, origin.into(), asks, approves).map_err(to_js))
            .inspect_err(|_| callbacks.release(env))?;
        Ok(Self {
            state: host.state.clone(),
            id: inner.id as f64,
            closing: Arc::downgrade(&inner),
            inner: Some(inner),
            enforcement,
            callbacks,
        })
    }

    #[napi(catch_unwind, ts_return_type = "import('../index.js').Enforcement")]
    pub fn enforcement<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        to_object(env, &self.enforcement)
    }

    #[napi(catch_unwind, ts_return_type = "Promise<Image | null>")]
    pub fn start_container<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        self.later(env, |inner| {
            Ok(inner.start_container()?.map(|it| Image { has_bash: it.has_bash, warnings: it.warnings }))
        })
    }

    #[napi(catch_unwind)]
    pub fn launcher(&mut self, env: &Env, options: Unknown<'_>, layers: Vec<Unknown<'_>>) -> Result<Launcher> {
        let options = self.read_options(env, options, layers)?;
        let (argv, run) = self.open()?.wrap(options).map_err(to_js)?;
        Ok(Launcher { argv, run: run as f64 })
    }

    /// Gives this run the policy of now. Call it before starting the launcher, and `removeChild` after its exit.
    #[napi(catch_unwind)]
    pub fn add_child(&self, run: f64) -> Result<()> {
        self.open().map(|inner| self.state.children.insert(run as u64, inner.policy()))
    }

    #[napi(catch_unwind)]
    pub fn set_child_pid(&self, run: f64, pid: i32) {
        self.state.children.set_pid(run as u64, pid);
    }

    #[napi(catch_unwind)]
    pub fn remove_child(&self, run: f64) {
        self.state.children.remove(run as u64);
    }

    /// Those of the host's variables that a command with these layers would get.
    #[napi(catch_unwind)]
    pub fn inheritable(&mut self, env: &Env, layers: Vec<Unknown<'_>>, names: Vec<String>) -> Result<Vec<String>> {
        let options = RunOptions { layers: read_layers(env, layers, &mut self.callbacks)?, ..RunOptions::default() };
        self.open()?.inheritable(&options, names).map_err(to_js)
    }

    #[napi(catch_unwind)]
    pub fn interrupt(&self, run: f64, signal: i32) {
        self.inner.as_ref().inspect(|inner| inner.interrupt(run as u64, signal));
    }

    #[napi(catch_unwind)]
    pub fn find_shell(&self, name: Option<String>) -> Result<String> {
        find_shell(&self.open()?.policy(), name.as_deref()).map_err(to_js)
    }

    /// The whole of the present policy.
    #[napi(catch_unwind, ts_return_type = "import('../index.js').Policy")]
    pub fn policy<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        to_object(env, &self.open()?.policy().document())
    }

    #[napi(catch_unwind)]
    pub fn add_layer(&mut self, env: &Env, layer: Unknown<'_>) -> Result<f64> {
        self.open()?;
        let layer = read_policy(env, layer, "", &mut self.callbacks, Unreadable::Refuse)?;
        self.open()?.add_layer(layer).map(|id| id as f64).map_err(to_js)
    }

    #[napi(catch_unwind)]
    pub fn remove_layer(&self, id: f64) -> Result<()> {
        self.inner.as_ref().map_or(Ok(()), |inner| inner.remove_layer(id as u64)).map_err(to_js)
    }

    #[napi(catch_unwind, ts_return_type = "import('../index.js').RunningCommand[]")]
    pub fn commands<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        to_object(env, &self.inner.as_ref().map(|inner| inner.running()).unwrap_or_default())
    }

    #[napi(catch_unwind)]
    pub fn abort(&self, run: f64) -> bool {
        self.inner.as_ref().is_some_and(|inner| inner.abort(run as u64))
    }

    #[napi(catch_unwind, ts_return_type = "Promise<boolean>")]
    pub fn kill_by_id<'env>(&self, env: &'env Env, id: String, run: Option<f64>) -> napi::Result<Object<'env>> {
        let runtime = self.state.runtime.clone();
        self.later(env, move |inner| Ok(runtime.block_on(inner.kill_by_id(&id, run.map(|run| run as u64)))))
    }

    #[napi(catch_unwind, ts_return_type = "Promise<ChangeSet>")]
    pub fn checkpoint<'env>(&self, env: &'env Env) -> napi::Result<Object<'env>> {
        let (weak, runtime) = (self.closing.clone(), self.state.runtime.clone());
        self.later(env, move |inner| Ok(ChangeSet::new(weak, runtime, inner.checkpoint()?)))
    }

    #[napi(catch_unwind)]
    pub fn changes_of(&self, command_id: String) -> Result<ChangeSet> {
        let span = self.open()?.span_of(&command_id).map_err(to_js)?;
        Ok(ChangeSet::new(self.closing.clone(), self.state.runtime.clone(), span))
    }

    /// Throws unless the policy has `changes.track`.
    #[napi(catch_unwind)]
    pub fn ensure_tracked(&self) -> Result<()> {
        self.open()?.tracker().map(drop).map_err(to_js)
    }

    #[napi(catch_unwind)]
    pub fn kill(&self, run: f64) -> bool {
        self.inner.as_ref().is_some_and(|inner| inner.kill(run as u64))
    }

    #[napi(catch_unwind)]
    pub fn signal(&self, run: f64, signal: i32) -> bool {
        self.inner.as_ref().is_some_and(|inner| inner.signal(run as u64, signal))
    }

    #[napi(catch_unwind)]
    pub fn start_shell_run(&self, shell: f64, command_id: String, text: String, cwd: String) -> Result<ShellRun> {
        self.open()?.start_shell_run(shell as u64, command_id, text, cwd).map(ShellRun::from).map_err(to_js)
    }

    /// Text that changes whenever a shell has to be started anew to follow the policy.
    #[napi(catch_unwind)]
    pub fn launch_rules(&self) -> Result<String> {
        Ok(self.open()?.launch_rules())
    }

    #[napi(catch_unwind, ts_return_type = "import('../index.js').Verdict")]
    pub fn check<'env>(&self, env: &'env Env, access: Unknown<'_>) -> Result<Unknown<'env>> {
        to_object(env, &self.open()?.check(&input::read(env, access)?).map_err(to_js)?)
    }

    /// The policy's `cwd`, with links followed.
    #[napi(catch_unwind)]
    pub fn cwd(&self) -> Result<String> {
        Ok(cordon_platform::links::resolve(&self.open()?.policy().cwd).real.to_string_lossy().into_owned())
    }

    #[napi(catch_unwind)]
    pub fn tmpdir(&self) -> Result<String> {
        Ok(self.open()?.temp_folder().map_err(to_js)?.to_string_lossy().into_owned())
    }

    #[napi(catch_unwind)]
    pub fn file_call(&self) -> Result<FileCall> {
        self.open().map(|inner| FileCall::new(self.state.runtime.clone(), inner.clone()))
    }

    #[napi(catch_unwind, ts_return_type = "Promise<number>")]
    pub fn expose<'env>(&self, env: &'env Env, port: u16, host_port: Option<u16>) -> napi::Result<Object<'env>> {
        self.later(env, move |inner| inner.expose(port, host_port))
    }

    #[napi(catch_unwind, ts_return_type = "Promise<void>")]
    pub fn unexpose<'env>(&self, env: &'env Env, host_port: u16) -> napi::Result<Object<'env>> {
        let (inner, runtime) = (self.inner.clone(), self.state.runtime.clone());
        promise(env, &self.state.runtime, move || {
            inner.inspect(|inner| runtime.block_on(inner.unexpose(host_port)));
            cordon_protocol::Result::<()>::Ok(())
        })
    }

    #[napi(catch_unwind, ts_return_type = "Promise<void>")]
    pub fn close<'env>(&mut self, env: &'env Env, grace_ms: u32) -> napi::Result<Object<'env>> {
        let (inner, runtime) = (self.inner.take(), self.state.runtime.clone());
        promise(env, &self.state.runtime, move || {
            if let Some(inner) = inner {
                runtime.block_on(inner.close(Duration::from_millis(grace_ms.into())));
                inner.retire();
            }
            cordon_protocol::Result::<()>::Ok(())
        })
    }

    /// Ends the grace period of `close`.
    #[napi(catch_unwind)]
    pub fn kill_all(&self) {
        self.closing.upgrade().inspect(|inner| inner.kill_all());
    }

    /// For once the sandbox has closed, and its last messages have been taken.
    #[napi(catch_unwind)]
    pub fn release_callbacks(&mut self, env: &Env) {
        self.callbacks.release(env);
    }

    fn read_options(&mut self, env: &Env, options: Unknown<'_>, layers: Vec<Unknown<'_>>) -> Result<RunOptions> {
        self.open()?;
        Ok(RunOptions { layers: read_layers(env, layers, &mut self.callbacks)?, ..input::read(env, options)? })
    }

    fn open(&self) -> Result<&Arc<Inner>> {
        self.inner.as_ref().ok_or_else(|| to_js(cordon_protocol::Error::Closed))
    }

    fn later<'env, T: napi::bindgen_prelude::ToNapiValue + Send + 'static>(
        &self,
        env: &'env Env,
        work: impl FnOnce(&Inner) -> cordon_protocol::Result<T> + Send + 'static,
    ) -> napi::Result<Object<'env>> {
        let inner = self.inner.clone();
        promise(env, &self.state.runtime, move || work(inner.as_deref().ok_or(cordon_protocol::Error::Closed)?))
    }
}

fn read_layers(env: &Env, layers: Vec<Unknown<'_>>, callbacks: &mut Callbacks) -> Result<Vec<Value>> {
    layers.into_iter().map(|layer| read_policy(env, layer, "", callbacks, Unreadable::Refuse)).collect()
}
