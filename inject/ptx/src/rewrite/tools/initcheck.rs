//! Finds reads of bytes that nothing has written: in shared memory by the block's shadow, and in global memory by the
//! bitmaps of the ranges that the shim [watches](crate::rewrite::layout::watch).

use super::shadow::{self, Shadow};
use crate::rewrite::access::{Access, Effect, Space};
use crate::rewrite::body::{Body, Step, Symbol};
use crate::rewrite::describe::read_registers;
use crate::rewrite::outline::Outline;
use crate::rewrite::probe::{AccessPoint, Probe};
use crate::syntax::{Operand, OperandKind};
use std::collections::HashSet;

pub struct Initcheck {
    shadow: Shadow,
    /// The registers that the current function reads.
    used: HashSet<usize>,
}

impl Initcheck {
    pub fn new(shadow: Shadow) -> Self {
        Self { shadow, used: HashSet::new() }
    }

    /// A bit for each byte whose value matters. Compilers load a whole vector for the sake of some of its elements.
    fn bytes_read(&self, step: &Step, access: &Access) -> u32 {
        let parts = match step.instruction.operands.first() {
            _ if access.effect == Effect::Write || step.instruction.modifiers.contains(&"exch") => return 0,
            Some(Operand { kind: OperandKind::Vector(parts), .. })
                if parts.len() > 1 && access.effect == Effect::Read =>
            {
                parts
            }
            _ => return u32::MAX,
        };
        let is_used = |part: &Operand| match part.kind {
            OperandKind::Name(name) => {
                matches!(step.symbol(name), Some(Symbol::Register { id, .. }) if self.used.contains(&id))
            }
            _ => false,
        };
        let bytes = access.bytes.min(u32::BITS) as usize;
        (0..bytes).filter(|byte| is_used(&parts[byte * parts.len() / bytes])).map(|byte| 1 << byte).sum()
    }
}

impl<'m> Probe<'m> for Initcheck {
    fn support(&self, _module: &Outline<'m>) -> String {
        self.shadow.fill_in(include_str!("initcheck.ptx"))
    }

    fn begin(&mut self, body: &Body<'m>, _is_open: bool) {
        self.used = read_registers(body);
    }

    fn access(&mut self, &AccessPoint { site, step, access, .. }: &AccessPoint<'m, '_>) -> String {
        let own = format!("{:#x}, {}", self.bytes_read(step, access), u32::from(access.effect != Effect::Read));
        let in_shared = || shadow::locate(access.space) + &shadow::call("__cuvet_initcheck_shared", site, &own);
        let in_global = |predicate| {
            format!(
                "@{predicate} call __cuvet_initcheck_global, \
                 (%__cuvet_slot, %__cuvet_launch, {site}, %__cuvet_address, %__cuvet_bytes, {own});\n"
            )
        };
        match access.space {
            Space::Shared => in_shared(),
            Space::Global => in_global("%__cuvet_active"),
            Space::Generic => format!(
                "{}.reg .pred %__cuvet_in_global; isspacep.global %__cuvet_in_global, %__cuvet_address;\n\
                 and.pred %__cuvet_in_global, %__cuvet_in_global, %__cuvet_active;\n{}",
                in_shared(),
                in_global("%__cuvet_in_global")
            ),
        }
    }
}
