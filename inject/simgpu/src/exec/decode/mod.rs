//! Decodes instructions. Every modifier must be claimed by the code that gives it meaning, or decoding fails.

mod bits;
mod compare;
mod control;
mod convert;
mod float;
mod integer;
mod transfer;
mod warp;

use super::code::{Operation, Register};
use super::rounding::Rounding;
use super::scope::{Builder, Symbol};
use super::types::Type;
use cuvet_ptx::syntax::{Instruction, Operand, OperandKind};

/// The error is the reason; the caller adds the instruction and its line.
type Decoded<T = ()> = Result<T, String>;

pub(super) fn instruction<'a>(builder: &mut Builder<'_, 'a>, instruction: &'a Instruction<'a>) -> Decoded {
    let mut decoder = Decoder { builder, instruction, modifiers: instruction.modifiers.clone() };
    match instruction.guard {
        Some(guard) if instruction.opcode != "bra" => {
            let (condition, after) = (decoder.builder.value(guard.predicate)?, decoder.builder.new_label());
            decoder.builder.emit(Operation::Branch { condition, when: guard.negated, target: after });
            decoder.dispatch()?;
            decoder.builder.place_label(after);
        }
        _ => decoder.dispatch()?,
    }
    match decoder.modifiers.first() {
        Some(modifier) => Err(format!("the simulated driver does not support .{modifier} here")),
        None => Ok(()),
    }
}

fn unsupported<T>() -> Decoded<T> {
    Err("the simulated driver does not support this instruction".to_owned())
}

struct Decoder<'d, 'm, 'a> {
    builder: &'d mut Builder<'m, 'a>,
    instruction: &'a Instruction<'a>,
    /// Those not yet claimed.
    modifiers: Vec<&'a str>,
}

impl<'a> Decoder<'_, '_, 'a> {
    fn dispatch(&mut self) -> Decoded {
        let opcode = self.instruction.opcode;
        match opcode {
            "add" | "sub" | "mul" | "mad" | "fma" | "div" | "rem" | "abs" | "neg" | "min" | "max" | "addc" | "subc"
            | "madc" | "mul24" | "mad24" | "sad" | "dp4a" | "dp2a" | "rcp" | "sqrt" | "rsqrt" | "sin" | "cos"
            | "lg2" | "ex2" | "tanh" | "copysign" => match self.next_type()? {
                ty if ty.format().is_some() => float::arithmetic(self, ty),
                ty => integer::arithmetic(self, ty),
            },
            "and" | "or" | "xor" | "not" | "cnot" | "lop3" | "shl" | "shr" | "shf" | "popc" | "clz" | "brev"
            | "bfind" | "bfe" | "bfi" | "prmt" => bits::manipulate(self),
            "setp" => compare::set_predicate(self),
            "set" => compare::set(self),
            "selp" | "slct" => compare::select(self),
            "testp" => compare::classify(self),
            "cvt" => convert::convert(self),
            "mov" => transfer::mov(self),
            "ld" | "ldu" => transfer::load(self),
            "st" => transfer::store(self),
            "atom" | "red" => transfer::atomic(self),
            "cp" => transfer::copy(self),
            "cvta" | "isspacep" => transfer::generic_address(self),
            "shfl" => warp::shuffle(self),
            "vote" => warp::vote(self),
            "match" => warp::match_lanes(self),
            "redux" => warp::reduce(self),
            "activemask" => warp::active_mask(self),
            "mma" => warp::matrix_multiply(self),
            "bar" | "barrier" if self.flag("warp") => warp::synchronize(self),
            "bar" | "barrier" => control::barrier(self),
            "bra" => control::branch(self),
            "call" => control::call(self),
            "ret" => control::leave(self, Operation::Return),
            "exit" => control::leave(self, Operation::Exit),
            "trap" => control::leave(self, Operation::Trap),
            // One instruction runs at a time, so memory is always in order. There is nothing to sleep for, and no profiler.
            "membar" | "fence" | "nanosleep" | "pmevent" => {
                self.modifiers.clear();
                Ok(())
            }
            _ => unsupported(),
        }
    }

    /// Claims the first modifier that `meaning` knows.
    fn claim<T>(&mut self, meaning: impl Fn(&str) -> Option<T>) -> Option<T> {
        let (index, value) =
            self.modifiers.iter().enumerate().find_map(|(index, name)| Some((index, meaning(name)?)))?;
        self.modifiers.remove(index);
        Some(value)
    }

    fn flag(&mut self, name: &'static str) -> bool {
        self.one_of(&[name]).is_some()
    }

    fn one_of(&mut self, names: &[&'static str]) -> Option<&'static str> {
        self.claim(|modifier| names.iter().copied().find(|name| *name == modifier))
    }

    fn require(&mut self, names: &[&'static str]) -> Decoded<&'static str> {
        self.one_of(names).ok_or_else(|| format!("the simulated driver needs .{} here", names.join(" or .")))
    }

    fn next_type(&mut self) -> Decoded<Type> {
        self.claim(Type::named).ok_or_else(|| "a type is missing, or the simulated driver does not support it".into())
    }

    /// Claims `.rn` and its kin; with the suffix `i`, `.rni` and its kin.
    fn rounding(&mut self, suffix: &str) -> Option<Rounding> {
        self.claim(|modifier| match modifier.strip_suffix(suffix)? {
            "rn" => Some(Rounding::Nearest),
            "rna" => Some(Rounding::NearestAway),
            "rz" => Some(Rounding::Zero),
            "rm" => Some(Rounding::Down),
            "rp" => Some(Rounding::Up),
            _ => None,
        })
    }

    fn operand_list(&self, count: usize) -> Decoded<&'a [Operand<'a>]> {
        let operands = &self.instruction.operands[..];
        if operands.len() == count { Ok(operands) } else { Err(format!("expected {count} operands")) }
    }

    fn operands<const N: usize>(&self) -> Decoded<[&'a Operand<'a>; N]> {
        self.operand_list(N).map(|operands| std::array::from_fn(|index| &operands[index]))
    }

    fn input(&mut self, operand: &'a Operand<'a>, ty: Type) -> Decoded<Register> {
        let (name, offset) = match operand.kind {
            OperandKind::Name(name) => return self.builder.value(name),
            OperandKind::Not(name) => {
                let predicate = self.builder.value(name)?;
                return Ok(self.builder.derive([predicate], |[predicate]| !predicate));
            }
            OperandKind::Offset { name, offset } => (name, offset as u64),
            OperandKind::Element { name, index } => (name, self.element_offset(name, index)?),
            _ => {
                let bits = ty.literal(&operand.kind).ok_or("an operand does not suit the instruction's type")?;
                return Ok(self.builder.constant(bits));
            }
        };
        let base = self.builder.value(name)?;
        Ok(self.builder.derive([base], move |[base]| base.wrapping_add(offset)))
    }

    fn element_offset(&mut self, array: &'a str, index: i64) -> Decoded<u64> {
        match self.builder.find(array) {
            Some(Symbol::Memory { element_bytes, .. }) => Ok(element_bytes.wrapping_mul(index as u64)),
            _ => Err(format!("{array} is not an array")),
        }
    }

    fn result(&mut self, operand: &'a Operand<'a>) -> Decoded<Register> {
        let OperandKind::Name(name) = operand.kind else { return Err("a result must go to a register".to_owned()) };
        match self.builder.find(name) {
            Some(Symbol::Register(register)) => Ok(register),
            _ if name == "_" => Ok(self.builder.temporary()),
            _ => Err(format!("{name} is not a declared register")),
        }
    }

    /// The one or two results of `d` or `d|p`.
    fn result_pair(&mut self, operand: &'a Operand<'a>) -> Decoded<Vec<Register>> {
        match &operand.kind {
            OperandKind::Pair(pair) => pair.iter().map(|part| self.result(part)).collect(),
            _ => Ok(vec![self.result(operand)?]),
        }
    }

    /// The registers of a vector operand, in braces or by name; a scalar counts as a vector of one.
    fn vector(
        &mut self,
        operand: &'a Operand<'a>,
        length: usize,
        element: impl Fn(&mut Self, &'a Operand<'a>) -> Decoded<Register>,
    ) -> Decoded<Vec<Register>> {
        let symbol = if let OperandKind::Name(name) = operand.kind { self.builder.find(name) } else { None };
        let registers: Vec<Register> = match (&operand.kind, symbol) {
            (_, Some(Symbol::Vector { first, length })) => (first.0..first.0 + length).map(Register).collect(),
            (OperandKind::Vector(parts), _) => parts.iter().map(|part| element(self, part)).collect::<Decoded<_>>()?,
            _ => vec![element(self, operand)?],
        };
        if registers.len() == length { Ok(registers) } else { Err(format!("expected {length} elements")) }
    }

    fn input_vector(&mut self, operand: &'a Operand<'a>, length: usize, ty: Type) -> Decoded<Vec<Register>> {
        self.vector(operand, length, |decoder, part| decoder.input(part, ty))
    }

    fn result_vector(&mut self, operand: &'a Operand<'a>, length: usize) -> Decoded<Vec<Register>> {
        self.vector(operand, length, Self::result)
    }

    /// The operands of an instruction of the form `d, a, b, …`, whose inputs have these types.
    fn result_and_inputs<const N: usize>(&mut self, types: [Type; N]) -> Decoded<(Register, [Register; N])> {
        let operands = self.operand_list(N + 1)?;
        let mut inputs = [Register(0); N];
        for (index, ty) in types.into_iter().enumerate() {
            inputs[index] = self.input(&operands[index + 1], ty)?;
        }
        Ok((self.result(&operands[0])?, inputs))
    }

    fn compute<const N: usize>(
        &mut self,
        types: [Type; N],
        formula: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Decoded {
        let (result, inputs) = self.result_and_inputs(types)?;
        self.builder.assign(result, inputs, formula);
        Ok(())
    }
}
