//! A place in the source, as reports give it.

use cuvet_traces::Checksum;
use serde::Serialize;

/// A place in the program's source.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    /// Where that is unknown, the module's file name, or else the operator, or else the range. Unlike `line` and
    /// `offset`, this and `file` stay the same when code is added above the place.
    pub function: String,
    /// The path of the program or library, for machine code.
    pub module: Option<String>,
    /// The address in `module`, as `addr2line` takes it.
    pub offset: Option<u64>,
    /// The framework's operator that made the call, such as `aten::item`.
    pub operator: Option<String>,
    /// The innermost range that the program named.
    pub range: Option<String>,
    /// Of the line's text when it was recorded.
    #[doc(hidden)]
    #[serde(skip)]
    pub checksum: Option<Checksum>,
}

/// On one line, but not escaped.
impl std::fmt::Display for Location {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Self { file, line, function, module, offset, operator, .. } = self;
        let module = module.as_deref().map(|path| path.rsplit('/').next().unwrap_or(path));
        let place = match (file, line, module.zip(*offset)) {
            (Some(file), Some(line), _) => Some(format!("{file}:{line}")),
            (.., Some((module, offset))) => Some(format!("{module}+{offset:#x}")),
            _ => file.clone(),
        };
        match place {
            Some(place) if file.is_none() && module == Some(function) => write!(out, "{place}"),
            Some(place) => write!(out, "{place}, in {function}"),
            None => write!(out, "{function}"),
        }?;
        operator.iter().filter(|it| *it != function).try_for_each(|operator| write!(out, ", by {operator}"))
    }
}

impl Location {
    /// With the file's name in place of its path.
    #[doc(hidden)]
    pub fn without_folders(&self) -> Self {
        Self { file: self.file.as_deref().map(|path| super::ownership::file_name(path).to_owned()), ..self.clone() }
    }

    /// A whole line of the same function, and not one instruction.
    #[doc(hidden)]
    pub fn at_line(&self, line: Option<u32>) -> Self {
        Self { line, offset: None, checksum: self.checksum.filter(|_| line == self.line), ..self.clone() }
    }
}
