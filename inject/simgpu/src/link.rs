//! The linker. Its output is an ELF file that shows no PTX, like a cubin, and keeps the inputs outside any section.

use std::borrow::Cow;
use std::ffi::c_char;

use crate::driver::{Driver, Handle};
use crate::error::{Error, Result, valid};
use crate::export::exports;
use crate::ffi::{In, Out};
use crate::module::{JitOptions, Refusal, invalid_ptx, read_image, texts_of};

// CUjitInputType; those below are cubin and PTX.
const FATBIN: u32 = 2;
const INPUT_TYPE_END: u32 = 6;

/// `e_ident`, with a mark in its padding.
const IDENTITY: &[u8] = b"\x7fELF\x02\x01\x01\0\0cuvet\0\0";
const HEADER_BYTES: usize = 64;
/// The section table, at the end, has just the null section.
const TABLE_BYTES: usize = 64;

pub struct Link {
    options: JitOptions,
    inputs: Vec<String>,
    /// Each lasts until the link is destroyed.
    outputs: Vec<Vec<u8>>,
}

// SAFETY: the caller keeps the options valid for the life of the link, and they are used only under the driver's lock.
unsafe impl Send for Link {}

fn image_of(inputs: &[String]) -> Vec<u8> {
    let mut image = [IDENTITY, &[0; HEADER_BYTES - IDENTITY.len()], inputs.join("\0").as_bytes()].concat();
    let table_start = image.len() as u64;
    image[40..48].copy_from_slice(&table_start.to_le_bytes()); // e_shoff
    image[58] = TABLE_BYTES as u8; // e_shentsize
    image[60] = 1; // e_shnum
    image.extend([0; TABLE_BYTES]);
    image
}

/// The PTX in an output of this linker.
pub fn inputs_of(image: &[u8]) -> Option<Vec<Cow<'_, str>>> {
    let texts =
        image.get(HEADER_BYTES..image.len().checked_sub(TABLE_BYTES)?).filter(|_| image.starts_with(IDENTITY))?;
    Some(texts.split(|byte| *byte == 0).map(String::from_utf8_lossy).collect())
}

impl Driver {
    fn checked_inputs(&self, image: &[u8]) -> Result<Vec<String>, Refusal> {
        let check = |ptx: Cow<str>| {
            cuvet_ptx::parse(&ptx).map_err(invalid_ptx)?;
            self.knobs.check_load(&ptx).map(|()| ptx.into_owned())
        };
        texts_of(image)?.into_iter().map(check).collect()
    }

    fn add_input(&mut self, handle: Handle, kind: u32, image: &[u8]) -> Result {
        let options = self.links.get(handle)?.options;
        valid(kind < INPUT_TYPE_END)?;
        if kind > FATBIN {
            return Err(Error::NOT_SUPPORTED.because("only PTX is linked here, not objects, archives or NVVM"));
        }
        let inputs = options.report(self.checked_inputs(image))?;
        self.links.get_mut(handle)?.inputs.extend(inputs);
        Ok(())
    }
}

exports!(
    #[export(cuLinkCreate = 5050, cuLinkCreate_v2 = 6050)]
    fn create(gpu: &mut Driver, count: u32, options: In<u32>, values: Out<usize>, out: Out<Handle>) -> Result {
        gpu.working_context()?;
        let options = JitOptions { count, options, values };
        out.set_with(|| Ok(gpu.links.add(Link { options, inputs: Vec::new(), outputs: Vec::new() })))
    }

    /// An input's own options only steer a compiler, so they are ignored.
    #[export(cuLinkAddData = 5050, cuLinkAddData_v2 = 6050)]
    fn add_data(
        gpu: &mut Driver,
        link: Handle,
        kind: u32,
        data: In<u8>,
        size: usize,
        _name: usize,
        _count: u32,
        _options: usize,
        _values: usize,
    ) -> Result {
        gpu.add_input(link, kind, &data.to_vec(size)?)
    }

    #[export(cuLinkAddFile = 5050, cuLinkAddFile_v2 = 6050)]
    fn add_file(
        gpu: &mut Driver,
        link: Handle,
        kind: u32,
        path: In<c_char>,
        _count: u32,
        _options: usize,
        _values: usize,
    ) -> Result {
        gpu.add_input(link, kind, &read_image(path)?)
    }

    #[export(cuLinkComplete = 5050)]
    fn complete(gpu: &mut Driver, handle: Handle, out: Out<*const u8>, size: Out<usize>) -> Result {
        let link = gpu.links.get(handle)?;
        let image = image_of(&link.inputs);
        link.options.report(gpu.compile(&image))?;
        out.set(image.as_ptr())?;
        size.set_optional(image.len());
        gpu.links.get_mut(handle)?.outputs.push(image);
        Ok(())
    }

    #[export(cuLinkDestroy = 5050)]
    fn destroy(gpu: &mut Driver, link: Handle) -> Result {
        gpu.links.remove(link).map(drop)
    }
);
