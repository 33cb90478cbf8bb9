//! Finds the PTX in what a program hands to the driver: text, a fatbin or a cubin.

mod compression;
mod cubin;
mod fatbin;
mod lines;

use std::borrow::Cow;
use std::ffi::CStr;

pub use compression::MAX_UNPACKED_BYTES;

/// Why an image gives no PTX that can stand in for it. It displays as a phrase for a coverage report.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Unusable {
    #[error("it holds machine code and no PTX")]
    NoPtx,
    #[error("its PTX is for other GPUs")]
    OtherGpu,
    #[error("its machine code is for a newer GPU than its PTX, and may be different code")]
    NewerMachineCode,
    #[error("it is made of separately compiled objects")]
    SeparateObjects,
    #[error("its PTX unpacks to more than {} MiB", MAX_UNPACKED_BYTES >> 20)]
    TooLarge,
    #[error("it is damaged, or in a format that cuvet does not know")]
    Unreadable,
}

/// The PTX that stands for `image` on a device of compute capability `sm` (90 for 9.0).
///
/// Only a fatbin's entries are held against `sm`; whether text or a cubin suits the device is for the driver to say.
/// A cubin's PTX lacks the lines that begin with `.loc`, `.file`, `//` or a data directive such as `.b8`: the
/// assembler blanks them, with whatever else is on them. Source lines are put back from its line tables.
pub fn usable_ptx(image: &[u8], sm: u32) -> Result<Cow<'_, str>, Unusable> {
    if image.starts_with(fatbin::START) {
        fatbin::ptx(image, sm)
    } else if image.starts_with(cubin::START) {
        cubin::ptx(image).map(Cow::Owned)
    } else if image.starts_with(fatbin::LINKED_WRAPPER_START) {
        Err(Unusable::SeparateObjects)
    } else {
        text(image)
    }
}

/// What an image tells of its kernels, whichever device runs it.
pub enum Code {
    Ptx(String),
    /// With whether the module has `__device__` variables.
    Machine {
        has_variables: bool,
    },
}

pub fn code(image: &[u8]) -> Code {
    let inner = image.starts_with(fatbin::START).then(|| fatbin::most_telling(image)).flatten();
    let image = inner.as_deref().unwrap_or(image);
    let ptx = if image.starts_with(fatbin::START) { None } else { usable_ptx(image, 0).ok() };
    ptx.map_or_else(|| Code::Machine { has_variables: cubin::has_variables(image) }, |ptx| Code::Ptx(ptx.into()))
}

/// The whole image at `pointer`, or `None` if its size cannot be told. Text comes without its NUL.
///
/// A fatbin's wrapper gives its fatbin. That of relocatable device code stands for many, and gives its own bytes.
///
/// # Safety
///
/// `pointer` must be null, a C string, or an image that the driver accepts, and stay valid and unchanged for `'a`.
pub unsafe fn at<'a>(pointer: *const u8) -> Option<&'a [u8]> {
    if pointer.is_null() {
        return None;
    }
    // SAFETY: this stops at the first byte that differs, and no `start` has a NUL before its end, so it cannot pass
    // the end of a string.
    let starts_with = |start: &[u8]| start.iter().enumerate().all(|(at, byte)| unsafe { *pointer.add(at) } == *byte);
    // SAFETY: each length comes from the format of the image, or from its own headers, which the caller vouches for.
    let first = |len: usize| isize::try_from(len).is_ok().then(|| unsafe { std::slice::from_raw_parts(pointer, len) });
    if starts_with(fatbin::WRAPPER_START) {
        let wrapped = std::ptr::with_exposed_provenance(size_at(first(fatbin::WRAPPER_BYTES)?, 8)?);
        // SAFETY: an accepted wrapper points to a fatbin.
        unsafe { at(wrapped) }
    } else if starts_with(fatbin::LINKED_WRAPPER_START) {
        first(fatbin::WRAPPER_BYTES)
    } else if starts_with(fatbin::START) {
        first(fatbin::extent(first(fatbin::HEADER_BYTES)?)?.end)
    } else if starts_with(cubin::START) {
        first(cubin::size(first)?)
    } else {
        // SAFETY: the driver takes all else for a C string.
        Some(unsafe { CStr::from_ptr(pointer.cast()) }.to_bytes())
    }
}

/// Bytes that are not UTF-8 can only be in comments and file names, so replacing them changes no code.
fn text(bytes: &[u8]) -> Result<Cow<'_, str>, Unusable> {
    let text = String::from_utf8_lossy(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes));
    if text.contains(".version") { Ok(text) } else { Err(Unusable::Unreadable) }
}

fn field<const N: usize>(bytes: &[u8], offset: usize) -> Option<[u8; N]> {
    bytes.get(offset..)?.first_chunk().copied()
}

fn u16_at(bytes: &[u8], offset: usize) -> Option<usize> {
    field(bytes, offset).map(u16::from_le_bytes).map(usize::from)
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<usize> {
    field(bytes, offset).map(u32::from_le_bytes)?.try_into().ok()
}

/// A field of 64 bits.
fn size_at(bytes: &[u8], offset: usize) -> Option<usize> {
    field(bytes, offset).map(u64::from_le_bytes)?.try_into().ok()
}

fn range(start: usize, len: usize) -> Option<std::ops::Range<usize>> {
    Some(start..start.checked_add(len)?)
}
