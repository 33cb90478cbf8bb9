//! Works out which parameters and variables each register's value comes from: exactly within a basic block, and
//! between blocks without regard to which follows which.

use super::body::{Body, Step, Symbol, names, variable_bytes};
use crate::syntax::{Operand, OperandKind, Variable};
use std::collections::HashMap;

/// Real functions settle in a few. One that does not gets no provenance, which only makes its checks slower.
const MOST_PASSES: usize = 64;
/// So that a value which a loop keeps doubling settles too.
const MOST_SCALE: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub enum Root<'m> {
    /// Eight bytes of a kernel parameter, and whether they are all of it.
    Word {
        parameter: usize,
        offset: usize,
        whole: bool,
    },
    Variable(&'m Variable<'m>),
}

/// The sets have a bit for each of [`Provenance::roots`].
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Value {
    /// Roots that are a term of the value on some path.
    pub may: u64,
    /// Roots that are a term of it on every path.
    pub must: u64,
    /// Roots that reach it by other arithmetic: subtracted, scaled or masked.
    pub mixed: u64,
    /// The first instruction that gives it a 64-bit term from elsewhere, such as memory, which may be a pointer.
    pub foreign: Option<usize>,
    pub offset: Offset,
}

/// The numbers in a value, by whatever arithmetic they reach it. One that keeps all its 64 bits can be the distance
/// between two allocations.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Offset {
    /// The roots that keep all their bits.
    pub wide: u64,
    /// The most that one of those is multiplied by, or 0 if none is.
    pub scale: u64,
    /// One of those may be subtracted.
    pub is_negated: bool,
    /// It has 64 bits from elsewhere, such as memory.
    pub is_loaded: bool,
    /// It has a narrower number, such as a thread's or a loop's index.
    pub has_index: bool,
    /// The 32-bit parameters that may be added to it, a bit for each of the first 64, and the most that one is
    /// multiplied by. They do not count as an index.
    pub narrow: u64,
    pub narrow_scale: u64,
}

impl Offset {
    pub fn join(self, other: Self) -> Self {
        Self {
            wide: self.wide | other.wide,
            scale: self.scale.max(other.scale),
            is_negated: self.is_negated || other.is_negated,
            is_loaded: self.is_loaded || other.is_loaded,
            has_index: self.has_index || other.has_index,
            narrow: self.narrow | other.narrow,
            narrow_scale: self.narrow_scale.max(other.narrow_scale),
        }
    }

    fn index() -> Self {
        Self { has_index: true, ..Self::default() }
    }

    fn times(self, factor: i64) -> Self {
        let scaled = |scale: u64| scale.max(1).saturating_mul(factor.unsigned_abs()).min(MOST_SCALE);
        let this = if self.narrow == 0 { self } else { Self { narrow_scale: scaled(self.narrow_scale), ..self } };
        let is_negated = self.is_negated || factor < 0;
        if self.wide == 0 { this } else { Self { scale: scaled(self.scale), is_negated, ..this } }
    }

    /// After arithmetic that makes no distance of a 32-bit parameter, as in `n - i`, `n * i` or `min(i, n)`.
    fn without_narrow(self) -> Self {
        Self { has_index: self.has_index || self.narrow != 0, narrow: 0, narrow_scale: 0, ..self }
    }

    fn narrowed(self) -> Self {
        let Self { narrow, narrow_scale, .. } = self;
        Self { narrow, narrow_scale, has_index: self.has_index || self.wide != 0 || narrow == 0, ..Self::default() }
    }
}

impl Value {
    fn sum(self, other: Self) -> Self {
        Self { must: self.must | other.must, ..self.either(other) }
    }

    fn either(self, other: Self) -> Self {
        let foreign = self.foreign.into_iter().chain(other.foreign).min();
        let (mixed, offset) = (self.mixed | other.mixed, self.offset.join(other.offset));
        Self { may: self.may | other.may, must: self.must & other.must, mixed, foreign, offset }
    }

    fn mix(self) -> Self {
        Self { mixed: self.may | self.mixed, offset: self.offset, ..Self::default() }
    }

    fn times(self, factor: i64) -> Self {
        Self { offset: self.offset.times(factor), ..self.mix() }
    }

    fn index() -> Self {
        Self { offset: Offset::index(), ..Self::default() }
    }

    fn foreign(step: usize) -> Self {
        Self { foreign: Some(step), offset: Offset { is_loaded: true, ..Offset::default() }, ..Self::default() }
    }
}

pub struct Provenance<'m> {
    roots: Vec<Root<'m>>,
    /// By register: all that it holds at the end of any block. `None` until one of those has been worked out.
    between_blocks: Vec<Option<Value>>,
    /// The registers that the current block has set so far.
    in_block: HashMap<usize, Option<Value>>,
    /// By where the instruction is, and the name in its address.
    addresses: HashMap<(usize, &'m str), Value>,
}

impl<'m> Provenance<'m> {
    pub fn of(body: &Body<'m>) -> Self {
        let (roots, in_block, addresses) = Default::default();
        let mut this =
            Self { roots, between_blocks: vec![Some(Value::default()); body.registers], in_block, addresses };
        body.steps.iter().flat_map(destinations).for_each(|(id, _)| this.between_blocks[id] = None);
        for &id in &body.incoming {
            this.between_blocks[id] = Some(Value::foreign(usize::MAX - id));
        }
        if (0..MOST_PASSES).all(|_| this.pass(body)) {
            this.addresses.clear();
        }
        this
    }

    pub fn of_address(&self, step: &Step<'m>, base: Option<&'m str>) -> Value {
        base.and_then(|name| self.addresses.get(&(step.instruction.span.start, name)).copied()).unwrap_or_default()
    }

    /// Gives whether anything changed.
    fn pass(&mut self, body: &Body<'m>) -> bool {
        let mut changed = false;
        for (index, step) in body.steps.iter().enumerate() {
            for operand in &step.instruction.operands {
                if let OperandKind::Address { base: Some(name), .. } = operand.kind {
                    let value = self.named(step, name).unwrap_or_default();
                    self.addresses.insert((step.instruction.span.start, name), value);
                }
            }
            let results = destinations(step).into_iter().enumerate().map(|(position, (id, bytes))| {
                let kept = self.register(id).filter(|_| step.instruction.guard.is_some());
                (id, self.result(body, index, position, bytes).into_iter().chain(kept).reduce(Value::either))
            });
            let results: Vec<_> = results.collect();
            self.in_block.extend(results);
            if body.steps.get(index + 1).is_none_or(|next| next.starts_block) {
                for (id, new) in std::mem::take(&mut self.in_block) {
                    let merged = self.between_blocks[id].into_iter().chain(new).reduce(Value::either);
                    changed |= std::mem::replace(&mut self.between_blocks[id], merged) != merged;
                }
            }
        }
        changed
    }

    fn register(&self, id: usize) -> Option<Value> {
        self.in_block.get(&id).copied().unwrap_or(self.between_blocks[id])
    }

    pub fn roots_in(&self, set: u64) -> impl Iterator<Item = (u64, Root<'m>)> {
        self.roots.iter().enumerate().map(|(index, root)| (1 << index, *root)).filter(move |(bit, _)| set & bit != 0)
    }

    fn result(&mut self, body: &Body<'m>, index: usize, position: usize, bytes: u32) -> Option<Value> {
        let step = &body.steps[index];
        let (opcode, operands) = (step.instruction.opcode, step.instruction.operands.as_slice());
        let from_elsewhere = if bytes == 8 { Value::foreign(index) } else { Value::index() };
        if let ("ld", [_, Operand { kind: OperandKind::Address { base: Some(name), .. }, .. }]) = (opcode, operands)
            && let Some(Symbol::Parameter(parameter @ ..64)) = step.symbol(name)
            && body.function.is_entry
            && variable_bytes(&body.function.parameters[parameter]) == Some(4)
        {
            return Some(Value { offset: Offset { narrow: 1 << parameter, ..Offset::default() }, ..Value::default() });
        }
        if let (
            "ld",
            8,
            [Operand { kind: into, .. }, Operand { kind: OperandKind::Address { base: Some(name), offset }, .. }],
        ) = (opcode, bytes, operands)
            && let Some(Symbol::Parameter(parameter)) = step.symbol(name)
            && body.function.is_entry
        {
            let is_word = step.instruction.modifiers.iter().any(|it| it.ends_with("64"));
            let has_sink = matches!(into, OperandKind::Vector(parts) if parts.len() != destinations(step).len());
            let whole = body.function.parameters[parameter].dimensions.is_empty();
            return Some(match usize::try_from(*offset) {
                _ if !is_word => Value::index(),
                Ok(offset) if !has_sink => self.root(Root::Word { parameter, offset: offset + 8 * position, whole }),
                _ => from_elsewhere,
            });
        }
        let is_plain = |operand: &Operand| {
            !matches!(operand.kind, OperandKind::Address { .. } | OperandKind::List(_) | OperandKind::Other)
        };
        if !operands.iter().all(is_plain) {
            // A narrow load into a wide register is a number.
            let is_narrow = opcode == "ld" && !step.instruction.modifiers.iter().any(|it| it.ends_with("64"));
            return Some(if is_narrow { Value::index() } else { from_elsewhere });
        }
        let mut sources = Vec::new();
        for operand in operands.iter().skip(1) {
            let parts = names(operand).into_iter().map(|name| self.named(step, name)).collect::<Option<Vec<_>>>()?;
            sources.push(parts.into_iter().fold(Value::default(), Value::sum));
        }
        let all = sources.iter().copied().fold(Value::default(), Value::sum);
        let is_alignment_mask = matches!(operands.get(2), Some(Operand { kind: OperandKind::Integer(..0), .. }));
        let constant = operands.iter().take(3).find_map(|it| match it.kind {
            OperandKind::Integer(constant) => Some(constant),
            _ => None,
        });
        let result = match (opcode, sources.as_slice()) {
            _ if operands.iter().any(|it| matches!(it.kind, OperandKind::Vector(_))) => all.mix().sum(from_elsewhere),
            ("mov", _) if constant.is_some() => Value::index(),
            ("mov" | "cvt" | "cvta", &[value]) => value,
            ("shfl", &[value, ..]) => value,
            ("and", &[value, _]) if is_alignment_mask => value,
            ("add" | "or" | "xor", &[left, right]) => left.sum(right),
            ("sub", &[left, right]) => left.sum(Value { foreign: right.foreign, ..right.times(-1) }),
            ("mad", &[left, right, term]) => left.sum(right).times(constant.unwrap_or(1)).sum(term),
            ("mul", _) => all.times(constant.unwrap_or(1)),
            ("shl", _) => all.times(1 << constant.unwrap_or(0).clamp(0, 32)),
            ("neg" | "not", _) => all.times(-1),
            ("selp" | "min" | "max", &[left, right, ..]) => left.either(right),
            ("setp", _) => Value::default(),
            _ => all.mix(),
        };
        let narrows = opcode == "cvt" && step.instruction.modifiers.iter().any(|it| it.ends_with("32"));
        let is_linear = match opcode {
            "add" | "mov" | "cvt" | "cvta" | "selp" => true,
            "mul" | "mad" | "shl" => constant.is_some_and(|it| it > 0),
            _ => false,
        };
        // A product's term is added as it is.
        let term = sources.get(2).filter(|_| opcode == "mad" && !is_linear).map(|it| it.offset).unwrap_or_default();
        let offset = if is_linear { result.offset } else { result.offset.without_narrow().join(term) };
        Some(Value { offset: if bytes < 8 || narrows { offset.narrowed() } else { offset }, ..result })
    }

    fn named(&mut self, step: &Step<'m>, name: &str) -> Option<Value> {
        Some(match step.symbol(name) {
            // Not a vector, whose parts would pass for one another.
            Some(Symbol::Register { id, bytes: 1.. }) => return self.register(id),
            Some(Symbol::Variable { declaration, nested: false })
                if declaration.space != "global" || variable_bytes(declaration).is_some() =>
            {
                self.root(Root::Variable(declaration))
            }
            Some(_) => Value::foreign(0),
            None => Value::index(),
        })
    }

    fn root(&mut self, root: Root<'m>) -> Value {
        let same = |known: &Root| match (*known, root) {
            (Root::Variable(a), Root::Variable(b)) => std::ptr::eq(a, b),
            (Root::Word { parameter: a, offset: x, .. }, Root::Word { parameter: b, offset: y, .. }) => {
                (a, x) == (b, y)
            }
            _ => false,
        };
        let index = self.roots.iter().position(same).unwrap_or(self.roots.len());
        if index >= u64::BITS as usize {
            return Value::foreign(0);
        }
        if index == self.roots.len() {
            self.roots.push(root);
        }
        let offset = Offset { wide: 1 << index, ..Offset::default() };
        Value { may: 1 << index, must: 1 << index, offset, ..Value::default() }
    }
}

/// The id and size of each register in the first operand. A source that is taken for a destination loses its roots,
/// which can only widen its bounds.
fn destinations(step: &Step) -> Vec<(usize, u32)> {
    let first = step.instruction.operands.first().filter(|it| !matches!(it.kind, OperandKind::Address { .. }));
    let registers = first.into_iter().flat_map(names).filter_map(|name| match step.symbol(name)? {
        Symbol::Register { id, bytes } => Some((id, bytes)),
        _ => None,
    });
    registers.collect()
}
