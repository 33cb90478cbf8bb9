//! The caller's pointers.
//!
//! Values of these types come only from a C caller, directly or inside one of its structs. It promises that each is
//! null or valid for the elements that the driver API names. That promise is what makes the methods safe.

use std::ffi::{CStr, c_char};

use crate::error::{Error, Result, valid};

/// Where a result goes.
#[repr(transparent)]
pub struct Out<T>(*mut T);

/// Where an argument comes from.
#[repr(transparent)]
pub struct In<T>(*const T);

/// A `void *` whose type another argument decides.
pub type OutAny = Out<u8>;

impl<T> Clone for Out<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Out<T> {}

impl<T> Clone for In<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for In<T> {}

impl<T: Copy> Out<T> {
    pub const NULL: Self = Self(std::ptr::null_mut());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn set(self, value: T) -> Result {
        self.set_with(|| Ok(value))
    }

    /// Calls `make` only if its result has a place to go, so that a refused call creates nothing.
    pub fn set_with(self, make: impl FnOnce() -> Result<T>) -> Result {
        valid(!self.is_null())?;
        self.set_optional(make()?);
        Ok(())
    }

    /// Writes a result that the caller may decline by passing null.
    pub fn set_optional(self, value: T) {
        if !self.is_null() {
            // SAFETY: the pointer is not null, so it is valid; see the module's comment.
            unsafe { self.0.write_unaligned(value) }
        }
    }

    /// Reads an argument that is also a result.
    pub fn get(self) -> Result<T> {
        In(self.0).get()
    }

    pub fn at(self, index: usize) -> Self {
        if self.is_null() { self } else { Self(self.0.wrapping_add(index)) }
    }

    pub fn cast<U>(self) -> Out<U> {
        Out(self.0.cast())
    }

    /// Fills an array as far as it has room, and returns the number written.
    pub fn set_all(self, capacity: usize, values: impl IntoIterator<Item = T>) -> Result<usize> {
        values.into_iter().take(capacity).try_fold(0, |index, value| self.at(index).set(value).map(|()| index + 1))
    }
}

impl Out<u8> {
    /// Writes a C string, cut to fit, and returns its length.
    pub fn set_text(self, capacity: usize, text: &str) -> Result<usize> {
        valid(capacity > 0)?;
        let length = self.set_all(capacity - 1, text.bytes())?;
        self.at(length).set(0)?;
        Ok(length)
    }
}

impl<T: Copy> In<T> {
    pub const NULL: Self = Self(std::ptr::null());

    pub fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub fn get(self) -> Result<T> {
        self.at(0)
    }

    pub fn at(self, index: usize) -> Result<T> {
        valid(!self.is_null())?;
        // SAFETY: the pointer is not null, so it is valid; see the module's comment.
        Ok(unsafe { self.0.add(index).read_unaligned() })
    }

    pub fn to_vec(self, count: usize) -> Result<Vec<T>> {
        (0..count).map(|index| self.at(index)).collect()
    }

    pub fn cast<U>(self) -> In<U> {
        In(self.0.cast())
    }

    pub fn address(self) -> usize {
        self.0 as usize
    }
}

impl In<c_char> {
    /// The bytes of a C string, without its end mark.
    pub fn text(&self) -> Result<&[u8]> {
        valid(!self.is_null())?;
        // SAFETY: the pointer is not null, so it is valid; see the module's comment.
        Ok(unsafe { CStr::from_ptr(self.0) }.to_bytes())
    }

    /// The bytes of PTX text, a fatbin or a cubin.
    pub fn image(&self) -> Result<&[u8]> {
        valid(!self.is_null())?;
        // SAFETY: the pointer is not null, so it is valid; see the module's comment.
        unsafe { cuvet_ptx::image::at(self.0.cast()) }.ok_or(Error::INVALID_IMAGE)
    }
}

#[cfg(test)]
impl<T> Out<T> {
    pub fn to(place: *mut T) -> Self {
        Self(place)
    }
}

impl<T> In<T> {
    /// For a pointer that goes to the caller.
    pub fn of(place: *const T) -> Self {
        Self(place)
    }
}
