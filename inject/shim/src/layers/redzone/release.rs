//! Reads a canary for the last time: before its block is freed or shared, its context ends, or a stream is held.

use super::blocks::{Block, Kind};
use super::check::is_armed;
use super::reader::{batch, damage_at};
use super::{STATE, State, with_state};
use crate::hooks::driver::{as_shim, in_context, is_capturing, own, relaxed};
use crate::layers::shared::{HELD_STREAM, Stage, captures, context_of, mark, stream_key};
use cuvet_traces::{CudaErrorKind, Redzone};

type Why = &'static str;

const UNREADABLE: Why = "the canary could not be read at the free";

/// A copy of a canary that a stream takes just before it frees the block.
pub struct Departure {
    ticket: u64,
    context: u64,
    event: u64,
    copy: u64,
    zone: u64,
    whole_in: u64,
}

/// Makes the wait that the program's free is about to make. Gives its result, or `None` if a capture forbids it.
pub fn wait_for(context: u64) -> Option<u32> {
    let waited = captures::between(|| as_shim(|| relaxed(|| in_context(context, || own!(cuCtxSynchronize())))))??;
    Some(waited.err().map_or(0, CudaErrorKind::code))
}

/// `stream` is that of `cuMemFreeAsync`.
pub fn free(address: u64, stream: Option<u64>, release: impl FnOnce() -> u32) -> u32 {
    let take = |state: &mut State| state.blocks.remove(address).map(|it| (it, state.is_usable(it.context)));
    let Some((mut block, is_usable)) = STATE.look(take).flatten() else { return release() };
    let waits = stream.is_none() && block.kind != Kind::StreamOrdered;
    let is_idle = !(block.is_watched && is_usable && waits) || wait_for(block.context).is_some();
    let read = with_state(|state| {
        let read = state.read_last(&mut block, stream);
        // The stream's own order has taken the event's place.
        if let Some((event, _)) = block.arming.take().filter(|_| state.is_usable(block.context)) {
            _ = own!(cuEventDestroy_v2(event));
            block.is_watched = false;
        }
        read
    });
    let code = release();
    let why = read.and_then(Result::err).or((!is_idle).then_some("it was freed during a capture, with no wait"));
    if code != 0 || why.is_some() {
        with_state(|state| {
            // A stream may be about to report the canary, and it is reported once.
            let is_watched = block.is_watched && stream.is_none();
            (code != 0).then(|| state.blocks.put_back(Block { is_watched, ..block }));
            state.notes.extend(why.map(|why| Redzone::Unguarded { why }));
        });
    }
    code
}

/// Another process sees the whole allocation, and may rightly write all of it.
pub fn share(address: u64, export: impl FnOnce() -> u32) -> u32 {
    let code = export();
    with_state(|state| {
        if let Some(mut block) = state.blocks.holding(address).filter(|_| code == 0) {
            _ = state.read_last(&mut block, None);
            state.give_up(block, "it is shared with other processes, which see the canary as part of it");
        }
    });
    code
}

pub fn context_at(context: u64, stage: Stage) {
    with_state(|state| {
        if stage == Stage::Closing && state.is_usable(context) {
            state.check_unread(|block| block.context == context);
        }
        if stage == Stage::Ended {
            state.free_mappings_of(context);
        }
        match (stage, state.readers.get_mut(&context)) {
            (Stage::Closing, Some(reader)) => reader.closing += 1,
            (Stage::Survived, Some(reader)) => reader.closing = reader.closing.saturating_sub(1),
            (Stage::Ended, Some(_)) => state.forget(context),
            (_, None) => {}
        }
    });
}

pub fn before_holding_a_stream() {
    with_state(|state| {
        if !state.is_disabled && !state.readers.is_empty() {
            state.check_unread(|_| true);
        }
        state.is_disabled = true;
        Vec::from_iter(state.blocks.queued()).into_iter().for_each(|block| state.give_up(block, HELD_STREAM));
    });
}

impl State {
    fn check_unread(&mut self, wanted: impl Fn(&Block) -> bool) {
        let rounds = self.blocks.unread.div_ceil(batch()).max(1);
        _ = (0..rounds).find(|_| self.check(&wanted) == 0);
    }

    fn read_last(&mut self, block: &mut Block, stream: Option<u64>) -> Result<(), Why> {
        if !block.is_watched {
            return Ok(());
        }
        self.is_usable(block.context).then_some(()).ok_or(UNREADABLE)?;
        if !is_armed(block) && block.arming.map(|(_, key)| key) != stream.map(stream_key) {
            return Err("it was freed on another stream before its own had written the canary");
        }
        if let Some(stream) = stream {
            return self.depart(block, stream);
        }
        if let [Some(damage)] = self.read(&[*block]).or(Err(UNREADABLE))?[..] {
            self.notes.push(Redzone::Damaged { address: block.start, damage });
            block.is_watched = false;
        }
        Ok(())
    }

    fn depart(&mut self, block: &Block, stream: u64) -> Result<(), Why> {
        let context = block.context;
        if is_capturing(stream) || context_of(stream) != Ok(context) {
            return Err("it was freed in a capture, or on a stream of another context");
        }
        if self.readers[&context].spare.is_empty() {
            self.collect_departures();
        }
        let spare = &mut self.reader(context).or(Err(UNREADABLE))?.spare;
        let copy = spare.pop().ok_or("too many frees on streams were unfinished at once")?;
        let event = in_context(context, || {
            own!(cuMemcpyDtoHAsync_v2(copy, block.canary(), block.zone, stream)).inspect_err(|_| spare.push(copy))?;
            mark(stream)
        });
        self.tickets += 1;
        let (ticket, event) = (self.tickets, event.or(Err(UNREADABLE))?);
        self.departures.push_back(Departure {
            ticket,
            context,
            event,
            copy,
            zone: block.zone,
            whole_in: block.whole_in,
        });
        self.notes.push(Redzone::Departing { address: block.start, ticket });
        Ok(())
    }

    pub(super) fn collect_departures(&mut self) {
        let Self { departures, readers, notes, .. } = self;
        departures.retain(|&Departure { ticket, context, event, copy, zone, whole_in }| {
            let Some(reader) = readers.get_mut(&context).filter(|reader| reader.closing == 0) else { return true };
            match own!(cuEventQuery(event)) {
                Err(CudaErrorKind::NotReady) => return true,
                // SAFETY: the reader's pinned memory, whose context cannot end while the lock is held.
                Ok(()) => notes.push(Redzone::Departed { ticket, damage: unsafe { damage_at(copy, zone, whole_in) } }),
                Err(_) => {}
            }
            _ = own!(cuEventDestroy_v2(event));
            reader.spare.push(copy);
            false
        });
    }

    fn forget(&mut self, context: u64) {
        self.readers.remove(&context);
        self.departures.retain(|departure| departure.context != context);
        for block in Vec::from_iter(self.blocks.all().filter(|block| block.context == context)) {
            match block.kind {
                // A pool's memory is the device's.
                Kind::StreamOrdered => self.give_up(Block { arming: None, ..block }, "it outlived its context"),
                _ => drop(self.blocks.remove(block.start)),
            }
        }
    }
}
