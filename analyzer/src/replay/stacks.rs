//! Call stacks, each reduced to the place that the program's author would look at.

use crate::{Location, ownership};
use cuvet_traces::{FrameKind, SourceLine};
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

/// These operators call each other, and only the outermost is what the program wrote.
const BUILT_IN_OPERATORS: &str = "aten::";
/// Deeper stacks lose their outer frames, since dropping one recurses.
const DEPTH_LIMIT: u32 = 2000;

/// How good a place a frame is to point at. Of the best, the innermost is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Standing {
    ForeignNative,
    Foreign,
    OwnWithoutLine,
    Own,
}

#[derive(Debug)]
struct Code {
    function: Option<Rc<str>>,
    file: Option<Rc<str>>,
    line: Option<u32>,
    /// The path of a native frame's module, and the offset in it.
    address: Option<(Rc<str>, u64)>,
    standing: Standing,
    /// Some frame further out, or this one, is a function of a runtime that is linked into this frame's module.
    is_inside_runtime: bool,
    caller: Option<Rc<Code>>,
    depth: u32,
}

impl Code {
    fn location(&self) -> Location {
        let module = self.address.as_ref().map(|(path, _)| &**path);
        Location {
            file: self.file.as_deref().map(str::to_owned),
            line: self.line,
            function: self.function.as_deref().or(module.map(ownership::file_name)).unwrap_or_default().to_owned(),
            module: module.map(str::to_owned),
            offset: self.address.as_ref().map(|&(_, offset)| offset),
            operator: None,
            range: None,
        }
    }
}

/// Where a call came from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    innermost: Option<Rc<Code>>,
    /// The frame to point at.
    code: Option<Rc<Code>>,
    /// What that was before it, in case it turns out to be a launch stub.
    earlier_code: Option<Rc<Code>>,
    operator: Option<Rc<str>>,
    range: Option<Rc<str>>,
    /// Equal for calls from one call site, whatever called that.
    pub key: u64,
}

impl Source {
    pub fn location(&self) -> Option<Location> {
        let named = |name: &Rc<str>| Location { function: name.to_string(), ..Location::default() };
        let place = self.code.as_deref().map(Code::location);
        let place = place.or_else(|| self.operator.as_ref().or(self.range.as_ref()).map(named))?;
        let (operator, range) = (self.operator.as_deref().map(str::to_owned), self.range.as_deref().map(str::to_owned));
        Some(Location { operator, range, ..place })
    }

    /// Innermost first.
    pub fn stack(&self) -> Vec<Location> {
        std::iter::successors(self.innermost.as_deref(), |code| code.caller.as_deref()).map(Code::location).collect()
    }

    fn enter(
        &mut self,
        line: &SourceLine,
        address: Option<(Rc<str>, u64)>,
        standing: Standing,
        is_inside_runtime: bool,
    ) {
        let caller = self.innermost.take().filter(|caller| caller.depth < DEPTH_LIMIT);
        let depth = caller.as_ref().map_or(0, |caller| caller.depth + 1);
        let (function, file) = (line.function.map(Rc::from), line.file.map(Rc::from));
        let code =
            Rc::new(Code { function, file, line: line.line, address, standing, is_inside_runtime, caller, depth });
        if self.code.as_ref().is_none_or(|best| standing >= best.standing) {
            self.earlier_code = self.code.replace(code.clone());
            self.operator.take_if(|_| standing == Standing::Own);
        }
        self.innermost = Some(code);
    }

    fn enter_native(&mut self, line: &SourceLine, module: &Rc<str>, offset: u64) {
        let name = line.function.unwrap_or_default();
        let caller = self.innermost.clone();
        if let (Some(caller), Some(best)) = (&caller, &self.code)
            && Rc::ptr_eq(caller, best)
            && caller.function.as_ref().is_some_and(|caller| ownership::is_launch_stub_of(name, caller))
        {
            self.code = self.earlier_code.take();
        }
        // A static runtime's inner functions may have no names.
        let is_inside_runtime = line.file.is_none()
            && (ownership::is_named_like_runtime_call(name)
                || line.function.is_none() && caller.is_some_and(|caller| caller.is_inside_runtime)
                || name.starts_with("__cuda")
                || name.starts_with("libcudart_static_"));
        let is_foreign = is_inside_runtime
            || ownership::is_foreign_function(name)
            || ownership::is_foreign_module(module)
            || line.file.is_some_and(ownership::is_foreign_file);
        let standing = match line.line {
            _ if is_foreign => Standing::ForeignNative,
            None => Standing::OwnWithoutLine,
            Some(_) => Standing::Own,
        };
        self.enter(line, Some((module.clone(), offset)), standing, is_inside_runtime);
    }

    fn with_key(self) -> Self {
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
        Self { key: hasher.finish(), ..self }
    }
}

/// A process's stacks and modules, by number.
#[derive(Default)]
pub(super) struct Stacks {
    sources: FxHashMap<u32, Rc<Source>>,
    modules: FxHashMap<u32, Rc<str>>,
}

impl Stacks {
    pub fn get(&self, number: u32) -> Option<Rc<Source>> {
        if number == 0 { None } else { self.sources.get(&number).cloned() }
    }

    pub fn define(
        &mut self,
        number: u32,
        caller: u32,
        kind: FrameKind,
        function: &str,
        (file, line): (Option<&str>, Option<u32>),
    ) {
        let is_built_in = |name: &str| name.starts_with(BUILT_IN_OPERATORS);
        self.extend(number, caller, |source| match kind {
            FrameKind::Code => {
                let is_command_line = (file, function) == (Some("<string>"), "<module>");
                let is_foreign = file.is_some_and(ownership::is_foreign_file) && !is_command_line;
                let standing = if is_foreign { Standing::Foreign } else { Standing::Own };
                source.enter(&SourceLine { function: Some(function), file, line }, None, standing, false);
            }
            FrameKind::Operator if !(is_built_in(function) && source.operator.as_deref().is_some_and(is_built_in)) => {
                source.operator = Some(function.into());
            }
            FrameKind::Range => source.range = Some(function.into()),
            _ => {}
        });
    }

    pub fn define_module(&mut self, number: u32, path: &str) {
        self.modules.insert(number, path.into());
    }

    pub fn define_native(&mut self, number: u32, caller: u32, (module, offset): (u32, u64), lines: &[SourceLine]) {
        let module = self.modules.get(&module).cloned().unwrap_or_else(|| "?".into());
        let lines = if lines.is_empty() { &[SourceLine::default()] } else { lines };
        self.extend(number, caller, |source| {
            lines.iter().rev().for_each(|it| source.enter_native(it, &module, offset))
        });
    }

    fn extend(&mut self, number: u32, caller: u32, enter: impl FnOnce(&mut Source)) {
        let mut source = self.get(caller).map(Rc::unwrap_or_clone).unwrap_or_default();
        enter(&mut source);
        self.sources.insert(number, Rc::new(source.with_key()));
    }
}
