//! Keeps floating-point results as they were. The assembler fuses a `mul` with the `add` or `sub` that uses it, but not
//! across a probe's branch, so the twin repeats the `mul` after the probe.

use super::body::{Step, Symbol, names};
use crate::syntax::{Operand, Span};

/// The products of one basic block that could be computed again.
#[derive(Clone, Default)]
pub struct Products(Vec<Product>);

#[derive(Clone)]
struct Product {
    /// The registers: its result, and then its factors.
    registers: Vec<usize>,
    text: Span,
    is_behind_probe: bool,
}

impl Products {
    pub fn probed(&mut self) {
        self.0.iter_mut().for_each(|product| product.is_behind_probe = true);
    }

    /// Takes the block's next instruction, and gives the ones to repeat before it.
    pub fn repeat_for(&mut self, source: &str, step: &Step) -> String {
        let instruction = step.instruction;
        let registers = |operands: &[Operand]| -> Vec<usize> {
            let symbols = operands.iter().flat_map(names).filter_map(|name| step.symbol(name));
            symbols.filter_map(|it| if let Symbol::Register { id, .. } = it { Some(id) } else { None }).collect()
        };
        let (first, rest) = instruction.operands.split_at(instruction.operands.len().min(1));
        let (results, sources) = (registers(first), registers(rest));
        // A rounding mode forbids fusing.
        let may_fuse = instruction
            .modifiers
            .iter()
            .any(|it| it.starts_with("f1") || ["f32", "f64", "bf16", "bf16x2"].contains(it))
            && !instruction.modifiers.iter().any(|it| ["rn", "rz", "rm", "rp"].contains(it));
        let is_sum = may_fuse && matches!(instruction.opcode, "add" | "sub");
        let used = self.0.iter_mut().filter(|it| is_sum && sources.contains(&it.registers[0]));
        let stale = used.filter_map(|it| std::mem::take(&mut it.is_behind_probe).then(|| it.text.clone()));
        let repeated = stale.map(|text| format!("{}\n", &source[text])).collect();

        // The first operand of a store is an address, and stays as it is.
        if !matches!(instruction.opcode, "st" | "red" | "cp") {
            self.0.retain(|product| !product.registers.iter().any(|id| results.contains(id)));
        }
        if let ("mul", true, None, &[result]) = (instruction.opcode, may_fuse, instruction.guard, &results[..])
            && !sources.contains(&result)
            && !step.is_nested
        {
            let registers = [result].into_iter().chain(sources).collect();
            self.0.drain(..self.0.len().saturating_sub(MOST_PRODUCTS));
            self.0.push(Product { registers, text: instruction.span.clone(), is_behind_probe: false });
        }
        if step.is_nested { String::new() } else { repeated }
    }
}

/// More than a thread has registers for.
const MOST_PRODUCTS: usize = 256;
