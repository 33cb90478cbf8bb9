//! Reads the events of a packed file, front to back.

use super::block::{self, BlockReader, Place};
use super::expansion::{ExpansionMeter, LARGE_RECORD_BYTES, MAX_FUNCTION_NAME_BYTES};
use super::hot_calls::{self, counted, field};
use super::{FunctionNames, ReadError, Stop, Visitor, emit_gap, folder, lend};
use crate::record::{CALL, MAX_RECORD_BYTES, Record, take};
use crate::{Call, Event, Fact, Op, Origin, spool};
use rustc_hash::FxHashMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::sync::mpsc;

/// Handing a batch to another thread costs as much as decoding some tens of events.
const BATCH: usize = 2048;

type Batch<'a> = Vec<(Origin, Event<'a>)>;

pub fn read(path: &Path, visit: &mut Visitor) -> Result<(), Stop> {
    read_opened(path, File::open(path).map_err(ReadError::io(path))?, visit)
}

pub fn read_opened(path: &Path, mut file: impl Read, visit: &mut Visitor) -> Result<(), Stop> {
    let mut magic = Vec::new();
    (&mut file).take(block::MAGIC.len() as u64).read_to_end(&mut magic).map_err(ReadError::io(path))?;
    match magic.as_slice() {
        [] => Err(ReadError::Empty { path: path.into() }.into()),
        magic if magic == block::MAGIC => read_blocks(BlockReader::new(path, file)?, visit),
        magic if magic == spool::MAGIC => folder::read_one(path, visit),
        magic if block::MAGIC.starts_with(magic) => {
            Err(ReadError::corrupt(path, magic.len() as u64, "it is cut off inside its header").into())
        }
        _ => Err(ReadError::Foreign { path: path.into() }.into()),
    }
}

fn read_blocks(mut blocks: BlockReader<impl Read>, visit: &mut Visitor) -> Result<(), Stop> {
    let (mut names, mut state) = (FunctionNames::default(), State::default());
    while let Some(block) = blocks.read()? {
        let place = blocks.place();
        let columns =
            Option::as_ref(&block).ok_or_else(|| place.corrupt("a block does not decompress to its stated size"))?;
        let (records, times, new_names) = (&*columns.records, &*columns.times, FxHashMap::default());
        let mut decoder = Decoder { state: &mut state, place, records, times, names: &names, new_names };
        let threaded = (records.len() >= block::THREADED_BYTES).then(|| lend_from_thread(&mut decoder, visit));
        if threaded.flatten().unwrap_or_else(|| lend_batches(|batch| decoder.refill(batch), visit))? == Next::End {
            return match decoder.records.is_empty() && blocks.at_end()? {
                true => Ok(()),
                false => Err(place.corrupt("data follows the end of the trace").into()),
            };
        }
        let new_names = Vec::from_iter(decoder.new_names.into_iter().map(|(number, name)| (number, name.to_owned())));
        new_names.into_iter().for_each(|(number, name)| _ = names.define(number, &name));
    }
    emit_gap(visit, Origin::default(), &format!("the file is cut off after {} bytes", blocks.place().end))
}

/// What follows a batch.
#[derive(PartialEq)]
enum Next {
    Batch,
    Block,
    End,
}

/// `exchange` takes a batch that is done with, and gives the next.
fn lend_batches<'a>(
    mut exchange: impl FnMut(Batch<'a>) -> (Batch<'a>, Result<Next, ReadError>),
    visit: &mut Visitor,
) -> Result<Next, Stop> {
    let (mut batch, mut next) = (Vec::new(), Ok(Next::Batch));
    while matches!(next, Ok(Next::Batch)) {
        (batch, next) = exchange(batch);
        batch.iter().try_for_each(|(origin, event)| lend(visit, *origin, event))?;
    }
    Ok(next?)
}

/// Decodes up to two batches ahead of `visit`. `None` if no thread can start.
fn lend_from_thread(decoder: &mut Decoder, visit: &mut Visitor) -> Option<Result<Next, Stop>> {
    std::thread::scope(|scope| {
        let ((give_back, used), (send, filled)) = (mpsc::channel(), mpsc::channel());
        let decode = move || {
            for batch in [Vec::new(), Vec::new()].into_iter().chain(used) {
                let (batch, next) = decoder.refill(batch);
                let is_last = !matches!(next, Ok(Next::Batch));
                if send.send((batch, next)).is_err() || is_last {
                    break;
                }
            }
        };
        std::thread::Builder::new().spawn_scoped(scope, decode).ok()?;
        let exchange = move |batch| {
            let _ = give_back.send(batch);
            filled.recv().expect("the decoder says which batch is its last")
        };
        Some(lend_batches(exchange, visit))
    })
}

/// What one block leaves to the next.
#[derive(Default)]
struct State {
    meter: ExpansionMeter,
    origin: Origin,
    previous_end: u64,
}

/// Of one block.
struct Decoder<'a> {
    state: &'a mut State,
    place: Place<'a>,
    records: &'a [u8],
    times: &'a [u8],
    /// Events borrow the names of earlier blocks, so this block's are kept apart until it ends.
    names: &'a FunctionNames,
    new_names: FxHashMap<u32, &'a str>,
}

impl<'a> Decoder<'a> {
    /// The events are those before any error.
    fn refill(&mut self, mut batch: Batch<'a>) -> (Batch<'a>, Result<Next, ReadError>) {
        let mut filled = 0;
        let next = self.fill(&mut batch, &mut filled);
        batch.truncate(filled);
        (batch, next)
    }

    /// Writes over the batch's old events, so that less of it has to pass from one core's cache to the other's.
    fn fill(&mut self, batch: &mut Batch<'a>, filled: &mut usize) -> Result<Next, ReadError> {
        let (State { meter, origin, previous_end }, place) = (&mut *self.state, self.place);
        let undecodable = || place.corrupt("a record cannot be decoded");
        while !self.records.is_empty() {
            if *filled == BATCH {
                return Ok(Next::Batch);
            } else if *filled == batch.len() {
                batch.push((*origin, Event::Fact(Fact::Unknown)));
            }
            let (its_origin, event) = &mut batch[*filled];
            let frame = counted(&mut self.records).filter(|it| it.len() <= MAX_RECORD_BYTES);
            let mut frame = frame.ok_or_else(undecodable)?;
            meter.add_record(frame.len());
            if frame.len() > LARGE_RECORD_BYTES {
                place.check_expansion(meter)?;
            }
            if let Some((function, code, stack, mut arguments)) = call_in(frame) {
                let function = self.new_names.get(&function).copied().or_else(|| self.names.get(function));
                let function = function.ok_or_else(|| place.corrupt("a call has no function"))?;
                let time = field(&mut self.times).zip(field(&mut self.times));
                let (gap, duration) = time.ok_or_else(|| place.corrupt("a call has no time"))?;
                let start = previous_end.wrapping_add_signed(gap);
                *previous_end = start.wrapping_add(duration);
                let call = as_call(event);
                (call.function, call.start, call.duration, call.code, call.stack) =
                    (function, start, duration, code, stack);
                if hot_calls::decode(arguments, &mut call.op).is_none() {
                    call.op = take(&mut arguments).ok_or_else(undecodable)?;
                }
            } else {
                *event = match take(&mut frame).ok_or_else(undecodable)? {
                    Record::Fact(fact) => Event::Fact(fact),
                    Record::PatchedLaunch { .. }
                    | Record::Timed { .. }
                    | Record::DeviceTime { .. }
                    | Record::Unknown => Event::Fact(Fact::Unknown),
                    Record::Call { .. } => return Err(undecodable()),
                    Record::Function { name, .. } if name.len() > MAX_FUNCTION_NAME_BYTES => {
                        return Err(place.over_limit("a function's name is longer than 1,024 bytes"));
                    }
                    Record::Function { number: FunctionNames::LIMIT.., .. } => {
                        return Err(place.corrupt("a function's number is too high"));
                    }
                    Record::Function { number, name } => {
                        self.new_names.insert(number, name);
                        continue;
                    }
                    Record::Origin(next) => {
                        *origin = next;
                        meter.add_origin(next);
                        continue;
                    }
                    Record::End => return Ok(Next::End),
                };
            }
            meter.add_event(*origin, event);
            place.check_expansion(meter)?;
            (*its_origin, *filled) = (*origin, *filled + 1);
        }
        meter.add_unused(self.times.len());
        place.check_expansion(meter).map(|()| Next::Block)
    }
}

#[inline(always)]
fn as_call<'e, 'a>(event: &'e mut Event<'a>) -> &'e mut Call<'a> {
    if let Event::Fact(_) = event {
        *event = Event::Call(Call { function: "", start: 0, duration: 0, code: 0, stack: 0, op: Op::None });
    }
    let Event::Call(call) = event else { unreachable!() };
    call
}

/// The function, code and stack of a [`Record::Call`], and the bytes of its `Op`.
#[inline(always)]
fn call_in(mut frame: &[u8]) -> Option<(u32, u32, u32, &[u8])> {
    field(&mut frame).filter(|&kind: &u32| kind == CALL)?;
    Some((field(&mut frame)?, field(&mut frame)?, field(&mut frame)?, frame))
}
