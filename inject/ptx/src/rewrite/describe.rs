//! Says what a kernel does with the memory that its parameters point to.

use super::access::{Access, Effect, Space, accesses, asks_for_order};
use super::body::{Body, Globals, Step, Symbol, names};
use super::provenance::{Provenance, Root};
use super::stores::Stores;
use super::symbolic::{SymbolicThread, destinations};
use crate::syntax::{Item, Operand, OperandKind};
use cuvet_traces::{KernelCode, PointerUse, Term, ThreadAccess};
use std::collections::{BTreeMap, HashMap, HashSet};

/// An unrolled loop and its remainder each have their own access, and a thread may make only one of them.
const ACCESSES_OF_A_POINTER: usize = 8;
/// Each launch of the kernel costs a replay this many steps for each thread that it samples.
const MOST_TERMS: usize = 512;

/// Describes the kernel `name` of a module, and gives the offset and size of each of its parameters.
pub fn describe(source: &str, name: &str) -> Option<(KernelCode, Vec<(usize, usize)>)> {
    let source = entry_text(source, name)?;
    let module = crate::parse(source).ok()?;
    let Item::Function(function) = module.items.first()? else { return None };
    let body = Body::of(source, function, &Globals::new())?;
    let layout = super::parameters(&body)?;
    let offsets = Vec::from_iter(layout.iter().map(|&(offset, _)| offset));
    let provenance = Provenance::of(&body);
    let read = read_registers(&body);
    // Such an access may be how kernels speak to each other.
    let is_ordered = |step: &Step| match step.instruction.opcode {
        "red" => false,
        "atom" => destinations(step).iter().flatten().any(|it| read.contains(it)),
        _ => asks_for_order(step),
    };

    let follows_calls = body.steps.iter().filter_map(Step::callee).flat_map(names).all(is_builtin);
    let mut code =
        KernelCode { waits: follows_calls.then_some(false), is_complete: follows_calls, ..KernelCode::default() };
    let (mut pointers, loops) = (BTreeMap::<usize, [bool; 2]>::new(), loop_depths(&body));
    for (step, depth) in body.steps.iter().zip(loops) {
        let found = accesses(source, step);
        let has = |wanted: &[&str]| {
            step.instruction.modifiers.iter().any(|it| wanted.iter().any(|wanted| it.starts_with(wanted)))
        };
        code.is_complete &= found.is_some() || names_variable(step) || has(&["shared"]) && !has(&["global"]);
        if depth > 0
            && matches!(step.instruction.opcode, "ld" | "atom")
            && is_ordered(step)
            && !has(&["shared", "local"])
        {
            code.waits = Some(true);
        }
        for access in found.into_iter().flatten().filter(|it| it.space != Space::Shared) {
            let value = provenance.of_address(step, access.base);
            code.is_complete &= value.may != 0 || value.foreign.is_none() && value.mixed == 0;
            for (_, root) in provenance.roots_in(value.may) {
                if let Root::Word { parameter, offset, .. } = root {
                    let [may_write, may_change] =
                        pointers.entry(offsets[parameter].saturating_add(offset)).or_default();
                    *may_write |= access.effect == Effect::Write && !is_ordered(step);
                    *may_change |= access.effect != Effect::Read;
                }
            }
        }
    }
    let stores = Stores::of(source, &body, &provenance);
    code.confines_writes = code.is_complete && stores.are_confined;
    let pointer = |(offset, [may_write, may_change]): (_, [bool; 2])| {
        Some(PointerUse { offset: u32::try_from(offset).ok()?, may_write, may_change })
    };
    code.pointers = pointers.into_iter().filter_map(pointer).collect();

    let (mut thread, mut counts) = (SymbolicThread::new(&body, &offsets), HashMap::<_, usize>::new());
    let found = thread.run(source, &stores, |step, access: &Access| {
        let roots = provenance.of_address(step, access.base).may;
        let count = counts.entry((roots, access.effect)).or_default();
        *count += usize::from(!is_ordered(step));
        roots != 0 && !is_ordered(step) && *count <= ACCESSES_OF_A_POINTER
    });
    let mut kept = HashMap::new();
    for access in found {
        let [condition, address] =
            [access.condition, access.address].map(|it| keep(&thread.terms, it, &mut kept, &mut code.terms));
        code.accesses.push(ThreadAccess { condition, address, ..access });
    }
    Some((code, layout))
}

/// From `.entry` to the next function, so that a large module costs only as much as the kernels that ran.
fn entry_text<'s>(source: &'s str, name: &str) -> Option<&'s str> {
    let mut starts = source.match_indices(".entry").map(|(at, _)| at);
    starts.find_map(|start| {
        let rest = source[start + ".entry".len()..].trim_start().strip_prefix(name)?;
        rest.starts_with(|next: char| next == '(' || next == '{' || next.is_whitespace()).then_some(())?;
        let (mut depth, text) = (0, &source[start..]);
        let mut tokens = crate::lexer::Lexer::new(text);
        let last = tokens.find(|token| {
            depth += token.nesting();
            depth == 0 && token.text == "}"
        })?;
        Some(&text[..last.end()])
    })
}

/// Copies a term and those that it is made of, and gives its new place.
fn keep(all: &[Term], id: u32, places: &mut HashMap<u32, u32>, kept: &mut Vec<Term>) -> u32 {
    let mut ahead = vec![id];
    while let Some(&next) = ahead.last() {
        let term = if kept.len() + ahead.len() > MOST_TERMS { Term::Unknown } else { all[next as usize] };
        let mut missing = None;
        let mut place = |part: u32| places.get(&part).copied().unwrap_or_else(|| *missing.insert(part));
        let term = match term {
            Term::Operation(operation, left, right) => Term::Operation(operation, place(left), place(right)),
            Term::Choice(predicate, yes, no) => Term::Choice(place(predicate), place(yes), place(no)),
            term => term,
        };
        match missing {
            Some(part) => ahead.push(part),
            None => {
                places.entry(next).or_insert_with(|| {
                    kept.push(term);
                    kept.len() as u32 - 1
                });
                ahead.pop();
            }
        }
    }
    places[&id]
}

/// These touch none of the program's memory, or only read it.
fn is_builtin(function: &str) -> bool {
    ["vprintf", "__assertfail", "__internal_", "__nv_"].iter().any(|it| function.starts_with(it))
}

/// Whether its address is that of one of the module's variables, which the kernel's own text does not declare.
fn names_variable(step: &Step) -> bool {
    let is_variable =
        |it: &Operand| matches!(it.kind, OperandKind::Address { base: Some(name), .. } if step.symbol(name).is_none());
    step.instruction.operands.iter().any(is_variable)
}

fn read_registers(body: &Body) -> HashSet<usize> {
    let of_step = |step: &Step| {
        let sources = step.instruction.operands.iter().skip(usize::from(!destinations(step).is_empty()));
        let register = |name| if let Symbol::Register { id, .. } = step.symbol(name)? { Some(id) } else { None };
        Vec::from_iter(sources.flat_map(names).filter_map(register))
    };
    body.steps.iter().flat_map(of_step).collect()
}

/// For each step, how many branches lead back over it.
pub fn loop_depths(body: &Body) -> impl Iterator<Item = i32> {
    let mut changes = vec![0; body.steps.len() + 1];
    for last in 0..body.steps.len() {
        if let Some(first) = body.target(last).filter(|&it| it <= last) {
            changes[first] += 1;
            changes[last + 1] -= 1;
        }
    }
    changes.into_iter().scan(0, |depth, change| {
        *depth += change;
        Some(*depth)
    })
}
