//! What a module holds as a whole: its variables, its source files, and which function can reach what.

use super::access::{Space, accesses, is_named_barrier};
use super::body::{Body, Globals, Symbol, names, variable_bytes};
use crate::lexer::{Lexer, TokenKind, integer_value};
use crate::syntax::{Item, Module, OperandKind, Variable};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::Arc;

/// Calls that the driver supplies, and that give the program no pointer.
const HARMLESS_EXTERNALS: [&str; 3] = ["vprintf", "__assertfail", "free"];
const HEAP_FUNCTIONS: [&str; 2] = ["malloc", "__nv_aligned_device_malloc"];
/// Instructions that no probe sees, and that write no memory.
const READERS: [&str; 7] = ["ldmatrix", "wgmma", "tex", "tld4", "txq", "suld", "suq"];

pub struct Outline<'m> {
    pub source: &'m str,
    pub bodies: Vec<Body<'m>>,
    pub files: HashMap<u64, Arc<str>>,
    /// The global variables whose address a kernel can come by.
    pub addressed: Vec<&'m Variable<'m>>,
    pub uses_heap: bool,
    /// Whether some function may use memory that neither the host's calls nor the module's variables account for.
    pub is_open: bool,
    /// The device functions that can have an instrumented copy.
    copyable: HashMap<&'m str, usize>,
    traits: Vec<Traits<'m>>,
}

/// What a function does, or a kernel together with all that it calls.
#[derive(Clone, Default)]
pub struct Traits<'m> {
    pub callees: BTreeSet<usize>,
    /// What probes do not see, as phrases for the user.
    pub blind_spots: BTreeSet<String>,
    /// By name.
    pub shared: BTreeMap<&'m str, &'m Variable<'m>>,
    /// Whether it may use shared memory outside `shared`.
    pub has_other_shared: bool,
    /// The bytes of its narrowest access that may be of shared memory.
    pub narrowest_shared: Option<u32>,
    /// Whether it may do these where no probe sees that.
    pub calls_unseen: bool,
    pub writes_shared_unseen: bool,
    pub writes_global_unseen: bool,
    pub has_named_barriers: bool,
    pub fixes_registers: bool,
    pub may_wait: bool,
    is_open: bool,
}

impl<'m> Outline<'m> {
    pub fn of(source: &'m str, module: &'m Module<'m>) -> Self {
        let (mut globals, mut files) = (Globals::new(), HashMap::new());
        for item in &module.items {
            match item {
                Item::Variable(variable) => drop(globals.insert(variable.name, variable)),
                Item::Directive(directive) if directive.name == "file" => {
                    files.extend(file(&source[directive.span.clone()]))
                }
                _ => {}
            }
        }
        let functions =
            module.items.iter().filter_map(|item| if let Item::Function(it) = item { Some(it) } else { None });
        let uses_heap = functions.clone().any(|it| it.body.is_none() && HEAP_FUNCTIONS.contains(&it.name));
        let bodies: Vec<_> = functions.filter_map(|function| Body::of(source, function, &globals)).collect();
        let defined: HashSet<_> = bodies.iter().map(|body| body.function.name).collect();
        let is_followed = |name: &str| defined.contains(name) || HARMLESS_EXTERNALS.contains(&name);
        let mut callees = bodies.iter().flat_map(|body| &body.steps).filter_map(|step| step.callee());
        let follows_all_calls = callees.all(|callee| names(callee).into_iter().all(is_followed));
        // A copy has its own variables, which is wrong if a kernel can reach the original too.
        let is_copyable = |body: &Body| {
            !body.function.is_entry && !keeps_state(body) && (follows_all_calls || !declares(body, "shared"))
        };
        // Probes make frames larger, and the driver cannot size the stack of a recursion to match.
        let bounded = without_recursion(&bodies);
        let copyable = bodies.iter().enumerate().filter(|&(index, body)| bounded[index] && is_copyable(body));
        let copyable = copyable.map(|(index, body)| (body.function.name, index)).collect();
        let addressed = addressed(source, module, &globals, &bodies);
        let mut this =
            Self { source, bodies, files, addressed, uses_heap, is_open: false, copyable, traits: Vec::new() };
        this.traits = this.bodies.iter().map(|body| this.own_traits(body)).collect();
        let has_unsized = globals
            .values()
            .any(|it| it.space == "global" && variable_bytes(it).is_none() && !it.dimensions.is_empty());
        this.is_open = has_unsized || this.bodies.iter().any(keeps_state);
        this
    }

    pub fn has_copy(&self, name: &str) -> bool {
        self.copyable.contains_key(name)
    }

    /// The functions that may be handed addresses that no table lists.
    pub fn open_functions(&self, kernels: &[(usize, Traits)]) -> HashSet<usize> {
        let open = kernels.iter().filter(|(_, traits)| self.is_open || traits.is_open);
        open.flat_map(|(index, traits)| traits.callees.iter().copied().chain([*index])).collect()
    }

    /// The traits of a kernel together with all that it calls.
    pub fn reach(&self, kernel: usize) -> Traits<'m> {
        let mut all = self.traits[kernel].clone();
        let mut pending: Vec<_> = all.callees.iter().copied().collect();
        while let Some(index) = pending.pop() {
            let traits = &self.traits[index];
            pending.extend(traits.callees.iter().filter(|&&callee| all.callees.insert(callee)));
            all.blind_spots.extend(traits.blind_spots.iter().cloned());
            all.has_other_shared |= traits.has_other_shared || declares(&self.bodies[index], "shared");
            // The kernel cannot name a variable that one of its own hides.
            all.has_other_shared |=
                self.bodies[kernel].variables.iter().any(|(own, _)| traits.shared.contains_key(own.name));
            all.shared.extend(&traits.shared);
            all.narrowest_shared = all.narrowest_shared.into_iter().chain(traits.narrowest_shared).min();
            all.calls_unseen |= traits.calls_unseen;
            all.writes_shared_unseen |= traits.writes_shared_unseen;
            all.writes_global_unseen |= traits.writes_global_unseen;
            all.has_named_barriers |= traits.has_named_barriers;
            all.fixes_registers |= traits.fixes_registers;
            all.may_wait |= traits.may_wait;
            all.is_open |= traits.is_open;
        }
        all
    }

    fn own_traits(&self, body: &Body<'m>) -> Traits<'m> {
        let has_other_shared = body.variables.iter().any(|(it, nested)| *nested && it.space == "shared");
        let mut traits = Traits { has_other_shared, ..Traits::default() };
        for step in &body.steps {
            let instruction = step.instruction;
            let uses = |prefix| instruction.operands.iter().flat_map(names).any(|name| name.starts_with(prefix));
            let has = |prefix| instruction.modifiers.iter().any(|it| it.starts_with(prefix));
            traits.shared.extend(step.variables().filter(|it| it.space == "shared").map(|it| (it.name, it)));
            traits.has_named_barriers |= is_named_barrier(instruction);
            traits.fixes_registers |= instruction.opcode == "setmaxnreg";
            traits.may_wait |= !has("shared")
                && (instruction.opcode == "atom"
                    || instruction.opcode == "ld"
                        && ["volatile", "relaxed", "acquire", "cv", "cg"].into_iter().any(has));
            traits.has_other_shared |= uses("%reserved_smem") || instruction.opcode == "mapa";
            // The driver's own memory, as for a grid-wide barrier; parameters; and other blocks' shared memory.
            traits.is_open |= uses("%envreg")
                || instruction.opcode == "mapa"
                || instruction.opcode == "cvta" && (has("param") || has("shared::cluster"));
            traits.writes_shared_unseen |= instruction.opcode == "mapa";
            if let Some(seen) = accesses(self.source, step) {
                let widths = seen.iter().filter(|it| it.space != Space::Global).map(|it| it.bytes);
                traits.narrowest_shared = widths.chain(traits.narrowest_shared).min();
            } else {
                traits.blind_spots.insert(format!("its `{}` instructions", family(instruction)));
                // A copy names the space of its destination first.
                let space = instruction.modifiers.iter().find(|it| **it == "global" || it.starts_with("shared"));
                let writes = !(has("load") || has("prefetch") || READERS.contains(&instruction.opcode));
                traits.writes_shared_unseen |= writes && space != Some(&"global");
                traits.writes_global_unseen |= writes && space.is_none_or(|it| *it == "global");
            }
            let Some(callee) = step.callee() else { continue };
            let blind_spot = match callee.kind {
                OperandKind::Name(name) if matches!(step.symbol(name), Some(Symbol::Register { .. })) => {
                    "the functions that it calls through pointers".to_owned()
                }
                OperandKind::Name(name) if self.has_copy(name) => {
                    traits.callees.insert(self.copyable[name]);
                    continue;
                }
                OperandKind::Name(name) if HARMLESS_EXTERNALS.contains(&name) || HEAP_FUNCTIONS.contains(&name) => {
                    continue;
                }
                _ => format!("the function `{}`, which it calls", &self.source[callee.span.clone()]),
            };
            traits.blind_spots.insert(blind_spot);
            (traits.is_open, traits.has_other_shared, traits.calls_unseen) = (true, true, true);
            (traits.writes_shared_unseen, traits.writes_global_unseen) = (true, true);
        }
        traits
    }
}

/// Whether the function has variables of its own that outlast a launch.
pub fn keeps_state(body: &Body) -> bool {
    declares(body, "global")
}

/// For each function, whether every chain of direct calls from it ends.
fn without_recursion(bodies: &[Body]) -> Vec<bool> {
    let by_name: HashMap<_, _> = bodies.iter().enumerate().map(|(index, body)| (body.function.name, index)).collect();
    let (mut callers, mut open_calls) = (vec![Vec::new(); bodies.len()], vec![0usize; bodies.len()]);
    for (caller, body) in bodies.iter().enumerate() {
        for callee in
            body.steps.iter().filter_map(|step| step.callee()).flat_map(names).filter_map(|name| by_name.get(name))
        {
            callers[*callee].push(caller);
            open_calls[caller] += 1;
        }
    }
    let mut ended: Vec<_> = (0..bodies.len()).filter(|&index| open_calls[index] == 0).collect();
    while let Some(callee) = ended.pop() {
        for &caller in &callers[callee] {
            open_calls[caller] -= 1;
            ended.extend((open_calls[caller] == 0).then_some(caller));
        }
    }
    open_calls.into_iter().map(|calls| calls == 0).collect()
}

fn declares(body: &Body, space: &str) -> bool {
    body.variables.iter().any(|(variable, _)| variable.space == space)
}

fn family(instruction: &crate::syntax::Instruction) -> String {
    let kept = ["async", "bulk", "tensor", "reduce", "load", "store", "shared::cluster"];
    let modifiers = instruction.modifiers.iter().filter(|it| kept.contains(it));
    modifiers.fold(instruction.opcode.to_owned(), |name, modifier| format!("{name}.{modifier}"))
}

fn addressed<'m>(
    source: &'m str,
    module: &'m Module<'m>,
    globals: &Globals<'m>,
    bodies: &[Body<'m>],
) -> Vec<&'m Variable<'m>> {
    let steps = bodies.iter().flat_map(|body| &body.steps);
    let mut used: BTreeSet<_> = steps.flat_map(|step| step.variables()).map(|variable| variable.name).collect();
    for item in &module.items {
        if let Item::Variable(Variable { initializer: Some(value), .. }) = item {
            let tokens = Lexer::new(&source[value.span.clone()]);
            used.extend(tokens.filter(|token| token.kind == TokenKind::Name).map(|token| token.text));
        }
    }
    let variables = used.into_iter().filter_map(|name| globals.get(name).copied());
    variables.filter(|it| matches!(it.space, "global" | "const") && variable_bytes(it).is_some()).collect()
}

fn file(directive: &str) -> Option<(u64, Arc<str>)> {
    let mut tokens = Lexer::new(directive).skip(1);
    let number = integer_value(tokens.next()?.text)?;
    // LLVM gives the folder and the name apart.
    let parts = tokens.take_while(|token| token.kind == TokenKind::String).map(|token| token.text.trim_matches('"'));
    Some((number, parts.collect::<std::path::PathBuf>().to_string_lossy().into()))
}
