//! Where PyTorch's own kernels keep their tensors. Its wheels have no PTX for them, and most take a structure.

use super::types::last_list;
use super::{Addresses, Extent, May, Operand, Pointer, Reach, Signature, Touch, Writes, word_at};
use cuvet_traces::Launch;
use std::ops::Range;

/// The elements that one block of a `_foreach` kernel takes.
const CHUNK_ELEMENTS: u64 = 1 << 16;
/// How many tensors each list of such a kernel has room for, by the number of lists: before CUDA 13, and from it on.
const LIST_CAPACITIES: [[usize; 5]; 2] = [[110, 64, 48, 36, 30], [770, 448, 336, 252, 210]];
const LONE_LIST_WITH_SCALARS: [usize; 2] = [96, 672];

/// The indexing kernels whose lambda begins with the strides of its operands: a part of the name, how many strides
/// there are, and how far behind those the pointers of the output and of the inputs are.
const INDEXING_LAMBDAS: [(&str, usize, usize, &[usize]); 7] = [
    ("_cuda_scatter_gather_internal_kernel", 3, 24, &[0, 48]),
    ("_cuda_scatter_fill_internal_kernel", 2, 24, &[0]),
    ("index_copy_kernel_impl", 3, 0, &[8, 16]),
    ("index_fill_kernel_impl", 2, 0, &[8]),
    ("flip_kernel_impl", 2, 0, &[8]),
    ("11take_kernel", 2, 0, &[8, 432]),
    ("10put_kernel", 2, 432, &[0, 8]),
];
/// Those of FlashAttention and of the memory-efficient attention whose parameters begin with query, key and value.
const ATTENTION: [&str; 5] =
    ["16flash_fwd_kernel", "24flash_fwd_splitkv_kernel", "flash_bwd_dq_dk_dv_loop", "fmha_cutlassF_", "fmha_cutlassB_"];

/// The kernels of normalizations, which read each of their inputs from its start.
pub(super) const NORMALIZING: [&str; 5] =
    ["layer_norm_kernelI", "LayerNormForward", "RowwiseMoments", "softmax_warp_forward", "SoftMaxForward"];
/// Those whose third parameter is their indices, which they read from the start too.
const INDEXING: [&str; 4] = ["vectorized_gather_kernel", "vectorized_scatter_kernel", "indexSelect", "indexFunc"];

pub fn is_kernel(mangled: &str) -> bool {
    ["_ZN2at", "_ZN14at_cuda_detail"].iter().any(|it| mangled.starts_with(it))
        || mangled.starts_with("_ZN")
            && ["_SoftMax_cu_", "_Indexing_cu_", "2at6native"].iter().any(|it| mangled.contains(it))
}

/// An operand of an elementwise kernel, whose first parameter counts the elements.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Elements {
    /// The least size of an input's element, and of an output's.
    bytes: [u8; 2],
    is_dense: bool,
    /// Whether those sizes are the real ones.
    is_exact: bool,
}

/// Arrays of pointers, of which a launch fills only the first few.
pub(super) struct Lists {
    index: usize,
    /// The offset of each, and what the kernel does with its tensors.
    each: Vec<(usize, May, Writes)>,
    capacity: usize,
    /// For a `_foreach` kernel, the least size of an element. Otherwise the grid has a row for each tensor.
    element_bytes: Option<u64>,
}

impl Signature {
    pub(super) fn learn_conventions(&mut self, name: &str, layout: &[Range<usize>], kinds: Option<&[String]>) {
        self.waits = (!name.contains("all_reduce")).then_some(false);
        // Many of them index their inputs, and some take an input that is not `const`.
        for pointer in self.pointers.iter_mut().filter(|it| it.extent == Extent::StartUnlessOffset) {
            pointer.extent = Extent::Somewhere;
            pointer.writes = if pointer.may == May::Write { Writes::IfFresh } else { Writes::No };
        }
        for (index, (bytes, kind)) in layout.iter().zip(kinds.unwrap_or_default()).enumerate() {
            let template = kind.split('<').next().unwrap_or_default();
            if template.ends_with("::TensorInfo") || template.ends_with("PackedTensorAccessor") {
                let (may, writes) =
                    if kind.contains(" const,") { (May::Read, Writes::No) } else { (May::Write, Writes::IfFresh) };
                self.describe_parameter(index, bytes, [(bytes.start, may, writes, Extent::Somewhere)]);
            } else if template.ends_with("::CatArrInputTensorMetadata") {
                let each = vec![(bytes.start, May::Read, Writes::No)];
                self.describe_parameter(index, bytes, []);
                self.lists = Some(Lists { index, each, capacity: bytes.len() / 8, element_bytes: None });
            } else if template.ends_with("::TensorSizeStride") {
                self.describe_parameter(index, bytes, []);
            } else if template.ends_with("ListMetadata") {
                self.learn_lists(bytes, kind, kinds.and_then(|it| it.get(1)).map_or("", String::as_str));
            }
        }
        self.learn_only_output(kinds.unwrap_or_default());
        let is = |kernel: &str| name.contains(&format!("{}{kernel}I", kernel.len()));
        let functor = kinds.and_then(|it| it.get(1)).map_or("", String::as_str);
        let (output, input) = ((May::Write, Writes::Yes), (May::Read, Writes::No));
        let operands = |first: usize, count: usize, outputs: usize, extent| {
            (0..count).map(move |at| {
                let (may, writes) = if at < outputs { output } else { input };
                (first + 8 * at, may, writes, extent)
            })
        };
        match layout {
            [_, _, array, ..] if is("vectorized_elementwise_kernel") || is("unrolled_elementwise_kernel") => {
                let casts = name.contains("WithCast");
                let is_dense = layout.len() == 3 || name.contains("TrivialOffsetCalculator");
                let extent = Extent::Elements(Elements::of(if casts { "" } else { functor }, is_dense));
                self.describe_parameter(2, array, operands(array.start, array.len() / 8, 1, extent));
                self.describe_others(layout, 2);
                self.doubt_captures(functor, layout[1].clone());
            }
            // The first output is certain, and the rest may be outputs too.
            [_, _, array, ..]
                if is("vectorized_templated_elementwise_kernel")
                    || is("unrolled_elementwise_kernel_for_multi_outputs") =>
            {
                let all = operands(array.start, array.len() / 8, 1, Extent::Start);
                self.describe_parameter(
                    2,
                    array,
                    all.map(|(offset, _, writes, extent)| (offset, May::Write, writes, extent)),
                );
                self.describe_others(layout, 2);
            }
            // Its lambda holds the strides of all operands, then their pointers, and then the functor.
            [_, lambda] if is("elementwise_kernel") && name.contains("gpu_kernel_impl") => {
                let count =
                    (1..=8).take_while(|&count| strides_bytes(count) + 8 * count < lambda.len()).last().unwrap_or(0);
                let functor = functor.split_once("gpu_kernel_impl_nocast<").map_or("", |(_, it)| it);
                let extent = Extent::Elements(Elements::of(functor, false));
                let pointers = lambda.start + strides_bytes(count);
                self.describe_parameter(1, lambda, operands(pointers, count, 1, extent));
                self.doubt_captures(functor, pointers + 8 * count..lambda.end);
            }
            [_, lambda] if is("index_elementwise_kernel") && name.contains("gpu_index_kernel") => {
                self.describe_parameter(1, lambda, operands(lambda.start + strides_bytes(3), 2, 1, Extent::Somewhere));
                // The indices come after those.
                self.opaque.push(lambda.start + strides_bytes(3) + 16..lambda.end);
            }
            [_, lambda] if is("index_elementwise_kernel") || is("_scatter_gather_elementwise_kernel") => {
                if let Some(&(_, strides, written, read)) = INDEXING_LAMBDAS.iter().find(|it| name.contains(it.0)) {
                    let all = [(written, output)].into_iter().chain(read.iter().map(|&at| (at, input)));
                    let first = lambda.start + strides_bytes(strides);
                    let all =
                        Vec::from_iter(all.map(|(at, (may, writes))| (first + at, may, writes, Extent::Somewhere)));
                    if all.iter().all(|it| it.0 < lambda.end) {
                        self.describe_parameter(1, lambda, all);
                    }
                }
            }
            // Its inputs are not `const`.
            [_, _, _, ..] if is("vectorized_gather_kernel") => {
                for (pointer, role) in self.pointers.iter_mut().zip([output, input, input]) {
                    (pointer.may, pointer.writes) = role;
                }
            }
            [.., lambda] if is("distribution_elementwise_grid_stride_kernel") => {
                let strides = Some(strides_bytes(1)).filter(|&it| it < lambda.len()).unwrap_or(0);
                self.describe_parameter(
                    layout.len() - 1,
                    lambda,
                    operands(lambda.start + strides, 1, 1, Extent::Start),
                );
                self.describe_others(layout, layout.len() - 1);
            }
            // It ends with the source, two destinations, and 40 bytes of its own.
            [reduction] if is("reduce_kernel") && reduction.len() >= 64 && !name.contains("complexId") => {
                let outputs = 1 + usize::from(["6MinOps", "6MaxOps", "9MinMaxOps"].iter().any(|it| name.contains(it)));
                let all = [input, output, output].into_iter().take(1 + outputs).zip((reduction.end - 64..).step_by(8));
                self.describe_parameter(0, reduction, all.map(|((may, writes), at)| (at, may, writes, Extent::Start)));
                // `std_mean` has two results, and `std` leaves the second unset.
                self.opaque.extend(name.contains("WelfordOps").then_some(reduction.end - 48..reduction.end - 40));
            }
            _ => {}
        }
        let [normalizes, indexes] = [&NORMALIZING[..], &INDEXING].map(|all| all.iter().any(|it| name.contains(it)));
        let inputs = self.pointers.iter_mut().filter(|it| it.may == May::Read && it.extent == Extent::Somewhere);
        inputs.filter(|it| normalizes || indexes && it.index == 2).for_each(|it| it.extent = Extent::Start);
    }

    /// A kernel writes something, so where its inputs are `const`, one pointer that is not is its output.
    fn learn_only_output(&mut self, kinds: &[String]) {
        let has_inputs = match &self.lists {
            Some(lists) => lists.each.iter().all(|&(_, may, _)| may == May::Read),
            None => self.pointers.iter().any(|it| it.may == May::Read),
        };
        let is_reference = |it: &Pointer| kinds.get(it.index).is_some_and(|kind| kind.ends_with('&'));
        let mut others = self.pointers.iter_mut().filter(|it| it.may == May::Write && !is_reference(it));
        if let (Some(only), None) = (others.next(), others.next())
            && only.writes == Writes::IfFresh
            && has_inputs
            && self.opaque.is_empty()
            && !self.has_table
        {
            only.writes = Writes::Yes;
        }
    }

    pub(super) fn learn_attention(&mut self, name: &str) {
        if let [parameters] = self.opaque.clone().as_slice()
            && self.layout.len() == 1
            && ATTENTION.iter().any(|it| name.contains(it))
        {
            let inputs = (0..3).map(|at| (parameters.start + 8 * at, May::Read, Writes::No, Extent::Somewhere));
            self.describe_parameter(0, parameters, inputs);
            self.opaque.push(parameters.start + 24..parameters.end);
        }
    }

    /// A lambda may capture a tensor's pointer, as that of `masked_scatter` does. With its padding, an empty one takes
    /// up to a word.
    fn doubt_captures(&mut self, functor: &str, bytes: Range<usize>) {
        self.opaque.extend((functor.contains("{lambda") && bytes.len() > 8).then_some(bytes));
    }

    /// The parameters other than `index` name no tensor that the program sees. Their padding may look as if they did.
    fn describe_others(&mut self, layout: &[Range<usize>], index: usize) {
        let others = layout.iter().enumerate().filter(|&(other, _)| other != index);
        others.for_each(|(other, bytes)| self.describe_parameter(other, bytes, []));
    }

    fn learn_lists(&mut self, bytes: &Range<usize>, metadata: &str, functor: &str) -> Option<()> {
        let number = |text: &str| text.parse::<usize>().ok();
        let depth = number(last_list(metadata).last().filter(|_| !metadata.contains("complex<double>"))?)?;
        let generation = usize::from(bytes.len() > 8 << 10);
        let capacity = match depth {
            1 if metadata.contains("ScalarList") => LONE_LIST_WITH_SCALARS[generation],
            _ => *LIST_CAPACITIES[generation].get(depth.checked_sub(1)?)?,
        };
        // A functor's last arguments are the number of lists, how many it reads, and which it writes. A norm writes none.
        let (written, is_all) = match last_list(functor)[..] {
            _ if functor.contains("::Lp") => (None, true),
            _ if functor.contains("::Fused") => (Some(0), false),
            [.., lists, _, written] if number(lists) == Some(depth) => (number(written), true),
            _ => (None, false),
        };
        let each = (0..depth).map(|list| {
            let (may, writes) = match written {
                _ if written == Some(list) => (May::Write, Writes::Yes),
                _ => (if is_all { May::Read } else { May::Write }, Writes::No),
            };
            (bytes.start + 8 * capacity * list, may, writes)
        });
        let element_bytes = Some(Elements::of(functor, true).bytes[0].into());
        self.lists = Some(Lists { index: 0, each: each.collect(), capacity, element_bytes });
        self.describe_parameter(0, bytes, []);
        Some(())
    }
}

/// The size of an `OffsetCalculator` for this many operands of up to 25 dimensions.
fn strides_bytes(operands: usize) -> usize {
    (4 + 25 * 12 + 25 * 4 * operands).next_multiple_of(8)
}

impl Elements {
    /// A functor's name has the types of its inputs, and for some functors that of its result.
    fn of(functor: &str, is_dense: bool) -> Self {
        const TELL_RESULTS: [&str; 5] =
            ["FillFunctor<", "CUDAFunctor", "AUnaryFunctor<", "BUnaryFunctor<", "BinaryFunctor<"];
        let sizes = functor.split(|it: char| !it.is_alphanumeric() && it != '_').filter_map(|word| match word {
            "bool" | "char" => Some(1),
            "short" | "Half" | "BFloat16" => Some(2),
            "int" | "float" => Some(4),
            "long" | "double" => Some(8),
            _ => ["Float", "qint", "quint", "bits", "Opaque"].iter().any(|it| word.starts_with(it)).then_some(1),
        });
        let (least, most) = (sizes.clone().min().unwrap_or(1), sizes.max());
        let tells_result = TELL_RESULTS.iter().any(|it| functor.trim_start_matches("at::native::").starts_with(it));
        let is_exact = is_dense && tells_result && most == Some(least) && !functor.contains("complex");
        Self { bytes: [least, if tells_result { least } else { 1 }], is_dense, is_exact }
    }

    pub(super) fn touch(
        self,
        signature: &Signature,
        pointer: &Pointer,
        value: u64,
        parameters: &[u8],
    ) -> Option<Touch> {
        let count = u64::from(u32::from_le_bytes(*parameters.first_chunk()?));
        let is_input =
            signature.pointers.iter().any(|it| it.may == May::Read && word_at(parameters, it.offset) == Some(value));
        let bytes = count * u64::from(self.bytes[usize::from(!is_input)]);
        Some(match (self.is_dense, pointer.writes) {
            (true, writes) => {
                Touch::new(value, bytes, writes, if self.is_exact { Reach::Exactly } else { Reach::AtLeast(bytes) })
            }
            // An input may be broadcast, but no two elements of an output are the same bytes.
            (false, writes) => {
                Touch::new(value, 1, writes, Reach::AtLeast(if writes == Writes::Yes { bytes } else { 1 }))
            }
        })
    }
}

impl Lists {
    /// Each tensor takes at least one of these.
    fn blocks(&self, launch: &Launch) -> u32 {
        launch.grid[usize::from(self.element_bytes.is_none())]
    }

    pub(super) fn may_fill(&self, offset: usize, launch: &Launch) -> bool {
        self.each.iter().any(|&(start, ..)| offset.wrapping_sub(start) / 8 < self.blocks(launch) as usize)
    }

    /// Appends the tensors that are certain to be this launch's, and gives whether it may have more.
    #[inline(never)]
    pub(super) fn operands(&self, launch: &Launch, memory: &impl Addresses, operands: &mut Vec<Operand>) -> bool {
        let (mut blocks, mut is_estimate) = (i64::from(self.blocks(launch)), false);
        for slot in 0..self.capacity {
            let mut room = None;
            for &(offset, may, writes) in &self.each {
                if let Some(value) = word_at(launch.parameters, offset + 8 * slot).filter(|&it| memory.is_address(it)) {
                    let touch = Some(Touch::new(value, 1, writes, Reach::AtLeast(1)));
                    operands.push(Operand::inside(self.index, value, may, touch));
                    room = room.or_else(|| memory.room_at(value));
                }
            }
            let most = match (self.element_bytes, room) {
                (None, _) => 1,
                (Some(element), Some(room)) => room.div_ceil(element * CHUNK_ELEMENTS) as i64,
                (Some(_), None) => return true,
            };
            // A view takes fewer blocks than its allocation has room for, which leaves some for the next slot.
            (blocks, is_estimate) = (blocks - most, is_estimate || most > 1);
            if blocks <= 0 {
                let next = self.each.first().and_then(|it| word_at(launch.parameters, it.0 + 8 * (slot + 1)));
                return blocks < 0 || is_estimate && next.is_some_and(|it| memory.room_at(it).is_some());
            }
        }
        true
    }
}
