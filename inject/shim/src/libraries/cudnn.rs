//! The tensors of cuDNN's work. Its kernels keep them in structures and tensor maps, so only its calls name them.

use super::decode::Call;
use cuvet_traces::library::LibraryOp;

/// `CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS`
const DATA_POINTERS: i32 = 1001;

/// A null pointer stands for an optional tensor that is left out.
pub fn tensors(inputs: &[u64], outputs: &[u64]) -> LibraryOp<'static> {
    let given = |all: &[u64]| all.iter().copied().filter(|&it| it != 0).collect();
    LibraryOp::Tensors { inputs: given(inputs), outputs: given(outputs) }
}

impl<'t> Call<'t> {
    /// cuDNN does not give a variant pack's pointers back, so they are taken as they are set.
    pub fn backend_attribute(self, pack: u64, attribute: i32, (values, count): (u64, i64)) -> LibraryOp<'t> {
        if attribute != DATA_POINTERS || !self.succeeded() {
            return LibraryOp::None;
        }
        let addresses = (0..count).map_while(|index| self.item(values, index as usize)).filter(|&it| it != 0);
        LibraryOp::SetPack { pack, addresses: addresses.collect() }
    }
}
