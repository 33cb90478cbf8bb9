//! Reads what only an object's file has: its sections, and its hidden and local symbols.

use super::Object;
use super::object::STT_OBJECT;
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Shdr, Elf64_Sym};
use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;

const SHT_SYMTAB: u32 = 2;
const SHF_EXECINSTR: u64 = 4;
const SYMBOLS_AT_ONCE: u64 = 4096;

pub struct SymbolTable {
    file: File,
    base: usize,
    symbols: Elf64_Shdr,
    names: u64,
}

impl Object {
    fn sections(&self) -> Option<(File, Vec<Elf64_Shdr>)> {
        let path = if self.path().is_empty() { b"/proc/self/exe" } else { self.path() };
        let file = File::open(OsStr::from_bytes(path)).ok()?;
        let header = *read::<Elf64_Ehdr>(&file, 0, 1)?.first()?;
        // Another file may have taken the name.
        let place = |it: &Elf64_Phdr| (it.p_vaddr, it.p_memsz);
        let segments = read::<Elf64_Phdr>(&file, header.e_phoff, header.e_phnum.into())?;
        segments.iter().map(place).eq(self.segments().iter().map(place)).then_some(())?;
        let sections = read(&file, header.e_shoff, header.e_shnum.into())?;
        Some((file, sections))
    }

    /// Its instructions. An executable segment may hold much else, such as gigabytes of fatbins.
    pub fn code_sections(&self) -> impl Iterator<Item = &'static [u8]> {
        let sections = self.sections().into_iter().flat_map(|(_, sections)| sections);
        sections
            .filter(|it| it.sh_flags & SHF_EXECINSTR != 0)
            .filter_map(|it| self.bytes_from(self.base().wrapping_add(it.sh_addr as usize))?.get(..it.sh_size as usize))
    }

    /// `None` if the file is stripped.
    pub fn symbol_table(&self) -> Option<SymbolTable> {
        let (file, sections) = self.sections()?;
        let symbols = *sections.iter().find(|it| it.sh_type == SHT_SYMTAB)?;
        Some(SymbolTable { file, base: self.base(), symbols, names: sections.get(symbols.sh_link as usize)?.sh_offset })
    }
}

impl SymbolTable {
    /// The address of a variable that is as large as a pointer.
    pub fn pointer_named(&self, name: &CStr) -> Option<usize> {
        let (file, name) = (&self.file, name.to_bytes_with_nul());
        let is_wanted = |symbol: &Elf64_Sym| {
            (symbol.st_info & 0xf, symbol.st_size as usize) == (STT_OBJECT, size_of::<usize>())
                && read(file, self.names + u64::from(symbol.st_name), name.len() as u64)
                    .is_some_and(|it: Vec<u8>| it == name)
        };
        let each = size_of::<Elf64_Sym>() as u64;
        let (start, count) = (self.symbols.sh_offset, self.symbols.sh_size / each);
        let parts = (0..count).step_by(SYMBOLS_AT_ONCE as usize);
        let parts = parts.map_while(|first| read(file, start + first * each, SYMBOLS_AT_ONCE.min(count - first)));
        Some(self.base.wrapping_add(parts.flatten().find(is_wanted)?.st_value as usize))
    }
}

/// Any bytes are a valid `T`: it is one of ELF's structures, or a byte.
fn read<T: Copy>(file: &File, offset: u64, count: u64) -> Option<Vec<T>> {
    let mut bytes = vec![0; count as usize * size_of::<T>()];
    file.read_exact_at(&mut bytes, offset).ok()?;
    // SAFETY: each piece is as long as a `T`.
    Some(bytes.chunks_exact(size_of::<T>()).map(|it| unsafe { it.as_ptr().cast::<T>().read_unaligned() }).collect())
}
