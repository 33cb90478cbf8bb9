//! Steps from a frame to its caller's, by a rule that is worked out once from the object's `.eh_frame`.

use super::memory::StackReader;
use crate::arch::{self, Registers, SignalFrame};
use crate::elf::Object;
use crate::host;
use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindExpression, UnwindSection, UnwindTableRow,
};
use std::ops::Range;

#[derive(Clone, Copy)]
enum Origin {
    Stack,
    Base,
    /// The caller's stack pointer, which DWARF calls the CFA.
    Frame,
    /// Where the base pointer is saved.
    SavedBase,
}

#[derive(Clone, Copy)]
struct Address {
    origin: Origin,
    offset: i32,
}

#[derive(Clone, Copy)]
pub struct Rule {
    frame: Address,
    /// `frame` is where the caller's stack pointer is saved, and not its value.
    frame_is_saved: bool,
    return_address: Address,
    saved_base: Option<Address>,
    /// The caller did not call, but was interrupted, maybe on another stack.
    pub is_signal: bool,
}

/// Far smaller than gimli's default.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); arch::UNWOUND_REGISTERS];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

type Bytes = EndianSlice<'static, LittleEndian>;

/// The entry of the function at `instruction`, and what it takes to read that.
fn describe(
    object: &Object,
    instruction: usize,
) -> Option<(EhFrame<Bytes>, BaseAddresses, FrameDescriptionEntry<Bytes>)> {
    let index = object.unwind_index()?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(index.as_ptr() as u64);
    let index = EhFrameHdr::new(index, LittleEndian).parse(&bases, size_of::<usize>() as u8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let (mut section, bases) =
        (EhFrame::new(object.bytes_from(start as usize)?, LittleEndian), bases.set_eh_frame(start));
    section.set_vendor(arch::DWARF_VENDOR);
    let function =
        index.table()?.fde_for_address(&section, &bases, instruction as u64, EhFrame::cie_from_offset).ok()?;
    Some((section, bases, function))
}

pub fn function_around(object: &Object, instruction: usize) -> Option<Range<usize>> {
    let (.., function) = describe(object, instruction)?;
    Some(function.initial_address() as usize..function.end_address() as usize)
}

impl Rule {
    /// The start of the function at `instruction`, and the rule there, which a thread's outermost frame lacks. `None`
    /// where the object has no rule, a damaged one, or one that needs other registers.
    pub fn find(object: &Object, instruction: usize) -> Option<(usize, Option<Self>)> {
        if let Some(rule) = Self::of_signal_return(instruction) {
            return Some((instruction, Some(rule)));
        }
        let (section, bases, function) = describe(object, instruction)?;
        let mut context = UnwindContext::<usize, Storage>::new_in();
        let row = function.unwind_info_for_address(&section, &bases, &mut context, instruction as u64).ok()?;
        let (start, is_signal) = (function.initial_address() as usize, function.is_signal_trampoline());

        let evaluate = |expression| simple_expression(expression, &section, function.cie().encoding());
        let saved_at = |rule| match rule {
            RegisterRule::Offset(offset) => Some(Address { origin: Origin::Frame, offset: offset.try_into().ok()? }),
            RegisterRule::Expression(it) => evaluate(it).and_then(|(address, loads)| (!loads).then_some(address)),
            _ => None,
        };
        let return_address = match (row.register(arch::RETURN_ADDRESS), arch::LINK_REGISTER_AFTER_BASE) {
            (None | Some(RegisterRule::SameValue), Some(offset)) => Address { origin: Origin::SavedBase, offset },
            (None | Some(RegisterRule::Undefined), _) => return Some((start, None)),
            (Some(rule), _) => saved_at(rule)?,
        };
        let (frame, frame_is_saved) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register, offset } => (Address::new(register, offset)?, false),
            CfaRule::Expression(expression) => evaluate(expression)?,
        };
        let saved_base = match row.register(arch::BASE_POINTER) {
            None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => None,
            Some(rule) => Some(saved_at(rule)?),
        };
        Some((start, Some(Self { frame, frame_is_saved, return_address, saved_base, is_signal })))
    }

    /// The rule for a return from a signal handler, where that has none of its own. It may be in no object.
    pub fn of_signal_return(instruction: usize) -> Option<Self> {
        let SignalFrame { stack, instruction, base } =
            arch::signal_frame_at(instruction.wrapping_add(1), host::readable)?;
        let [frame, return_address, base] =
            [stack, instruction, base].map(|offset| Address { origin: Origin::Stack, offset });
        Some(Self { frame, frame_is_saved: true, return_address, saved_base: Some(base), is_signal: true })
    }

    /// Whether the function has left its return address in the link register, and so may have no frame.
    #[inline(always)]
    fn is_leaf(&self) -> bool {
        arch::LINK_REGISTER_AFTER_BASE.is_some()
            && matches!((self.return_address.origin, self.saved_base), (Origin::SavedBase, None))
    }

    #[inline(always)]
    pub fn caller(&self, of: Registers, memory: &mut StackReader) -> Option<Registers> {
        let mut stack = self.frame.value(of, 0, memory)?;
        if self.frame_is_saved {
            stack = memory.word(stack)?;
        }
        if stack <= of.stack && !self.is_signal && !(stack == of.stack && self.is_leaf()) {
            return None;
        }
        // A return address is past its call, which may be the last instruction of a line or a function.
        let return_address = self.return_address.value(of, stack, memory)?;
        let instruction = arch::code_address(memory.word(return_address)?).checked_sub((!self.is_signal).into())?;
        if self.is_leaf() && instruction == of.instruction {
            return None;
        }
        let saved_base = self.saved_base.map_or(Some(of.saved_base), |saved| saved.value(of, stack, memory))?;
        Some(Registers { instruction, stack, saved_base })
    }
}

impl Address {
    fn new(register: Register, offset: i64) -> Option<Self> {
        let origin = match register {
            arch::STACK_POINTER => Origin::Stack,
            arch::BASE_POINTER => Origin::Base,
            _ => return None,
        };
        Some(Self { origin, offset: offset.try_into().ok()? })
    }

    #[inline(always)]
    fn value(self, registers: Registers, frame: usize, memory: &mut StackReader) -> Option<usize> {
        let origin = match self.origin {
            Origin::Stack => registers.stack,
            Origin::Base => memory.word(registers.saved_base)?,
            Origin::Frame => frame,
            Origin::SavedBase => registers.saved_base,
        };
        Some(origin.wrapping_add_signed(self.offset as isize))
    }
}

/// A register plus an offset, and whether to load from there: all that signal frames and realigned stacks need.
fn simple_expression(
    expression: UnwindExpression<usize>,
    section: &EhFrame<EndianSlice<LittleEndian>>,
    encoding: gimli::Encoding,
) -> Option<(Address, bool)> {
    let mut operations = expression.get(section).ok()?.operations(encoding);
    let Operation::RegisterOffset { register, offset, .. } = operations.next().ok()?? else { return None };
    let loads = match (operations.next().ok()?, operations.next().ok()?) {
        (None, _) => false,
        (Some(Operation::Deref { size: 8, space: false, .. }), None) => true,
        _ => return None,
    };
    Some((Address::new(register, offset)?, loads))
}
