//! Instruments a module. The program's own text stays as it is, and each kernel gets an instrumented twin beside it
//! that shares its variables. So the program's handles and attributes are the originals', and any launch can fall back.

mod access;
mod body;
mod copy;
mod describe;
pub mod layout;
mod outline;
mod probe;
mod products;
mod provenance;
mod stores;
mod symbolic;
mod tools;

pub use access::{Effect, Space};
pub use describe::describe;
pub use provenance::Offset;
pub use tools::counters::{Counter, MOST_ELEMENTS};
pub use tools::opcodes::name as opcode_name;
pub use tools::user::{ToolError, UserTool};

use crate::signature::LARGEST_PORTABLE_ALIGNMENT;
use crate::syntax::{Item, Module, Span};
use crate::{ParseError, parse};
use copy::{Copier, Sites};
use outline::Outline;
use probe::Probe;
use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

/// A twin's name is its kernel's and this.
pub const SUFFIX: &str = "__cuvet";

type Version = (u32, u32);
/// The first with `activemask`.
const LEAST_VERSION: Version = (6, 2);

#[derive(Clone, Debug, Default)]
pub struct Tools {
    pub memcheck: bool,
    pub racecheck: bool,
    pub initcheck: bool,
    pub count: bool,
    pub trace: bool,
    pub user: Option<UserTool>,
}

impl Tools {
    /// Whether kernels write to [`layout::log::FAULTS`].
    pub fn log_faults(&self) -> bool {
        self.memcheck || self.have_shadows()
    }

    /// Whether blocks take a [`layout::region`].
    pub fn have_shadows(&self) -> bool {
        self.racecheck || self.initcheck
    }

    /// Whether kernels write to [`layout::log::RECORDS`].
    pub fn log_records(&self) -> bool {
        self.trace || self.user.is_some()
    }

    /// Reads a list such as `memcheck,count,own.ptx`. Also gives the path of the user's tool, for the caller to read.
    pub fn from_list(list: &str) -> Result<(Self, Option<&str>), ToolError> {
        let (mut tools, mut path) = (Self::default(), None);
        for name in list.split(',').map(str::trim) {
            match name.to_lowercase().as_str() {
                "memcheck" => tools.memcheck = true,
                "racecheck" => tools.racecheck = true,
                "initcheck" => tools.initcheck = true,
                "count" => tools.count = true,
                "trace" => tools.trace = true,
                file if !file.ends_with(".ptx") => return Err(ToolError::Unknown(name.to_owned())),
                _ if path.replace(name).is_some() => return Err(ToolError::Several),
                _ => {}
            }
        }
        Ok((tools, path))
    }
}

#[derive(Debug, thiserror::Error)]
pub enum RewriteError {
    #[error("its PTX cannot be parsed: {0}")]
    Syntax(#[from] ParseError),
    #[error("its PTX has no `.version`, or not `.address_size 64`")]
    Header,
    #[error("its PTX is instrumented already")]
    Repeated,
}

pub struct Rewritten<'s> {
    pub text: Cow<'s, str>,
    pub kernels: Vec<Kernel>,
    /// The kernels that have no twin, and why; `None` for those that were not wanted.
    pub left_out: Vec<(String, Option<&'static str>)>,
    /// The names of the module's variables in global and constant memory.
    pub variables: Vec<String>,
    pub uses_heap: bool,
}

/// A kernel that has a twin, which takes one more parameter: see [`layout::launch`].
pub struct Kernel {
    pub name: String,
    /// The offset and size of each of the program's parameters.
    pub parameters: Vec<(usize, usize)>,
    /// Whether those offsets hold on every GPU.
    pub has_fixed_offsets: bool,
    /// Whether its blocks may wait for each other: it reads memory atomically or past the cache.
    pub may_wait: bool,
    pub classes: Vec<Class>,
    /// Whether it reaches no global memory but by those, and the module's variables.
    pub has_only_classes: bool,
    /// Whether it may write global memory where no probe sees that.
    pub writes_unseen: bool,
    /// That of its blocks' [`layout::region`]s, if it can access shared memory.
    pub shadow_form: Option<u32>,
    pub counters: u32,
    /// What its probes do not see, as phrases for the user.
    pub blind_spots: Vec<String>,
    function_sites: Arc<[Site]>,
    own_sites: Vec<Site>,
}

/// Accesses whose addresses come from the same parameters, and so are compared with one range.
#[derive(Clone, Debug, PartialEq)]
pub struct Class {
    pub words: Vec<Word>,
    /// The range's end must be rounded down to this, the size of the widest access.
    pub granule: u32,
    pub offset: Offset,
}

impl Class {
    /// Where each 64-bit word but `base` would lead from there by itself.
    pub fn targets(&self, base: &Word, value: impl Fn(&Word) -> u64) -> impl Iterator<Item = u64> {
        let (pointer, Offset { scale, is_negated, .. }) = (value(base), self.offset);
        let distances = self.words.iter().filter(move |word| word.is_wide && *word != base).map(value);
        distances.map(move |it| it.wrapping_mul(scale.max(1))).flat_map(move |bytes| {
            [pointer.wrapping_add(bytes)].into_iter().chain(is_negated.then(|| pointer.wrapping_sub(bytes)))
        })
    }

    /// Where each 32-bit parameter that is added to the address would lead from `pointer` by itself.
    pub fn narrow_targets(&self, pointer: u64, value: impl Fn(usize) -> i32) -> impl Iterator<Item = u64> {
        let Offset { narrow, narrow_scale, .. } = self.offset;
        let distances = (0..64).filter(move |parameter| narrow >> parameter & 1 == 1).map(value);
        distances.map(move |it| pointer.wrapping_add_signed(i64::from(it) * narrow_scale.max(1).cast_signed()))
    }
}

/// Eight bytes of a parameter that an address depends on. Only a launch shows whether they are a pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Word {
    pub parameter: usize,
    pub offset: usize,
    /// It may be added to the address as it is.
    pub is_term: bool,
    /// It is a whole parameter, always is added as it is, and has no other part in the address.
    pub is_base: bool,
    /// It may reach the address with all its 64 bits.
    pub is_wide: bool,
}

/// A place where probes run.
#[derive(Clone, Debug)]
pub struct Site {
    /// Names it in records, and is the index of its first counter.
    pub number: u32,
    pub function: Arc<str>,
    /// The file and line.
    pub place: Option<(Arc<str>, u32)>,
    pub point: Point,
}

#[derive(Clone, Debug)]
pub enum Point {
    Entry,
    Exit,
    Instruction,
    /// Its counter holds the threads that entered it.
    Block {
        opcodes: Vec<(String, u32)>,
    },
    /// If every thread makes it, `block` is its block's site. Otherwise its first counter holds the bytes.
    Access {
        space: Space,
        effect: Effect,
        bytes: u32,
        block: Option<u32>,
    },
}

impl Kernel {
    /// Those of the module's device functions come first, whether or not this kernel calls them.
    pub fn sites(&self) -> impl Iterator<Item = &Site> {
        self.function_sites.iter().chain(&self.own_sites)
    }

    pub fn site(&self, number: u32) -> Option<&Site> {
        [&self.function_sites[..], &self.own_sites]
            .into_iter()
            .find_map(|sites| sites.get(sites.binary_search_by_key(&number, |site| site.number).ok()?))
    }
}

/// Adds a twin for each kernel that is `wanted`. With no tool or no such kernel, the text is the source itself.
pub fn instrument<'s>(
    source: &'s str,
    tools: &Tools,
    wanted: &dyn Fn(&str) -> bool,
) -> Result<Rewritten<'s>, RewriteError> {
    let module = parse(source)?;
    let outline = Outline::of(source, &module);
    let is_64_bit = |item: &Item| matches!(item, Item::Directive(it) if it.name == "address_size" && source[it.span.clone()].ends_with("64"));
    let (own_version, version_span) =
        version(source, &module).filter(|_| module.items.iter().any(is_64_bit)).ok_or(RewriteError::Header)?;
    if outline.bodies.iter().any(|body| body.function.name.contains(SUFFIX)) {
        return Err(RewriteError::Repeated);
    }
    let mut probes = probes(tools, &outline);
    let (mut chosen, mut left_out) = (Vec::new(), Vec::new());
    for (index, body) in outline.bodies.iter().enumerate().filter(|(_, body)| body.function.is_entry) {
        let (name, traits) = (body.function.name, outline.reach(index));
        match obstacle(body, &traits) {
            _ if probes.is_empty() || !wanted(name) => left_out.push((name.to_owned(), None)),
            Some(why) => left_out.push((name.to_owned(), Some(why))),
            None => chosen.push((index, traits)),
        }
    }
    let variables = module.items.iter().filter_map(|item| match item {
        Item::Variable(variable) if matches!(variable.space, "global" | "const") => Some(variable.name.to_owned()),
        _ => None,
    });
    let (variables, uses_heap) = (variables.collect(), outline.uses_heap);
    let mut rewritten = Rewritten { text: source.into(), kernels: Vec::new(), left_out, variables, uses_heap };
    if chosen.is_empty() {
        return Ok(rewritten);
    }

    let (major, minor) = own_version.max(LEAST_VERSION).max(tools.user.as_ref().map_or((0, 0), |tool| tool.version));
    let rest = source[version_span.end..].trim_end_matches('\0');
    let mut text = format!("{}.version {major}.{minor}{rest}\n", &source[..version_span.start]);
    text += &layout::fill_in(include_str!("log.ptx"));
    text.extend(probes.iter().map(|probe| probe.support(&outline)));
    let open = outline.open_functions(&chosen);
    let mut sites = Sites::default();
    let mut copier = Copier { module: &outline, probes: &mut probes, sites: &mut sites };
    let callees: BTreeSet<_> = chosen.iter().flat_map(|(_, traits)| traits.callees.iter().copied()).collect();
    let (copies, declarations): (String, String) =
        callees.into_iter().map(|index| copier.function(&outline.bodies[index], open.contains(&index))).unzip();
    text.extend([declarations, copies]);
    let (function_sites, first_own) = (Arc::<[Site]>::from(sites.list), sites.counters);
    for (index, traits) in chosen {
        let (body, mut classes) = (&outline.bodies[index], Vec::new());
        let mut sites = Sites { list: Vec::new(), counters: first_own };
        let mut copier = Copier { module: &outline, probes: &mut probes, sites: &mut sites };
        text += &copier.kernel(body, &traits, open.contains(&index), &mut classes);
        let (shadow_form, unshadowed) = tools::shadow::form(tools, &traits);
        rewritten.kernels.push(Kernel {
            name: body.function.name.to_owned(),
            parameters: parameters(body).unwrap_or_default(),
            has_fixed_offsets: body
                .function
                .parameters
                .iter()
                .all(|it| it.alignment.unwrap_or(1) <= LARGEST_PORTABLE_ALIGNMENT.into()),
            may_wait: traits.may_wait,
            classes,
            has_only_classes: traits.callees.is_empty()
                && traits.blind_spots.is_empty()
                && probes.iter().any(|probe| probe.has_only_classes()),
            writes_unseen: traits.writes_global_unseen,
            shadow_form,
            counters: sites.counters,
            blind_spots: traits.blind_spots.into_iter().chain(unshadowed.into_iter().map(str::to_owned)).collect(),
            function_sites: function_sites.clone(),
            own_sites: sites.list,
        });
    }
    rewritten.text = text.into();
    Ok(rewritten)
}

/// Memcheck comes last, since it may skip the access.
fn probes<'m>(tools: &'m Tools, module: &Outline<'m>) -> Vec<Box<dyn Probe<'m> + 'm>> {
    let mut probes = Vec::<Box<dyn Probe>>::new();
    probes.extend(tools.count.then(|| Box::new(tools::count::Count) as _));
    probes.extend(tools.log_records().then(|| Box::new(tools::records::Opening) as _));
    probes.extend(tools.trace.then(|| Box::new(tools::trace::Trace) as _));
    probes.extend(tools.user.as_ref().map(|tool| Box::new(tools::user::Calls::of(tool)) as _));
    let has_counters = tools.user.as_ref().is_some_and(|tool| !tool.counters.is_empty());
    let shadow = tools::shadow::Shadow { has_racecheck: tools.racecheck };
    probes.extend(tools.have_shadows().then(|| Box::new(shadow) as _));
    probes.extend(tools.racecheck.then(|| Box::new(tools::racecheck::Racecheck::new(module)) as _));
    probes.extend(tools.initcheck.then(|| Box::new(tools::initcheck::Initcheck::new(module, shadow)) as _));
    probes.extend(tools.log_records().then(|| Box::new(tools::records::Closing { has_counters }) as _));
    let is_alone = probes.is_empty();
    probes.extend(tools.memcheck.then(|| Box::new(tools::memcheck::Memcheck::new(is_alone)) as _));
    probes
}

fn obstacle(body: &body::Body, traits: &outline::Traits) -> Option<&'static str> {
    /// Leaves room for the twin's own parameter within the 4096 bytes that every GPU takes.
    const MOST_PARAMETER_BYTES: usize = 3200;
    match parameters(body).map(|parameters| parameters.last().map_or(0, |(offset, size)| offset + size)) {
        _ if traits.fixes_registers => Some("it sets its own number of registers, which leaves none for probes"),
        _ if outline::keeps_state(body) => Some("it declares global variables in its body"),
        None => Some("the size of one of its parameters is unknown"),
        Some(0..=MOST_PARAMETER_BYTES) => None,
        Some(_) => Some("its parameters leave no room for another"),
    }
}

fn parameters(body: &body::Body) -> Option<Vec<(usize, usize)>> {
    let mut end = 0usize;
    let place = |parameter: &crate::syntax::Variable| {
        let size = usize::try_from(body::variable_bytes(parameter)?).ok()?;
        let alignment = parameter.alignment.unwrap_or(1).max(crate::type_size(parameter.element_type)?.into());
        let offset = end.checked_next_multiple_of(alignment.try_into().ok()?)?;
        end = offset.checked_add(size)?;
        Some((offset, size))
    };
    body.function.parameters.iter().map(place).collect()
}

fn version(source: &str, module: &Module) -> Option<(Version, Span)> {
    let Some(Item::Directive(directive)) = module.items.first() else { return None };
    let (major, minor) = source[directive.span.clone()].strip_prefix(".version")?.trim().split_once('.')?;
    Some(((major.parse().ok()?, minor.parse().ok()?), directive.span.clone()))
}
