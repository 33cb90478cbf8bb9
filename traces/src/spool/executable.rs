//! What an executable file means for `LD_PRELOAD`. Allocates nothing, since the shim asks between `vfork` and `exec`.

use std::ffi::{CStr, c_char, c_int};
use std::fs::File;
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::fs::{FileExt, MetadataExt};

/// AddressSanitizer aborts a program in which any library is preloaded ahead of it, unless it has this option.
pub const ASAN_OPTION: &CStr = c"verify_asan_link_order=0";

const IS_ARM: bool = cfg!(target_arch = "aarch64");
const MACHINE: u16 = if IS_ARM { libc::EM_AARCH64 } else { libc::EM_X86_64 };
const MUSL_LOADER: &[u8] = if IS_ARM { b"ld-musl-aarch64.so.1\0" } else { b"ld-musl-x86_64.so.1\0" };

const DT_NEEDED: u64 = 1;
const DT_STRTAB: u64 = 5;
/// The kernel's limits on a `#!` line, and on scripts that interpret scripts.
const SHEBANG_BYTES: usize = 256;
const SHEBANG_DEPTH: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linkage {
    /// Takes the shim, as far as can be told.
    Dynamic,
    /// Takes the shim, given [`ASAN_OPTION`].
    AddressSanitizer,
    /// Ignores `LD_PRELOAD`, and passes it on to its children.
    Static,
    /// Setuid, setgid or with capabilities: its loader ignores `LD_PRELOAD`.
    Privileged,
    /// For another machine or C library, whose loader would complain of the shim or refuse to start.
    Foreign,
}

/// The ELF file that the kernel runs: for a script, its interpreter.
pub struct Executable(pub File);

struct Segment {
    kind: u32,
    offset: u64,
    address: u64,
    bytes: u64,
}

/// Whether `exec` would take the file. Only the kernel reads `path`.
#[expect(clippy::not_unsafe_ptr_arg_deref)]
pub fn is_executable(folder: c_int, path: *const c_char) -> bool {
    // SAFETY: `found` is writable, and a bad path is an error.
    unsafe {
        let mut found: libc::stat = std::mem::zeroed();
        libc::faccessat(folder, path, libc::X_OK, 0) == 0
            && libc::fstatat(folder, path, &mut found, 0) == 0
            && found.st_mode & libc::S_IFMT == libc::S_IFREG
    }
}

impl Executable {
    /// `None` if the file cannot be run or read. The arguments are those of `openat`.
    pub fn open(folder: c_int, path: *const c_char) -> Option<Self> {
        let mut file = open(folder, path)?;
        for _ in 0..SHEBANG_DEPTH {
            let mut head = [0; SHEBANG_BYTES + 1];
            file.read_at(&mut head[..SHEBANG_BYTES], 0).ok()?;
            let Some(line) = head.strip_prefix(b"#!") else {
                return head.starts_with(b"\x7fELF").then_some(Self(file));
            };
            let start = head.len() - line.trim_ascii_start().len();
            let name = &mut head[start..];
            name.iter_mut().filter(|byte| byte.is_ascii_whitespace()).for_each(|byte| *byte = 0);
            drop(file);
            file = open(libc::AT_FDCWD, name.as_ptr().cast())?;
        }
        None
    }

    pub fn linkage(&self) -> Linkage {
        let is_native = self.read(4) == Some([libc::ELFCLASS64]) && self.read(18) == Some(MACHINE.to_le_bytes());
        let is_musl = |loader: &Segment| {
            let start = loader.offset.wrapping_add(loader.bytes).wrapping_sub(MUSL_LOADER.len() as u64);
            self.read::<{ MUSL_LOADER.len() }>(start).is_some_and(|name| name == MUSL_LOADER)
        };
        match self.segment(libc::PT_INTERP) {
            _ if !is_native => Linkage::Foreign,
            None => Linkage::Static,
            Some(loader) if is_musl(&loader) => Linkage::Foreign,
            _ if self.is_privileged() => Linkage::Privileged,
            _ if matches!(self.first_library().as_ref(), Some(b"libasan.so" | b"libclang_r")) => {
                Linkage::AddressSanitizer
            }
            _ => Linkage::Dynamic,
        }
    }

    fn is_privileged(&self) -> bool {
        let Ok(file) = self.0.metadata() else { return false };
        // SAFETY: these only ask, and `fgetxattr` is given no room to write in.
        unsafe {
            let user = if file.mode() & libc::S_ISUID != 0 { file.uid() } else { libc::geteuid() };
            let group = if file.mode() & libc::S_ISGID != 0 { file.gid() } else { libc::getegid() };
            let capabilities = c"security.capability".as_ptr();
            (user, group) != (libc::getuid(), libc::getgid())
                || user != 0 && libc::fgetxattr(self.0.as_raw_fd(), capabilities, std::ptr::null_mut(), 0) > 0
        }
    }

    /// The start of the first name that the program links to, which is where a sanitizer's runtime must be.
    fn first_library(&self) -> Option<[u8; 10]> {
        let dynamic = self.segment(libc::PT_DYNAMIC)?;
        let entry = |tag| {
            let places = (dynamic.offset..dynamic.offset.checked_add(dynamic.bytes)?).step_by(16);
            let mut entries = places.map_while(|place| self.read::<16>(place));
            entries.find(|entry| word(entry, 0) == tag).map(|entry| word(&entry, 8))
        };
        let address = entry(DT_STRTAB)?.checked_add(entry(DT_NEEDED)?)?;
        let holder =
            self.segments().find(|it| it.kind == libc::PT_LOAD && address.wrapping_sub(it.address) < it.bytes)?;
        self.read(holder.offset.wrapping_add(address.wrapping_sub(holder.address)))
    }

    fn segment(&self, kind: u32) -> Option<Segment> {
        self.segments().find(|segment| segment.kind == kind)
    }

    fn segments(&self) -> impl Iterator<Item = Segment> {
        const BYTES: usize = size_of::<libc::Elf64_Phdr>();
        let (table, count) = (self.read(32).map_or(0, u64::from_le_bytes), self.read(56).map_or(0, u16::from_le_bytes));
        let headers =
            (0..count.into()).map_while(move |index: u64| self.read(table.checked_add(index * BYTES as u64)?));
        headers.map(|header: [u8; BYTES]| Segment {
            kind: word(&header, 0) as u32,
            offset: word(&header, 8),
            address: word(&header, 16),
            bytes: word(&header, 32),
        })
    }

    fn read<const N: usize>(&self, offset: u64) -> Option<[u8; N]> {
        let mut bytes = [0; N];
        self.0.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
    }
}

fn word(bytes: &[u8], offset: usize) -> u64 {
    u64::from_le_bytes(std::array::from_fn(|index| bytes[offset + index]))
}

fn open(folder: c_int, path: *const c_char) -> Option<File> {
    // SAFETY: a descriptor that `openat` returns has no other owner.
    is_executable(folder, path).then(|| unsafe {
        let descriptor = libc::openat(folder, path, libc::O_RDONLY | libc::O_CLOEXEC | libc::O_NONBLOCK);
        (descriptor >= 0).then(|| File::from_raw_fd(descriptor))
    })?
}
