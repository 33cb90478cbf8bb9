//! Runs a kernel's thread on symbols, to find accesses that a launch is certain to make.
//!
//! All paths are followed at once, in the order of the text. A loop's body runs once, and what it sets is unknown after.

use super::access::{Access, Part, Space, accesses};
use super::body::{Body, Step, Symbol, names};
use super::stores::Stores;
use crate::syntax::{Instruction, Operand, OperandKind};
use crate::type_size;
use cuvet_traces::{Operation, Operator, Term, ThreadAccess};
use std::collections::{BTreeMap, BTreeSet, HashMap};

/// The thread is followed no further than this many terms, or this many steps of work.
const MOST_TERMS: usize = 1 << 16;
const MOST_WORK: usize = 1 << 22;
/// Paths beyond these are dropped, which only loses accesses.
const MOST_PATHS: usize = 8;
/// How many steps it may take to pass an assertion's message.
const LONGEST_ABORT: usize = 32;

/// A place in the list of terms.
type Id = u32;
const UNKNOWN: Id = 0;
const ZERO: Id = 1;
const ONE: Id = 2;

/// The value that each predicate has along one way through the kernel.
type Path = BTreeMap<Id, bool>;

#[derive(Clone)]
struct State {
    /// The thread gets here if it takes one of these.
    paths: Vec<Path>,
    registers: Vec<Option<Id>>,
}

pub struct SymbolicThread<'a, 'm> {
    body: &'a Body<'m>,
    /// Of each parameter.
    offsets: &'a [usize],
    pub terms: Vec<Term>,
    ids: HashMap<Term, Id>,
    /// By the step at which each goes on.
    waiting: BTreeMap<usize, State>,
    has_run: Vec<bool>,
    work: usize,
}

impl<'a, 'm> SymbolicThread<'a, 'm> {
    pub fn new(body: &'a Body<'m>, offsets: &'a [usize]) -> Self {
        let terms = vec![Term::Unknown, Term::Constant(0), Term::Constant(1)];
        let ids = terms.iter().copied().zip(0..).collect();
        let start = State { paths: vec![Path::new()], registers: vec![None; body.registers] };
        Self {
            body,
            offsets,
            terms,
            ids,
            waiting: BTreeMap::from([(0, start)]),
            has_run: vec![false; body.steps.len()],
            work: 0,
        }
    }

    /// Gives the accesses of global memory that `is_wanted` accepts.
    pub fn run(
        &mut self,
        source: &'m str,
        stores: &Stores<'_, 'm>,
        mut is_wanted: impl FnMut(&Step<'m>, &Access<'m>) -> bool,
    ) -> Vec<ThreadAccess> {
        let mut found = Vec::new();
        while let Some((index, mut state)) = self.waiting.pop_first()
            && let Some(step) = self.body.steps.get(index)
            && self.terms.len() <= MOST_TERMS
            && self.work <= MOST_WORK
        {
            (self.has_run[index], self.work) = (true, self.work + 1);
            let guard = step.instruction.guard.map_or(ONE, |guard| {
                let predicate = self.named(&state, step, guard.predicate);
                if guard.negated { self.not(predicate) } else { predicate }
            });
            for access in accesses(source, step).into_iter().flatten().filter(|it| it.space != Space::Shared) {
                let base = access.base.map_or(UNKNOWN, |name| self.named(&state, step, name));
                let guard = self.copies_any(&state, step, access.part, guard);
                if guard != ZERO && !self.is_unknown(base) && is_wanted(step, &access) {
                    let (offset, reached) =
                        (self.add(Term::Constant(access.offset as u64)), self.reached(&state.paths));
                    found.push(ThreadAccess {
                        condition: self.logic(Operator::And, reached, guard),
                        address: self.apply(Operator::Add, (64, false), base, offset),
                        bytes: access.bytes,
                        effect: access.effect,
                        reads_earlier_value: stores.reads_earlier_value(index, step, &access),
                    });
                }
            }
            match step.instruction.opcode {
                "bra" | "brx" | "ret" | "exit" => self.branch(&mut state, index, guard),
                _ => self.execute(&mut state, step, guard),
            }
            self.go_on(index + 1, state);
        }
        found
    }

    /// A `cp.async` that is masked off runs all the same, and reads nothing.
    fn copies_any(&mut self, state: &State, step: &Step<'m>, part: Part, guard: Id) -> Id {
        let is_empty = match part {
            Part::Whole => ZERO,
            Part::Unless(predicate) => self.named(state, step, predicate),
            Part::Bytes(_) => {
                let size = step.instruction.operands.get(3).map_or(UNKNOWN, |it| self.operand(state, step, it));
                self.apply(Operator::Equal, (32, false), size, ZERO)
            }
        };
        let has_bytes = self.not(is_empty);
        self.logic(Operator::And, guard, has_bytes)
    }

    fn branch(&mut self, state: &mut State, index: usize, guard: Id) {
        // An assertion is taken to hold, or no access after the check of an index would be certain.
        let guard = match [self.body.target(index), Some(index + 1)].map(|it| it.is_some_and(|it| self.aborts(it))) {
            [true, false] if guard != ONE => ZERO,
            [false, true] => ONE,
            _ => guard,
        };
        let mut taken = State { paths: self.given(&state.paths, guard, true), registers: state.registers.clone() };
        state.paths = self.given(&state.paths, guard, false);
        self.work += state.registers.len();
        let mut target = self.body.target(index).filter(|_| !taken.paths.is_empty());
        // A loop may be entered at its end.
        if let Some(start) = target.filter(|&it| it <= index && self.has_run[it])
            && self.may_reach(start, index)
        {
            self.work += index - start;
            let written = self.body.steps[start..=index].iter().flat_map(destinations);
            written.flatten().for_each(|register| taken.registers[register] = Some(self.unknown()));
            target = self.only_exit(start, index);
        }
        if let Some(target) = target {
            self.go_on(target, taken);
        }
    }

    /// Whether the code from this step on leads straight to a failed assertion or a trap.
    fn aborts(&self, first: usize) -> bool {
        let is_abort = |step: &Step| {
            step.instruction.opcode == "trap"
                || step.callee().into_iter().flat_map(names).any(|it| it == "__assertfail")
        };
        let leaves = |step: &&Step| is_abort(step) || matches!(step.instruction.opcode, "bra" | "brx" | "ret" | "exit");
        let last = self.body.steps.iter().skip(first).take(LONGEST_ABORT).find(leaves);
        last.is_some_and(|it| is_abort(it) && it.instruction.guard.is_none())
    }

    /// A branch back need not close a loop, since compilers let like branches share their code.
    fn may_reach(&mut self, first: usize, last: usize) -> bool {
        let (mut ahead, mut seen) = (vec![first], BTreeSet::new());
        while let Some(at) = ahead.pop() {
            let Some(step) = self.body.steps.get(at).filter(|_| seen.insert(at)) else { continue };
            let Instruction { opcode, guard, .. } = step.instruction;
            self.work += 1;
            if at == last || *opcode == "brx" {
                return true;
            }
            ahead.extend(self.body.target(at));
            ahead.extend((guard.is_some() || !matches!(*opcode, "bra" | "ret" | "exit")).then_some(at + 1));
        }
        false
    }

    fn go_on(&mut self, index: usize, state: State) {
        if !state.paths.is_empty() {
            let other = self.waiting.remove(&index);
            let merged = self.merge(state, other);
            self.waiting.insert(index, merged);
        }
    }

    /// The step at which every thread goes on that leaves these.
    fn only_exit(&self, first: usize, last: usize) -> Option<usize> {
        let steps = &self.body.steps;
        let leaves = |&at: &usize| matches!(steps[at].instruction.opcode, "bra" | "brx" | "ret" | "exit");
        let targets = (first..=last).filter(leaves).map(|at| self.body.target(at));
        let mut exits = BTreeSet::from_iter(targets.filter(|it| it.is_none_or(|it| !(first..=last).contains(&it))));
        exits.extend(steps[last].instruction.guard.map(|_| Some(last + 1)));
        exits.pop_first().flatten().filter(|&exit| exit > last && exits.is_empty())
    }

    /// What is left of `paths` where the predicate has this value.
    fn given(&self, paths: &[Path], predicate: Id, value: bool) -> Vec<Path> {
        let (predicate, value) = match self.terms[predicate as usize] {
            Term::Constant(constant) => return if (constant & 1 == 1) == value { paths.into() } else { Vec::new() },
            Term::Operation(Operation { operator: Operator::Xor, .. }, inner, ONE) => (inner, !value),
            _ => (predicate, value),
        };
        let with_it = |mut path: Path| path.insert(predicate, value).is_none_or(|old| old == value).then_some(path);
        paths.iter().cloned().filter_map(with_it).collect()
    }

    fn merge(&mut self, mut state: State, other: Option<State>) -> State {
        let Some(other) = other else { return state };
        self.work += state.registers.len();
        let is_other = self.reached(&other.paths);
        for (own, theirs) in state.registers.iter_mut().zip(other.registers) {
            *own = own.zip(theirs).map(|(own, theirs)| self.choose(is_other, theirs, own)).or(*own).or(theirs);
        }
        for mut path in other.paths {
            // Two paths that differ in one predicate are one, even if nothing is known of that predicate.
            while let Some((at, predicate)) =
                state.paths.iter().enumerate().find_map(|(at, it)| Some((at, only_difference(it, &path)?)))
            {
                state.paths.swap_remove(at);
                path.remove(&predicate);
            }
            state.paths.push(path);
        }
        state.paths.sort_by_key(Path::len);
        state.paths.truncate(MOST_PATHS);
        state
    }

    fn reached(&mut self, paths: &[Path]) -> Id {
        self.work += paths.iter().map(Path::len).sum::<usize>();
        paths.iter().fold(ZERO, |any, path| {
            let all = path.iter().fold(ONE, |all, (&predicate, &value)| {
                let holds = if value { predicate } else { self.not(predicate) };
                self.logic(Operator::And, all, holds)
            });
            self.logic(Operator::Or, any, all)
        })
    }

    fn execute(&mut self, state: &mut State, step: &Step<'m>, guard: Id) {
        let destinations = destinations(step);
        for (position, &register) in destinations.iter().enumerate() {
            let Some(register) = register else { continue };
            let value = match step.instruction.opcode {
                "ld" => self.parameter(step, position),
                _ => self.result(state, step).filter(|_| destinations.len() == 1),
            };
            let value = value.unwrap_or_else(|| self.unknown());
            let old = state.registers[register];
            state.registers[register] = Some(old.map_or(value, |old| self.choose(guard, value, old)));
        }
    }

    fn parameter(&mut self, step: &Step<'m>, position: usize) -> Option<Id> {
        let OperandKind::Address { base, offset } = step.instruction.operands.get(1)?.kind else { return None };
        let Symbol::Parameter(index) = step.symbol(base?)? else { return None };
        let kind @ (bits, _) = integer_type(step.instruction.modifiers.last()?)?;
        let within = usize::try_from(offset).ok()?.checked_add(position * usize::from(bits / 8))?;
        let offset = self.offsets.get(index)?.checked_add(within)?.try_into().ok()?;
        let value = self.add(Term::Parameter { offset, bytes: bits / 8 });
        Some(self.extend(kind, value))
    }

    fn result(&mut self, state: &State, step: &Step<'m>) -> Option<Id> {
        use Operator::*;
        let modifiers = step.instruction.modifiers.as_slice();
        let has = |modifier| modifiers.contains(&modifier);
        let kind @ (bits, _) = integer_type(modifiers.last()?).filter(|_| !has("sat") && !has("relu"))?;
        let sources = Vec::from_iter(step.instruction.operands.iter().skip(1).map(|it| self.operand(state, step, it)));
        let product = if has("hi") { MultiplyHigh } else { Multiply };
        Some(match (step.instruction.opcode, sources.as_slice()) {
            ("mov", &[value]) => value,
            ("cvta", &[value]) if has("global") => value,
            ("cvt", &[value]) => {
                let value = self.extend(kind, value);
                self.extend(integer_type(modifiers.first()?)?, value)
            }
            ("not", &[value]) if bits == 1 => self.not(value),
            ("not", &[value]) => {
                let all = self.add(Term::Constant(u64::MAX));
                self.apply(Xor, kind, value, all)
            }
            ("neg", &[value]) => self.apply(Subtract, kind, ZERO, value),
            ("selp", &[yes, no, predicate]) => self.choose(predicate, yes, no),
            ("mad", &[left, right, term]) => {
                let product = self.apply(product, kind, left, right);
                self.apply(Add, (if has("wide") { bits.checked_mul(2)? } else { bits }, false), product, term)
            }
            ("setp", &[left, right]) => {
                let (operator, left, right, is_negated) = match *modifiers.first()? {
                    "eq" => (Equal, left, right, false),
                    "ne" => (Equal, left, right, true),
                    "lt" | "lo" => (Less, left, right, false),
                    "ge" | "hs" => (Less, left, right, true),
                    "gt" | "hi" => (Less, right, left, false),
                    "le" | "ls" => (Less, right, left, true),
                    _ => return None,
                };
                let holds = self.apply(operator, kind, left, right);
                if is_negated { self.not(holds) } else { holds }
            }
            (opcode, &[left, right]) => {
                let operator = match opcode {
                    "add" => Add,
                    "sub" => Subtract,
                    "mul" => product,
                    "div" => Divide,
                    "rem" => Remainder,
                    "shl" => ShiftLeft,
                    "shr" => ShiftRight,
                    "and" => And,
                    "or" => Or,
                    "xor" => Xor,
                    "min" => Minimum,
                    "max" => Maximum,
                    _ => return None,
                };
                self.apply(operator, kind, left, right)
            }
            ("bfe", &[value, position, length]) => {
                let (Term::Constant(position), Term::Constant(length @ 1..)) =
                    (self.terms[position as usize], self.terms[length as usize])
                else {
                    return None;
                };
                let above = u64::from(bits).checked_sub(position)?.checked_sub(length)?;
                let [up, down] = [above, above + position].map(|it| self.add(Term::Constant(it)));
                let at_top = self.apply(ShiftLeft, kind, value, up);
                self.apply(ShiftRight, kind, at_top, down)
            }
            _ => return None,
        })
    }

    fn operand(&mut self, state: &State, step: &Step<'m>, operand: &Operand<'m>) -> Id {
        match operand.kind {
            OperandKind::Name(name) => self.named(state, step, name),
            OperandKind::Integer(value) => self.add(Term::Constant(value as u64)),
            _ => self.unknown(),
        }
    }

    fn named(&mut self, state: &State, step: &Step<'m>, name: &str) -> Id {
        let (register, axis) = name.split_once('.').unwrap_or((name, ""));
        match (step.symbol(name), register, ["x", "y", "z"].iter().position(|it| *it == axis)) {
            (Some(Symbol::Register { id, .. }), ..) => state.registers[id].unwrap_or_else(|| self.unknown()),
            (None, "%tid", Some(axis)) => self.add(Term::Index(axis as u8)),
            (None, "%ctaid", Some(axis)) => self.add(Term::Index(3 + axis as u8)),
            (None, "%laneid", _) => self.add(Term::Lane),
            (None, "%ntid", Some(axis)) => self.add(Term::Size(axis as u8)),
            (None, "%nctaid", Some(axis)) => self.add(Term::Size(3 + axis as u8)),
            _ => self.unknown(),
        }
    }

    fn apply(&mut self, operator: Operator, (bits, is_signed): (u8, bool), left: Id, right: Id) -> Id {
        let operation = Operation { operator, bits, is_signed };
        let constant = |id: Id| if let Term::Constant(value) = self.terms[id as usize] { Some(value) } else { None };
        if let Some(value) = operation.apply(constant(left), constant(right)) {
            return self.add(Term::Constant(value));
        }
        let neutral = match (operator, bits) {
            (Operator::Add | Operator::Or, 64 | 1) => Some(ZERO),
            (Operator::And, 1) => Some(ONE),
            _ => None,
        };
        let may_be_zero = |id: Id| !matches!(self.terms[id as usize], Term::Unknown | Term::Constant(_));
        // A pointer plus an unknown index still says which memory it is, and 0 times an unknown stride is 0.
        let may_tell = bits == 1
            || (operator, bits) == (Operator::Add, 64)
            || may_be_zero(left) && operation.apply(Some(0), None).is_some()
            || may_be_zero(right) && operation.apply(None, Some(0)).is_some();
        match [left, right].map(|it| self.is_unknown(it)) {
            _ if neutral == Some(left) => right,
            _ if neutral == Some(right) => left,
            [true, false] | [false, true] if !may_tell => self.unknown(),
            [true, true] => self.unknown(),
            _ => self.add(Term::Operation(operation, left, right)),
        }
    }

    fn extend(&mut self, kind: (u8, bool), value: Id) -> Id {
        self.apply(Operator::Or, kind, value, ZERO)
    }

    fn logic(&mut self, operator: Operator, left: Id, right: Id) -> Id {
        self.apply(operator, (1, false), left, right)
    }

    fn not(&mut self, predicate: Id) -> Id {
        match self.terms[predicate as usize] {
            Term::Operation(Operation { operator: Operator::Xor, bits: 1, .. }, inner, ONE) => inner,
            _ => self.logic(Operator::Xor, predicate, ONE),
        }
    }

    fn choose(&mut self, predicate: Id, yes: Id, no: Id) -> Id {
        match self.terms[predicate as usize] {
            _ if yes == no => yes,
            Term::Constant(value) => [no, yes][value as usize & 1],
            _ if self.is_unknown(predicate) || self.is_unknown(yes) && self.is_unknown(no) => self.unknown(),
            _ => self.add(Term::Choice(predicate, yes, no)),
        }
    }

    fn is_unknown(&self, id: Id) -> bool {
        self.terms[id as usize] == Term::Unknown
    }

    /// Each is a value of its own.
    fn unknown(&mut self) -> Id {
        self.terms.push(Term::Unknown);
        self.terms.len() as Id - 1
    }

    fn add(&mut self, term: Term) -> Id {
        *self.ids.entry(term).or_insert_with(|| {
            self.terms.push(term);
            self.terms.len() as Id - 1
        })
    }
}

fn only_difference(a: &Path, b: &Path) -> Option<Id> {
    let mut different = a.iter().zip(b).filter(|(a, b)| a != b);
    let ((&own, _), (&other, _)) = different.next()?;
    (a.len() == b.len() && own == other && different.next().is_none()).then_some(own)
}

/// Its bits, and whether it is signed.
fn integer_type(name: &str) -> Option<(u8, bool)> {
    match name.as_bytes() {
        b"pred" => Some((1, false)),
        [kind @ (b'b' | b'u' | b's'), b'0'..=b'9', ..] => {
            type_size(name).filter(|&bytes| bytes <= 8).map(|bytes| (8 * bytes as u8, *kind == b's'))
        }
        _ => None,
    }
}

/// The register, if it is one, of each name in the first operand.
pub fn destinations(step: &Step) -> Vec<Option<usize>> {
    let first = step.instruction.operands.first().filter(|it| !matches!(it.kind, OperandKind::Address { .. }));
    let register = |name| if let Symbol::Register { id, .. } = step.symbol(name)? { Some(id) } else { None };
    first.into_iter().flat_map(names).map(register).collect()
}
