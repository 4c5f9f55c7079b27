//! File calls. `service` takes each through resolving (`operation`), judging (`judge`) and performing (`perform`).

mod asking;
mod created;
mod devices;
mod disk;
mod git;
mod granted_reads;
mod husky;
mod inherited;
mod judge;
mod name_lock;
mod operation;
mod perform;
mod recorder;
mod replaced;
mod service;
mod umask;

pub use self::disk::disk_bytes;
pub use self::inherited::InheritedFiles;
pub use self::recorder::Recorder;
pub use self::service::{FileService, FileWorker};
