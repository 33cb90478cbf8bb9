//! Sends each successful call to the state that it changes.

use super::contexts::ContextId;
use super::graphs::Work;
use super::order::{Record, StreamId};
use super::runs::Learnt;
use super::{Point, Process, Step};
use cuvet_traces::Op;

/// `CU_EVENT_RECORD_EXTERNAL` and `CU_EVENT_WAIT_EXTERNAL`: in a capture, make a node.
const EXTERNAL: u32 = 1;

impl Process {
    pub(super) fn succeed(&mut self, step: &mut Step) {
        let thread = step.site.origin.thread;
        match step.call.op {
            Op::None | Op::Resolve { .. } => {}
            Op::Unknown => step.totals.unknown_records += 1,

            Op::Launch(ref launch) => self.launch(step, launch),
            Op::LaunchBatch { ref launches } => launches.iter().for_each(|launch| self.launch(step, launch)),
            Op::Copy(ref transfer) => self.copy(step, transfer),
            Op::CopyBatch { ref copies } => copies.iter().for_each(|transfer| self.copy(step, transfer)),
            Op::Fill(ref fill) => self.fill(step, fill),
            Op::GraphLaunch { exec, stream } => self.launch_graph(step, exec, stream),
            Op::HostFunction { stream } | Op::StreamWork { stream } | Op::HiddenOrder { stream } => {
                let stream = self.stream(step, stream);
                if self.is_capturing(stream) {
                    self.capture(stream, Work::Nothing);
                } else {
                    self.order.submit(stream);
                }
            }

            Op::ContextCreate { context, device, .. } => {
                self.contexts.create(context, device, false);
                self.contexts.push(thread, context);
            }
            Op::GreenContextCreate { green, device } => drop(self.contexts.create(green, device, true)),
            Op::GreenContextConvert { green, context } => self.contexts.convert_green(green, context),
            Op::PrimaryRetain { context, device } => self.contexts.retain_primary(context, device),
            Op::ContextDestroy { .. }
            | Op::GreenContextDestroy { .. }
            | Op::PrimaryRelease { .. }
            | Op::PrimaryReset { .. } => self.end_context(step),
            Op::ContextPush { context } => self.contexts.push(thread, context),
            Op::ContextPop => self.contexts.pop(thread),
            Op::ContextSet { context } => self.contexts.set(thread, context),
            Op::ContextGet { context } if context != 0 => self.contexts.set(thread, context),
            Op::ContextDevice { context, device } => {
                let context = self.contexts.named(thread, context);
                self.contexts.set_device(context, device);
            }
            Op::ContextSynchronize { context } => {
                let point = self.order.end_of_context(self.contexts.named(thread, context));
                self.learn(step, point, Learnt::Waiting);
            }
            Op::ContextRecordEvent { context, event } => {
                let point = self.order.end_of_context(self.contexts.named(thread, context));
                self.order.events.insert(event, Record::At(point));
            }
            Op::ContextWaitEvent { context, event } => {
                let gate = self.order.gate(self.contexts.named(thread, context));
                self.order.depend(gate, self.point_of(event));
            }

            Op::FunctionGet { function, module, name } => self.runners.add_to_module(module, function, Some(name)),
            Op::ModuleUnload { module } => {
                self.runners.unload(module);
                self.unload_globals(step, module);
            }

            Op::StreamCreate { stream, non_blocking, green, .. } => {
                self.order.create(stream, self.contexts.named(thread, green), !non_blocking);
            }
            Op::StreamDestroy { stream } => self.order.destroy(stream),
            Op::StreamSynchronize { stream } => self.learn_of_stream(step, stream, Learnt::Waiting),
            Op::StreamQuery { stream } => self.learn_of_stream(step, stream, Learnt::Asking(stream)),
            Op::StreamWaitEvent { stream, event, flags } => self.wait_event(step, stream, event, flags),
            Op::EventCreate { event, .. } | Op::EventImport { event } | Op::EventDestroy { event } => {
                self.order.events.remove(&event);
            }
            Op::EventRecord { event, stream, flags } => self.record_event(step, stream, event, flags),
            Op::EventSynchronize { event } => self.learn(step, self.point_of(event), Learnt::Waiting),
            Op::EventQuery { event } => self.learn(step, self.point_of(event), Learnt::Asking(event)),
            Op::EventElapsed { start, end } => {
                self.order.finish(self.point_of(start));
                self.learn(step, self.point_of(end), Learnt::InPassing);
            }

            _ => {
                self.memory_call(step);
                self.graph_call(step);
            }
        }
    }

    pub(super) fn stream(&mut self, step: &Step, handle: u64) -> StreamId {
        let thread = step.site.origin.thread;
        let known = if handle > 2 { self.order.known(handle) } else { None };
        known.unwrap_or_else(|| self.order.implicit(handle, self.contexts.current(thread), thread))
    }

    pub(super) fn learn(&mut self, step: &Step, point: Point, how: Learnt) {
        self.order.finish(point);
        self.runs.learn(&step.site, step.call, how, point, &mut self.order);
    }

    fn learn_of_stream(&mut self, step: &Step, stream: u64, how: Learnt) {
        let stream = self.stream(step, stream);
        let point = self.order.end_of(stream);
        self.learn(step, point, how);
    }

    /// An event that was never recorded stands for no work.
    fn point_of(&self, event: u64) -> Point {
        match self.order.events.get(&event) {
            Some(&Record::At(point)) => point,
            _ => Point::default(),
        }
    }

    fn record_event(&mut self, step: &Step, stream: u64, event: u64, flags: u32) {
        let stream = self.stream(step, stream);
        let record = match self.capture_of(stream) {
            Some(_) if flags & EXTERNAL != 0 => return self.capture(stream, Work::Record(event)),
            Some(graph) => Record::Captured(graph),
            None => Record::At(self.order.submit(stream)),
        };
        self.order.events.insert(event, record);
    }

    fn wait_event(&mut self, step: &Step, stream: u64, event: u64, flags: u32) {
        let stream = self.stream(step, stream);
        match (self.capture_of(stream), self.order.events.get(&event)) {
            (Some(_), _) if flags & EXTERNAL != 0 => self.capture(stream, Work::Wait(event)),
            (Some(graph), _) => self.graphs.lose_tip(graph, stream),
            (None, Some(&Record::Captured(graph))) => self.order.set_capture(stream, graph),
            (None, _) => self.order.depend(stream, self.point_of(event)),
        }
    }

    pub(super) fn end_context(&mut self, step: &mut Step) {
        let ended: Option<ContextId> = match step.call.op {
            Op::ContextDestroy { context } | Op::GreenContextDestroy { green: context } => {
                self.contexts.destroy(step.site.origin.thread, context)
            }
            Op::PrimaryRelease { device } => self.contexts.release_primary(device),
            Op::PrimaryReset { device } => self.contexts.primary(device),
            _ => None,
        };
        if let Some(context) = ended {
            self.memory.release_context(context, &step.site, step.ledger);
            self.order.destroy_context(context);
            self.faults.dead.remove(&context);
        }
    }
}
