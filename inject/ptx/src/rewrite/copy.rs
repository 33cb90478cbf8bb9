//! Writes the instrumented copy of a function, by splicing probes into its text.

use super::access::{Access, Part, Space, accesses};
use super::body::{Body, Step, Symbol, variable_bytes};
use super::layout::{ACCESS_COUNTERS, launch};
use super::outline::{Outline, Traits};
use super::probe::{AccessPoint, Probe, Surroundings};
use super::products::Products;
use super::{Class, Point, SUFFIX, Site};
use crate::syntax::{Guard, OperandKind, Span};
use std::collections::BTreeMap;

/// The registers that a kernel hands on to the functions that it calls.
const CARRIED: [(&str, &str); 4] = [
    ("b64", "%__cuvet_slot"),
    ("b32", "%__cuvet_launch"),
    ("b32", "%__cuvet_shared_start"),
    ("b32", "%__cuvet_shared_end"),
];

#[derive(Clone, Default)]
pub struct Sites {
    pub list: Vec<Site>,
    pub counters: u32,
}

pub struct Copier<'m, 'c> {
    pub module: &'c Outline<'m>,
    pub probes: &'c mut [Box<dyn Probe<'m> + 'm>],
    pub sites: &'c mut Sites,
}

/// Changes to a range of the source. Those at one place apply in the order in which they were added.
#[derive(Default)]
pub struct Edits(Vec<(Span, String)>);

impl Edits {
    pub fn insert(&mut self, at: usize, text: String) {
        self.0.extend((!text.is_empty()).then_some((at..at, text)));
    }

    /// Comes before all that is inserted for the next instruction, even if no space lies between the two.
    pub fn append(&mut self, instruction: &crate::syntax::Instruction, text: &str) {
        let semicolon = instruction.span.end - 1..instruction.span.end;
        self.0.push((semicolon, format!(";\n{text}")));
    }

    fn apply(mut self, source: &str, within: Span) -> String {
        self.0.sort_by_key(|(span, _)| (span.start, span.end));
        let (mut text, mut done) = (String::new(), within.start);
        for (span, new) in self.0.iter().filter(|(span, _)| span.start >= within.start) {
            text.extend([&source[done..span.start.max(done)], new]);
            done = done.max(span.end);
        }
        text + &source[done..within.end]
    }
}

impl<'m> Copier<'m, '_> {
    /// The copy of a device function, and its declaration.
    pub fn function(&mut self, body: &Body<'m>, is_open: bool) -> (String, String) {
        let (function, source) = (body.function, self.module.source);
        let carried = Vec::from_iter(self.carried().map(|(kind, name)| format!(".reg .{kind} {name}")));
        let list = |variables: &[crate::syntax::Variable]| -> Vec<String> {
            variables.iter().map(|it| source[it.span.clone()].to_owned()).collect()
        };
        let returns = match list(&function.returns).join(", ") {
            none if none.is_empty() => none,
            some => format!("({some}) "),
        };
        // Ours come first, since only the last parameter may be an array of any length.
        let parameters = [carried, list(&function.parameters)].concat().join(", ");
        let directives = &source[function.parameters_span.end..body.block.span.start];
        let head = format!(".func {returns}{}{SUFFIX}({parameters}){directives}", function.name);
        let (edits, shared_registers) =
            self.points(body, &Surroundings { is_open, ..Surroundings::default() }, &mut Vec::new());
        let rest = edits.apply(source, body.block.span.start + 1..body.block.span.end);
        (format!("{head}\n{{\n{shared_registers}{rest}\n"), format!("{head};\n"))
    }

    pub fn kernel(&mut self, body: &Body<'m>, traits: &Traits<'m>, is_open: bool, classes: &mut Vec<Class>) -> String {
        let (function, source) = (body.function, self.module.source);
        let entry = self.site(body, body.steps.first(), 1, Point::Entry);
        let surroundings = Surroundings { is_open, shared_window: shared_window(traits) };
        let (mut edits, shared_registers) = self.points(body, &surroundings, classes);
        let mut start: String = self.carried().map(|(kind, name)| format!(".reg .{kind} {name};\n")).collect();
        // Moved up, so that their addresses can be taken at the start.
        let own_shared = body.variables.iter().filter(|(it, nested)| !nested && it.space == "shared");
        for (start_of_span, end) in own_shared.map(|(it, _)| (it.span.start, it.span.end)).collect::<BTreeMap<_, _>>() {
            start.extend([&source[start_of_span..end], "\n"]);
            edits.0.push((start_of_span..end, String::new()));
        }
        start += &format!("ld.param.u64 %__cuvet_slot, [__cuvet_bounds+{}];\n", launch::SLOT);
        start += &format!("ld.param.u32 %__cuvet_launch, [__cuvet_bounds+{}];\n", launch::NUMBER);
        start.extend([surroundings.shared_window, shared_registers, self.each(|probe| probe.entry(entry))]);
        let falls_off =
            body.steps.last().is_none_or(|it| it.instruction.guard.is_some() || it.instruction.opcode != "ret");
        if falls_off
            || body.block.statements.last().is_some_and(|it| matches!(it, crate::syntax::Statement::Label { .. }))
        {
            let site = self.site(body, body.steps.last(), 1, Point::Exit);
            edits.insert(body.block.span.end - 1, format!("\n{}", self.each(|probe| probe.exit(site))));
        }
        let bytes = launch::BOUNDS + classes.len() * launch::BOUNDS_BYTES;
        let parameters = function.parameters.iter().map(|it| format!("{}, ", &source[it.span.clone()]));
        format!(
            ".{} .entry {}{SUFFIX}({}.param .align 8 .b8 __cuvet_bounds[{bytes}]){}\n{{\n{start}{}\n",
            function.linkage.unwrap_or("visible"),
            function.name,
            parameters.collect::<String>(),
            &source[function.parameters_span.end..body.block.span.start],
            edits.apply(source, body.block.span.start + 1..body.block.span.end)
        )
    }

    fn points(&mut self, body: &Body<'m>, surroundings: &Surroundings, classes: &mut Vec<Class>) -> (Edits, String) {
        self.probes.iter_mut().for_each(|probe| probe.begin(body, surroundings));
        let mut edits = Edits::default();
        for block in body.steps.chunk_by(|_, next| !next.starts_block) {
            let mut opcodes = BTreeMap::<&str, u32>::new();
            block.iter().for_each(|step| *opcodes.entry(step.instruction.opcode).or_default() += 1);
            let opcodes = opcodes.into_iter().map(|(opcode, count)| (opcode.to_owned(), count)).collect();
            let site = self.site(body, block.first(), 1, Point::Block { opcodes });
            edits.insert(block[0].instruction.span.start, self.each(|probe| probe.block(site, block.len())));
            let mut products = Products::default();
            let call_start = start_of_call(block);
            for step in block {
                if self.instruction(body, step, step.instruction.span.start.min(call_start), &mut edits) {
                    products.probed();
                }
                edits.insert(step.instruction.span.start, products.repeat_for(self.module.source, step));
                self.exit(body, step, &mut edits);
                if self.accesses(body, step, site, &mut edits) {
                    products.probed();
                }
                self.call(step, &mut edits);
            }
            self.probes.iter_mut().for_each(|probe| probe.rewrite_block(self.module.source, block, &mut edits));
        }
        (edits, self.probes.iter_mut().map(|probe| probe.end(classes)).collect())
    }

    fn carried(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        CARRIED.into_iter().chain(self.probes.iter().filter_map(|probe| probe.carries()))
    }

    /// Gives whether it added a probe.
    fn instruction(&mut self, body: &Body<'m>, step: &Step<'m>, at: usize, edits: &mut Edits) -> bool {
        let site = self.sites.counters;
        let code = self.each(|probe| probe.instruction(site, step));
        let is_probed = !code.is_empty();
        if is_probed {
            self.site(body, Some(step), 1, Point::Instruction);
            edits.insert(at, code);
        }
        is_probed
    }

    fn exit(&mut self, body: &Body<'m>, step: &Step<'m>, edits: &mut Edits) {
        let instruction = step.instruction;
        if instruction.opcode == "exit" || instruction.opcode == "ret" && body.function.is_entry {
            let site = self.site(body, Some(step), 1, Point::Exit);
            let mut code = self.each(|probe| probe.exit(site));
            if let Some(Guard { predicate, negated }) = instruction.guard.filter(|_| !code.is_empty()) {
                let not = if negated { "" } else { "!" };
                code = format!("@{not}{predicate} bra $__cuvet_stay{site};\n{code}$__cuvet_stay{site}:\n");
            }
            edits.insert(instruction.span.start, code);
        }
    }

    /// Gives whether it added a probe.
    fn accesses(&mut self, body: &Body<'m>, step: &Step<'m>, block: u32, edits: &mut Edits) -> bool {
        let (instruction, mut code) = (step.instruction, String::new());
        for access in &accesses(self.module.source, step).unwrap_or_default() {
            let is_certain = instruction.guard.is_none() && access.part == Part::Whole;
            let Access { space, effect, bytes, .. } = *access;
            let point = Point::Access { space, effect, bytes, block: is_certain.then_some(block) };
            let site = self.site(body, Some(step), ACCESS_COUNTERS, point);
            let probes = self.each(|probe| probe.access(&AccessPoint { site, step, access, is_certain }));
            if !probes.is_empty() {
                code += &format!("{{\n{}{probes}}}\n", describe_access(step, access));
            }
        }
        let is_probed = !code.is_empty();
        edits.insert(instruction.span.start, code);
        is_probed
    }

    fn call(&self, step: &Step<'m>, edits: &mut Edits) {
        let Some(callee) = step.callee() else { return };
        let OperandKind::Name(name) = callee.kind else { return };
        if step.symbol(name).is_some() || !self.module.has_copy(name) {
            return;
        }
        let mut arguments = Vec::from_iter(self.carried().map(|(_, name)| name));
        let mut end = callee.span.end;
        if let Some(list) = step.instruction.operands.last().filter(|it| it.span.start > callee.span.start)
            && let OperandKind::List(own) = &list.kind
        {
            arguments.extend(own.iter().map(|it| &self.module.source[it.span.clone()]));
            end = list.span.end;
        }
        edits.0.push((callee.span.start..end, format!("{name}{SUFFIX}, ({})", arguments.join(", "))));
    }

    fn each(&mut self, mut point: impl FnMut(&mut dyn Probe<'m>) -> String) -> String {
        let codes = self.probes.iter_mut().map(|probe| point(probe.as_mut())).filter(|code| !code.is_empty());
        codes.map(|code| format!("{{\n{code}}}\n")).collect()
    }

    fn site(&mut self, body: &Body<'m>, step: Option<&Step<'m>>, counters: u32, point: Point) -> u32 {
        let number = self.sites.counters;
        let place = step.and_then(|step| step.place);
        let place = place.and_then(|(file, line)| Some((self.module.files.get(&file)?.clone(), line)));
        let function = self.sites.list.last().map(|it| &it.function).filter(|it| ***it == *body.function.name);
        let function = function.cloned().unwrap_or_else(|| body.function.name.into());
        self.sites.list.push(Site { number, function, place, point });
        self.sites.counters += counters;
        number
    }
}

/// Nothing may come between a call's arguments, the call and its results, which end its block.
fn start_of_call(block: &[Step]) -> usize {
    let mut instructions = block.iter().map(|step| step.instruction);
    let Some(call) = instructions.clone().find(|it| it.opcode == "call") else { return usize::MAX };
    let argument = instructions.find(|it| it.opcode == "st" && it.modifiers.iter().any(|it| it.starts_with("param")));
    argument.unwrap_or(call).span.start
}

/// Sets the registers that probes read at an access.
pub fn describe_access(step: &Step, access: &Access) -> String {
    let mut code =
        ".reg .b64 %__cuvet_address; .reg .b32 %__cuvet_bytes, %__cuvet_short; .reg .pred %__cuvet_active;\n"
            .to_owned();
    let (base, offset) = (access.base.unwrap_or("0"), access.offset);
    let is_short = matches!(step.symbol(base), Some(Symbol::Register { bytes: 4, .. }));
    code += &match (is_short, access.space) {
        (true, _) => format!(
            "add.s32 %__cuvet_short, {base}, {}; cvt.u64.u32 %__cuvet_address, %__cuvet_short;\n",
            offset as i32
        ),
        (false, Space::Shared) => format!(
            "mov.b64 %__cuvet_address, {base}; cvt.u32.u64 %__cuvet_short, %__cuvet_address;\n\
             add.s32 %__cuvet_short, %__cuvet_short, {}; cvt.u64.u32 %__cuvet_address, %__cuvet_short;\n",
            offset as i32
        ),
        _ => format!("mov.b64 %__cuvet_address, {base}; add.s64 %__cuvet_address, %__cuvet_address, {offset};\n"),
    };
    code += &match access.part {
        Part::Whole => format!("mov.b32 %__cuvet_bytes, {};\n", access.bytes),
        Part::Bytes(bytes) => {
            format!("mov.b32 %__cuvet_bytes, {bytes}; min.u32 %__cuvet_bytes, %__cuvet_bytes, {};\n", access.bytes)
        }
        Part::Unless(ignored) => format!("selp.b32 %__cuvet_bytes, 0, {}, {ignored};\n", access.bytes),
    };
    code + &match step.instruction.guard {
        None => "setp.ne.u32 %__cuvet_active, %__cuvet_bytes, 0;\n".to_owned(),
        Some(Guard { predicate, negated }) => {
            format!(
                "setp.ne.and.u32 %__cuvet_active, %__cuvet_bytes, 0, {}{predicate};\n",
                if negated { "!" } else { "" }
            )
        }
    }
}

/// Where shared memory starts differs among GPUs, so only the variables' own addresses are relied on.
fn shared_window(traits: &Traits) -> String {
    const OPEN: &str = "mov.u32 %__cuvet_shared_start, 0; mov.u32 %__cuvet_shared_end, 0xffffffff;\n";
    if traits.has_other_shared {
        return OPEN.to_owned();
    }
    let mut code = "{\n.reg .b32 %__cuvet_at, %__cuvet_dynamic; .reg .pred %__cuvet_unnamed;\n\
        mov.u32 %__cuvet_shared_start, 0xffffffff; mov.u32 %__cuvet_shared_end, 0;\n\
        mov.u32 %__cuvet_dynamic, %dynamic_smem_size;\n"
        .to_owned();
    for (name, variable) in &traits.shared {
        let bytes = dynamic_or_bytes(variable).map_or("%__cuvet_dynamic".to_owned(), |bytes| bytes.to_string());
        code += &format!(
            "mov.u32 %__cuvet_at, {name}; min.u32 %__cuvet_shared_start, %__cuvet_shared_start, %__cuvet_at;\n\
             add.u32 %__cuvet_at, %__cuvet_at, {bytes}; max.u32 %__cuvet_shared_end, %__cuvet_shared_end, %__cuvet_at;\n"
        );
    }
    if traits.shared.values().all(|variable| dynamic_or_bytes(variable).is_some()) {
        code += "setp.ne.u32 %__cuvet_unnamed, %__cuvet_dynamic, 0;\n\
            @%__cuvet_unnamed mov.u32 %__cuvet_shared_start, 0; @%__cuvet_unnamed mov.u32 %__cuvet_shared_end, 0xffffffff;\n";
    }
    code + "}\n"
}

/// `None` for shared memory whose size the launch gives.
pub fn dynamic_or_bytes(variable: &crate::syntax::Variable) -> Option<u64> {
    variable_bytes(variable)
        .filter(|&bytes| bytes > 0 && !(variable.space == "shared" && variable.linkage == Some("extern")))
}
