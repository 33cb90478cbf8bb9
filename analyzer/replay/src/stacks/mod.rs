//! Call stacks, each reduced to the place that the program's author would look at.

mod asker;
mod autograd;
mod code;
mod location;
mod marks;
pub mod ownership;
pub mod range_names;
mod site;

pub use asker::*;
pub use location::*;
pub use marks::Mark;
pub use site::*;

use crate::collections::Paged;
use code::{Checksums, Code, Standing};
use cuvet_traces::{FrameKind, SourceLine};
use indexmap::IndexMap;
use marks::Marks;
use ownership::LibraryCode;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use serde::Serialize;
use std::cell::RefCell;
use std::hash::{BuildHasher, Hash, Hasher};
use std::rc::Rc;

/// These operators call each other, and only the outermost is what the program wrote.
const BUILT_IN_OPERATORS: &str = "aten::";
/// Deeper stacks lose their outer frames, since dropping one recurses.
const DEPTH_LIMIT: u32 = 2000;
/// Of a stack's outer parts, only every so many become a `Source`, for other stacks to begin with.
const SHARED_EVERY: usize = 16;

/// One frame of a stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub location: Location,
    /// Whether it is the program's own code, and has a line.
    pub is_own: bool,
}

/// Where a call came from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// Outermost first. They go on from those of `outer`, which has some.
    inner: Vec<Rc<Code>>,
    outer: Option<Rc<Source>>,
    depth: u32,
    /// The frame to point at.
    code: Option<Rc<Code>>,
    /// What that was before it, in case it turns out to be a launch stub.
    earlier_code: Option<Rc<Code>>,
    /// The innermost line below that frame that says something of a library's reason for the call.
    library: Option<Rc<Code>>,
    operator: Option<Rc<str>>,
    range: Option<Rc<str>>,
    /// Equal for calls from one call site, whatever called that.
    pub key: u64,
    /// Equal for calls with the same whole stack, but for the frames inside a [`Mark::Product`].
    pub path: u64,
    /// Whether the path tells one line from another, and not only one function from another.
    pub has_lines: bool,
    marks: Marks,
    /// The outermost function of a library that the shim records.
    pub library_function: Option<Rc<str>>,
    /// The program's frame is its latest to call CUDA before a backward pass, and not the one that began the pass.
    pub precedes_backward: bool,
}

impl Source {
    #[inline]
    pub fn has(&self, mark: Mark) -> bool {
        self.marks.has(mark)
    }

    pub fn location(&self) -> Option<Location> {
        let named = |name: &Rc<str>| Location { function: name.to_string(), ..Location::default() };
        let place = self.code.as_deref().map(Code::location);
        let place = place.or_else(|| self.operator.as_ref().or(self.range.as_ref()).map(named))?;
        let (operator, range) = (self.operator.as_deref().map(str::to_owned), self.range.as_deref().map(str::to_owned));
        Some(Location { operator, range, ..place })
    }

    pub fn has_operator(&self) -> bool {
        self.operator.is_some()
    }

    /// The line inside a library that made the call, if the location is the program's call of that library.
    pub fn library_location(&self) -> Option<Location> {
        self.library_code().map(Code::location)
    }

    fn library_code(&self) -> Option<&Code> {
        self.library.as_deref().filter(|_| self.code.as_ref().is_some_and(|it| it.standing > Standing::Foreign))
    }

    /// As `key`, but it also tells apart the lines of a library that one line of the program reaches.
    pub fn cause(&self) -> u64 {
        self.library_code().map_or(self.key, |it| FxBuildHasher.hash_one((self.key, &it.file, it.line)))
    }

    fn codes(&self) -> impl Iterator<Item = &Rc<Code>> {
        std::iter::successors(Some(self), |part| part.outer.as_deref()).flat_map(|part| part.inner.iter().rev())
    }

    /// The outermost of NVIDIA's libraries of kernels in it.
    pub fn math_library(&self) -> Option<&'static str> {
        self.codes().filter_map(|code| ownership::math_library(&code.address.as_ref()?.0)).last()
    }

    /// Whether the name of any of its functions starts so.
    pub fn is_inside(&self, start: &str) -> bool {
        self.codes().any(|code| code.function.as_ref().is_some_and(|name| name.starts_with(start)))
    }

    fn innermost(&self) -> Option<&Rc<Code>> {
        self.codes().next()
    }

    /// Innermost first.
    pub fn stack(&self) -> Vec<Location> {
        self.codes().map(|code| code.location()).collect()
    }

    /// Those with a line, outermost first.
    pub fn frames(&self) -> Vec<Frame> {
        let frame = |code: &Rc<Code>| Frame { location: code.location(), is_own: code.standing == Standing::Own };
        let mut frames: Vec<_> = self.codes().filter(|code| code.line.is_some()).map(frame).collect();
        frames.reverse();
        frames
    }

    fn extend_path(&mut self, step: impl Hash) {
        self.path = FxBuildHasher.hash_one((self.path, step));
    }

    /// The same stack, for more frames to be added to.
    fn continued(self: &Rc<Self>) -> Self {
        let outer = if self.inner.is_empty() { self.outer.clone() } else { Some(self.clone()) };
        Self { inner: Vec::new(), outer, ..Self::clone(self) }
    }

    fn enter(&mut self, code: &Rc<Code>) {
        if self.depth > DEPTH_LIMIT {
            (self.inner, self.outer, self.depth) = Default::default();
        }
        if self.library_function.is_none()
            && code.is_library_function
            // A library's own threads start in the C library.
            && self.innermost().is_some_and(|caller| caller.standing > Standing::ForeignNative || self.depth > 4)
        {
            self.library_function = code.function.clone();
        }
        self.inner.push(code.clone());
        self.depth += 1;
        if !self.has(Mark::Product) {
            self.extend_path(code.hash);
        }
        self.has_lines |= code.line.is_some();
        if self.code.as_ref().is_none_or(|best| code.standing >= best.standing) {
            self.earlier_code = self.code.replace(code.clone());
            self.operator.take_if(|_| code.standing == Standing::Own);
            self.library = None;
        } else if code.standing == Standing::Foreign && code.gives_reason {
            self.library = Some(code.clone());
        }
        self.operator = code.operator.clone().or(self.operator.take());
        self.marks.add(code.marks.under(self.marks));
    }

    fn enter_native(&mut self, code: &Rc<Code>) {
        if let Some(stub) = code.function.as_ref().filter(|_| code.may_be_launch_stub)
            && let Some((caller, best)) = self.innermost().zip(self.code.as_ref())
            && Rc::ptr_eq(caller, best)
            && caller.function.as_ref().is_some_and(|caller| ownership::is_launch_stub_of(stub, caller))
        {
            self.code = self.earlier_code.take();
        }
        let as_foreign = code.as_foreign.as_ref().filter(|_| match code.file {
            Some(_) => self.code.as_ref().is_some_and(|best| best.address.is_none()),
            None => self.innermost().is_some_and(|caller| caller.is_inside_runtime),
        });
        self.enter(as_foreign.unwrap_or(code));
    }

    fn enter_scope(&mut self, scope: &Scope) {
        let is_built_in = |name: &str| name.starts_with(BUILT_IN_OPERATORS);
        match scope {
            Scope::Interpreted(code) => self.enter(code),
            Scope::Native(codes) => codes.iter().for_each(|code| self.enter_native(code)),
            Scope::Operator(name) => {
                self.extend_path(name.replace(|it: char| it.is_ascii_digit(), ""));
                self.marks.add(Marks::of(name, "", ""));
                if !(is_built_in(name) && self.operator.as_deref().is_some_and(is_built_in)) {
                    self.operator = Some(name.clone());
                }
            }
            Scope::Range(name) => self.range = Some(name.clone()),
            Scope::Unknown => {}
        }
    }

    fn finish(mut self) -> Rc<Self> {
        self.inner.shrink_to_fit();
        let mut hasher = FxHasher::default();
        // Compilers copy a line's code, so an offset counts only where there is no line.
        let code = self.code.as_ref();
        let code = code.map(|it| (&it.function, &it.file, it.line, it.address.as_ref().filter(|_| it.line.is_none())));
        (code, &self.operator).hash(&mut hasher);
        if self.code.is_none() && self.operator.is_none() {
            // Programs number their ranges: `batch 17`.
            let name = self.range.as_deref().unwrap_or_default();
            name.bytes().filter(|byte| !byte.is_ascii_digit()).for_each(|byte| hasher.write_u8(byte));
        }
        Rc::new(Self { key: hasher.finish(), ..self })
    }
}

/// What one stack adds to another.
enum Scope {
    Interpreted(Rc<Code>),
    /// With its inlined calls, outermost first.
    Native(Box<[Rc<Code>]>),
    Operator(Rc<str>),
    Range(Rc<str>),
    Unknown,
}

/// A process's stacks and modules, by number. Most stacks are only the outer part of others, and cost a few bytes.
#[derive(Default)]
pub(crate) struct Stacks {
    /// The place of each number in `nodes`.
    numbers: Paged<u32>,
    /// The caller's place here, and that of what is added in `scopes`.
    nodes: Vec<(Option<u32>, u32)>,
    /// Interned by the text of their records.
    scopes: IndexMap<Box<[u8]>, Scope, FxBuildHasher>,
    /// By place in `nodes`; made on first use.
    sources: RefCell<FxHashMap<u32, Rc<Source>>>,
    modules: FxHashMap<u32, Rc<str>>,
    pub checksums: Checksums,
    autograd: autograd::Autograd,
    /// Whether any stack passes through the CUDA runtime.
    pub has_runtime: bool,
}

impl Stacks {
    fn node(&self, number: u32) -> Option<u32> {
        self.numbers.get(number as usize).copied().filter(|_| number != 0)
    }

    pub fn get(&self, number: u32) -> Option<Rc<Source>> {
        let node = self.node(number)?;
        let known = self.sources.borrow().get(&node).cloned();
        known.or_else(|| self.make_source(node))
    }

    #[cold]
    fn make_source(&self, node: u32) -> Option<Rc<Source>> {
        let (mut sources, mut missing, mut known) = (self.sources.borrow_mut(), Vec::new(), None);
        for node in std::iter::successors(Some(node), |&node| self.nodes[node as usize].0) {
            known = sources.get(&node).cloned();
            if known.is_some() {
                break;
            }
            missing.push(node);
        }
        for part in missing.rchunks(SHARED_EVERY) {
            let mut source = known.as_ref().map(Source::continued).unwrap_or_default();
            for &node in part.iter().rev() {
                source.enter_scope(&self.scopes[self.nodes[node as usize].1 as usize]);
            }
            known = Some(sources.entry(part[0]).or_insert(source.finish()).clone());
        }
        known
    }

    pub fn define(&mut self, numbers: (u32, u32), kind: FrameKind, frame: &SourceLine, library_code: &LibraryCode) {
        let name = frame.function.unwrap_or_default();
        if frame.file.is_some_and(|file| Marks::of(name, file, "").has(Mark::Backward)) {
            self.autograd.note_backward_call(numbers.0);
        }
        self.add(numbers, (kind, frame), |checksums| match kind {
            FrameKind::Code => Scope::Interpreted(Rc::new(Code::interpreted(frame, library_code, checksums))),
            FrameKind::Operator => Scope::Operator(name.into()),
            FrameKind::Range => Scope::Range(name.into()),
            _ => Scope::Unknown,
        });
    }

    pub fn define_module(&mut self, number: u32, path: &str) {
        self.has_runtime |= ownership::file_name(path).starts_with("libcudart");
        self.modules.insert(number, path.into());
    }

    pub fn define_native(
        &mut self,
        numbers: (u32, u32),
        (module, offset): (u32, u64),
        lines: &[SourceLine],
        library_code: &LibraryCode,
    ) {
        let module = self.modules.get(&module).cloned().unwrap_or_else(|| "?".into());
        let lines = if lines.is_empty() { &[SourceLine::default()] } else { lines };
        self.add(numbers, (&*module, offset, lines), |checksums| {
            let code = |line| Rc::new(Code::native(line, (&module, offset), library_code, checksums));
            Scope::Native(lines.iter().rev().map(code).collect())
        });
    }

    /// Gives its place in `nodes`.
    fn add(
        &mut self,
        (number, caller): (u32, u32),
        record: impl Serialize,
        make: impl FnOnce(&mut Checksums) -> Scope,
    ) -> u32 {
        let text = serde_json::to_vec(&record).expect("a frame is plain data");
        let index = self
            .scopes
            .get_index_of(&*text)
            .unwrap_or_else(|| self.scopes.insert_full(text.into(), make(&mut self.checksums)).0);
        let codes = match &self.scopes[index] {
            Scope::Interpreted(code) => std::slice::from_ref(code),
            Scope::Native(codes) => codes,
            _ => &[],
        };
        self.autograd.is_in_use |= codes.iter().any(|code| code.marks.has(Mark::AutogradEngine));
        self.autograd.has_lines |= codes.iter().any(|code| code.line.is_some());
        self.nodes.push((self.node(caller), index as u32));
        *self.numbers.insert(number as usize, self.nodes.len() as u32 - 1)
    }
}
