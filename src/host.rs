//! What all the sandboxes of one JavaScript thread share: the runtime, and the mailbox that leads back to the thread.

use std::collections::BTreeMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;
use std::sync::Arc;

use cordon_host::sandbox::host_state::HostState;
use cordon_host::sandbox::mailbox::Mailbox;
use cordon_protocol::error::Step;
use cordon_proxy::tasks;
use napi::Env;
use napi::bindgen_prelude::{Function, Object, ToNapiValue, Unknown};
use napi::threadsafe_function::ThreadsafeFunctionCallMode;
use napi_derive::napi;
use tokio::runtime::{Handle, Runtime};

use crate::errors::{Rejection, Result, failure, internal, to_js};
use crate::messages::Message;
use crate::{input, to_object};

const MAX_WORKERS: usize = 4;

/// One for each JavaScript thread.
#[napi]
pub struct Host {
    pub(crate) state: Arc<HostState>,
    runtime: Option<Runtime>,
}

/// The thread's folder, home and variables at the moment that it gives a policy.
#[napi(object, object_to_js = false)]
pub struct Origin {
    pub cwd: String,
    pub home: String,
    pub env: BTreeMap<String, String>,
}

#[napi]
impl Host {
    /// `notify` is called when there is something to `take`. It does not keep the process alive.
    #[napi(constructor, catch_unwind)]
    pub fn new(executable: String, own_files: Vec<String>, notify: Function<'_, (), ()>) -> Result<Self> {
        cordon_platform::log::start(false);
        let notify = notify.build_threadsafe_function::<()>().weak::<true>().build().map_err(internal)?;
        let mailbox = Mailbox::new(move |_| {
            notify.call((), ThreadsafeFunctionCallMode::NonBlocking);
        });
        let workers = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_WORKERS);
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .thread_name("cordon")
            .enable_all()
            .build();
        let runtime = runtime.step("start the runtime").map_err(to_js)?;
        let own_files: Vec<_> = own_files.into_iter().map(PathBuf::from).collect();
        let state = HostState::new(runtime.handle().clone(), executable.into(), &own_files, mailbox).map_err(to_js)?;
        // The first command needs the answer, and JavaScript has other things to do until then.
        let probing = state.clone();
        tasks::spawn_blocking(runtime.handle(), move || drop(probing.features()));
        Ok(Self { state, runtime: Some(runtime) })
    }

    /// Empties the mailbox.
    #[napi(catch_unwind)]
    pub fn take<'env>(&self, env: &'env Env) -> napi::Result<Vec<Message<'env>>> {
        self.state.mailbox.take().into_iter().map(|message| Message::new(env, message)).collect()
    }

    /// An answer that cannot be understood allows nothing.
    #[napi(catch_unwind)]
    pub fn answer(&self, env: &Env, id: f64, answer: Unknown<'_>) {
        self.state.mailbox.answer(id as u64, input::read(env, answer).unwrap_or_default());
    }

    #[napi(catch_unwind, ts_return_type = "import('../index.js').Enforcement")]
    pub fn probe<'env>(&self, env: &'env Env) -> Result<Unknown<'env>> {
        to_object(env, &self.state.enforcement())
    }

    /// Ends every command and removes every private folder, for a thread that is about to end.
    #[napi(catch_unwind)]
    pub fn retire(&self) {
        self.state.retire_all();
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.state.retire_all();
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
        self.state.children.reap_in_background();
    }
}

impl From<Origin> for cordon_policy::Origin {
    fn from(Origin { cwd, home, env }: Origin) -> Self {
        Self { cwd: cwd.into(), home: home.into(), env }
    }
}

/// Runs `work` off the JavaScript thread, and returns a promise of its result.
pub fn promise<'env, T: ToNapiValue + Send + 'static, E: Into<Rejection>>(
    env: &'env Env,
    runtime: &Handle,
    work: impl FnOnce() -> std::result::Result<T, E> + Send + 'static,
) -> napi::Result<Object<'env>> {
    let (deferred, promise) = env.create_deferred()?;
    tasks::spawn_blocking(runtime, move || {
        let result = catch_unwind(AssertUnwindSafe(|| work().map_err(Into::into)));
        let result = result.unwrap_or_else(|_| Err(failure("ERR_SYSTEM", "Cordon panicked").into()));
        deferred.resolve(move |env| result.map_err(|rejection| rejection.into_error(env)));
    });
    Ok(promise)
}
