//! Starts tasks behind a pointer. Tokio's own functions compile several kilobytes anew for each type of task.

use std::pin::Pin;

use tokio::runtime::Handle;
use tokio::task::JoinHandle;

/// `tokio::spawn`, for a task whose result nobody reads.
pub fn spawn(task: impl Future<Output = ()> + Send + 'static) -> JoinHandle<()> {
    tokio::spawn(Box::pin(task) as Pin<Box<dyn Future<Output = ()> + Send>>)
}

/// `Handle::spawn_blocking`, for work whose result nobody reads.
pub fn spawn_blocking(runtime: &Handle, work: impl FnOnce() + Send + 'static) -> JoinHandle<()> {
    runtime.spawn_blocking(Box::new(work) as Box<dyn FnOnce() + Send>)
}
