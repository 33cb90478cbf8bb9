//! Call stacks, each reduced to the place that the program's author would look at.

use crate::Location;
use cuvet_traces::FrameKind;
use rustc_hash::{FxHashMap, FxHasher};
use std::hash::{Hash, Hasher};
use std::rc::Rc;

/// Folders whose code only passes the program's requests on.
const FRAMEWORKS: &[&str] = &["torch/", "numpy/", "cupy/", "triton/"];
/// These operators call each other, and only the outermost is what the program wrote.
const BUILT_IN_OPERATORS: &str = "aten::";

#[derive(Clone, Debug, Hash)]
struct Code {
    function: Rc<str>,
    file: Option<Rc<str>>,
    line: Option<u32>,
}

/// Where a call came from.
#[derive(Clone, Debug, Default)]
pub struct Source {
    /// The innermost frame outside the frameworks or, failing that, the innermost of all.
    code: Option<Code>,
    is_own_code: bool,
    operator: Option<Rc<str>>,
    range: Option<Rc<str>>,
    /// Equal for calls from one call site, whatever called that.
    pub key: u64,
}

impl Source {
    pub fn location(&self) -> Option<Location> {
        let code = self.code.as_ref();
        let function = code.map(|it| &it.function).or(self.operator.as_ref()).or(self.range.as_ref())?;
        Some(Location {
            file: code.and_then(|it| it.file.as_deref()).map(str::to_owned),
            line: code.and_then(|it| it.line),
            function: function.to_string(),
            operator: self.operator.as_deref().map(str::to_owned),
            range: self.range.as_deref().map(str::to_owned),
        })
    }

    fn with_key(self) -> Self {
        let mut hasher = FxHasher::default();
        (&self.code, &self.operator).hash(&mut hasher);
        if self.code.is_none() && self.operator.is_none() {
            // Programs number their ranges: `batch 17`.
            let name = self.range.as_deref().unwrap_or_default();
            name.bytes().filter(|byte| !byte.is_ascii_digit()).for_each(|byte| hasher.write_u8(byte));
        }
        Self { key: hasher.finish(), ..self }
    }
}

/// A process's stacks, by number.
#[derive(Default)]
pub(super) struct Stacks(FxHashMap<u32, Rc<Source>>);

impl Stacks {
    pub fn get(&self, number: u32) -> Option<Rc<Source>> {
        if number == 0 { None } else { self.0.get(&number).cloned() }
    }

    pub fn define(
        &mut self,
        number: u32,
        caller: u32,
        kind: FrameKind,
        function: &str,
        place: (Option<&str>, Option<u32>),
    ) {
        let outer = self.get(caller).unwrap_or_default();
        let (file, line) = place;
        let is_own_code = !file.is_some_and(is_framework);
        let is_built_in = |name: &str| name.starts_with(BUILT_IN_OPERATORS);
        let source = match kind {
            FrameKind::Code if is_own_code || !outer.is_own_code => {
                let code = Some(Code { function: function.into(), file: file.map(Rc::from), line });
                let operator = outer.operator.clone().filter(|_| !is_own_code);
                Some(Source { code, is_own_code, operator, ..(*outer).clone() })
            }
            FrameKind::Operator if !(is_built_in(function) && outer.operator.as_deref().is_some_and(is_built_in)) => {
                Some(Source { operator: Some(function.into()), ..(*outer).clone() })
            }
            FrameKind::Range => Some(Source { range: Some(function.into()), ..(*outer).clone() }),
            _ => None,
        };
        self.0.insert(number, source.map_or(outer, |source| Rc::new(source.with_key())));
    }
}

fn is_framework(file: &str) -> bool {
    let in_package = file.rsplit_once("-packages/").map_or(file, |(_, rest)| rest);
    file.starts_with('<') && file != "<stdin>" || FRAMEWORKS.iter().any(|folder| in_package.starts_with(folder))
}
