//! Branches, calls and barriers.

use super::{Decoded, Decoder};
use crate::exec::code::{Barrier, Call, Operation, Reduction, Slot};
use crate::exec::compile::{element_type, layout};
use crate::exec::scope::Symbol;
use crate::exec::types::Type;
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
    let callee = operands.split_off_first().and_then(|name| symbol(decoder, name));
    let arguments = take_list(&mut operands);
    let (Some(Symbol::Function(function)), []) = (callee, operands) else {
        return Err("the simulated driver calls only functions that the module defines, and only by name".to_owned());
    };
    let definition = decoder.builder.module.definitions[function];
    if definition.is_entry {
        return Err("a kernel cannot be called".to_owned());
    }
    if results.iter().any(|result| !matches!(result.kind, OperandKind::Name(_))) {
        return Err("a result must go to a register or a .param variable".to_owned());
    }
    let arguments = slots(decoder, arguments, &definition.parameters)?;
    let results = slots(decoder, results, &definition.returns)?;
    decoder.builder.emit(Operation::Call(Box::new(Call { function, arguments, results })));
    Ok(())
}

fn take_list<'a>(operands: &mut &'a [Operand<'a>]) -> &'a [Operand<'a>] {
    let Some((Operand { kind: OperandKind::List(list), .. }, rest)) = operands.split_first() else { return &[] };
    *operands = rest;
    list
}

fn slots<'a>(decoder: &mut Decoder<'_, '_, 'a>, given: &'a [Operand<'a>], declared: &[Variable]) -> Decoded<Vec<Slot>> {
    let mismatch = || "the call does not match the function's parameters".to_owned();
    if given.len() != declared.len() {
        return Err(mismatch());
    }
    let slot = |(operand, variable): (&'a Operand<'a>, &Variable)| {
        let slot = match operand.kind {
            OperandKind::Name(name) => decoder.builder.slot(name).ok_or_else(mismatch)?,
            _ => Slot::Register(decoder.input(operand, element_type(variable)?)?),
        };
        let fits = match slot {
            Slot::Register(_) => layout(variable)?.size <= 8,
            Slot::Frame { size, .. } => layout(variable)?.size == size as u64,
        };
        if fits { Ok(slot) } else { Err(mismatch()) }
    };
    given.iter().zip(declared).map(slot).collect()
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
