//! On which devices a process has had a context, and what it has asked of each.

use crate::accounts::Pool;
use crate::objects::{ContextId, Object, stream_of};
use crate::process::{Process, Step};
use crate::stacks::Site;
use cuvet_traces::Op;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct DeviceUses {
    pub by_device: BTreeMap<i32, DeviceUse>,
    /// Some work went to a context that the trace does not show being made, and so to an unknown device.
    pub has_unplaced_work: bool,
    /// That of the latest work.
    latest: Option<ContextId>,
}

#[derive(Default)]
pub struct DeviceUse {
    /// Launches, copies or memsets, whether the driver took them or not.
    pub has_work: bool,
    /// The process has memory there, has enabled peer access from or to it, or has mixed it up with another.
    pub is_needed: bool,
    /// The making of a context of it that has ended, and during whose life the process submitted work.
    outlasted: Option<Site>,
    /// Its oldest live context, with its making and the process's submissions then.
    live: Option<(ContextId, Site, u64)>,
}

impl DeviceUse {
    /// The call that made a context which is still live, or was while the process submitted work.
    pub fn lasting_context(&self) -> Option<&Site> {
        self.outlasted.as_ref().or(self.live.as_ref().map(|(_, made, _)| made))
    }
}

impl Process {
    #[inline(always)]
    pub(crate) fn note_work_in(&mut self, context: ContextId) {
        if self.device_uses.latest.replace(context) != Some(context) {
            self.device_uses.has_unplaced_work |= self.handles.of_context(context).is_none();
            self.device_use(self.contexts.device(context)).has_work = true;
        }
    }

    /// A kernel or an event of one context is given to a stream of another, so both devices were meant to work.
    #[inline(always)]
    pub(crate) fn note_crossing(&mut self, (object, handle): (Object, u64), streams: ContextId) {
        let own = self.contexts.has_several().then(|| self.handles.get(object, handle)?.context).flatten();
        if let Some(own) = own.filter(|&own| own != streams) {
            [own, streams].into_iter().for_each(|it| self.device_use(self.contexts.device(it)).is_needed = true);
        }
    }

    fn device_use(&mut self, device: i32) -> &mut DeviceUse {
        self.device_uses.by_device.entry(device).or_default()
    }

    /// Takes a call that has failed, or any but a kernel's launch once it has been replayed.
    pub(crate) fn follow_devices(&mut self, step: &Step) {
        let (op, thread, submissions) = (&step.call.op, step.site.origin.thread, self.submissions);
        let is_done = step.call.code == 0;
        let context_of_stream = |process: &Self| {
            let stream = stream_of(op).and_then(|it| process.streams.known(it));
            stream.map_or(process.contexts.current(thread), |it| process.streams.context_of(it))
        };
        match *op {
            // It may have been refused for the context that was current.
            Op::Launch(ref launch) => {
                self.note_work_in(context_of_stream(self));
                self.note_crossing((Object::Function, launch.function), self.contexts.current(thread));
            }
            Op::Copy(_) | Op::CopyBatch { .. } | Op::Fill(_) | Op::GraphLaunch { .. } => {
                self.note_work_in(context_of_stream(self));
            }
            Op::EventRecord { event, .. } => self.note_crossing((Object::Event, event), context_of_stream(self)),
            Op::Alloc(_) | Op::PhysicalCreate { .. } | Op::ArrayCreate { .. } => match self.pool_asked(op, thread) {
                Some(Pool::Device(device)) => self.device_use(device).is_needed = true,
                Some(Pool::Pinned) => {}
                None => self.device_use(self.contexts.memory_owner(thread).1).is_needed = true,
            },
            Op::PeerAccess { context, .. } if is_done => {
                for handle in [0, context] {
                    let context = self.contexts.named(thread, handle);
                    self.device_use(self.contexts.device(context)).is_needed = true;
                }
            }
            Op::ContextCreate { context, device, .. } | Op::PrimaryRetain { context, device } if is_done => {
                let id = self.contexts.named(thread, context);
                self.device_use(device).live.get_or_insert_with(|| (id, step.site.clone(), submissions));
            }
            _ => {}
        }
    }

    pub(crate) fn note_end_of(&mut self, context: ContextId) {
        for device in self.device_uses.by_device.values_mut() {
            if let Some((_, made, submissions)) = device.live.take_if(|(id, ..)| *id == context)
                && self.submissions > submissions
            {
                device.outlasted.get_or_insert(made);
            }
        }
    }
}
