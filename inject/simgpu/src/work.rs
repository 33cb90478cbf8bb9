//! Device work: what a stream runs at once, or a graph keeps for later.

use crate::copy::Transfer;
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result};
use crate::fill::Fill;
use crate::graph::Nodes;
use crate::launch::KernelLaunch;
use crate::stream::StreamState;

#[derive(Clone)]
pub enum Work {
    Kernel(KernelLaunch),
    Copy(Transfer),
    Fill(Fill),
    Host(HostFunction),
    Child(Nodes),
    Empty,
    WaitForEvent,
    RecordEvent(Handle),
    /// Makes the graph allocation at this address live.
    Allocate(u64),
    Free(u64),
}

#[derive(Clone)]
pub struct Task {
    pub context: Handle,
    pub work: Work,
}

#[derive(Clone, Copy)]
pub enum HostFunction {
    Plain { function: extern "C" fn(usize), data: usize },
    Callback { function: extern "C" fn(Handle, u32, usize), stream: Handle, data: usize },
}

impl HostFunction {
    /// After a fault, a stream callback is told of it and a plain host function is skipped.
    pub fn call(self, fault: Option<Error>) {
        match self {
            Self::Plain { function, data } if fault.is_none() => function(data),
            Self::Plain { .. } => {}
            Self::Callback { function, stream, data } => function(stream, fault.map_or(0, Error::code), data),
        }
    }
}

impl Driver {
    /// Adds checked work to the stream's capture, or runs it.
    pub fn submit(&mut self, stream: StreamState, work: Work) -> Result {
        let task = Task { context: stream.context, work };
        if stream.capture.is_some() {
            return self.capture_task(stream, task);
        }
        self.run(&task)?;
        self.mark_busy(stream, &[task])
    }

    pub fn mark_busy(&mut self, stream: StreamState, tasks: &[Task]) -> Result {
        let busy = &mut self.contexts.get_mut(stream.context)?.busy;
        // A host function can tell the program that all before it is done.
        match tasks.iter().any(|task| matches!(task.work, Work::Host(_))) {
            true => busy.clear(),
            false => _ = busy.insert(stream.handle),
        }
        Ok(())
    }

    /// Runs work of a graph. Its call has been accepted, so whatever goes wrong is a fault of the device.
    pub fn run_queued(&mut self, task: &Task) {
        let Err(error) = self.run(task) else { return };
        let fault = match error {
            Error::OUT_OF_MEMORY => Error::LAUNCH_FAILED.because("a graph's allocation does not fit the device"),
            _ => Error::ILLEGAL_ADDRESS.because("a graph uses memory that has been freed"),
        };
        if let Ok(context) = self.contexts.get_mut(task.context) {
            context.set_fault(fault);
        }
    }

    fn run(&mut self, task: &Task) -> Result {
        let alive = self.contexts.get(task.context).is_ok_and(|context| context.fault().is_none());
        match &task.work {
            Work::Host(_) => self.queue.push_back(task.clone()),
            _ if !alive => {}
            Work::Kernel(launch) => {
                if let Err(fault) = launch.run(self, task.context) {
                    self.contexts.get_mut(task.context)?.set_fault(fault);
                }
            }
            Work::Copy(transfer) => transfer.run(&self.space)?,
            Work::Fill(fill) => fill.run(&self.space)?,
            Work::RecordEvent(event) => self.complete_event(*event),
            Work::Allocate(start) => self.space.commit(*start)?,
            Work::Free(start) => self.space.decommit(*start)?,
            // A graph launch queues a child's nodes in its place, and every event is complete.
            Work::Child(_) | Work::Empty | Work::WaitForEvent => {}
        }
        Ok(())
    }
}
