//! Records one running command: serves its broker's requests, and ends one segment to begin the next.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use cordon_protocol::journal::{SaveRequest, Tracking};
use cordon_protocol::link::Link;
use parking_lot::Mutex;

use super::segment::Segment;
use super::versions::Versions;

/// The recording of one command, which has one open segment at a time until the command ends.
pub struct Recording {
    versions: Arc<Versions>,
    tracking: Arc<Tracking>,
    /// `None` once the command has ended.
    segment: Arc<Mutex<Option<Segment>>>,
    source: Source,
}

/// How the host learns what a command changes.
enum Source {
    /// The broker announces each change. This link pauses it.
    Broker(Mutex<Link>),
    /// The writable folders are saved at the start, and compared at the end.
    Comparison {
        /// What changes between the runs of a shell is far more likely the user's work than the shell's.
        is_idle: Mutex<bool>,
    },
}

impl Recording {
    /// With a broker, also returns what that needs: the journal, a socket for its requests, and one that pauses it.
    pub fn start(
        versions: &Arc<Versions>,
        mut segment: Segment,
        tracking: Tracking,
        has_broker: bool,
        is_idle: bool,
    ) -> io::Result<(Self, Vec<OwnedFd>)> {
        let (versions, tracking) = (versions.clone(), Arc::new(tracking));
        if !has_broker {
            (!is_idle).then(|| segment.record_trees(&tracking)).transpose()?;
            let (segment, source) =
                (Arc::new(Mutex::new(Some(segment))), Source::Comparison { is_idle: is_idle.into() });
            return Ok((Self { versions, tracking, segment, source }, Vec::new()));
        }
        let ((requests, brokers_requests), (pauses, brokers_pauses)) = (UnixStream::pair()?, UnixStream::pair()?);
        let for_broker = vec![segment.journal.try_clone()?.into(), brokers_requests.into(), brokers_pauses.into()];
        let source = Source::Broker(Mutex::new(Link::new(pauses)));
        let recording = Self { versions, tracking, segment: Arc::new(Mutex::new(Some(segment))), source };
        recording.serve_in_background(Link::new(requests))?;
        Ok((recording, for_broker))
    }

    /// Ends the segment while the command goes on. `start_next` makes the segment that takes its place.
    /// `becomes_idle` is given where a shell's run starts or ends.
    pub fn split(
        &self,
        becomes_idle: Option<bool>,
        start_next: impl FnOnce() -> io::Result<Segment>,
    ) -> io::Result<()> {
        let broker = match &self.source {
            Source::Broker(broker) => broker,
            Source::Comparison { is_idle } => {
                let mut segment = self.segment.lock();
                let Some(segment) = segment.as_mut() else { return Ok(()) };
                let finished = self.end(&mut std::mem::replace(segment, start_next()?));
                let mut is_idle = is_idle.lock();
                let next_is_idle = becomes_idle.unwrap_or(*is_idle);
                let saved = if next_is_idle { Ok(()) } else { segment.record_trees(&self.tracking) };
                // A run whose start cannot be recorded does not start.
                *is_idle = next_is_idle || *is_idle && saved.is_err();
                return finished.and(saved);
            }
        };
        // The broker answers once no change is under way. If it has gone, none is.
        let broker = broker.lock();
        let _ = broker.send(&(), &[]).and_then(|()| broker.receive::<()>());
        let mut segment = self.segment.lock();
        let Some(segment) = segment.as_mut() else { return Ok(()) };
        let split = start_next().and_then(|next| {
            let files = std::mem::replace(segment, next).finish()?;
            segment.record_open_files(&files)
        });
        let _ = broker.send(&(), &[segment.journal.as_fd()]);
        split
    }

    /// Ends the last segment. The command's processes must all be dead.
    pub fn finish(&self) -> io::Result<()> {
        let mut segment = self.segment.lock();
        segment.take().map_or(Ok(()), |mut last| self.end(&mut last))
    }

    fn end(&self, segment: &mut Segment) -> io::Result<()> {
        if segment.has_saved_trees { segment.compare_trees(&self.tracking) } else { segment.finish().map(drop) }
    }

    /// A thread of its own answers sooner than a task would, and copying a large file holds up no other command.
    fn serve_in_background(&self, broker: Link) -> io::Result<()> {
        let (segment, tracking, versions) = (self.segment.clone(), self.tracking.clone(), self.versions.clone());
        let serve = move || {
            while let Ok((request, _)) = broker.receive() {
                let saved = match (request, segment.lock().as_mut()) {
                    (_, None) => Err(io::Error::other("the command has ended")),
                    (SaveRequest::Room(bytes), _) => versions.run.reserve(bytes),
                    (SaveRequest::Path(path, intent), Some(segment)) => segment.record(Path::new(&path), intent),
                    (SaveRequest::Rename { from, to }, Some(segment)) => {
                        segment.record_rename(&PathBuf::from(from), &PathBuf::from(to), &tracking)
                    }
                };
                let _ = broker.send(&saved.map_err(|error| error.to_string()), &[]);
            }
        };
        std::thread::Builder::new().name("cordon-changes".into()).spawn(serve).map(drop)
    }
}
