//! Events. One is complete as soon as it is recorded, unless it was recorded in a capture.

use std::time::Instant;

use crate::capture::Membership;
use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, ensure, valid};
use crate::export::exports;
use crate::ffi::Out;
use crate::work::Work;

const DISABLE_TIMING: u32 = 2;
const INTERPROCESS: u32 = 4;
const ALL_FLAGS: u32 = 7;
/// Makes a captured record or wait a node of its own.
const EXTERNAL: u32 = 1;

/// `CUipcEventHandle`. All are alike, as there is never anything to wait for.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub struct EventHandle([u8; 64]);

const IPC_HANDLE: EventHandle = EventHandle([b'e'; 64]);

#[derive(Clone)]
enum Record {
    Never,
    At(Instant),
    Captured(Membership),
}

pub struct Event {
    pub context: Handle,
    flags: u32,
    record: Record,
}

impl Driver {
    pub fn complete_event(&mut self, handle: Handle) {
        if let Ok(event) = self.events.get_mut(handle) {
            event.record = Record::At(Instant::now());
        }
    }

    /// Waits for an event, and gives its time if it has been recorded.
    fn wait_for_event(&mut self, handle: Handle) -> Result<Option<Instant>> {
        let event = self.events.get(handle)?;
        let time = match &event.record {
            Record::Never => None,
            Record::At(time) => Some(*time),
            Record::Captured(Membership { capture, .. }) => {
                self.captures.get(*capture)?;
                return self.invalidate([*capture], Error::CAPTURED_EVENT).map(|()| None);
            }
        };
        self.contexts.get_mut(event.context)?.wait()?;
        Ok(time)
    }

    fn event_time(&mut self, handle: Handle) -> Result<Instant> {
        ensure(self.events.get(handle)?.flags & DISABLE_TIMING == 0, Error::INVALID_HANDLE)?;
        self.wait_for_event(handle)?.ok_or(Error::INVALID_HANDLE)
    }
}

exports!(
    #[export(cuEventCreate = 2000)]
    fn create(gpu: &mut Driver, out: Out<Handle>, flags: u32) -> Result {
        out.set_with(|| {
            let context = gpu.working_context()?;
            valid(flags <= ALL_FLAGS && (flags & INTERPROCESS == 0 || flags & DISABLE_TIMING != 0))?;
            Ok(gpu.events.add(Event { context, flags, record: Record::Never }))
        })
    }

    #[export(cuEventDestroy = 2000, cuEventDestroy_v2 = 4000)]
    fn destroy(gpu: &mut Driver, handle: Handle) -> Result {
        gpu.contexts.get(gpu.events.get(handle)?.context)?.check()?;
        gpu.events.remove(handle).map(drop)
    }

    #[export(cuEventRecordWithFlags / cuEventRecordWithFlags_ptsz = 11010)]
    fn record_with_flags(gpu: &mut Driver, handle: Handle, stream: Handle, flags: u32) -> Result {
        let stream = gpu.open_stream(stream)?;
        ensure(gpu.events.get(handle)?.context == stream.context, Error::INVALID_HANDLE)?;
        match (gpu.streams.get(stream.handle)?.membership.clone(), flags) {
            (None, 0) => {
                gpu.complete_event(handle);
                let busy = &mut gpu.contexts.get_mut(stream.context)?.busy;
                _ = if busy.contains(&stream.handle) { busy.insert(handle) } else { busy.remove(&handle) };
            }
            (Some(membership), 0) => gpu.events.get_mut(handle)?.record = Record::Captured(membership),
            (None, EXTERNAL) => return Err(Error::ILLEGAL_STATE),
            (Some(_), EXTERNAL) => gpu.submit(stream, Work::RecordEvent(handle))?,
            _ => return Err(Error::INVALID_VALUE),
        }
        Ok(())
    }

    #[export(cuEventRecord / cuEventRecord_ptsz = 2000)]
    fn record(gpu: &mut Driver, handle: Handle, stream: Handle) -> Result {
        record_with_flags(gpu, handle, stream, 0)
    }

    #[export(cuEventQuery = 2000)]
    fn query(gpu: &mut Driver, handle: Handle) -> Result {
        match *gpu.events.get(handle)? {
            Event { record: Record::At(_), context, .. } => {
                gpu.forbid_unsafe_call()?;
                gpu.contexts.get_mut(context)?.query(handle)
            }
            _ => wait(gpu, handle),
        }
    }

    #[export(cuEventSynchronize = 2000)]
    fn wait(gpu: &mut Driver, handle: Handle) -> Result {
        gpu.wait_for_event(handle)?;
        gpu.forbid_unsafe_call()
    }

    #[export(cuEventElapsedTime = 2000, cuEventElapsedTime_v2 = 12080)]
    fn elapsed_milliseconds(gpu: &mut Driver, out: Out<f32>, start: Handle, end: Handle) -> Result {
        let (start, end) = (gpu.event_time(start)?, gpu.event_time(end)?);
        // An `Instant` difference stops at zero, so one of the two terms is.
        out.set(((end - start).as_secs_f32() - (start - end).as_secs_f32()) * 1e3)
    }

    #[export(cuStreamWaitEvent / cuStreamWaitEvent_ptsz = 3020)]
    fn stream_wait(gpu: &mut Driver, stream: Handle, handle: Handle, flags: u32) -> Result {
        let stream = gpu.open_stream(stream)?;
        valid(flags <= EXTERNAL)?;
        // A wait in this context would now prove the other context's work done, and could not tell it so.
        let owner = gpu.events.get(handle)?.context;
        if owner != stream.context {
            gpu.contexts.get_mut(owner)?.busy.clear();
        }
        match gpu.events.get(handle)?.record.clone() {
            _ if flags == EXTERNAL => {
                ensure(stream.capture.is_some(), Error::ILLEGAL_STATE)?;
                gpu.submit(stream, Work::WaitForEvent)
            }
            Record::Never => Ok(()),
            Record::At(_) => gpu.invalidate(stream.capture, Error::STREAM_CAPTURE_ISOLATION),
            Record::Captured(point) => gpu.join_capture(stream, point),
        }
    }

    #[export(cuIpcGetEventHandle = 4010)]
    fn get_ipc_handle(gpu: &mut Driver, out: Out<EventHandle>, handle: Handle) -> Result {
        ensure(gpu.events.get(handle)?.flags & INTERPROCESS != 0, Error::INVALID_HANDLE)?;
        out.set(IPC_HANDLE)
    }

    #[export(cuIpcOpenEventHandle = 4010)]
    fn open_ipc_handle(gpu: &mut Driver, out: Out<Handle>, handle: EventHandle) -> Result {
        valid(handle == IPC_HANDLE)?;
        create(gpu, out, INTERPROCESS | DISABLE_TIMING)
    }
);
