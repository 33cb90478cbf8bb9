//! The operands of a kernel whose code is known, from what some of its threads do with this launch's parameters.

use super::threads::{Sample, Value, roots_of_accesses};
use super::{Addresses, Extent, May, Operand, Reach, Signature, Touch, Writes, word_at};
use cuvet_traces::{Effect, KernelCode, Launch, PointerUse};

impl May {
    fn of(used: &PointerUse) -> Self {
        match used {
            PointerUse { may_write: true, .. } => Self::Write,
            PointerUse { may_change: true, .. } => Self::Update,
            _ => Self::Read,
        }
    }
}

impl Signature {
    pub fn learn_code(&mut self, code: &KernelCode) {
        self.waits = code.waits;
        if code.pointers.is_empty() && !code.is_complete {
            return;
        }
        self.pointers.retain(|it| it.is_whole);
        for pointer in &mut self.pointers {
            let used = code.pointers.iter().find(|it| it.offset as usize == pointer.offset);
            pointer.may = match used {
                Some(used) if used.may_write || code.is_complete => May::of(used),
                None if code.is_complete => May::Nothing,
                _ => pointer.may,
            };
            pointer.extent = Extent::Unknown;
        }
        self.roots = roots_of_accesses(code);
        self.code = Some(code.clone());
    }

    #[inline(never)]
    pub(super) fn operands_by_code(
        &self,
        code: &KernelCode,
        launch: &Launch,
        memory: &impl Addresses,
        operands: &mut Vec<Operand>,
    ) -> bool {
        let (first, value_at) =
            (operands.len(), |offset| word_at(launch.parameters, offset).filter(|&it| memory.is_address(it)));
        let Sample { made, idle, uncertain } = self.sample_accesses(code, launch, memory);
        operands.extend(self.pointers.iter().filter_map(|pointer| {
            // A kernel that uses no memory at all stands in for one that does.
            let place = code.pointers.iter().position(|it| it.offset as usize == pointer.offset);
            let is_idle = match place {
                Some(place) => place < 64 && idle >> place & 1 == 1,
                None => code.is_complete && !code.pointers.is_empty(),
            };
            let may_be_idle = place.is_some_and(|place| place < 64 && uncertain >> place & 1 == 1);
            Some(Operand {
                is_idle,
                may_be_idle,
                ..Operand::new(pointer.index, value_at(pointer.offset)?, pointer.may)
            })
        }));
        let whole = operands.len();
        operands.extend(code.pointers.iter().filter_map(|it| {
            let index = self.structure_at(it.offset)?;
            let may = if code.is_complete { May::of(it) } else { May::Write };
            Some(Operand::new(index, value_at(it.offset as usize)?, may))
        }));

        for (access, address) in made {
            let (address, reach) = match address {
                Value::Known(address) => (address, Reach::AtLeast(1)),
                Value::Near(address) => (address, Reach::Somewhere),
                Value::Field | Value::Unknown => continue,
            };
            let candidates = operands[first..].iter_mut().filter(|it| it.may != May::Nothing && it.value <= address);
            let Some(operand) =
                candidates.max_by_key(|it| (it.value, (access.effect == Effect::Read) == (it.may == May::Read)))
            else {
                continue;
            };
            let writes = match access.effect {
                Effect::Read => Writes::No,
                Effect::Write => Writes::Yes,
                Effect::Update => Writes::Atomically,
            };
            let touch = Touch::new(address, access.bytes.into(), writes, reach);
            operand.is_inside |= reach != Reach::Somewhere
                && (address == operand.value || memory.room_at(operand.value) > Some(address - operand.value));
            let rank = |it: &Touch| (it.writes == Writes::Yes, it.writes != Writes::No, it.reach != Reach::Somewhere);
            operand.touch = operand.touch.filter(|old| rank(old) >= rank(&touch)).or(Some(touch));
        }
        // A field that no sampled thread follows may be one that this launch leaves unset.
        let unused = operands.extract_if(whole.., |it| it.touch.is_none() && !memory.is_pinned(it.value)).count();
        unused > 0 || !code.is_complete
    }
}
