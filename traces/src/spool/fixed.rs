//! A spool's frames for hot calls: whole words, which the shim writes with one store each.
//!
//! A frame that starts with `ff`, which no length does, is a call in whole u64 words. Frames have no alignment. The
//! shim writes one if the `Op` is listed here and every value fits, and otherwise an ordinary frame.
//!
//! | Offset | Holds |
//! |---|---|
//! | 0, 1 | `ff`; the number of words from offset 16 on |
//! | 2 | the number of the `Op`'s variant, plus 128 if the result is 600 (`NotReady`) and not 0 |
//! | 3, 5 | u16 function number; u24 stack number |
//! | 8, 12 | the frame's two integers of time, as u32s |
//!
//! | `Op` | Words; the parts of one are listed from its low bits |
//! |---|---|
//! | `Launch`, not cooperative and with no events | function; stream; u32 grid x, y; u32 grid z, shared bytes; u16 block x, y, z, parameter bytes; the parameters, padded with zeros |
//! | `Copy`, linear | destination; source; stream; u48 width, u4 destination space, u4 source space, u8 `blocking` |
//! | `Fill`, of one row | address; width; stream; u32 value, u16 element size, u16 `blocking` |
//! | `CaptureInfo`, with no dependencies | stream; status; graph |
//! | `None`; `Context` `Push`, `Pop`, `Set`, `Get`, `Device` and `Synchronize`; `KernelFunction`; `Stream` `Synchronize`, `Query` and `WaitEvent`; `Event` `Record`, `Synchronize` and `Query`; `GraphLaunch` | one for each field, a signed one zigzag-encoded |
//!
//! Three more kinds have these numbers in place of a variant's:
//!
//! | Number | Is | Words |
//! |---|---|---|
//! | 125 | a library's call with no decoded arguments | u8 library, u24 whether it has a status, u32 status |
//! | 126, 127 | the `Pool` fact of a tensor's allocation, or of its free | address, bytes; address |
//!
//! # Repeats
//!
//! A frame of 4 bytes, `fe` and a u24, is the same call again as the fixed frame at that offset among the chunk's
//! frames. It starts where the previous frame ended, and takes no time. The shim writes one for `cuCtxGetCurrent`,
//! `cuCtxGetDevice` and `cuDevicePrimaryCtxGetState` when the function succeeds again with the same recorded result,
//! and not inside another call.

use crate::hot::{Field, plain_ops, variant};
use crate::library::{LibraryCall, LibraryOp};
use crate::{Fill, Op, Place, PoolChange, Transfer};

/// The first byte of a fixed frame. No length starts with it.
pub const MARK: u8 = 0xff;
/// The first byte of a frame that says "the same call again". No length starts with it either.
pub const REPEAT: u8 = 0xfe;
pub const REPEAT_BYTES: usize = 4;
pub const HEAD_BYTES: usize = 16;
const MAX_BODY_WORDS: usize = u8::MAX as usize;
const LAUNCH_WORDS: usize = 5;

/// These stand where other frames have the number of an `Op`'s variant.
const PLAIN_LIBRARY_CALL: u8 = 125;
const TENSOR_ALLOCATED: u8 = 126;
const TENSOR_FREED: u8 = 127;

/// The one failure that is hot, since programs poll. It is the top bit of the variant's byte.
const NOT_READY: u32 = 600;

/// The two words that start a fixed frame, less its length and variant.
#[derive(Clone, Copy)]
pub struct Head([u64; 2]);

impl Head {
    /// `None` if a value is too large for its place.
    #[inline(always)]
    pub fn new(function: u16, code: u32, stack: u32, timing: super::Timing) -> Option<Self> {
        let (gap, duration, stack) = (timing.gap as u64, timing.duration_and_order, u64::from(stack));
        let fits = (gap | duration | stack << 8) >> 32 == 0 && (code == 0 || code == NOT_READY);
        let call = u64::from(MARK) | u64::from(code != 0) << 23 | u64::from(function) << 24 | stack << 40;
        fits.then_some(Self([call, gap | duration << 32]))
    }

    #[inline(always)]
    fn of(self, variant: u8, body_words: usize) -> [u64; 2] {
        [self.0[0] | (body_words as u64) << 8 | u64::from(variant) << 16, self.0[1]]
    }
}

pub trait Sink {
    /// Appends a frame, with `tail` padded with zeros to whole words; `None` if there is no room.
    fn put<const WORDS: usize>(&mut self, head: [u64; 2], words: [u64; WORDS], tail: &[u8]) -> Option<()>;
}

/// Writes a call as a fixed frame; `None` if it has no such form, or there is no room.
#[inline(always)]
pub fn put(head: Head, op: &Op, sink: &mut impl Sink) -> Option<()> {
    let pair = |low: u32, high: u32| u64::from(low) | u64::from(high) << 32;
    macro_rules! frame {
        ($variant:expr, $words:expr) => {{
            let words = $words;
            sink.put(head.of($variant, words.len()), words, &[])
        }};
    }
    macro_rules! by_variant {
        ($($number:literal $name:ident { $($field:ident),* })*) => {
            match *op {
                $(Op::$name { $($field),* } => frame!($number, [$($field.to_word()),*]),)*
                Op::Launch(ref launch) => {
                    let ([gx, gy, gz], [bx, by, bz]) = (launch.grid, launch.block);
                    let (bytes, plain) = (launch.parameters.len(), !launch.cooperative && launch.events[0] | launch.events[1] == 0);
                    let body_words = LAUNCH_WORDS + bytes.div_ceil(8);
                    (plain && (bx | by | bz) >> 16 == 0 && body_words <= MAX_BODY_WORDS).then_some(())?;
                    let block = pair(bx | by << 16, bz | (bytes as u32) << 16);
                    let words = [launch.function, launch.stream, pair(gx, gy), pair(gz, launch.shared_bytes), block];
                    sink.put(head.of(variant::LAUNCH, body_words), words, launch.parameters)
                }
                Op::Copy(Transfer { ref dst, ref src, width, height: 1, depth: 1, stream, blocking }) => {
                    let shape = |place: &Place| place.offset | place.pitch | place.slice_pitch;
                    (shape(dst) | shape(src) | width >> 48 == 0).then_some(())?;
                    let kinds = dst.space.to_word() | src.space.to_word() << 4 | blocking.to_word() << 8;
                    frame!(variant::COPY, [dst.address, src.address, stream, width | kinds << 48])
                }
                Op::Fill(Fill { address, value, element_bytes, width, height: 1, pitch: 0, stream, blocking }) => {
                    let element = u32::from(u16::try_from(element_bytes).ok()?) | u32::from(blocking) << 16;
                    frame!(variant::FILL, [address, width, stream, pair(value, element)])
                }
                Op::CaptureInfo { stream, status, graph, ref dependencies } if dependencies.is_empty() => {
                    frame!(variant::CAPTURE_INFO, [stream, status.into(), graph])
                }
                Op::Library(LibraryCall { library, status, op: LibraryOp::None }) => {
                    frame!(PLAIN_LIBRARY_CALL, [pair(library as u32 | u32::from(status.is_some()) << 8, status.unwrap_or(0))])
                }
                _ => None,
            }
        };
    }
    plain_ops!(by_variant)
}

/// As [`put`], for a pool's fact.
#[inline(always)]
pub fn put_pool_change(head: Head, change: PoolChange, sink: &mut impl Sink) -> Option<()> {
    match change {
        PoolChange::TensorAllocated { address, bytes } => sink.put(head.of(TENSOR_ALLOCATED, 2), [address, bytes], &[]),
        PoolChange::TensorFreed { address } => sink.put(head.of(TENSOR_FREED, 1), [address], &[]),
        _ => None,
    }
}

/// The frame that repeats the fixed one at `offset` among its chunk's frames.
#[inline(always)]
pub fn repeat(offset: u32) -> u32 {
    const { assert!(super::MAX_RECORD_BYTES <= 1 << 24) };
    u32::from(REPEAT) | offset << 8
}

/// Where the fixed frame lies that the one at `position` repeats.
#[cfg(feature = "files")]
#[inline]
pub(crate) fn repeated(frames: &[u8], position: usize) -> Option<std::ops::Range<usize>> {
    let (earlier, rest) = frames.split_at(position);
    let start = u32::from_le_bytes(*rest.first_chunk()?) as usize >> 8;
    let (_, length) = measure(earlier.get(start..).filter(|it| it.first() == Some(&MARK))?)?;
    Some(start..start + length)
}

/// The timing and the length of the fixed frame at the start of `frames`, if it is all there.
#[cfg(feature = "files")]
#[inline]
pub(crate) fn measure(frames: &[u8]) -> Option<(super::Timing, usize)> {
    let head: &[u8; HEAD_BYTES] = frames.first_chunk()?;
    let (times, length) = (u64::from_le_bytes(*head.last_chunk()?), HEAD_BYTES + 8 * usize::from(head[1]));
    let timing = super::Timing { gap: i64::from(times as u32), duration_and_order: times >> 32 };
    (length <= frames.len()).then_some((timing, length))
}

/// The record that a whole fixed frame holds.
#[cfg(feature = "files")]
#[inline(always)]
pub(crate) fn take(frame: &[u8]) -> Option<super::Record<'_>> {
    let (call, body) = (u64::from_le_bytes(*frame.first_chunk()?), frame.get(HEAD_BYTES..)?);
    let mut words = body.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word));
    let halves = |word: u64| (word as u32, (word >> 32) as u32);
    let (function, stack) = (u32::from((call >> 24) as u16), (call >> 40) as u32);
    let pool = |change| Some(super::Record::Fact(crate::Fact::Pool { change, stack }));
    macro_rules! by_variant {
        ($($number:literal $name:ident { $($field:ident),* })*) => {
            match (call >> 16) as u8 & 0x7f {
                $($number => Op::$name { $($field: Field::from_word(words.next()?)?),* },)*
                variant::LAUNCH => {
                    let (function, stream) = (words.next()?, words.next()?);
                    let ((gx, gy), (gz, shared_bytes)) = (halves(words.next()?), halves(words.next()?));
                    let quarters = words.next()?;
                    let [bx, by, bz, bytes] = [0, 16, 32, 48].map(|shift| u32::from((quarters >> shift) as u16));
                    let parameters = body.get(8 * LAUNCH_WORDS..)?.get(..bytes as usize)?;
                    let (grid, block, cooperative, events) = ([gx, gy, gz], [bx, by, bz], false, [0; 2]);
                    Op::Launch(crate::Launch { function, grid, block, shared_bytes, stream, cooperative, parameters, events })
                }
                variant::COPY => {
                    let (dst, src, stream, last) = (words.next()?, words.next()?, words.next()?, words.next()?);
                    let dst = Place::linear(Field::from_word(last >> 48 & 0xf)?, dst);
                    let src = Place::linear(Field::from_word(last >> 52 & 0xf)?, src);
                    let (width, blocking) = (last << 16 >> 16, Field::from_word(last >> 56)?);
                    Op::Copy(Transfer { dst, src, width, height: 1, depth: 1, stream, blocking })
                }
                variant::FILL => {
                    let (address, width, stream) = (words.next()?, words.next()?, words.next()?);
                    let (value, element) = halves(words.next()?);
                    let (element_bytes, blocking) = (element & 0xffff, element >> 16 != 0);
                    Op::Fill(Fill { address, value, element_bytes, width, height: 1, pitch: 0, stream, blocking })
                }
                variant::CAPTURE_INFO => {
                    let (stream, status, graph) = (words.next()?, Field::from_word(words.next()?)?, words.next()?);
                    Op::CaptureInfo { stream, status, graph, dependencies: Vec::new() }
                }
                PLAIN_LIBRARY_CALL => {
                    use crate::library::Library;
                    let (kind, status) = halves(words.next()?);
                    let library = Library::ALL.iter().copied().find(|&it| it as u32 == kind & 0xff).unwrap_or(Library::Unknown);
                    Op::Library(LibraryCall { library, status: (kind >> 8 != 0).then_some(status), op: LibraryOp::None })
                }
                TENSOR_ALLOCATED => return pool(PoolChange::TensorAllocated { address: words.next()?, bytes: words.next()? }),
                TENSOR_FREED => return pool(PoolChange::TensorFreed { address: words.next()? }),
                _ => Op::Unknown,
            }
        };
    }
    let code = if call >> 23 & 1 == 1 { NOT_READY } else { 0 };
    Some(super::Record::Call { function, code, stack, op: plain_ops!(by_variant) })
}
