//! The size of a variable, and its first value.

use super::code::{Seed, function_address};
use super::compile::Module;
use super::memory::word;
use super::scope::Symbol;
use super::types::Type;
use super::{GlobalInfo, Pointer};
use cuvet_ptx::syntax::{Operand, OperandKind, Span, Variable};

const MAX_VARIABLE_BYTES: u64 = 1 << 30;
const MAX_ALIGNMENT: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub size: u64,
    pub alignment: u64,
}

pub(super) fn element_type(variable: &Variable) -> Result<Type, String> {
    let unsupported = || format!("the simulated driver does not support the type .{}", variable.element_type);
    Type::named(variable.element_type).ok_or_else(unsupported)
}

/// The array's dimensions, then the vector's length. An open dimension takes its length from the initializer.
fn extents(variable: &Variable) -> Vec<u64> {
    let listed = match &variable.initializer {
        Some(Operand { kind: OperandKind::Vector(values), .. }) => values.len() as u64,
        _ => 0,
    };
    variable.dimensions.iter().map(|length| length.unwrap_or(listed)).chain(variable.vector.map(u64::from)).collect()
}

pub(super) fn layout(variable: &Variable) -> Result<Layout, String> {
    let element = element_type(variable)?.bytes() as u64;
    let size = extents(variable).into_iter().fold(element, u64::saturating_mul);
    let alignment = variable.alignment.unwrap_or(1);
    if size > MAX_VARIABLE_BYTES {
        return Err(format!("the simulated driver's variables hold at most {MAX_VARIABLE_BYTES} bytes"));
    }
    if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
        return Err(format!("the alignment must be a power of two, at most {MAX_ALIGNMENT}"));
    }
    Ok(Layout { size, alignment: alignment.max(element * u64::from(variable.vector.unwrap_or(1))) })
}

impl Module<'_> {
    /// Gives a variable from `allocate` its initializer, whose names must be declared by now.
    pub fn initialize(&mut self, variable: &Variable, symbol: Symbol) -> Result<(), String> {
        let (Some(value), Symbol::Memory { address: Seed::Global(global), size, .. }) = (&variable.initializer, symbol)
        else {
            return Ok(());
        };
        self.fill(global, 0..size as usize, value, element_type(variable)?, &extents(variable))
    }

    fn fill(
        &mut self,
        global: usize,
        part: Span,
        value: &Operand,
        element: Type,
        extents: &[u64],
    ) -> Result<(), String> {
        match (&value.kind, extents) {
            (literal, []) => {
                let bits = element
                    .literal(literal)
                    .or_else(|| (element.bits == 64).then(|| self.address_in(global, part.start, value))?);
                let bits = bits.ok_or("only numbers of the variable's type, or 64-bit addresses, can initialize it")?;
                self.globals[global].initial[part.clone()].copy_from_slice(&bits.to_le_bytes()[..part.len()]);
                Ok(())
            }
            (OperandKind::Vector(values), [length, inner @ ..])
                if values.len() as u64 <= *length && !part.is_empty() =>
            {
                let step = part.len() / *length as usize;
                let mut parts = part.step_by(step).zip(values);
                parts.try_for_each(|(start, value)| self.fill(global, start..start + step, value, element, inner))
            }
            _ => Err("the initializer does not have the variable's shape".to_owned()),
        }
    }

    /// The bits for `name`, `name+4` or `generic(name)+4`, less the address of the variable, which the driver adds.
    fn address_in(&mut self, global: usize, offset: usize, value: &Operand) -> Option<u64> {
        let (name, addend, is_generic) = match value.kind {
            OperandKind::Name(name) => (name, 0, false),
            OperandKind::Offset { name, offset } => (name, offset, false),
            _ => {
                let (name, addend) = self.source[value.span.clone()].strip_prefix("generic(")?.split_once(')')?;
                let addend = if addend.is_empty() { 0 } else { addend.replace(' ', "").parse().ok()? };
                (name.trim(), addend, true)
            }
        };
        match self.find(name, &value.span)? {
            Symbol::Function(index) => {
                self.address_taken.insert(index);
                Some(function_address(index))
            }
            Symbol::Memory { space, address: Seed::Global(target), .. } => {
                self.globals[global].pointers.push(Pointer { offset, target });
                Some(if is_generic { space.window() } else { 0 }.wrapping_add_signed(addend))
            }
            _ => None,
        }
    }
}

impl GlobalInfo {
    /// Its first value, given the addresses of all the program's variables.
    pub fn value(&self, addresses: &[u64]) -> Vec<u8> {
        let mut bytes = self.initial.clone();
        for &Pointer { offset, target } in &self.pointers {
            let address = word(&bytes[offset..]).wrapping_add(addresses[target]);
            bytes[offset..][..8].copy_from_slice(&address.to_le_bytes());
        }
        bytes
    }
}
