//! Reads the ELF objects that are loaded in this process, without the loader's look-up functions: those would
//! change `dlerror` and wait for a `dlopen` in another thread.

use super::scope::Next;
use crate::arch::{self, PAGE};
use crate::host::{SavedErrno, readable_page};
use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Sym, c_char, c_int, c_void, dl_phdr_info};
use std::ffi::CStr;
use std::ops::Range;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

const DT_NEEDED: usize = 1;
const DT_PLTRELSZ: usize = 2;
const DT_HASH: usize = 4;
const DT_STRTAB: usize = 5;
const DT_SYMTAB: usize = 6;
const DT_RELA: usize = 7;
const DT_RELASZ: usize = 8;
const DT_INIT: usize = 12;
const DT_SONAME: usize = 14;
const DT_JMPREL: usize = 23;
const DT_INIT_ARRAY: usize = 25;
const DT_GNU_HASH: usize = 0x6fff_fef5;
const DT_VERSYM: usize = 0x6fff_fff0;
const DT_RELACOUNT: usize = 0x6fff_fff9;
const DT_VERNEED: usize = 0x6fff_fffe;
const DT_AUXILIARY: usize = 0x7fff_fffd;
const DT_FILTER: usize = 0x7fff_ffff;
const STB_LOCAL: u8 = 0;
const STB_GLOBAL: u8 = 1;
const STB_WEAK: u8 = 2;
pub(super) const STT_OBJECT: u8 = 1;
const STT_FUNC: u8 = 2;

/// glibc has this from 2.35 on.
pub static FIND_OBJECT: Next = Next::new("_dl_find_object\0");

/// The public start of glibc's `link_map`, which is also what a handle from `dlopen` points to.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct LinkMap {
    pub(super) base: usize,
    pub path: *const c_char,
    pub dynamic: usize,
    pub next: *mut LinkMap,
}

/// A loaded object. Its methods read the object's memory, so use it only while something keeps it loaded: its code
/// is on the stack, or the program is in the middle of looking up or calling one of its symbols.
#[derive(Clone, Copy)]
pub struct Object {
    base: usize,
    path: *const c_char,
    segments: &'static [Elf64_Phdr],
}

pub struct Symbol {
    pub name: &'static CStr,
    /// Where the object itself defines the symbol, if it does.
    pub definition: Option<usize>,
    pub weak: bool,
    pub function: bool,
    pub variable: bool,
    /// The object's own number for the symbol's version; 0 if it has none.
    pub version: u16,
}

/// A place that the loader fills with a symbol's address.
pub struct Relocation {
    pub slot: usize,
    pub kind: u32,
    pub symbol: Symbol,
}

impl Relocation {
    /// Whether the slot holds the symbol's address, and nothing else.
    pub fn is_reference(&self) -> bool {
        matches!(self.kind, arch::RELOCATION_ABSOLUTE | arch::RELOCATION_GOT | arch::RELOCATION_PLT)
    }
}

#[repr(C)]
struct Rela {
    offset: usize,
    kind: u32,
    symbol: u32,
    addend: isize,
}

impl Object {
    /// The first object in load order that `wanted` accepts. None can be unloaded while it is being asked.
    pub fn find(mut wanted: impl FnMut(&Object) -> bool) -> Option<Object> {
        type Search<'a> = (&'a mut dyn FnMut(&Object) -> bool, Option<Object>);
        unsafe extern "C" fn visit(info: *mut dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader passes a valid description, and our own argument.
            let (info, (wanted, found)) = unsafe { (&*info, &mut *search.cast::<Search>()) };
            // SAFETY: the program headers stay mapped with the object.
            let segments = unsafe { std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
            *found = Some(Object { base: info.dlpi_addr as usize, path: info.dlpi_name, segments }).filter(wanted);
            found.is_some().into()
        }
        let mut search: Search = (&mut wanted, None);
        // SAFETY: `visit` takes the argument for what it is.
        super::forks::between_forks(|| _ = unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) });
        search.1
    }

    pub fn containing(address: usize) -> Option<Object> {
        Self::find(|object| object.contains(address))
    }

    /// As [`containing`](Self::containing), for code that is on the stack. This does without the loader's lock,
    /// whose holder may be waiting for one of the caller's, such as Python's GIL.
    pub fn running(address: usize) -> Option<Object> {
        #[repr(C)]
        struct Found {
            flags: u64,
            start: usize,
            end: usize,
            map: *const LinkMap,
            rest: [usize; 8],
        }
        type Find = unsafe extern "C" fn(usize, *mut Found) -> c_int;
        // SAFETY: the function has this type, and on success gives the object's entry in the loader's list.
        let (start, map) = unsafe {
            let mut found = std::mem::zeroed();
            match std::mem::transmute::<usize, Option<Find>>(FIND_OBJECT.known_address()) {
                Some(find) => (find(address, &mut found) == 0).then(|| (found.start, *found.map))?,
                None => super::namespaces::listed_below(address).map(|map| (map.base, map))?,
            }
        };
        // SAFETY: the kernel says where the program's headers are.
        let program = || unsafe {
            let (headers, count) = (libc::getauxval(libc::AT_PHDR), libc::getauxval(libc::AT_PHNUM));
            (headers != 0).then(|| std::slice::from_raw_parts(headers as *const Elf64_Phdr, count as usize))
        };
        let objects = segments_at(start).into_iter().chain(program());
        let mut objects = objects.map(|segments| Object { base: map.base, path: map.path, segments });
        let object = objects.find(|it| it.ranges(libc::PT_DYNAMIC, 0).any(|range| range.start == map.dynamic));
        object.or_else(|| Self::containing(address)).filter(|it| it.contains(address))
    }

    pub fn program() -> Option<Object> {
        Self::find(|_| true)
    }

    pub fn shim() -> Option<Object> {
        Self::containing(Self::shim as *const () as usize)
    }

    pub fn base(&self) -> usize {
        self.base
    }

    pub fn path(&self) -> &'static [u8] {
        // SAFETY: the loader gives every object a name, an empty one for the program.
        unsafe { CStr::from_ptr(self.path) }.to_bytes()
    }

    pub fn soname(&self) -> Option<&'static CStr> {
        self.names(DT_SONAME).next()
    }

    pub fn file_name(&self) -> &'static [u8] {
        self.path().rsplit(|&byte| byte == b'/').next().unwrap_or_default()
    }

    pub fn needs(&self, soname: &CStr) -> bool {
        self.names(DT_NEEDED).any(|name| name == soname)
    }

    /// The loaded objects that it links to directly, or is a filter of.
    pub fn dependencies(&self) -> impl Iterator<Item = Object> {
        let names = [DT_NEEDED, DT_AUXILIARY, DT_FILTER].into_iter().flat_map(|tag| self.names(tag));
        names.filter_map(|name| {
            Self::find(|it| it.soname() == Some(name) || [it.path(), it.file_name()].contains(&name.to_bytes()))
        })
    }

    pub fn contains(&self, address: usize) -> bool {
        self.ranges(libc::PT_LOAD, 0).any(|range| range.contains(&address))
    }

    pub fn has_code_at(&self, address: usize) -> bool {
        self.ranges(libc::PT_LOAD, libc::PF_X).any(|range| range.contains(&address))
    }

    pub(super) fn segments(&self) -> &'static [Elf64_Phdr] {
        self.segments
    }

    /// The bytes from `address` to the end of its segment, if that can be read.
    pub fn bytes_from(&self, address: usize) -> Option<&'static [u8]> {
        let segment = self.ranges(libc::PT_LOAD, libc::PF_R).find(|range| range.contains(&address))?;
        // SAFETY: the segment is mapped readable.
        Some(unsafe { std::slice::from_raw_parts(address as *const u8, segment.end - address) })
    }

    /// The `.eh_frame_hdr` section.
    pub fn unwind_index(&self) -> Option<&'static [u8]> {
        self.contents(libc::PT_GNU_EH_FRAME).next()
    }

    pub fn notes(&self) -> impl Iterator<Item = &'static [u8]> {
        self.contents(libc::PT_NOTE)
    }

    fn contents(&self, kind: u32) -> impl Iterator<Item = &'static [u8]> {
        self.ranges(kind, 0).filter_map(|range| self.bytes_from(range.start)?.get(..range.len()))
    }

    /// Whether the object has the start-up code that calls [`object_loaded`](super::object_loaded).
    pub fn announces_itself(&self) -> bool {
        self.entry(DT_INIT).is_some()
    }

    pub fn has_constructors(&self) -> bool {
        self.announces_itself() || self.entry(DT_INIT_ARRAY).is_some()
    }

    /// A place in the object's code for [`arch::look_up_from`].
    pub fn way_back(&self) -> Option<usize> {
        self.ranges(libc::PT_LOAD, libc::PF_R | libc::PF_X).find_map(|it| arch::way_back(self.bytes_from(it.start)?))
    }

    /// The symbols that the object defines for others.
    pub fn exports(&self) -> impl Iterator<Item = Symbol> {
        let tables = self.symbol_tables();
        // SAFETY: the indices are below the table's length.
        let symbols = (1..self.symbol_count()).filter_map(move |index| Some(unsafe { tables?.symbol(index) }));
        symbols.filter(|symbol| symbol.definition.is_some())
    }

    /// Lets the loader bind to those of the object's functions that `is_shown` accepts, and to none that it refuses.
    /// Only one thread may do this at a time.
    pub fn show_exports(&self, is_shown: impl Fn(&Symbol) -> Option<bool>) {
        let (Some(tables), count) = (self.symbol_tables(), self.symbol_count()) else { return };
        let table = tables.symbols.addr()..tables.symbols.addr() + count * size_of::<Elf64_Sym>();
        let start = table.start & !(arch::page_size() - 1);
        let usual = if self.has_code_at(table.start) { libc::PROT_READ | libc::PROT_EXEC } else { libc::PROT_READ };
        // SAFETY: the pages of the symbol table, which keep the access that they had. The loader ignores a local symbol,
        // and reads the one byte that says so either before or after it changes.
        unsafe {
            if libc::mprotect(start as *mut c_void, table.end - start, usual | libc::PROT_WRITE) != 0 {
                return;
            }
            for index in 1..count {
                let Some(is_shown) = is_shown(&tables.symbol(index)) else { continue };
                let info = AtomicU8::from_ptr(&raw mut (*tables.symbols.add(index).cast_mut()).st_info);
                let wanted = if is_shown { STB_GLOBAL } else { STB_LOCAL } << 4 | STT_FUNC;
                if info.load(Ordering::Relaxed) != wanted {
                    info.store(wanted, Ordering::Relaxed);
                }
            }
            libc::mprotect(start as *mut c_void, table.end - start, usual);
        }
    }

    /// The relocations that store the plain address of a symbol whose name begins as `initial` wants. That test
    /// comes first because a large library has hundreds of thousands.
    pub fn relocations(&self, initial: impl Fn(u8) -> bool) -> impl Iterator<Item = Relocation> {
        let list = |start, bytes| match (self.table(start), self.entry(bytes)) {
            // SAFETY: the dynamic section says that the list is there.
            (Some(start), Some(bytes)) => unsafe {
                std::slice::from_raw_parts(start as *const Rela, bytes / size_of::<Rela>())
            },
            _ => &[],
        };
        let symbolic = list(DT_RELA, DT_RELASZ).iter().skip(self.entry(DT_RELACOUNT).unwrap_or(0));
        let (tables, base) = (self.symbol_tables(), self.base);
        symbolic.chain(list(DT_JMPREL, DT_PLTRELSZ)).filter_map(move |rela| {
            let (tables, index) = (tables?, rela.symbol as usize);
            // SAFETY: the loader has used the same index.
            let symbol = unsafe {
                (index != 0 && rela.addend == 0 && initial(*tables.name(index) as u8)).then(|| tables.symbol(index))?
            };
            Some(Relocation { slot: base + rela.offset, kind: rela.kind, symbol })
        })
    }

    /// The name of a version that the object needs of another.
    pub fn needed_version(&self, number: u16) -> Option<&'static CStr> {
        // Both kinds of entry have 16 bytes, and end with the offsets of a name or a first entry, and of the next.
        // SAFETY: the loader has followed the same lists.
        let word = |entry: usize, offset: usize| unsafe { *((entry + offset) as *const u32) } as usize;
        let list = |first| std::iter::successors(first, |&it| (word(it, 12) != 0).then(|| it + word(it, 12)));
        let mut versions = list(self.table(DT_VERNEED)).flat_map(|file| list(Some(file + word(file, 8))));
        let version = versions.find(|&version| word(version, 4) >> 16 & 0x7fff == number.into())?;
        // SAFETY: an offset into the string table.
        Some(unsafe { CStr::from_ptr((self.table(DT_STRTAB)? + word(version, 8)) as *const c_char) })
    }

    /// The value of a relocation's slot, unless it is one that cannot be rewritten: in code, or in packed data.
    pub fn slot(&self, slot: usize) -> Option<usize> {
        let writable = self.ranges(libc::PT_LOAD, libc::PF_R | libc::PF_W).any(|range| range.contains(&slot));
        // SAFETY: it is aligned and inside a readable segment.
        (writable && slot.is_multiple_of(size_of::<usize>())).then(|| unsafe { *(slot as *const usize) })
    }

    /// Rewrites a slot for which [`slot`](Self::slot) gave a value.
    pub fn set_slot(&self, slot: usize, value: usize) {
        let size = arch::page_size();
        let page = slot & !(size - 1);
        // The loader makes the whole pages of this range read-only after relocation.
        let sealed =
            self.ranges(libc::PT_GNU_RELRO, 0).any(|range| range.start < page + size && page + size <= range.end);
        // SAFETY: the slot is aligned, and writable once unsealed; the page gets its protection back.
        unsafe {
            if sealed && libc::mprotect(page as *mut c_void, size, libc::PROT_READ | libc::PROT_WRITE) != 0 {
                return;
            }
            AtomicUsize::from_ptr(slot as *mut usize).store(value, Ordering::Release);
            if sealed {
                libc::mprotect(page as *mut c_void, size, libc::PROT_READ);
            }
        }
    }

    fn ranges(&self, kind: u32, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let segments = self.segments.iter().filter(move |s| s.p_type == kind && s.p_flags & flags == flags);
        segments.map(|segment| {
            let start = self.base.wrapping_add(segment.p_vaddr as usize);
            start..start + segment.p_memsz as usize
        })
    }

    fn entries(&self, tag: usize) -> impl Iterator<Item = usize> {
        let entries = self.ranges(libc::PT_DYNAMIC, 0).take(1).flat_map(|it| it.step_by(size_of::<[usize; 2]>()));
        // SAFETY: inside the dynamic section.
        let entries = entries.map(|entry| unsafe { *(entry as *const [usize; 2]) });
        entries.take_while(|entry| entry[0] != 0).filter(move |entry| entry[0] == tag).map(|entry| entry[1])
    }

    fn entry(&self, tag: usize) -> Option<usize> {
        self.entries(tag).next()
    }

    /// The strings that the entries of one kind name.
    fn names(&self, tag: usize) -> impl Iterator<Item = &'static CStr> {
        // SAFETY: each such entry is an offset into the string table.
        let name = |offset| Some(unsafe { CStr::from_ptr((self.table(DT_STRTAB)? + offset) as *const c_char) });
        self.entries(tag).filter_map(name)
    }

    /// The loader makes these entries absolute, unless the dynamic section is read-only.
    fn table(&self, tag: usize) -> Option<usize> {
        self.entry(tag).map(|address| if self.contains(address) { address } else { self.base.wrapping_add(address) })
    }

    fn symbol_tables(&self) -> Option<SymbolTables> {
        let (symbols, strings) = (self.table(DT_SYMTAB)? as *const _, self.table(DT_STRTAB)? as *const _);
        Some(SymbolTables { base: self.base, symbols, strings, versions: self.table(DT_VERSYM) })
    }

    /// Only the hash tables tell how long the symbol table is.
    fn symbol_count(&self) -> usize {
        // SAFETY: every use below stays inside the hash table that the loader itself uses.
        let word = |table: usize, index: usize| unsafe { *(table as *const u32).add(index) } as usize;
        if let Some(table) = self.table(DT_HASH) {
            return word(table, 1);
        }
        let Some(table) = self.table(DT_GNU_HASH) else { return 0 };
        let (bucket_count, first_hashed, buckets) = (word(table, 0), word(table, 1), 4 + 2 * word(table, 2));
        let last_chain = (0..bucket_count).map(|bucket| word(table, buckets + bucket)).max().unwrap_or(0);
        if last_chain < first_hashed.max(1) {
            return 0;
        }
        let ends_chain = |index: &usize| word(table, buckets + bucket_count + index - first_hashed) & 1 == 1;
        (last_chain..).find(ends_chain).map_or(0, |last| last + 1)
    }
}

/// Answers the unwinder that is linked into the shim. Its own reference to `_dl_find_object` would keep every program
/// from starting on a glibc before 2.35. Of glibc's structure it reads only the fifth word.
#[unsafe(no_mangle)]
unsafe extern "C" fn __wrap__dl_find_object(address: usize, found: *mut usize) -> c_int {
    let _errno = SavedErrno::new();
    let Some(object) = Object::running(address) else { return -1 };
    // SAFETY: the caller's promise to `_dl_find_object`.
    unsafe { *found.add(4) = object.unwind_index().map_or(0, |it| it.as_ptr().addr()) };
    0
}

/// The program headers of the object that is mapped from `start` on, if they are in its first page.
fn segments_at(start: usize) -> Option<&'static [Elf64_Phdr]> {
    readable_page(start).filter(|page| page.start == start)?;
    // SAFETY: the page is readable, and the headers are checked to be aligned and inside it.
    unsafe {
        let header = &*(start as *const Elf64_Ehdr);
        let (offset, count) = (header.e_phoff as usize, usize::from(header.e_phnum));
        let fits = offset.is_multiple_of(8) && offset.saturating_add(count * size_of::<Elf64_Phdr>()) <= PAGE;
        (header.e_ident.starts_with(b"\x7fELF") && fits)
            .then(|| std::slice::from_raw_parts((start + offset) as *const Elf64_Phdr, count))
    }
}

#[derive(Clone, Copy)]
struct SymbolTables {
    base: usize,
    symbols: *const Elf64_Sym,
    strings: *const c_char,
    versions: Option<usize>,
}

impl SymbolTables {
    /// # Safety
    /// `index` is inside the symbol table, here and below.
    unsafe fn name(self, index: usize) -> *const c_char {
        // SAFETY: by the caller's promise.
        unsafe { self.strings.add((*self.symbols.add(index)).st_name as usize) }
    }

    unsafe fn symbol(self, index: usize) -> Symbol {
        // SAFETY: by the caller's promise.
        let (symbol, name) = unsafe { (&*self.symbols.add(index), CStr::from_ptr(self.name(index))) };
        // SAFETY: this table has an entry for each symbol.
        let version = self.versions.map(|table| unsafe { *(table as *const u16).add(index) } & 0x7fff);
        Symbol {
            version: version.filter(|&number| number > 1).unwrap_or(0),
            name,
            definition: (symbol.st_shndx != 0).then(|| self.base.wrapping_add(symbol.st_value as usize)),
            weak: symbol.st_info >> 4 == STB_WEAK,
            function: symbol.st_info & 0xf == STT_FUNC,
            variable: symbol.st_info & 0xf == STT_OBJECT,
        }
    }
}
