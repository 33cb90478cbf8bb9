//! Turns a parsed module into a program: lays out its variables and has each function decoded.

use super::code::{Entry, Function, Operation, Seed, Space};
use super::scope::{Builder, Symbol};
use super::types::Type;
use super::{CompileError, GlobalInfo, KernelInfo, Program, quote};
use cuvet_ptx::syntax::{self, Directive, Item, Operand, OperandKind, Span, Variable};
use std::collections::{BTreeSet, HashMap};

const MAX_VARIABLE_BYTES: u64 = 1 << 30;
const MAX_ALIGNMENT: u64 = 1 << 16;

#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub size: u64,
    pub alignment: u64,
}

/// What is declared at a module's top level.
pub(super) struct Module<'a> {
    source: &'a str,
    pub symbols: HashMap<&'a str, Symbol>,
    /// The functions that have a body.
    pub definitions: Vec<&'a syntax::Function<'a>>,
    globals: Vec<GlobalInfo>,
    shared: Vec<Layout>,
    dynamic_shared_alignment: u64,
}

pub(super) fn program(source: &str) -> Result<Program, CompileError> {
    let parsed = cuvet_ptx::parse(source).map_err(|error| CompileError { line: error.line, message: error.message })?;
    let mut module = Module {
        source,
        symbols: HashMap::new(),
        definitions: Vec::new(),
        globals: Vec::new(),
        shared: Vec::new(),
        dynamic_shared_alignment: 16,
    };
    if !matches!(parsed.items.first(), Some(Item::Directive(Directive { name: "version", .. }))) {
        return Err(CompileError { line: 1, message: "a module must begin with `.version`".to_owned() });
    }
    for item in &parsed.items {
        module.declare(item)?;
    }
    let definitions = module.definitions.clone();
    let signatures: HashMap<_, _> =
        cuvet_ptx::entry_signatures(source).into_iter().map(|entry| (entry.name, entry.parameters)).collect();
    let (mut functions, mut kernels, mut entries) = (Vec::new(), Vec::new(), Vec::new());
    for definition in &definitions {
        let layout = signatures.get(definition.name).map(Vec::as_slice);
        functions.push(Builder::build(&mut module, definition, layout)?);
    }
    for (index, definition) in definitions.iter().enumerate().filter(|(_, definition)| definition.is_entry) {
        let (entry, shared_bytes) = module.entry(index, &functions);
        let too_large = |_| module.error(&definition.span, "too much shared memory");
        kernels.push(KernelInfo {
            name: definition.name.to_owned(),
            parameters: signatures.get(definition.name).cloned().unwrap_or_default(),
            shared_bytes: shared_bytes.try_into().map_err(too_large)?,
            max_threads: max_threads(definition),
        });
        entries.push(entry);
    }
    Ok(Program { source: source.to_owned(), functions, kernels, entries, globals: module.globals })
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

    fn declare(&mut self, item: &'a Item<'a>) -> Result<(), CompileError> {
        let (name, span, symbol) = match item {
            Item::Directive(directive) => return self.check_directive(directive),
            Item::Function(function) if function.body.is_none() => return Ok(()),
            Item::Function(function) => {
                self.definitions.push(function);
                (function.name, &function.span, Symbol::Function(self.definitions.len() - 1))
            }
            Item::Variable(variable) => {
                let symbol = self.allocate(variable).map_err(|reason| self.error(&variable.span, &reason))?;
                (variable.name, &variable.span, symbol)
            }
        };
        match self.symbols.insert(name, symbol) {
            Some(_) => Err(self.error(span, "the name is already defined")),
            None => Ok(()),
        }
    }

    /// Accepts the directives that do not change what a program computes.
    pub fn check_directive(&self, directive: &Directive) -> Result<(), CompileError> {
        match (directive.name, &directive.arguments[..]) {
            ("version" | "target" | "file" | "loc" | "section" | "pragma", _) => Ok(()),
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
            (_, Some("extern")) => return Err("the simulated driver does not link modules".to_owned()),
            ("shared", _) if variable.initializer.is_none() => {
                self.shared.push(Layout { size, alignment });
                (Space::Shared, Seed::Shared(self.shared.len() - 1))
            }
            ("global" | "const", _) => {
                let mut initial = vec![0; size as usize];
                if let Some(initializer) = &variable.initializer {
                    initialize(&mut initial, initializer, element_type(variable)?, &extents(variable))?;
                }
                self.globals.push(GlobalInfo { name: variable.name.to_owned(), size, align: alignment, initial });
                let space = if variable.space == "const" { Space::Const } else { Space::Global };
                (space, Seed::Global(self.globals.len() - 1))
            }
            _ => return Err("the simulated driver does not support this declaration".to_owned()),
        };
        Symbol::memory(variable, space, address)
    }

    /// Lays out the shared variables that a kernel can reach, and also returns their size.
    fn entry(&self, kernel: usize, functions: &[Function]) -> (Entry, u64) {
        let (mut pending, mut reached, mut used) = (vec![kernel], BTreeSet::new(), BTreeSet::new());
        while let Some(index) = pending.pop() {
            for operation in &functions[index].operations {
                if let Operation::Call(call) = operation
                    && reached.insert(call.function)
                {
                    pending.push(call.function);
                }
            }
            for (_, seed) in &functions[index].seeds {
                if let Seed::Shared(number) = seed {
                    used.insert(*number);
                }
            }
        }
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

pub(super) fn element_type(variable: &Variable) -> Result<Type, String> {
    let unsupported = || format!("the simulated driver does not support the type .{}", variable.element_type);
    Type::named(variable.element_type).ok_or_else(unsupported)
}

/// The array's dimensions, then the vector's length. An open dimension takes its length from the initializer.
fn extents(variable: &Variable) -> Vec<u64> {
    let listed = match &variable.initializer {
        Some(Operand { kind: OperandKind::Vector(values), .. }) => values.len() as u64,
        _ => 0,
    };
    variable.dimensions.iter().map(|length| length.unwrap_or(listed)).chain(variable.vector.map(u64::from)).collect()
}

pub(super) fn layout(variable: &Variable) -> Result<Layout, String> {
    let element = element_type(variable)?.bytes() as u64;
    let size = extents(variable).into_iter().fold(element, u64::saturating_mul);
    let alignment = variable.alignment.unwrap_or(1);
    if size > MAX_VARIABLE_BYTES {
        return Err(format!("the simulated driver's variables hold at most {MAX_VARIABLE_BYTES} bytes"));
    }
    if !alignment.is_power_of_two() || alignment > MAX_ALIGNMENT {
        return Err(format!("the alignment must be a power of two, at most {MAX_ALIGNMENT}"));
    }
    Ok(Layout { size, alignment: alignment.max(element * u64::from(variable.vector.unwrap_or(1))) })
}

fn initialize(bytes: &mut [u8], value: &Operand, element: Type, extents: &[u64]) -> Result<(), String> {
    match (&value.kind, extents) {
        (literal, []) => {
            let bits = element.literal(literal).ok_or("only numbers of the variable's type can initialize it")?;
            bytes.copy_from_slice(&bits.to_le_bytes()[..bytes.len()]);
            Ok(())
        }
        (OperandKind::Vector(values), [length, inner @ ..]) if values.len() as u64 <= *length && !bytes.is_empty() => {
            let parts = bytes.chunks_exact_mut(bytes.len() / *length as usize);
            parts.zip(values).try_for_each(|(part, value)| initialize(part, value, element, inner))
        }
        _ => Err("the initializer does not have the variable's shape".to_owned()),
    }
}
