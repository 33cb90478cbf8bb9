//! Answers copies, memsets and queries as the driver would if allocations had no canaries and no guard pages.

use super::blocks::Block;
use super::guard::{self, Mapping, Owner};
use super::{STATE, zone};
use crate::hooks::{Memset, Out, Region};
use crate::layers::shared::peek;
use cuvet_traces::{CudaErrorKind, Place, Space};

// `CUpointer_attribute`
const CONTEXT: u32 = 1;
const CAN_BE_EXPORTED: u32 = 10;
pub const RANGE_START: u32 = 11;
pub const RANGE_SIZE: u32 = 12;
const HANDLE_TYPES: u32 = 14;
const POOL: u32 = 17;
const MAPPING_SIZE: u32 = 18;
const MAPPING_START: u32 = 19;
/// An address that the driver knows nothing of.
const NOWHERE: u64 = 8;

/// What the shim has made of an allocation.
enum Altered {
    Padded(Block),
    Mapped(Mapping),
}

fn altered_at(address: u64) -> Option<Altered> {
    STATE.look(|state| {
        let mapped = state.guard.at(address).cloned().map(Altered::Mapped);
        mapped.or_else(|| state.blocks.holding(address).map(Altered::Padded))
    })?
}

pub fn copy(region: Region, submit: impl FnOnce() -> u32) -> u32 {
    let shape = match region {
        _ if zone() == 0 => None,
        Region::Linear(places, bytes) => Some((places, [bytes, 1, 1])),
        Region::Rows(copy) => peek(copy).and_then(|copy| copy.shape()),
        Region::Slices(copy) => peek(copy).and_then(|copy| copy.shape()),
    };
    if let Some((places, _)) = shape.filter(|_| guard::is_on()) {
        guard::allow_copy(places.map(|place| place.address));
    }
    let sides = shape.iter().flat_map(|(places, extent)| places.iter().map(move |place| (place, *extent)));
    unless_padding(sides.filter(|(it, _)| it.space != Space::Array).map(|(it, extent)| span(it, extent)), submit)
}

pub fn memset(memset: &Memset, submit: impl FnOnce() -> u32) -> u32 {
    let &Memset { address, pitch, element_bytes, extent: [width, height], .. } = memset;
    let place = Place { pitch, ..Place::linear(Space::Device, address) };
    let extent = [width.saturating_mul(element_bytes.into()), height, 1];
    unless_padding((zone() > 0).then(|| span(&place, extent)).into_iter(), submit)
}

fn span(place: &Place, extent @ [width, height, depth]: [u64; 3]) -> (u64, u64) {
    let steps = |count: u64, pitch: u64| count.saturating_sub(1).saturating_mul(pitch);
    let bytes = width.saturating_add(steps(height, place.pitch)).saturating_add(steps(depth, place.slice_pitch));
    (place.address.saturating_add(place.offset), if extent.contains(&0) { 0 } else { bytes })
}

/// Refuses work that only padding makes fit. What runs past the padding too is left for the driver to judge.
fn unless_padding(mut spans: impl Iterator<Item = (u64, u64)>, submit: impl FnOnce() -> u32) -> u32 {
    let is_in_padding = |(start, bytes): (u64, u64)| match altered_at(start).filter(|_| bytes > 0) {
        Some(Altered::Padded(it)) => (it.canary() + 1..=it.start + it.padded).contains(&start.saturating_add(bytes)),
        Some(Altered::Mapped(mapping)) => !mapping.holds(start, bytes),
        None => false,
    };
    if spans.any(is_in_padding) { CudaErrorKind::InvalidValue.code() } else { submit() }
}

/// Asks about `address`, and corrects the `answers`, each of which is to an attribute.
pub fn query(address: u64, answers: impl Iterator<Item = (u32, Out)>, ask: impl FnOnce(u64) -> u32) -> u32 {
    let altered = match altered_at(address) {
        Some(Altered::Padded(block)) if address >= block.canary() => return ask(NOWHERE),
        Some(Altered::Mapped(mapping)) if !mapping.holds(address, 1) => return ask(NOWHERE),
        Some(altered) => altered,
        None => return ask(address),
    };
    let code = ask(address);
    for (attribute, answer) in code.eq(&0).then_some(answers).into_iter().flatten().filter(|it| !it.1.is_null()) {
        // SAFETY: the driver has just written there. Of a flag, whose width varies, only the low byte changes.
        unsafe {
            match (&altered, attribute) {
                (Altered::Padded(it), RANGE_SIZE | MAPPING_SIZE) if answer.read() == Some(it.padded) => {
                    answer.write(it.bytes)
                }
                (Altered::Padded(_), _) => {}
                (Altered::Mapped(it), RANGE_SIZE | MAPPING_SIZE) => answer.write(it.bytes),
                (Altered::Mapped(it), RANGE_START | MAPPING_START) => answer.write(it.start),
                (Altered::Mapped(_), HANDLE_TYPES) => answer.cast().write(0u8),
                (Altered::Mapped(it), _) => match (it.owner, attribute) {
                    (Owner::Pool(pool), POOL) => answer.write(pool),
                    (Owner::Context(_) | Owner::OtherProcess, CONTEXT) => answer.write(it.context),
                    (Owner::Context(_), CAN_BE_EXPORTED) => answer.cast().write(1u8),
                    _ => {}
                },
            }
        }
    }
    code
}

/// For the functions of virtual memory, by which libraries tell such memory from a plain allocation.
pub fn unless_mapped(address: u64) -> u64 {
    if let Some(Altered::Mapped(_)) = altered_at(address) { NOWHERE } else { address }
}

/// The driver attaches only whole allocations.
pub fn attached_length(address: u64, bytes: u64) -> u64 {
    match altered_at(address) {
        Some(Altered::Padded(block)) if (block.start, block.bytes) == (address, bytes) => block.padded,
        _ => bytes,
    }
}
