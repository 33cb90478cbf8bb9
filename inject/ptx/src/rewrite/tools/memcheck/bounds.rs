//! Chooses the range that an access is compared with, by where its address comes from.

use crate::rewrite::access::Space;
use crate::rewrite::body::{Body, Symbol, variable_bytes};
use crate::rewrite::copy::dynamic_or_bytes;
use crate::rewrite::layout::{frame, launch};
use crate::rewrite::probe::AccessPoint;
use crate::rewrite::provenance::{Offset, Provenance, Root, Value};
use crate::rewrite::tools::fault::field;
use crate::rewrite::{Class, Word};
use crate::syntax::Variable;

/// Each takes 32 of a kernel's 4096 bytes of parameters.
const MOST_CLASSES: usize = 24;
/// How many ranges a function remembers for pointers of unknown origin. Each takes four registers.
const REMEMBERED: usize = 2;

#[derive(Clone, Copy, PartialEq)]
pub enum Bounds<'m> {
    Variable(&'m Variable<'m>, Reach),
    SharedWindow,
    Class(usize),
    Remembered(usize),
}

/// Where else than in its variable an access may be.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    Nowhere,
    /// Its offset may be the distance to other memory.
    Unknown,
    Anywhere,
}

/// Those of one function.
#[derive(Default)]
pub struct Origins<'m> {
    provenance: Option<Provenance<'m>>,
    pub classes: Vec<Class>,
    /// The origins that share the remembered ranges, in turn.
    origins: Vec<Option<usize>>,
}

impl<'m> Origins<'m> {
    pub fn of(body: &Body<'m>) -> Self {
        Self { provenance: Some(Provenance::of(body)), ..Self::default() }
    }

    pub fn remembered(&self) -> usize {
        self.origins.len().min(REMEMBERED)
    }

    /// `None` for an access that needs no check, as of local or constant memory by a generic address.
    pub fn choose(&mut self, point: &AccessPoint<'m, '_>) -> Option<Bounds<'m>> {
        let (provenance, space) = (self.provenance.as_ref()?, point.access.space);
        if is_safe(point) {
            return None;
        }
        let value = provenance.of_address(point.step, point.access.base);
        let variables: Vec<_> = (provenance.roots_in(value.may | value.mixed))
            .filter_map(|(bit, root)| if let Root::Variable(it) = root { Some((bit, it)) } else { None })
            .collect();
        if let [(bit, variable)] = variables[..]
            && value.must & bit != 0
        {
            let is_strict = value.mixed & bit == 0 && value.foreign.is_none();
            match (variable.space, space) {
                ("local" | "const", Space::Generic) if is_strict => return None,
                ("global", Space::Global | Space::Generic) | ("shared", Space::Shared | Space::Generic) => {
                    let is_wide = value.offset.is_loaded || value.offset.wide != bit;
                    let reach = match is_strict {
                        true if is_wide && variable.space == "global" => Reach::Unknown,
                        true => Reach::Nowhere,
                        false => Reach::Anywhere,
                    };
                    return Some(Bounds::Variable(variable, reach));
                }
                _ => {}
            }
        }
        if space == Space::Shared {
            return Some(Bounds::SharedWindow);
        }
        let words = words(provenance, value, variables.is_empty());
        if value.foreign.is_none() && words.iter().any(|word| word.is_term) {
            let reach = |offset: Offset| (offset.is_loaded, offset.narrow);
            let is_same = |class: &Class| class.words == words && reach(class.offset) == reach(value.offset);
            let index = self.classes.iter().position(is_same).unwrap_or(self.classes.len());
            if index == self.classes.len() && index < MOST_CLASSES {
                self.classes.push(Class { words, granule: 1, offset: value.offset });
            }
            if let Some(class) = self.classes.get_mut(index) {
                class.granule = class.granule.max(point.access.bytes);
                class.offset = class.offset.join(value.offset);
                return Some(Bounds::Class(index));
            }
        }
        let index = self.origins.iter().position(|origin| *origin == value.foreign).unwrap_or_else(|| {
            self.origins.push(value.foreign);
            self.origins.len() - 1
        });
        Some(Bounds::Remembered(index % REMEMBERED))
    }
}

/// Whether it names a variable itself, and is aligned and inside it.
fn is_safe(&AccessPoint { step, access, .. }: &AccessPoint) -> bool {
    let Some(Symbol::Variable { declaration, .. }) = access.base.and_then(|name| step.symbol(name)) else {
        return false;
    };
    let (offset, bytes) = (access.offset.cast_unsigned(), u64::from(access.bytes));
    declaration.alignment >= Some(bytes)
        && offset.is_multiple_of(bytes)
        && dynamic_or_bytes(declaration).is_some_and(|size| offset.saturating_add(bytes) <= size)
}

fn words(provenance: &Provenance, value: Value, has_no_variable: bool) -> Vec<Word> {
    let words = provenance.roots_in(value.may | value.mixed).filter_map(|(bit, root)| {
        let Root::Word { parameter, offset, whole } = root else { return None };
        let is_base = whole && has_no_variable && value.must & !value.mixed & bit != 0;
        Some(Word { parameter, offset, is_term: value.may & bit != 0, is_base, is_wide: value.offset.wide & bit != 0 })
    });
    words.collect()
}

impl Bounds<'_> {
    /// Sets `%__cuvet_low` and `%__cuvet_high`, of 32 bits for shared memory, to the starts of accesses that need no
    /// further check. An aligned access that starts below the end, rounded down to its size, lies wholly below the end.
    pub fn fast(self, space: Space, bytes: u32) -> String {
        let bits = if space == Space::Shared { 32 } else { 64 };
        let range = match self {
            // The shim has rounded its end.
            Self::Class(index) => return parameters(index),
            Self::Variable(variable, _) if space == Space::Shared => format!(
                "mov.u32 %__cuvet_low, {}; mov.u32 %__cuvet_high, {}; add.u32 %__cuvet_high, %__cuvet_high, %__cuvet_low;\n",
                variable.name,
                size(variable)
            ),
            Self::Variable(variable, _) => wide_range(variable, space),
            Self::SharedWindow => "min.u32 %__cuvet_low, %__cuvet_shared_start, 0x40000000; \
                min.u32 %__cuvet_high, %__cuvet_shared_end, 0x40000000;\n"
                .to_owned(),
            Self::Remembered(index) => {
                format!("mov.b64 %__cuvet_low, %__cuvet_low{index}; mov.b64 %__cuvet_high, %__cuvet_high{index};\n")
            }
        };
        format!("{range}and.b{bits} %__cuvet_high, %__cuvet_high, -{bytes};\n")
    }

    /// Whether the access may be in any valid memory.
    pub fn is_anywhere(self) -> bool {
        matches!(self, Self::Variable(_, Reach::Anywhere) | Self::SharedWindow | Self::Remembered(_))
    }

    /// Writes the range that the access must stay inside to the frame, unless the check can do that itself.
    pub fn own(self, space: Space) -> String {
        let range = match self {
            Self::Variable(variable, Reach::Nowhere) => wide_range(variable, space),
            Self::Variable(variable, Reach::Unknown) => {
                format!("{}or.b64 %__cuvet_low, %__cuvet_low, {:#x};\n", wide_range(variable, space), launch::MAY_LEAVE)
            }
            _ => return String::new(),
        };
        format!("{range}st.local.v2.u64 {}, {{%__cuvet_low, %__cuvet_high}};\n", field(frame::OWN))
    }
}

/// The registers of a remembered range.
pub fn remembered(index: usize) -> String {
    format!("{{%__cuvet_low{index}, %__cuvet_high{index}}}")
}

fn parameters(class: usize) -> String {
    let at = launch::BOUNDS + class * launch::BOUNDS_BYTES;
    format!(
        "ld.param.u64 %__cuvet_low, [__cuvet_bounds+{at}]; ld.param.u64 %__cuvet_high, [__cuvet_bounds+{}];\n",
        at + 8
    )
}

pub fn size(variable: &Variable) -> String {
    dynamic_or_bytes(variable).map_or("%dynamic_smem_size".to_owned(), |bytes| bytes.to_string())
}

/// Sets `%__cuvet_low` and `%__cuvet_high`, of 64 bits, to the variable's addresses in `space`.
fn wide_range(variable: &Variable, space: Space) -> String {
    let name = variable.name;
    let length = match variable.space {
        "shared" => format!(
            "{{ .reg .b32 %__cuvet_size; mov.u32 %__cuvet_size, {}; cvt.u64.u32 %__cuvet_high, %__cuvet_size; }}",
            size(variable)
        ),
        _ => format!("mov.u64 %__cuvet_high, {};", variable_bytes(variable).unwrap_or(0)),
    };
    let start = if space == Space::Shared { "mov".to_owned() } else { format!("cvta.{}", variable.space) };
    format!("{start}.u64 %__cuvet_low, {name}; {length} add.u64 %__cuvet_high, %__cuvet_high, %__cuvet_low;\n")
}
