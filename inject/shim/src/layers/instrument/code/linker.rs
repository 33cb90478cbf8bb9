//! Repeats each of the program's links with rewritten inputs. The program keeps the image of its own link, which it may
//! store, and the other takes its place only when it is loaded.

use super::images::{Options, Prepared, rewritten};
use super::kernels::Code;
use crate::hooks::driver::{Outcome, own};
use crate::layers::instrument::{as_shim, with_state};
use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_128;

const PTX: u32 = 1;
const FATBIN: u32 = 2;
/// Options that point to the program's arrays of symbols, which need not outlive its call.
const BORROWING_OPTIONS: [u32; 4] = [17, 18, 25, 27];

#[derive(Default)]
pub struct Links {
    open: FxHashMap<u64, Link>,
    /// By the hash of the program's image.
    finished: FxHashMap<u128, Prepared>,
}

struct Link {
    options: Options,
    /// Each one's type, bytes and options.
    inputs: Vec<(u32, Option<Vec<u8>>, Options)>,
}

impl Links {
    pub fn begin(&mut self, link: u64, options: Options) {
        self.open.insert(link, Link { options, inputs: Vec::new() });
    }

    pub fn add(&mut self, link: u64, kind: u32, bytes: Option<Vec<u8>>, options: Options) {
        if let Some(link) = self.open.get_mut(&link) {
            link.inputs.push((kind, bytes, options));
        }
    }

    pub fn end(&mut self, link: u64) {
        self.open.remove(&link);
    }

    pub fn counterpart(&self, image: &[u8]) -> Option<Prepared> {
        (!self.finished.is_empty()).then(|| self.finished.get(&xxh3_128(image)).cloned())?
    }
}

/// `image` is the result of the program's link, as a load would see it.
pub fn complete(link: u64, image: &[u8]) -> Option<()> {
    let link = with_state(|state| state.links.open.remove(&link))??;
    let prepared = as_shim(|| repeat(link))?;
    with_state(|state| drop(state.links.finished.insert(xxh3_128(image), prepared)))
}

fn repeat(Link { options, inputs }: Link) -> Prepared {
    let borrows = |options: &Options| options.0.iter().any(|key| BORROWING_OPTIONS.contains(key));
    if borrows(&options) || inputs.iter().any(|(_, bytes, options)| bytes.is_none() || borrows(options)) {
        return (None, Code::opaque("its link has inputs or options that cuvet cannot repeat".to_owned()));
    }
    let (mut all, mut new_inputs) = (Code::default(), Vec::new());
    for (kind, bytes, options) in inputs {
        let bytes = bytes.unwrap_or_default();
        let (text, code) = match kind {
            PTX | FATBIN => rewritten(&bytes, false),
            _ => (None, Code::opaque(cuvet_ptx::image::Unusable::NoPtx.to_string())),
        };
        all.absorb(code);
        new_inputs.push(text.map_or((kind, bytes, options.clone()), |text| (PTX, text, options)));
    }
    match all.has_clones().then(|| link(options, new_inputs)) {
        None => (None, all),
        Some(Ok(image)) => (Some(image), all),
        Some(Err(error)) => {
            (None, all.without_clones(format!("the driver refused to link its rewritten form with {error}")))
        }
    }
}

fn link(mut options: Options, inputs: Vec<(u32, Vec<u8>, Options)>) -> Outcome<Vec<u8>> {
    let (mut link, (keys, values, count)) = (0u64, options.raw());
    own!(cuLinkCreate_v2(count, keys, values, &raw mut link))?;
    let (mut image, mut length) = (std::ptr::null::<u8>(), 0usize);
    let added = inputs.into_iter().try_for_each(|(kind, mut bytes, mut options)| {
        let ((keys, values, count), size) = (options.raw(), bytes.len());
        bytes.push(0);
        own!(cuLinkAddData_v2(link, kind, bytes.as_ptr(), size, c"cuvet".to_bytes().as_ptr(), count, keys, values))
    });
    let completed = added.and_then(|()| own!(cuLinkComplete(link, &raw mut image, &raw mut length)));
    // SAFETY: the driver's image, which lives until the link is destroyed.
    let image = completed.map(|()| unsafe { std::slice::from_raw_parts(image, length) }.to_vec());
    _ = own!(cuLinkDestroy(link));
    image
}
