//! Asks cuBLASLt what the descriptors of a product hold, once it has accepted them.

use super::decode::Call;
use super::products::element_bytes;
use crate::hooks::driver;
use cuvet_traces::library::{LibraryOp, Matrix, Workspace};
use std::sync::atomic::Ordering;

/// `cublasLtMatrixLayoutAttribute_t`
mod layout {
    pub const TYPE: u32 = 0;
    pub const ORDER: u32 = 1;
    pub const ROWS: u32 = 2;
    pub const COLS: u32 = 3;
    pub const LD: u32 = 4;
    pub const BATCH_COUNT: u32 = 5;
    pub const STRIDED_BATCH_OFFSET: u32 = 6;
    pub const PLANE_OFFSET: u32 = 7;
    pub const BATCH_MODE: u32 = 8;
}

/// `cublasLtMatmulDescAttributes_t`
mod operation {
    pub const SCALE_TYPE: u32 = 1;
    pub const POINTER_MODE: u32 = 2;
    pub const EPILOGUE: u32 = 7;
    pub const BIAS_POINTER: u32 = 8;
    pub const A_SCALE_POINTER: u32 = 17;
    pub const B_SCALE_POINTER: u32 = 18;
}

const COLUMN_MAJOR: u32 = 0;
const ROW_MAJOR: u32 = 1;
const EPILOGUE_ADDS_BIAS: u32 = 4;

/// The address of a `…GetAttribute` function, or 0, and a descriptor that it takes.
#[derive(Clone, Copy)]
struct Descriptor(usize, u64);

impl Descriptor {
    fn get<T: Default>(self, attribute: u32) -> Option<T> {
        type Getter = unsafe extern "C" fn(u64, u32, *mut u8, usize, *mut usize) -> u32;
        let (Self(getter @ 1.., descriptor), mut value, mut written) = (self, T::default(), 0) else { return None };
        // SAFETY: both getters have that signature, and write no more than the size that they are given.
        let status = unsafe {
            let getter = std::mem::transmute::<usize, Getter>(getter);
            getter(descriptor, attribute, (&raw mut value).cast(), size_of::<T>(), &raw mut written)
        };
        (status == 0).then_some(value)
    }

    /// `None` if `address` is of a table of the matrices.
    fn matrix(self, address: u64) -> Option<Matrix> {
        let batch = self.get::<u32>(layout::BATCH_COUNT);
        if batch > Some(1) && self.get::<u32>(layout::BATCH_MODE) > Some(0) {
            return None;
        }
        let known = || {
            let element = element_bytes(self.get(layout::TYPE)?)?;
            let bytes = |attribute| self.get::<u64>(attribute)?.checked_mul(element);
            let (along, across) = match self.get(layout::ORDER)? {
                _ if self.get::<u64>(layout::PLANE_OFFSET)? != 0 => return None,
                COLUMN_MAJOR => (layout::ROWS, layout::COLS),
                ROW_MAJOR => (layout::COLS, layout::ROWS),
                _ => return None,
            };
            let size = Some([bytes(along)?, self.get(across)?, batch?.into()]);
            Some(Matrix { address, size, pitches: [bytes(layout::LD)?, bytes(layout::STRIDED_BATCH_OFFSET)?] })
        };
        Some(known().unwrap_or(Matrix { address, ..Matrix::default() }))
    }

    /// The bias and the scales of FP8 inputs, whose sizes depend on further attributes.
    fn other_inputs(self) -> impl Iterator<Item = Matrix> {
        let adds_bias = self.get::<u32>(operation::EPILOGUE).is_some_and(|it| it & EPILOGUE_ADDS_BIAS != 0);
        let bias = adds_bias.then_some(operation::BIAS_POINTER);
        let attributes = bias.into_iter().chain([operation::A_SCALE_POINTER, operation::B_SCALE_POINTER]);
        let addresses = attributes.filter_map(move |it| self.get(it)).filter(|&address| address != 0);
        addresses.map(|address| Matrix { address, ..Matrix::default() })
    }
}

impl<'t> Call<'t> {
    /// `matrices` are A, B, C and D, each with its layout.
    pub fn described_product(
        self,
        (handle, stream): (u64, u64),
        (operation, beta): (u64, u64),
        matrices: [(u64, u64); 4],
        (address, bytes): (u64, u64),
    ) -> LibraryOp<'t> {
        let ask = || {
            let [of_layout, of_operation] = self.getters();
            let operation = Descriptor(of_operation, operation);
            let [a, b, c, d] = matrices.map(|(address, layout)| move || Descriptor(of_layout, layout).matrix(address));
            let adds_c = matrices[2].0 != matrices[3].0 && self.is_nonzero(operation, beta) == Some(true);
            let others = adds_c.then(c).flatten().into_iter().chain(operation.other_inputs());
            Some([a()?, b()?].into_iter().chain(others).chain([d()?]).collect())
        };
        let matrices = self.succeeded().then(|| driver::as_shim(ask)).flatten().flatten().unwrap_or_default();
        let workspace = Some(Workspace { address, bytes: Some(bytes) });
        LibraryOp::Product { handle, matrices, workspace, stream: Some(stream) }
    }

    fn getters(&self) -> [usize; 2] {
        let names = [c"cublasLtMatrixLayoutGetAttribute", c"cublasLtMatmulDescGetAttribute"];
        std::array::from_fn(|index| match self.hook.getters[index].load(Ordering::Relaxed) {
            0 => {
                let found = self.sibling(names[index]).unwrap_or(0);
                self.hook.getters[index].store(found, Ordering::Relaxed);
                found
            }
            known => known,
        })
    }

    /// `None` if the scale is on the device.
    fn is_nonzero(&self, operation: Descriptor, scale: u64) -> Option<bool> {
        operation.get::<u32>(operation::POINTER_MODE).filter(|&it| it == 0)?;
        let bytes = element_bytes(operation.get(operation::SCALE_TYPE)?)? as usize;
        // But for a sign.
        Some((0..bytes).filter_map(|index| self.item::<u8>(scale, index)).any(|byte| byte & 0x7f != 0))
    }
}
