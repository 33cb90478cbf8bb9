//! Branches, calls and barriers.

use super::{Decoded, Decoder};
use crate::exec::code::{Barrier, Call, Callee, Operation, Reduction, Slot};
use crate::exec::scope::Symbol;
use crate::exec::types::Type;
use crate::exec::variables::{element_type, layout};
use cuvet_ptx::syntax::{Operand, OperandKind, Variable};

fn symbol<'a>(decoder: &mut Decoder<'_, '_, 'a>, operand: &Operand<'a>) -> Option<Symbol> {
    if let OperandKind::Name(name) = operand.kind { decoder.builder.find(name) } else { None }
}

pub(super) fn branch(decoder: &mut Decoder) -> Decoded {
    decoder.flag("uni");
    let [label] = decoder.operands()?;
    let Some(Symbol::Label(target)) = symbol(decoder, label) else { return Err("there is no such label".to_owned()) };
    let (condition, when) = match decoder.instruction.guard {
        Some(guard) => (decoder.builder.value(guard.predicate)?, !guard.negated),
        None => (decoder.builder.constant(1), true),
    };
    decoder.builder.emit(Operation::Branch { condition, when, target });
    Ok(())
}

pub(super) fn leave(decoder: &mut Decoder, operation: Operation) -> Decoded {
    decoder.flag("uni");
    decoder.operand_list(0)?;
    decoder.builder.emit(operation);
    Ok(())
}

pub(super) fn call<'a>(decoder: &mut Decoder<'_, '_, 'a>) -> Decoded {
    decoder.flag("uni");
    let mut operands = &decoder.instruction.operands[..];
    let results = take_list(&mut operands);
    let target = operands.split_off_first().ok_or("the function is missing")?;
    let arguments = take_list(&mut operands);
    if results.iter().any(|result| !matches!(result.kind, OperandKind::Name(_))) {
        return Err("a result must go to a register or a .param variable".to_owned());
    }
    let shape = (arguments.len(), results.len());
    let (callee, definition) = match (symbol(decoder, target), &target.kind, operands) {
        (Some(Symbol::Function(index)), _, []) => {
            (Callee::Function(index), Some(decoder.builder.module.definitions[index]))
        }
        (Some(Symbol::Register(pointer)), _, [_prototype]) => (Callee::Pointer(pointer), None),
        (None, OperandKind::Name("malloc"), []) if shape == (1, 1) => (Callee::Malloc, None),
        (None, OperandKind::Name("free"), []) if shape == (1, 0) => (Callee::Free, None),
        _ => {
            let reason = "the simulated driver calls only functions that the module defines, `malloc` and `free`";
            return Err(reason.to_owned());
        }
    };
    if definition.is_some_and(|definition| definition.is_entry) {
        return Err("a kernel cannot be called".to_owned());
    }
    let arguments = slots(decoder, arguments, definition.map(|definition| &definition.parameters[..]))?;
    let results = slots(decoder, results, definition.map(|definition| &definition.returns[..]))?;
    decoder.builder.emit(Operation::Call(Box::new(Call { callee, arguments, results })));
    Ok(())
}

fn take_list<'a>(operands: &mut &'a [Operand<'a>]) -> &'a [Operand<'a>] {
    let Some((Operand { kind: OperandKind::List(list), .. }, rest)) = operands.split_first() else { return &[] };
    *operands = rest;
    list
}

/// Checks the operands against the function's declaration, where the function is known.
fn slots<'a>(
    decoder: &mut Decoder<'_, '_, 'a>,
    given: &'a [Operand<'a>],
    declared: Option<&[Variable]>,
) -> Decoded<Vec<Slot>> {
    let mismatch = || "the call does not match the function's parameters".to_owned();
    if declared.is_some_and(|declared| declared.len() != given.len()) {
        return Err(mismatch());
    }
    let slot = |(index, operand): (usize, &'a Operand<'a>)| {
        let variable = declared.map(|declared| &declared[index]);
        let slot = match (&operand.kind, variable) {
            (OperandKind::Name(name), _) => decoder.builder.slot(name).ok_or_else(mismatch)?,
            (_, Some(variable)) => Slot::Register(decoder.input(operand, element_type(variable)?)?),
            (OperandKind::Float32(_), None) => Slot::Register(decoder.input(operand, Type::B32)?),
            (_, None) => Slot::Register(decoder.input(operand, Type { bits: 64, ..Type::B32 })?),
        };
        let Some(variable) = variable else { return Ok(slot) };
        let fits = match slot {
            Slot::Register(_) => layout(variable)?.size <= 8,
            Slot::Frame { size, .. } => layout(variable)?.size == size as u64,
        };
        if fits { Ok(slot) } else { Err(mismatch()) }
    };
    given.iter().enumerate().map(slot).collect()
}

pub(super) fn barrier(decoder: &mut Decoder) -> Decoded {
    decoder.flag("cta");
    decoder.flag("aligned");
    let (operands, reduction) = match (decoder.require(&["sync", "red"])?, &decoder.instruction.operands[..]) {
        ("red", [result, operands @ .., predicate]) => {
            decoder.next_type()?;
            let formula: fn(u64, u64) -> u64 = match decoder.require(&["popc", "and", "or"])? {
                "popc" => |count, _| count,
                "and" => |count, threads| (count == threads).into(),
                _ => |count, _| (count > 0).into(),
            };
            let (result, predicate) = (decoder.result(result)?, decoder.input(predicate, Type::PREDICATE)?);
            (operands, Some(Reduction { predicate, result, formula }))
        }
        (_, operands) => (operands, None),
    };
    let (id, thread_count) = match operands {
        [id] => (decoder.input(id, Type::U32)?, None),
        [id, count] => (decoder.input(id, Type::U32)?, Some(decoder.input(count, Type::U32)?)),
        _ => return Err("expected a barrier's number, and perhaps a thread count".to_owned()),
    };
    decoder.builder.emit(Operation::Barrier(Box::new(Barrier { id, thread_count, reduction })));
    Ok(())
}
