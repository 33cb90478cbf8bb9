//! Builds one function: resolves its names, numbers its registers and lays out its frame.

use super::CompileError;
use super::code::{Function, Operation, Register, Seed, Slot, Space, Special, WARP_SIZE, function_address, lanes};
use super::compile::Module;
use super::counts::Counter;
use super::decode;
use super::variables::{Layout, element_type, layout};
use cuvet_ptx::syntax::{self, Block, Span, Statement, Variable};
use std::collections::{HashMap, HashSet};

#[derive(Clone, Copy)]
pub(super) enum Symbol {
    Register(Register),
    /// Consecutive registers.
    Vector {
        first: Register,
        length: u32,
    },
    Memory {
        space: Space,
        address: Seed,
        element_bytes: u64,
        size: u64,
    },
    Label(usize),
    Function(usize),
}

impl Symbol {
    pub fn memory(variable: &Variable, space: Space, address: Seed) -> Result<Symbol, String> {
        let element_bytes = element_type(variable)?.bytes() as u64 * u64::from(variable.vector.unwrap_or(1));
        Ok(Symbol::Memory { space, address, element_bytes, size: layout(variable)?.size })
    }
}

#[derive(Default)]
struct Scope<'a> {
    symbols: HashMap<&'a str, Symbol>,
    /// Declarations such as `%r<9>`, by prefix. A register gets its number when it is first used.
    families: HashMap<&'a str, &'a Variable<'a>>,
}

impl<'a> Scope<'a> {
    fn family_of(&self, name: &str) -> Option<&'a Variable<'a>> {
        let first_digit = name.trim_end_matches(|c: char| c.is_ascii_digit()).len();
        (first_digit..name.len()).find_map(|split| {
            let family = self.families.get(&name[..split])?;
            (name[split..].parse::<u64>().ok()? < family.count?).then_some(*family)
        })
    }
}

pub(super) struct Builder<'m, 'a> {
    pub module: &'m mut Module<'a>,
    pub is_entry: bool,
    /// The flag that `add.cc` and its kin pass along.
    pub carry: Register,
    function: Function,
    scopes: Vec<Scope<'a>>,
    seeded: HashMap<Seed, Register>,
    predicates: HashSet<usize>,
    /// Where each label is. Until the function is complete, a branch's target is an index into this.
    labels: Vec<usize>,
    origin: Span,
}

impl<'m, 'a> Builder<'m, 'a> {
    pub fn build(
        module: &'m mut Module<'a>,
        definition: &'a syntax::Function<'a>,
        kernel_parameters: Option<&[(u32, u32)]>,
    ) -> Result<Function, CompileError> {
        let mut builder = Builder {
            module,
            is_entry: definition.is_entry,
            carry: Register(0),
            function: Function { register_count: 1, frame_alignment: 1, ..Function::default() },
            scopes: vec![Scope::default()],
            seeded: HashMap::new(),
            predicates: HashSet::new(),
            labels: Vec::new(),
            origin: definition.span.clone(),
        };
        if definition.is_entry {
            let unknown = || builder.module.error(&definition.parameters_span, "the parameters' layout is not known");
            for (parameter, (offset, _)) in definition.parameters.iter().zip(kernel_parameters.ok_or_else(unknown)?) {
                let symbol = Symbol::memory(parameter, Space::Param, Seed::Constant((*offset).into()));
                let declared = symbol.and_then(|symbol| builder.define(parameter.name, symbol));
                declared.map_err(|reason| builder.module.error(&parameter.span, &reason))?;
            }
        } else {
            builder.function.parameters = builder.declare_slots(&definition.parameters)?;
            builder.function.returns = builder.declare_slots(&definition.returns)?;
        }
        definition.body.iter().try_for_each(|body| builder.block(body))?;
        builder.emit(Operation::Return);
        for operation in &mut builder.function.operations {
            if let Operation::Branch { target, .. } = operation {
                *target = builder.labels[*target];
            }
        }
        Ok(builder.function)
    }

    fn declare_slots(&mut self, variables: &'a [Variable<'a>]) -> Result<Vec<Slot>, CompileError> {
        let declare = |variable: &'a Variable<'a>| {
            let slot = self.declare(variable).and_then(|()| {
                self.slot(variable.name).ok_or_else(|| "a parameter must be a .param or a scalar .reg".to_owned())
            });
            slot.map_err(|reason| self.module.error(&variable.span, &reason))
        };
        variables.iter().map(declare).collect()
    }

    fn block(&mut self, block: &'a Block<'a>) -> Result<(), CompileError> {
        self.scopes.push(Scope::default());
        for statement in &block.statements {
            if let Statement::Label { name, span } = statement {
                let label = self.new_label();
                self.define(name, Symbol::Label(label)).map_err(|reason| self.module.error(span, &reason))?;
            }
        }
        for statement in &block.statements {
            match statement {
                Statement::Block(inner) => self.block(inner)?,
                Statement::Directive(directive) => self.module.check_directive(directive)?,
                Statement::Label { name, .. } => {
                    if let Some(Symbol::Label(label)) = self.find(name) {
                        self.place_label(label);
                    }
                }
                Statement::Variable(variable) => {
                    self.declare(variable).map_err(|reason| self.module.error(&variable.span, &reason))?;
                }
                Statement::Instruction(instruction) => {
                    self.origin = instruction.span.clone();
                    self.count_instruction(instruction.opcode);
                    decode::instruction(self, instruction)
                        .map_err(|reason| self.module.error(&self.origin, &reason))?;
                }
            }
        }
        self.scopes.pop();
        Ok(())
    }

    fn innermost(&mut self) -> &mut Scope<'a> {
        self.scopes.last_mut().expect("the parameters' scope is never closed")
    }

    fn define(&mut self, name: &'a str, symbol: Symbol) -> Result<(), String> {
        match self.innermost().symbols.insert(name, symbol) {
            Some(_) => Err(format!("{name} is already defined")),
            None => Ok(()),
        }
    }

    fn declare(&mut self, variable: &'a Variable<'a>) -> Result<(), String> {
        let Layout { size, alignment } = layout(variable)?;
        let symbol = match variable.space {
            "reg" | "local" | "param" if variable.initializer.is_some() => {
                return Err("only .global and .const variables take an initializer".to_owned());
            }
            "reg" if variable.count.is_some() => {
                self.innermost().families.insert(variable.name, variable);
                return Ok(());
            }
            "reg" => self.new_registers(variable),
            "local" | "param" => {
                let offset = self.function.frame_bytes.next_multiple_of(alignment as usize);
                self.function.frame_bytes = offset + size as usize;
                self.function.frame_alignment = self.function.frame_alignment.max(alignment as usize);
                Symbol::memory(variable, Space::Local, Seed::Frame(offset))?
            }
            _ => {
                let symbol = self.module.allocate(variable)?;
                self.module.initialize(variable, symbol)?;
                symbol
            }
        };
        self.define(variable.name, symbol)
    }

    fn new_registers(&mut self, variable: &Variable) -> Symbol {
        let first = self.temporary();
        self.predicates.extend((variable.element_type == "pred").then_some(first.index()));
        let Some(length) = variable.vector else { return Symbol::Register(first) };
        self.function.register_count += length - 1;
        Symbol::Vector { first, length }
    }

    pub fn find(&mut self, name: &'a str) -> Option<Symbol> {
        if let Some((vector, component)) = name.split_once('.') {
            let Symbol::Vector { first, length } = self.find(vector)? else { return None };
            let index = ["x", "y", "z", "w", "r", "g", "b", "a"].iter().position(|name| *name == component)? as u32 % 4;
            return (index < length).then_some(Symbol::Register(Register(first.0 + index)));
        }
        for depth in (0..self.scopes.len()).rev() {
            if let Some(symbol) = self.scopes[depth].symbols.get(name) {
                return Some(*symbol);
            }
            if let Some(family) = self.scopes[depth].family_of(name) {
                let symbol = self.new_registers(family);
                self.scopes[depth].symbols.insert(name, symbol);
                return Some(symbol);
            }
        }
        self.module.find(name, &self.origin)
    }

    pub fn is_predicate(&self, register: Register) -> bool {
        self.predicates.contains(&register.index())
    }

    fn count_instruction(&mut self, opcode: &str) {
        if let Some(counter) = self.module.counts.as_mut().map(|counts| counts.counter_for(opcode)) {
            self.count(counter, 1);
        }
    }

    pub fn count(&mut self, counter: Counter, amount: usize) {
        if self.module.counts.is_some() {
            let amount = self.constant(amount as u64);
            self.emit(Operation::Count { counter, amount });
        }
    }

    pub fn slot(&mut self, name: &'a str) -> Option<Slot> {
        match self.find(name)? {
            Symbol::Register(register) => Some(Slot::Register(register)),
            Symbol::Memory { address: Seed::Frame(offset), size, .. } => {
                Some(Slot::Frame { offset, size: size as usize })
            }
            _ => None,
        }
    }

    /// A register that holds the value of a name: a register's, or the address of a variable or function.
    pub fn value(&mut self, name: &'a str) -> Result<Register, String> {
        match (self.find(name), special_register(name)) {
            (Some(Symbol::Register(register)), _) => Ok(register),
            (Some(Symbol::Memory { address: seed, .. }), _) | (None, Some(seed)) => Ok(self.seed(seed)),
            (Some(Symbol::Function(index)), _) => {
                self.module.address_taken.insert(index);
                Ok(self.constant(function_address(index)))
            }
            (Some(_), _) => Err(format!("{name} is neither a scalar register nor a variable")),
            (None, None) => Err(format!("{name} is not declared, nor a special register of the simulated driver")),
        }
    }

    pub fn temporary(&mut self) -> Register {
        self.function.register_count += 1;
        Register(self.function.register_count - 1)
    }

    pub fn seed(&mut self, seed: Seed) -> Register {
        if let Some(register) = self.seeded.get(&seed) {
            return *register;
        }
        let register = self.temporary();
        self.seeded.insert(seed, register);
        self.function.seeds.push((register, seed));
        register
    }

    pub fn constant(&mut self, value: u64) -> Register {
        self.seed(Seed::Constant(value))
    }

    pub fn new_label(&mut self) -> usize {
        self.labels.push(0);
        self.labels.len() - 1
    }

    pub fn place_label(&mut self, label: usize) {
        self.labels[label] = self.function.operations.len();
    }

    pub fn emit(&mut self, operation: Operation) {
        self.function.operations.push(operation);
        self.function.origins.push(self.origin.clone());
    }

    pub fn assign<const N: usize>(
        &mut self,
        result: Register,
        inputs: [Register; N],
        formula: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) {
        self.emit(Operation::Compute(Box::new(move |rows, mask| {
            if mask == u32::MAX {
                let inputs = inputs.map(|input| &rows[input.index()]);
                rows[result.index()] = std::array::from_fn(|lane| formula(inputs.map(|input| input[lane])));
                return;
            }
            for lane in lanes(mask) {
                rows[result.index()][lane] = formula(inputs.map(|input| rows[input.index()][lane]));
            }
        })));
    }

    /// Computes into a new register.
    pub fn derive<const N: usize>(
        &mut self,
        inputs: [Register; N],
        formula: impl Fn([u64; N]) -> u64 + Send + Sync + 'static,
    ) -> Register {
        let result = self.temporary();
        self.assign(result, inputs, formula);
        result
    }
}

fn special_register(name: &str) -> Option<Seed> {
    let axis = |component| ["x", "y", "z"].iter().position(|axis| *axis == component);
    Some(Seed::Special(match name.split_once('.').unwrap_or((name, "")) {
        ("WARP_SZ", "") => return Some(Seed::Constant(WARP_SIZE as u64)),
        ("%tid", component) => Special::Thread(axis(component)?),
        ("%ntid", component) => Special::BlockSize(axis(component)?),
        ("%ctaid", component) => Special::Block(axis(component)?),
        ("%nctaid", component) => Special::GridSize(axis(component)?),
        ("%laneid", "") => Special::Lane,
        ("%warpid", "") => Special::Warp,
        ("%lanemask_lt", "") => Special::LaneMask([true, false, false]),
        ("%lanemask_le", "") => Special::LaneMask([true, true, false]),
        ("%lanemask_eq", "") => Special::LaneMask([false, true, false]),
        ("%lanemask_ge", "") => Special::LaneMask([false, true, true]),
        ("%lanemask_gt", "") => Special::LaneMask([false, false, true]),
        ("%dynamic_smem_size", "") => Special::DynamicSharedBytes,
        ("%total_smem_size", "") => Special::TotalSharedBytes,
        _ => return None,
    }))
}
