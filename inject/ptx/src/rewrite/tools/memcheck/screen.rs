//! The check on the fault-free path: one test for a whole run of instructions, before the first of them.
//!
//! It works out the run's later addresses itself, and the assembler merges that with the program's own arithmetic.
//! Accesses at constant offsets from one base are tested by the lowest and the highest.

use super::Checked;
use super::bounds::{Bounds, size};
use crate::rewrite::access::{Part, Space};
use crate::rewrite::body::{Step, Symbol, names};
use crate::syntax::{Operand, OperandKind};
use std::collections::{BTreeSet, HashMap};

/// All of a run's bases are alive at its test, and each takes two registers.
const MOST_GROUPS: usize = 8;
/// One doubtful access sends the whole run down the slow path.
const MOST_STEPS: usize = 256;

const ARITHMETIC: [&str; 21] = [
    "add", "sub", "mul", "mad", "shl", "shr", "shf", "and", "or", "xor", "not", "neg", "mov", "cvt", "cvta", "setp",
    "selp", "min", "max", "bfe", "bfi",
];
const FIXED_REGISTERS: [&str; 5] = ["%tid", "%ntid", "%ctaid", "%nctaid", "%laneid"];

/// A value as the test can name it, and the formula that gives it.
#[derive(Clone, PartialEq)]
struct Value {
    name: String,
    formula: Option<usize>,
}

struct Formula {
    text: String,
    needs: Vec<usize>,
}

/// What accesses have in common that are tested together.
#[derive(PartialEq)]
struct Kin<'m> {
    base: Value,
    is_short: bool,
    bounds: Bounds<'m>,
    space: Space,
    bytes: u32,
    /// The offset's remainder by `bytes`.
    phase: i64,
    /// The guard, with whether it is negated, and what a `cp.async` reads.
    guard: Option<(Value, bool)>,
    size: Option<Value>,
    unless: Option<Value>,
}

#[derive(Default)]
pub struct Screen<'m> {
    /// The registers that the run has set so far, by id. `None` if the test cannot know the value.
    set: HashMap<usize, Option<Value>>,
    formulas: Vec<Formula>,
    /// Each with its lowest and highest offset.
    groups: Vec<(Kin<'m>, i64, i64)>,
}

impl<'m> Screen<'m> {
    /// The test for a run from the first of `steps`, and how many steps that run has. It ends with an access.
    pub fn of<'c>(
        source: &str,
        steps: &[Step<'m>],
        accesses: impl Fn(&Step<'m>) -> &'c [Checked<'m>],
    ) -> (String, usize)
    where
        'm: 'c,
    {
        let (mut this, mut length) = (Self::default(), 0);
        for (index, step) in steps.iter().enumerate().take(MOST_STEPS) {
            if index > 0 && !may_follow(source, &steps[index - 1], step) {
                break;
            }
            let Some(kins) = accesses(step).iter().map(|it| this.kin(step, it)).collect::<Option<Vec<_>>>() else {
                break;
            };
            let new = kins.iter().filter(|kin| this.groups.iter().all(|group| group.0 != **kin)).count();
            if this.groups.len() + new > MOST_GROUPS {
                break;
            }
            for (kin, Checked { access, .. }) in kins.into_iter().zip(accesses(step)) {
                match this.groups.iter_mut().find(|group| group.0 == kin) {
                    Some((_, low, high)) => (*low, *high) = (access.offset.min(*low), access.offset.max(*high)),
                    None => this.groups.push((kin, access.offset, access.offset)),
                }
                length = index + 1;
            }
            this.follow(source, step);
        }
        (this.text(), length)
    }

    fn value(&self, step: &Step, name: &str) -> Option<Value> {
        match step.symbol(name) {
            Some(Symbol::Register { id, .. }) if self.set.contains_key(&id) => self.set[&id].clone(),
            _ => Some(Value { name: name.to_owned(), formula: None }),
        }
    }

    fn kin(&self, step: &Step, &Checked { access, bounds, .. }: &Checked<'m>) -> Option<Kin<'m>> {
        let base = access.base.unwrap_or("0");
        let optional = |name: Option<&str>| name.map_or(Some(None), |name| self.value(step, name).map(Some));
        let guard = step.instruction.guard;
        Some(Kin {
            base: self.value(step, base)?,
            is_short: matches!(step.symbol(base), Some(Symbol::Register { bytes: 4, .. })),
            bounds,
            space: access.space,
            bytes: access.bytes,
            phase: access.offset.rem_euclid(access.bytes.into()),
            guard: optional(guard.map(|it| it.predicate))?.zip(guard.map(|it| it.negated)),
            size: optional(if let Part::Bytes(name) = access.part { Some(name) } else { None })?,
            unless: optional(if let Part::Unless(name) = access.part { Some(name) } else { None })?,
        })
    }

    fn follow(&mut self, source: &str, step: &Step) {
        let value = self.formula(source, step);
        let first = step.instruction.operands.first().filter(|it| !matches!(it.kind, OperandKind::Address { .. }));
        for name in first.into_iter().flat_map(names) {
            if let Some(Symbol::Register { id, .. }) = step.symbol(name) {
                self.set.insert(id, value.clone());
            }
        }
    }

    /// Repeats integer arithmetic into a register of the test's own.
    fn formula(&mut self, source: &str, step: &Step) -> Option<Value> {
        let instruction = step.instruction;
        let is_excluded = |it: &&str| *it == "cc" || ["f", "bf", "tf"].iter().any(|float| it.starts_with(float));
        if instruction.guard.is_some()
            || !ARITHMETIC.contains(&instruction.opcode)
            || instruction.modifiers.iter().any(is_excluded)
        {
            return None;
        }
        let [Operand { kind: OperandKind::Name(result), .. }, sources @ ..] = &instruction.operands[..] else {
            return None;
        };
        let kind = match step.symbol(result)? {
            Symbol::Register { bytes: bytes @ (2 | 4 | 8), .. } => format!("b{}", 8 * bytes),
            Symbol::Register { bytes: 0, .. } => "pred".to_owned(),
            _ => return None,
        };
        let (name, mut needs) = (format!("%__cuvet_early{}", self.formulas.len()), Vec::new());
        let mut text =
            format!(".reg .{kind} {name}; {}.{} {name}", instruction.opcode, instruction.modifiers.join("."));
        for operand in sources {
            let value = match operand.kind {
                OperandKind::Integer(_) => Value { name: source[operand.span.clone()].to_owned(), formula: None },
                OperandKind::Name(name) if step.symbol(name).is_some() => self.value(step, name)?,
                OperandKind::Name(name) if FIXED_REGISTERS.contains(&name.split('.').next()?) => {
                    self.value(step, name)?
                }
                _ => return None,
            };
            needs.extend(value.formula);
            text.extend([", ", &value.name]);
        }
        self.formulas.push(Formula { text: text + ";\n", needs });
        Some(Value { name, formula: Some(self.formulas.len() - 1) })
    }

    /// Sets `%__cuvet_doubt` unless all the accesses are aligned and in their ranges.
    fn text(&self) -> String {
        let values = self.groups.iter().flat_map(|(kin, ..)| {
            [Some(&kin.base), kin.guard.as_ref().map(|it| &it.0), kin.size.as_ref(), kin.unless.as_ref()]
        });
        let mut needed: BTreeSet<_> = values.flatten().filter_map(|it| it.formula).collect();
        for (index, formula) in self.formulas.iter().enumerate().rev() {
            if needed.contains(&index) {
                needed.extend(&formula.needs);
            }
        }
        let mut text: String = needed.into_iter().map(|index| &*self.formulas[index].text).collect();
        text += ".reg .pred %__cuvet_doubt; .reg .b32 %__cuvet_odd;\n\
            setp.ne.u32 %__cuvet_doubt, 0, 0; mov.u32 %__cuvet_odd, 0;\n";
        text.extend(self.groups.iter().map(|(kin, lowest, highest)| kin.test(*lowest, *highest)));
        text + "setp.ne.or.u32 %__cuvet_doubt, %__cuvet_odd, 0, %__cuvet_doubt;\n"
    }
}

/// The slow path has its own copy of the run. That cannot hold a declaration, nor what a warp must execute together.
fn may_follow(source: &str, last: &Step, next: &Step) -> bool {
    const CONTROL: [&str; 11] =
        ["bar", "barrier", "shfl", "vote", "activemask", "call", "bra", "brx", "ret", "exit", "trap"];
    let instruction = next.instruction;
    !source[last.instruction.span.end..instruction.span.start].contains([';', '{', '}'])
        && !CONTROL.contains(&instruction.opcode)
        && !instruction.modifiers.iter().any(|it| matches!(*it, "sync" | "aligned"))
}

impl Kin<'_> {
    /// Sets `%__cuvet_doubt`, or a bit of `%__cuvet_odd`, if a thread makes one of these accesses and that may be bad.
    fn test(&self, lowest: i64, highest: i64) -> String {
        let (Ok(lowest), Ok(highest)) = (i32::try_from(lowest), i32::try_from(highest)) else {
            return "setp.eq.u32 %__cuvet_doubt, 0, 0;\n".to_owned();
        };
        let load = if self.is_short { "cvt.u64.u32" } else { "mov.b64" };
        let (conditions, comparison) = (self.conditions(), self.comparison(lowest, highest));
        let test = match conditions.is_empty() {
            true => comparison.replace("%__cuvet_out", "%__cuvet_doubt"),
            false => format!(
                ".reg .pred %__cuvet_out, %__cuvet_not; .reg .b32 %__cuvet_odd;\n\
                 setp.ne.u32 %__cuvet_out, 0, 0; mov.u32 %__cuvet_odd, 0;\n{comparison}\
                 setp.ne.or.u32 %__cuvet_out, %__cuvet_odd, 0, %__cuvet_out;\n\
                 {conditions}or.pred %__cuvet_doubt, %__cuvet_doubt, %__cuvet_out;\n"
            ),
        };
        format!(
            "{{\n.reg .b64 %__cuvet_wide; .reg .b32 %__cuvet_short;\n\
             {load} %__cuvet_wide, {}; cvt.u32.u64 %__cuvet_short, %__cuvet_wide;\n{test}}}\n",
            self.base.name
        )
    }

    fn comparison(&self, lowest: i32, highest: i32) -> String {
        let Self { bounds, space, bytes, phase, .. } = *self;
        if let (Space::Shared, Bounds::Variable(array, _)) = (space, bounds)
            && array.alignment >= Some(bytes.into())
            && let Ok(span) = i32::try_from(highest.abs_diff(lowest))
        {
            // Rotating turns the offset into an index, or into a huge number if it is misaligned.
            return format!(
                ".reg .b32 %__cuvet_low, %__cuvet_room; mov.u32 %__cuvet_low, {}; sub.s32 %__cuvet_low, %__cuvet_low, {lowest};\n\
                 sub.u32 %__cuvet_short, %__cuvet_short, %__cuvet_low;\n\
                 shf.r.wrap.b32 %__cuvet_short, %__cuvet_short, %__cuvet_short, {shift};\n\
                 mov.u32 %__cuvet_room, {}; max.u32 %__cuvet_room, %__cuvet_room, {span};\n\
                 sub.u32 %__cuvet_room, %__cuvet_room, {span}; shr.u32 %__cuvet_room, %__cuvet_room, {shift};\n\
                 setp.ge.or.u32 %__cuvet_out, %__cuvet_short, %__cuvet_room, %__cuvet_out;\n",
                array.name,
                size(array),
                shift = bytes.ilog2(),
            );
        }
        // Signed, so that moving a bound by an offset cannot wrap around.
        let (bits, base) = if space == Space::Shared { (32, "%__cuvet_short") } else { (64, "%__cuvet_wide") };
        format!(
            ".reg .b{bits} %__cuvet_low, %__cuvet_high;\n{}\
             sub.s{bits} %__cuvet_low, %__cuvet_low, {lowest}; sub.s{bits} %__cuvet_high, %__cuvet_high, {highest};\n\
             setp.lt.or.s{bits} %__cuvet_out, {base}, %__cuvet_low, %__cuvet_out;\n\
             setp.ge.or.s{bits} %__cuvet_out, {base}, %__cuvet_high, %__cuvet_out;\n\
             add.u32 %__cuvet_short, %__cuvet_short, {phase}; and.b32 %__cuvet_short, %__cuvet_short, {};\n\
             or.b32 %__cuvet_odd, %__cuvet_odd, %__cuvet_short;\n",
            bounds.fast(space, bytes),
            bytes - 1,
        )
    }

    /// Clears `%__cuvet_out` in a thread that does not make the accesses, or makes them in its own local memory.
    fn conditions(&self) -> String {
        let only_if = |name: &str| format!("and.pred %__cuvet_out, %__cuvet_out, {name};\n");
        let unless = |name: &str| format!("not.pred %__cuvet_not, {name}; {}", only_if("%__cuvet_not"));
        let mut text = String::new();
        if self.space == Space::Generic && matches!(self.bounds, Bounds::Remembered(_)) {
            text += &format!("isspacep.local %__cuvet_not, %__cuvet_wide; {}", unless("%__cuvet_not"));
        }
        text.extend(self.guard.iter().map(|(it, negated)| if *negated { unless(&it.name) } else { only_if(&it.name) }));
        text.extend(self.unless.iter().map(|it| unless(&it.name)));
        text.extend(
            self.size.iter().map(|it| format!("setp.ne.and.u32 %__cuvet_out, {}, 0, %__cuvet_out;\n", it.name)),
        );
        text
    }
}
