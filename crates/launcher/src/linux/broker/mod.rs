//! The broker: threads of init that make, for the command, the system calls that no mount can judge.
//!
//! A mount cannot guard a name that does not exist yet, or a pattern, and some hosts allow no mounts at all. So the
//! seccomp filter stops such calls and sends them here. Each goes through four steps, and never back:
//!
//! | Step | Where | Result |
//! |---|---|---|
//! | Decode | `table`, `decode` | A `Call`, with every argument copied out of the caller's memory once. |
//! | Resolve | `resolve`, `files::operation` | An `Operation`, which holds descriptors and their real paths. |
//! | Judge | `files::judge` | A `Refusal`, or permission. |
//! | Perform | `files::perform` | The broker makes the call itself, on those descriptors. |
//!
//! `files::service` joins the last three. `sockets` and `processes` serve the calls that are not about files.
//!
//! To check a call and then let the kernel make it would be a race, because the caller can change its memory and the
//! file system in between. So the broker lets a call continue only where the kernel enforces the rule anyway. The
//! broker has the command's own user and mounts, and no capability.
//!
//! `worker` is the loop of one thread. `pool` adds threads when calls overlap or wait, so a call may block freely.

mod address;
mod approval;
mod call;
mod caller;
mod context;
mod decode;
mod errno;
mod expiring_cache;
mod files;
mod group_lock;
mod handover;
mod host;
mod inet;
mod nested_landlock;
mod pool;
mod processes;
mod programs;
mod reply;
mod resolve;
mod signal_scope;
mod socket_table;
mod sockets;
pub mod table;
mod udp;
mod worker;

use parking_lot::Mutex;
use std::fs::File;
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::thread::Builder;

use cordon_protocol::link::Link;
use cordon_protocol::plan::Plan;
use cordon_sys::Notifier;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::context::Context;
pub use self::files::disk_bytes;
use self::files::{FileService, InheritedFiles, Recorder};
use self::handover::Handover;
use self::host::HostLink;
use self::nested_landlock::NestedLandlock;
use self::pool::Pool;
use self::processes::ProcessService;
use self::programs::ProgramGuard;
use self::sockets::SocketService;
use self::worker::Server;
use super::landlock::ReadGrants;
use super::streams::Streams;
use cordon_platform::linux::strategy::Strategy;

/// Small, since hundreds of threads may be waiting. The deepest recursion is 64 folders.
const STACK_SIZE: usize = 512 << 10;

/// The broker, once it serves. A process has one.
static SERVER: std::sync::OnceLock<Server> = std::sync::OnceLock::new();

/// The broker's connections.
pub struct Links {
    pub host: Link,
    pub launcher: Link,
}

/// A broker that has not started yet.
pub struct Broker {
    links: Links,
    strategy: Strategy,
    inherited: InheritedFiles,
    move_lock: Option<File>,
    /// The command's, where a refused program's reason is shown.
    standard_error: Option<File>,
}

impl Broker {
    /// Takes what will be out of reach once init is confined.
    pub fn prepare(plan: &Plan, strategy: &Strategy, streams: &Streams, links: Links) -> io::Result<Self> {
        Ok(Self {
            links,
            strategy: strategy.clone(),
            inherited: InheritedFiles::new(streams.readable(), streams.writable()),
            move_lock: plan.move_lock.as_ref().map(File::open).transpose()?,
            standard_error: (!plan.programs.is_empty())
                .then(|| rustix::stdio::stderr().try_clone_to_owned())
                .transpose()?
                .map(File::from),
        })
    }

    /// Starts the broker. It serves once the filter's listener is sent over the link that this returns.
    pub fn spawn(self, plan: Plan, read_grants: Option<ReadGrants>) -> io::Result<Link> {
        let (from_command, to_broker) = Link::pair()?;
        start_thread(move || self.run(plan, read_grants, &from_command))?;
        Ok(to_broker)
    }

    fn run(self, plan: Plan, read_grants: Option<ReadGrants>, from_command: &Link) -> rustix::io::Result<()> {
        let Self { links, strategy, inherited, move_lock, standard_error } = self;
        // The supervisor waits for the server. Starting it only then would hold up the command's first program.
        start_thread(|| supervise(SERVER.wait()))?;
        let programs = ProgramGuard::new(&plan, standard_error);
        let sockets = SocketService::new(&plan, &strategy);
        let processes = Mutex::new(ProcessService::new(&plan, &strategy));
        let recorder = plan.tracking.clone().map(|tracking| Recorder::connect(tracking, &links.host)).transpose()?;
        let files = FileService::new(plan, &strategy, inherited, move_lock, read_grants)?;
        // If no listener comes, the command was not started.
        let Some(listener) = from_command.receive().ok().and_then(|((), mut given)| given.pop()) else { return Ok(()) };
        // Each waiting call holds descriptors. The command has been forked by now, and keeps its own limit.
        let maximum = getrlimit(Resource::Nofile).maximum;
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
        let server = Server {
            notifier: Notifier::new(listener),
            handover: Handover::new(strategy.sets_affinity),
            context: Context {
                host: HostLink::new(links.host),
                pool: Pool::new(),
                recorder,
                nested_landlock: NestedLandlock::new(&strategy, links.launcher),
                strategy,
            },
            files,
            sockets,
            processes,
            programs,
        };
        let server = SERVER.get_or_init(|| server);
        if let Some(recorder) = &server.context.recorder {
            start_thread(|| {
                recorder.follow_host();
                Ok(())
            })?;
        }
        server.run_worker()
    }
}

/// Does what would have waited for the command's next call. Call it once the tree has ended.
pub fn finish() {
    SERVER.get().inspect(|server| server.files.publish_drafts(&server.context, true));
}

fn supervise(server: &'static Server) -> ! {
    server.context.pool.supervise(&server.notifier, || start_thread(|| server.run_worker()).is_ok())
}

/// With no broker the command's calls would hang, so a failure of any of its threads ends init, and the command with it.
fn start_thread(work: impl FnOnce() -> rustix::io::Result<()> + Send + 'static) -> rustix::io::Result<()> {
    let or_end_init = || {
        if !matches!(catch_unwind(AssertUnwindSafe(work)), Ok(Ok(()))) {
            cordon_sys::exit_now(1)
        }
    };
    Builder::new().name("broker".into()).stack_size(STACK_SIZE).spawn(or_end_init).map(drop).map_err(errno::errno)
}
