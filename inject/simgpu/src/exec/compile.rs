//! Turns modules into one program: resolves their names, lays out their variables and has each function decoded.

use super::code::{Callee, Entry, Function, Operation, Seed, Space};
use super::scope::{Builder, Symbol};
use super::variables::{Layout, layout};
use super::{CompileError, Counts, GlobalInfo, KernelInfo, Program, quote};
use cuvet_ptx::syntax::{self, Directive, Item, Operand, OperandKind, Span, Variable};
use std::collections::{BTreeSet, HashMap};

/// What is declared at the top level of the linked inputs.
#[derive(Default)]
pub(super) struct Module<'a> {
    /// The inputs, one after another.
    pub source: &'a str,
    /// For each input, where it begins and its private names.
    inputs: Vec<(usize, HashMap<&'a str, Symbol>)>,
    /// With whether the definition is weak.
    visible: HashMap<&'a str, (Symbol, bool)>,
    /// The functions that have a body.
    pub definitions: Vec<&'a syntax::Function<'a>>,
    /// Those that an indirect call may reach.
    pub address_taken: BTreeSet<usize>,
    pub globals: Vec<GlobalInfo>,
    pub counts: Option<Counts>,
    shared: Vec<Layout>,
    dynamic_shared_alignment: u64,
}

pub(super) fn program(inputs: &[&str], counts: Option<Counts>) -> Result<Program, CompileError> {
    let source = inputs.join("\n");
    let parsed =
        cuvet_ptx::parse(&source).map_err(|error| CompileError { line: error.line, message: error.message })?;
    let mut module = Module { source: &source, counts, dynamic_shared_alignment: 16, ..Module::default() };
    module.declare_all(&parsed.items, inputs.len())?;

    let (mut functions, mut refusals, mut layouts) = (Vec::new(), Vec::new(), Vec::new());
    for definition in module.definitions.clone() {
        let signature =
            definition.is_entry.then(|| cuvet_ptx::entry_signatures(&source[definition.span.clone()]).pop());
        let layout = signature.flatten().map(|signature| signature.parameters);
        let built = Builder::build(&mut module, definition, layout.as_deref());
        refusals.push(built.as_ref().err().cloned());
        functions.push(built.unwrap_or_default());
        layouts.push(layout.unwrap_or_default());
    }
    let (mut kernels, mut entries) = (Vec::new(), Vec::new());
    for (index, definition) in module.definitions.iter().enumerate().filter(|(_, definition)| definition.is_entry) {
        let reached = module.reached_from(index, &functions);
        let (entry, shared_bytes) = module.entry(index, reached.iter().map(|index| &functions[*index]));
        let too_large = |_| module.error(&definition.span, "too much shared memory");
        kernels.push(KernelInfo {
            name: definition.name.to_owned(),
            parameters: std::mem::take(&mut layouts[index]),
            shared_bytes: shared_bytes.try_into().map_err(too_large)?,
            max_threads: max_threads(definition),
            refusal: reached.iter().find_map(|index| refusals[*index].clone()),
        });
        entries.push(entry);
    }
    let Module { globals, counts, .. } = module;
    match refusals.into_iter().flatten().next() {
        Some(refusal) if kernels.iter().all(|kernel| kernel.refusal.is_some()) => Err(refusal),
        _ => Ok(Program { source, functions, kernels, entries, globals, counts }),
    }
}

fn max_threads(kernel: &syntax::Function) -> Option<u32> {
    let limit = kernel.directives.iter().find(|directive| matches!(directive.name, "maxntid" | "reqntid"))?;
    limit.arguments.iter().try_fold(1u32, |product, extent| match extent.kind {
        OperandKind::Integer(extent) => product.checked_mul(extent.try_into().ok()?),
        _ => None,
    })
}

impl<'a> Module<'a> {
    pub fn error(&self, span: &Span, reason: &str) -> CompileError {
        let message = format!("{}: {reason}", quote(self.source, span));
        CompileError { line: cuvet_ptx::line_of(self.source, span.start), message }
    }

    /// The top-level name as the code at `place` sees it.
    pub fn find(&self, name: &str, place: &Span) -> Option<Symbol> {
        let (_, private) = self.inputs.iter().rfind(|(start, _)| *start <= place.start)?;
        private.get(name).copied().or_else(|| Some(self.visible.get(name)?.0))
    }

    fn declare_all(&mut self, items: &'a [Item<'a>], input_count: usize) -> Result<(), CompileError> {
        let mut variables = Vec::new();
        for item in items {
            match item {
                Item::Directive(Directive { name: "version", span, .. }) => {
                    self.inputs.push((span.start, HashMap::new()))
                }
                _ if self.inputs.is_empty() => break,
                Item::Directive(directive) => self.check_directive(directive)?,
                Item::Function(function) if function.body.is_none() => {}
                Item::Function(function) => {
                    let symbol = Symbol::Function(self.definitions.len());
                    self.definitions.push(function);
                    self.define(function.name, function.linkage, symbol, &function.span)?;
                }
                Item::Variable(variable) if variable.linkage == Some("extern") && variable.space != "shared" => {}
                Item::Variable(variable) => {
                    let symbol = self.allocate(variable).map_err(|reason| self.error(&variable.span, &reason))?;
                    self.define(variable.name, variable.linkage, symbol, &variable.span)?;
                    variables.push((variable, symbol));
                }
            }
        }
        if self.inputs.len() != input_count {
            return Err(CompileError { line: 1, message: "a module must begin with its one `.version`".to_owned() });
        }
        variables.into_iter().try_for_each(|(variable, symbol)| {
            self.initialize(variable, symbol).map_err(|reason| self.error(&variable.span, &reason))
        })
    }

    fn define(
        &mut self,
        name: &'a str,
        linkage: Option<&str>,
        symbol: Symbol,
        span: &Span,
    ) -> Result<(), CompileError> {
        let is_weak = matches!(linkage, Some("weak" | "common"));
        let is_new = match linkage {
            None | Some("extern") => self.inputs.last_mut().is_some_and(|(_, own)| own.insert(name, symbol).is_none()),
            _ if is_weak && self.visible.contains_key(name) => true,
            _ => self.visible.insert(name, (symbol, is_weak)).is_none_or(|(_, was_weak)| was_weak),
        };
        if is_new { Ok(()) } else { Err(self.error(span, "the name is already defined")) }
    }

    /// Accepts the directives that do not change what a program computes.
    pub fn check_directive(&self, directive: &Directive) -> Result<(), CompileError> {
        match (directive.name, &directive.arguments[..]) {
            ("target" | "file" | "loc" | "section" | "pragma" | "callprototype" | "calltargets", _) => Ok(()),
            ("address_size", [Operand { kind: OperandKind::Integer(64), .. }]) => Ok(()),
            _ => Err(self.error(&directive.span, "the simulated driver does not support this directive")),
        }
    }

    /// Finds room for a variable that outlives a call.
    pub fn allocate(&mut self, variable: &Variable) -> Result<Symbol, String> {
        let Layout { size, alignment } = layout(variable)?;
        let (space, address) = match (variable.space, variable.linkage) {
            ("shared", Some("extern")) => {
                self.dynamic_shared_alignment = self.dynamic_shared_alignment.max(alignment);
                (Space::Shared, Seed::DynamicShared)
            }
            (_, Some("extern")) => return Err("the simulated driver needs this at the top level".to_owned()),
            ("shared", _) if variable.initializer.is_none() => {
                self.shared.push(Layout { size, alignment });
                (Space::Shared, Seed::Shared(self.shared.len() - 1))
            }
            ("global" | "const", _) => {
                let (name, initial) = (variable.name.to_owned(), vec![0; size as usize]);
                self.globals.push(GlobalInfo { name, size, align: alignment, initial, pointers: Vec::new() });
                let space = if variable.space == "const" { Space::Const } else { Space::Global };
                (space, Seed::Global(self.globals.len() - 1))
            }
            _ => return Err("the simulated driver does not support this declaration".to_owned()),
        };
        Symbol::memory(variable, space, address)
    }

    /// A kernel and the functions that it may call.
    fn reached_from(&self, kernel: usize, functions: &[Function]) -> BTreeSet<usize> {
        let (mut pending, mut reached) = (vec![kernel], BTreeSet::new());
        while let Some(index) = pending.pop() {
            if !reached.insert(index) {
                continue;
            }
            for operation in &functions[index].operations {
                let Operation::Call(call) = operation else { continue };
                match call.callee {
                    Callee::Function(function) => pending.push(function),
                    Callee::Pointer(_) => pending.extend(&self.address_taken),
                    Callee::Malloc | Callee::Free => {}
                }
            }
        }
        reached
    }

    /// Lays out the shared variables of the functions that a kernel can reach, and also returns their size.
    fn entry<'f>(&self, kernel: usize, reached: impl Iterator<Item = &'f Function>) -> (Entry, u64) {
        let shared_number = |(_, seed): &(_, Seed)| if let Seed::Shared(number) = seed { Some(*number) } else { None };
        let used: BTreeSet<usize> = reached.flat_map(|function| &function.seeds).filter_map(shared_number).collect();
        let mut end = 0u64;
        let place = |number: usize| {
            let offset = end.next_multiple_of(self.shared[number].alignment);
            end = offset + self.shared[number].size;
            (number, offset)
        };
        let shared_offsets = used.into_iter().map(place).collect();
        let dynamic_shared_offset = end.next_multiple_of(self.dynamic_shared_alignment);
        (Entry { function: kernel, shared_offsets, dynamic_shared_offset }, end)
    }
}
