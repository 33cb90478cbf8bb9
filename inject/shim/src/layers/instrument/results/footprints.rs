//! Measures which bytes a launch touches, for races between streams. That is slow, so only a kernel's first launches are.

use crate::hooks::PER_THREAD_STREAM;
use crate::hooks::driver::{in_context, is_capturing, own};
use crate::layers::instrument::launching::running::Lane;
use crate::layers::instrument::{Sink, State};
use crate::layers::shared::mark;
use cuvet_ptx::rewrite::layout::footprint::{self, span};
use cuvet_ptx::rewrite::{Class, Kernel};
use cuvet_traces::{CudaErrorKind, Footprint, Probe, Span};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Of one kernel on one stream, and of all in a process.
const LAUNCHES_OF_A_KERNEL: u32 = 16;
const MOST_LAUNCHES: u32 = 4096;

#[derive(Default)]
pub struct Footprints {
    counts: FxHashMap<(Lane, u32), u32>,
    total: u32,
    /// Each with an event that follows its launch.
    pending: Vec<(Measured, u64)>,
}

#[derive(Clone)]
pub struct Measured {
    /// Of its [`footprint`].
    pub address: u64,
    launch: u32,
    context: u64,
    kernel: Arc<Kernel>,
}

impl Footprints {
    pub fn launched(&mut self, measured: &Measured, stream: u64) {
        self.pending.extend(in_context(measured.context, || mark(stream)).map(|event| (measured.clone(), event)));
    }

    pub fn end_context(&mut self, context: u64) {
        self.pending.retain(|(it, _)| it.context != context);
    }
}

impl State {
    /// For the latest launch, of the clone with this `number`.
    pub fn measure(&mut self, context: u64, stream: u64, number: u32, kernel: &Arc<Kernel>) -> Option<Measured> {
        let may_race = !self.streams.is_empty() || stream == PER_THREAD_STREAM;
        if !may_race || kernel.classes.is_empty() || self.footprints.total == MOST_LAUNCHES {
            return None;
        }
        let count = self.footprints.counts.entry((Lane::new(context, stream), number)).or_default();
        if *count == LAUNCHES_OF_A_KERNEL || is_capturing(stream) {
            return None;
        }
        (*count, self.footprints.total) = (*count + 1, self.footprints.total + 1);
        let (device, bytes) = (self.devices.get_mut(&context)?, footprint::bytes(kernel.classes.len()));
        let address = in_context(context, || device.allocate(bytes as u64)).ok()?;
        Some(Measured { address, launch: self.launches, context, kernel: kernel.clone() })
    }

    /// Records those of the launches that have ended.
    pub fn record_footprints(&mut self, sink: Sink) {
        self.footprints.pending.retain(|&(Measured { address, launch, context, ref kernel }, event)| {
            let Some(device) = self.devices.get(&context).filter(|_| !self.closing.contains(&context)) else {
                return true;
            };
            let state = own!(cuEventQuery(event));
            if state == Err(CudaErrorKind::NotReady) {
                return true;
            }
            if let Ok(words) = state.and_then(|()| device.read(address, footprint::bytes(kernel.classes.len()) / 8)) {
                _ = own!(cuEventDestroy_v2(event));
                sink(Probe::Footprint { launch, footprint: read_footprint(kernel, &words) });
            }
            false
        });
    }
}

fn read_footprint(kernel: &Kernel, words: &[u64]) -> Footprint {
    let span_of = |index: usize, class: &Class, kind: usize| {
        let field = |offset: usize| words[(footprint::span_at(index, kind) + offset) / 8];
        let (start, end, total) = (!field(span::NOT_START), field(span::END), field(span::TOTAL));
        let times = total.checked_div(end.checked_sub(start)?)?;
        let checksum = times.wrapping_mul(span::scrambled(end).wrapping_sub(span::scrambled(start)));
        let is_solid = times > 0 && checksum == field(span::CHECKSUM);
        let parameter = class.words.iter().find(|it| it.is_term)?.parameter as u32;
        Some(Span { parameter, start, end, writes: kind == footprint::WRITES, is_solid })
    };
    let of_kind = |kind| kernel.classes.iter().enumerate().filter_map(move |(index, it)| span_of(index, it, kind));
    let is_partial = words[footprint::IS_PARTIAL / 8] != 0 || of_kind(footprint::SIGNALS).next().is_some();
    Footprint {
        spans: of_kind(footprint::WRITES).chain(of_kind(footprint::READS)).collect(),
        is_complete: kernel.has_only_classes && !is_partial,
    }
}
