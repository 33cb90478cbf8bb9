//! Cubins: ELF files, in which the assembler keeps its input if it is asked for line information, as Triton does.

use std::ops::Range;

use super::{Unusable, range, size_at, u16_at, u32_at};
use crate::syntax::Item;

/// The magic number, 64 bits, little-endian.
pub(super) const START: &[u8] = b"\x7fELF\x02\x01";

/// Its lines end in NUL. In a relocatable object, and so in what is linked from some, the name has a suffix.
const PTX_SECTION: &[u8] = b".nv_debug_ptx_txt";

const HEADER_BYTES: usize = 64;
const SECTION_HEADER_BYTES: usize = 64;
const SHT_NULL: usize = 0;
const SHT_NOBITS: usize = 8;
const SHT_LOPROC: usize = 0x7000_0000;
const SHN_XINDEX: usize = 0xffff;

struct Section {
    name_offset: usize,
    kind: usize,
    bytes: Range<usize>,
    link: usize,
}

impl Section {
    fn new(header: &[u8]) -> Option<Self> {
        let bytes = range(size_at(header, 24)?, size_at(header, 32)?)?;
        Some(Self { name_offset: u32_at(header, 0)?, kind: u32_at(header, 4)?, bytes, link: u32_at(header, 40)? })
    }

    /// NVIDIA's own types include shared and local memory, whose size is not in the file.
    fn is_surely_stored(&self) -> bool {
        self.kind != SHT_NULL && self.kind != SHT_NOBITS && self.kind < SHT_LOPROC
    }
}

/// The sections and the end of their table. `first` gives the file's first bytes.
fn sections<'a>(first: &impl Fn(usize) -> Option<&'a [u8]>) -> Option<(Vec<Section>, usize)> {
    let header = first(HEADER_BYTES)?;
    let start = size_at(header, 40)?;
    if start == 0 {
        return Some((Vec::new(), HEADER_BYTES));
    }
    u16_at(header, 58).filter(|size| *size == SECTION_HEADER_BYTES)?;
    let table = |count: usize| first(start.checked_add(count.checked_mul(SECTION_HEADER_BYTES)?)?)?.get(start..);
    // A count too large for the file's header is in the first section's.
    let table = match u16_at(header, 60)? {
        0 => table(size_at(table(1)?, 32)?)?,
        count => table(count)?,
    };
    Some((table.chunks(SECTION_HEADER_BYTES).map(Section::new).collect::<Option<_>>()?, start + table.len()))
}

/// The size of the file whose first bytes `first` gives.
pub(super) fn size<'a>(first: impl Fn(usize) -> Option<&'a [u8]>) -> Option<usize> {
    let header = first(HEADER_BYTES)?;
    let segments_end = size_at(header, 32)?.checked_add(u16_at(header, 54)? * u16_at(header, 56)?)?;
    let (sections, table_end) = sections(&first)?;
    let stored = sections.into_iter().filter(Section::is_surely_stored);
    stored.map(|section| section.bytes.end).chain([HEADER_BYTES, segments_end, table_end]).max()
}

pub(super) fn ptx(image: &[u8]) -> Result<String, Unusable> {
    let lines = match ptx_sections(image).ok_or(Unusable::Unreadable)?[..] {
        [] => return Err(Unusable::NoPtx),
        [PtxSection { lines, is_of_an_object: false }] => lines,
        // Objects that were assembled without line information leave no text, so even one may not be all.
        _ => return Err(Unusable::SeparateObjects),
    };
    let ptx = String::from_utf8_lossy(lines).replace('\0', "\n");
    let module = crate::parse(&ptx).or(Err(Unusable::Unreadable))?;
    let is_version = |item: &&Item| matches!(item, Item::Directive(directive) if directive.name == "version");
    match module.items.iter().filter(is_version).count() {
        0 => Err(Unusable::Unreadable),
        1 => Ok(with_lines(image, &ptx).unwrap_or(ptx)),
        _ => Err(Unusable::SeparateObjects),
    }
}

fn with_lines(image: &[u8], ptx: &str) -> Option<String> {
    let section = |name| image.get(sections_named(image, name)?.pop()?.0.bytes);
    super::lines::restore(ptx, section(b".debug_line\0")?, section(b".nv_debug_line_sass\0")?)
}

struct PtxSection<'a> {
    lines: &'a [u8],
    is_of_an_object: bool,
}

fn ptx_sections(image: &[u8]) -> Option<Vec<PtxSection<'_>>> {
    let found = sections_named(image, PTX_SECTION)?.into_iter().map(|(section, suffix)| {
        Some(PtxSection { lines: image.get(section.bytes)?, is_of_an_object: !suffix.starts_with(b"\0") })
    });
    found.collect()
}

/// Whether it has variables in global memory. Those of `.nv.global.init` are most often the formats of `printf`.
pub(super) fn has_variables(image: &[u8]) -> bool {
    let found = image.starts_with(START).then(|| sections_named(image, b".nv.global\0")).flatten();
    found.is_some_and(|sections| sections.iter().any(|(section, _)| !section.bytes.is_empty()))
}

/// The sections whose names start with `prefix`, each with the table of names from there on.
fn sections_named<'a>(image: &'a [u8], prefix: &[u8]) -> Option<Vec<(Section, &'a [u8])>> {
    let (sections, _) = sections(&|len| image.get(..len))?;
    let mut found = Vec::new();
    let Some(first) = sections.first() else { return Some(found) };
    let names_index = u16_at(image, 62).map(|index| if index == SHN_XINDEX { first.link } else { index })?;
    let names = image.get(sections.get(names_index)?.bytes.clone())?;
    for section in sections {
        found.extend(names.get(section.name_offset..)?.strip_prefix(prefix).map(|suffix| (section, suffix)));
    }
    Some(found)
}
