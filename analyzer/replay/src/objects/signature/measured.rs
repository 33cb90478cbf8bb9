//! The operands of a launch whose accesses memcheck has measured.

use super::{Addresses, May, Operand, Reach, Touch, Writes};
use cuvet_traces::{Footprint, Span};

/// Puts an operand for each span before the launch's own. Gives whether they are all that it touched.
pub(crate) fn add_measured(footprint: &Footprint, memory: &impl Addresses, operands: &mut Vec<Operand>) -> bool {
    // The pointer of a span that leaves its allocation is a choice among several.
    let operand_of = |&Span { parameter, start, end, writes, is_solid }: &Span| {
        let bytes = end.checked_sub(start).filter(|&bytes| memory.room_at(start) >= Some(bytes))?;
        let (may, writes) = if writes { (May::Write, Writes::Yes) } else { (May::Read, Writes::No) };
        let touch = Some(Touch::new(start, bytes, writes, Reach::Measured { is_solid }));
        Some(Operand::inside(parameter as usize, start, may, touch))
    };
    let mut measured = Vec::from_iter(footprint.spans.iter().filter_map(operand_of));
    let is_complete = footprint.is_complete && measured.len() == footprint.spans.len();
    // Memcheck counts an atomic as a read, so there the code says more.
    let is_atomic = |it: &Operand| it.may == May::Update || it.touch.is_some_and(|it| it.writes == Writes::Atomically);
    measured
        .retain(|span| span.may == May::Write || !operands.iter().any(|it| it.index == span.index && is_atomic(it)));
    if is_complete {
        operands.iter_mut().filter(|it| !is_atomic(it)).for_each(|it| (it.may, it.touch) = (May::Nothing, None));
    }
    operands.splice(..0, measured);
    is_complete
}
