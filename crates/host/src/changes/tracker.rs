//! One run's segments: whose each is, and where the checkpoints lie among them.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::{Arc, Weak};

use cordon_protocol::journal::Tracking;
use parking_lot::Mutex;

use super::history::{Change, History};
use super::recording::Recording;
use super::restore::{Restore, RestoreOptions, Restored};
use super::segment::Segment;
use super::store::Run;
use super::versions::Versions;

pub struct Tracker {
    versions: Arc<Versions>,
    index: Mutex<Index>,
    /// Held by each query and restore, so that none sees another half done.
    operation: Mutex<()>,
}

/// Some of a run's segments.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Span {
    /// Those of the command whose first segment has this number, and of its undoing.
    Command(u64),
    /// This one and all later ones.
    Since(u64),
}

/// Whose the changes are from now on, by command id.
#[derive(Clone, Copy)]
pub enum Next<'a> {
    Same,
    /// A new run of a shell.
    Run(&'a str),
    /// The shell itself, until its next run.
    IdleShell(&'a str),
}

/// A command that is being recorded.
pub struct TrackedCommand {
    tracker: Arc<Tracker>,
    recording: Recording,
    /// Its id and its first segment. Each run of a shell takes these over for a while.
    owner: Mutex<(String, u64)>,
    for_broker: Mutex<Vec<OwnedFd>>,
}

#[derive(Default)]
struct Index {
    /// From each segment to the first segment of its command.
    owners: BTreeMap<u64, u64>,
    /// The first segment of the latest command with each id.
    by_command_id: HashMap<String, u64>,
    /// From the first segment of each command that is running to the segment that it writes now.
    open: HashMap<u64, u64>,
    /// For the first segment of each command: the segments of others that were open while it ran.
    overlapping: HashMap<u64, HashSet<u64>>,
    running: Vec<Weak<TrackedCommand>>,
    /// The first segment after each checkpoint that has not been released.
    checkpoints: Vec<u64>,
}

impl Tracker {
    pub fn new(run: Run) -> Arc<Self> {
        let earlier = (0..run.next_segment()).filter(|number| run.journal(*number).exists());
        let index = Index { owners: earlier.map(|number| (number, number)).collect(), ..Index::default() };
        Arc::new(Self { versions: Arc::new(Versions::new(run)), index: Mutex::new(index), operation: Mutex::default() })
    }

    pub fn run(&self) -> &Run {
        &self.versions.run
    }

    /// Starts to record a command. A shell is idle until its first run.
    pub fn track(
        self: &Arc<Self>,
        command_id: &str,
        tracking: Tracking,
        has_broker: bool,
        is_shell: bool,
    ) -> io::Result<Arc<TrackedCommand>> {
        // A checkpoint must find either no segment of this command, or the command itself.
        let _operation = self.operation.lock();
        let segment = self.start_segment(command_id, None)?;
        let first = segment.number;
        let (recording, for_broker) = Recording::start(&self.versions, segment, tracking, has_broker, is_shell)
            .inspect_err(|_| _ = self.index.lock().open.remove(&first))?;
        let owner = Mutex::new((command_id.to_owned(), first));
        let command =
            Arc::new(TrackedCommand { tracker: self.clone(), recording, owner, for_broker: Mutex::new(for_broker) });
        let running = &mut self.index.lock().running;
        running.retain(|command| command.strong_count() > 0);
        running.push(Arc::downgrade(&command));
        Ok(command)
    }

    /// Records work that the host does itself, such as a call of a file tool.
    pub fn record_own<T>(&self, work: impl FnOnce(&mut Segment) -> T) -> io::Result<T> {
        let _operation = self.operation.lock();
        let mut segment = self.start_segment("", None)?;
        let done = work(&mut segment);
        segment.finish().map(|_| done)
    }

    pub fn checkpoint(&self) -> io::Result<Span> {
        let _operation = self.operation.lock();
        let first = self.run().next_segment();
        self.split_running()?;
        self.index.lock().checkpoints.push(first);
        Ok(Span::Since(first))
    }

    pub fn release(&self, checkpoint: Span) {
        let checkpoints = &mut self.index.lock().checkpoints;
        checkpoints.iter().position(|first| Span::Since(*first) == checkpoint).map(|at| checkpoints.swap_remove(at));
    }

    pub fn span_of(&self, command_id: &str) -> Option<Span> {
        self.index.lock().by_command_id.get(command_id).copied().map(Span::Command)
    }

    /// Calls `read` on the history of `span` up to this moment.
    pub fn inspect<T>(&self, span: Span, read: impl FnOnce(&History<'_>) -> io::Result<T>) -> io::Result<T> {
        let _operation = self.operation.lock();
        let end = self.run().next_segment();
        self.split_running()?;
        let overlapping = match span {
            Span::Command(first) => self.index.lock().overlapping.get(&first).cloned(),
            Span::Since(_) => None,
        };
        read(&self.history(span, end, &overlapping.unwrap_or_default())?)
    }

    pub fn restore(
        &self,
        span: Span,
        options: &RestoreOptions,
        is_denied: &dyn Fn(&Path) -> bool,
    ) -> io::Result<Restored> {
        self.inspect(span, |history| {
            let (Span::Command(first) | Span::Since(first)) = span;
            let mut segment = self.start_segment("", matches!(span, Span::Command(_)).then_some(first))?;
            segment.ignores_limit = true;
            // A later checkpoint can be asked to bring back what this overwrites.
            let saves_contents = options.force || self.index.lock().checkpoints.iter().any(|later| *later > first);
            let restored = Restore { history, options, is_denied, saves_contents }.run(&mut segment);
            segment.finish().and(restored)
        })
    }

    fn history(&self, span: Span, end: u64, others: &HashSet<u64>) -> io::Result<History<'_>> {
        let (Span::Command(first) | Span::Since(first)) = span;
        let is_in_span = |(_, owner): &(&u64, &u64)| span == Span::Since(first) || **owner == first;
        let index = self.index.lock();
        let segments: Vec<u64> =
            index.owners.range(first..end.max(first)).filter(is_in_span).map(|(number, _)| *number).collect();
        drop(index);
        History::load(&self.versions, &segments, others)
    }

    fn split_running(&self) -> io::Result<()> {
        let running: Vec<_> = self.index.lock().running.iter().filter_map(Weak::upgrade).collect();
        running.iter().try_for_each(|command| {
            let (id, owner) = command.owner.lock().clone();
            command.recording.split(None, || self.start_segment(&id, Some(owner)))
        })
    }

    /// With no `owner`, the segment is the first of a new command.
    fn start_segment(&self, command_id: &str, owner: Option<u64>) -> io::Result<Segment> {
        let segment = Segment::start(&self.versions, command_id)?;
        let mut index = self.index.lock();
        let first = owner.unwrap_or(segment.number);
        index.owners.insert(segment.number, first);
        for (other, its_segment) in index.open.clone().into_iter().filter(|(other, _)| *other != first) {
            index.overlapping.entry(other).or_default().insert(segment.number);
            index.overlapping.entry(first).or_default().insert(its_segment);
        }
        if !command_id.is_empty() {
            index.open.insert(first, segment.number);
        }
        if owner.is_none() && !command_id.is_empty() {
            index.by_command_id.insert(command_id.to_owned(), segment.number);
        }
        Ok(segment)
    }
}

impl TrackedCommand {
    /// What its broker needs to record changes. Only the first call gets any.
    pub fn take_broker_descriptors(&self) -> Vec<OwnedFd> {
        std::mem::take(&mut self.for_broker.lock())
    }

    /// Returns the command's changes so far, and goes on recording.
    pub fn split(&self, next: Next<'_>) -> io::Result<Vec<Change>> {
        let _operation = self.tracker.operation.lock();
        let (end, (id, owner)) = (self.tracker.run().next_segment(), self.owner.lock().clone());
        let (next_id, becomes_idle) = match next {
            Next::Same => (None, None),
            Next::Run(id) => (Some(id), Some(false)),
            Next::IdleShell(id) => (Some(id), Some(true)),
        };
        self.recording.split(becomes_idle, || {
            let Some(next_id) = next_id else { return self.tracker.start_segment(&id, Some(owner)) };
            self.tracker.index.lock().open.remove(&owner);
            let first = self.tracker.start_segment(next_id, None)?;
            *self.owner.lock() = (next_id.to_owned(), first.number);
            Ok(first)
        })?;
        Ok(self.tracker.history(Span::Command(owner), end, &HashSet::new())?.changes())
    }

    /// Returns the command's changes. Its processes must all be dead.
    pub fn finish(&self) -> io::Result<Vec<Change>> {
        // If no broker has taken them, a checkpoint may be waiting for its answer.
        drop(self.take_broker_descriptors());
        let (finished, owner) = (self.recording.finish(), self.owner.lock().1);
        self.tracker.index.lock().open.remove(&owner);
        finished?;
        Ok(self.tracker.history(Span::Command(owner), u64::MAX, &HashSet::new())?.changes())
    }
}
