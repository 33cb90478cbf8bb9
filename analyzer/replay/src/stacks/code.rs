//! One line of a stack. All the stacks that pass through it share it, so its names are examined once.

use super::Location;
use super::marks::Marks;
use super::ownership::{self, LibraryCode};
use cuvet_traces::library::Library;
use cuvet_traces::{Checksum, SourceLine};
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::cell::Cell;
use std::hash::BuildHasher;
use std::rc::Rc;

/// Such as `cublasSgemm_v2`.
fn is_library_function(name: &str) -> bool {
    let mut rests = Library::ALL.iter().filter_map(|library| name.strip_prefix(library.name()));
    rests.any(|rest| rest.starts_with(|letter: char| letter.is_ascii_uppercase()))
}

/// Whether it is in one of the folders of CPython's source, which a program may link with its debug information.
fn is_cpythons(file: &str) -> bool {
    file.rsplit('/').skip(1).take(2).any(|folder| ["Objects", "Python", "Modules", "Include"].contains(&folder))
}

/// The trace gives a line's checksum after the line's first frame.
type Slot = Rc<Cell<Option<Checksum>>>;

/// By file and line.
#[derive(Default)]
pub(crate) struct Checksums(FxHashMap<(Box<str>, u32), Slot>);

impl Checksums {
    pub fn of(&mut self, file: &str, line: u32) -> &Slot {
        self.0.entry((file.into(), line)).or_default()
    }

    pub fn get(&self, file: &str, line: u32) -> Option<Checksum> {
        self.0.get(&(file.into(), line))?.get()
    }
}

/// How good a place a frame is to point at. Of the best, the innermost is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    ForeignNative,
    Foreign,
    OwnWithoutLine,
    Own,
}

#[derive(Clone, Debug)]
pub(super) struct Code {
    pub function: Option<Rc<str>>,
    pub file: Option<Rc<str>>,
    pub line: Option<u32>,
    checksum: Option<Slot>,
    /// The path of a native frame's module, and the offset in it.
    pub address: Option<(Rc<str>, u64)>,
    pub standing: Standing,
    /// It is a function of a runtime that is linked into its module.
    pub is_inside_runtime: bool,
    /// What stands in for it under Python if it has a file, or else under a runtime's function.
    pub as_foreign: Option<Rc<Code>>,
    /// Its part in [`Source::path`](super::Source::path).
    pub hash: u64,
    /// It is a library's line that says something of the reason for a call.
    pub gives_reason: bool,
    pub may_be_launch_stub: bool,
    pub is_library_function: bool,
    /// The node of PyTorch's backward pass that it runs.
    pub operator: Option<Rc<str>>,
    pub marks: Marks,
}

impl Code {
    fn new(source: &SourceLine, module: &str, standing: Standing, checksums: &mut Checksums) -> Self {
        let &SourceLine { function, file, line } = source;
        let (name, path) = (function.unwrap_or_default(), file.unwrap_or_default());
        let node = name.strip_prefix("torch::autograd::").and_then(|it| it.strip_suffix("::apply"));
        Self {
            function: function.map(Rc::from),
            file: file.map(Rc::from),
            line,
            checksum: file.zip(line).map(|(file, line)| checksums.of(file, line).clone()),
            address: None,
            standing,
            is_inside_runtime: false,
            as_foreign: None,
            // Offsets are left out, since compilers peel and unroll loops. A profiler names a method with its object.
            hash: FxBuildHasher.hash_one((name.split(" at 0x").next(), file, line)),
            gives_reason: line.is_some() && file.is_some_and(|file| !ownership::only_forwards(file)),
            may_be_launch_stub: name.contains("__device_stub_"),
            is_library_function: line.is_none() && is_library_function(name),
            operator: node
                .map(|it| it.trim_start_matches("generated::"))
                .filter(|&it| it != "THPFunction")
                .map(Rc::from),
            marks: Marks::of(name, path, module),
        }
    }

    pub fn interpreted(line: &SourceLine, library_code: &LibraryCode, checksums: &mut Checksums) -> Self {
        let (function, file) = (line.function.unwrap_or_default(), line.file);
        let is_command_line = (file, function) == (Some("<string>"), "<module>");
        let is_foreign =
            file.is_some_and(ownership::is_foreign_file) && !is_command_line || library_code.has(file, function);
        Self::new(line, "", if is_foreign { Standing::Foreign } else { Standing::Own }, checksums)
    }

    pub fn native(
        line: &SourceLine,
        (module, offset): (&Rc<str>, u64),
        library_code: &LibraryCode,
        checksums: &mut Checksums,
    ) -> Self {
        let name = line.function.unwrap_or_default();
        let is_inside_runtime = line.file.is_none()
            && (ownership::is_named_like_runtime_call(name)
                || name.starts_with("__cuda")
                || name.starts_with("libcudart_static_"));
        let is_foreign = is_inside_runtime
            || ownership::is_foreign_function(name)
            || ownership::is_foreign_module(module)
            || line.file.is_some_and(ownership::is_foreign_file);
        let standing = match line.line {
            _ if is_foreign => Standing::ForeignNative,
            _ if library_code.has(line.file.into_iter().chain([&**module]), name) => Standing::Foreign,
            None => Standing::OwnWithoutLine,
            Some(_) => Standing::Own,
        };
        let code = Self {
            address: Some((module.clone(), offset)),
            is_inside_runtime,
            ..Self::new(line, module, standing, checksums)
        };
        // A static runtime's inner functions may have no names.
        let as_foreign = line.file.map_or(line.function.is_none(), is_cpythons).then(|| {
            Rc::new(Self { standing: Standing::ForeignNative, is_inside_runtime: line.file.is_none(), ..code.clone() })
        });
        Self { as_foreign, ..code }
    }

    pub fn location(&self) -> Location {
        let module = self.address.as_ref().map(|(path, _)| &**path);
        Location {
            file: self.file.as_deref().map(str::to_owned),
            line: self.line,
            function: self.function.as_deref().or(module.map(ownership::file_name)).unwrap_or_default().to_owned(),
            module: module.map(str::to_owned),
            offset: self.address.as_ref().map(|&(_, offset)| offset),
            operator: None,
            range: None,
            checksum: self.checksum.as_ref().and_then(|it| it.get()),
        }
    }
}
