//! The hook table of the libraries: every function that their headers declare, once.
//!
//! A `decoded` line has the functions' names, their parameters up to the last one that matters, and the `LibraryOp`
//! that those mean, in which `c` is the finished [`Call`](super::decode::Call). After `asks` comes the `Request` that
//! they mean, in which `c` is the call's frame. `opaque` functions are recorded without
//! arguments, and `no_status` ones return something else or nothing. All arguments pass through without being named here.

use super::cudnn::tensors;
use super::decode::{Decoder, collective, run};
use super::requests::{Reader, exchange, join, join_by_list, leave, shrink, split};
use cuvet_traces::library::LibraryObject::{self, Communicator, Descriptor, Plan, Program};
use cuvet_traces::library::LibraryOp::{Destroy, GroupEnd, GroupStart, RunPack, SetStream, SetWorkspace, Use};
use cuvet_traces::library::{Library, Workspace};

/// A library's handle, plan, descriptor, communicator or program.
type Object = u64;
/// Where the library writes an `Object`.
type Out = u64;
/// Where the library writes a `Size`.
type SizeOut = u64;
type Stream = u64;
/// An untyped pointer.
type Address = u64;
type Size = u64;
/// An `int`, or in a function whose name ends in `_64` an `int64_t`.
type Count = i64;
/// Any other pointer.
type Any = u64;

const HANDLE: LibraryObject = LibraryObject::Handle;

/// Functions that are recorded alike. One string of names costs the loader one relocation, where a list would cost a
/// thousand in every process.
pub struct Group {
    library: Library,
    names: &'static str,
    pub has_status: bool,
    pub decoder: Option<Decoder>,
    pub request: Option<Reader>,
}

const UNDECODED: Group =
    Group { library: Library::Unknown, names: "", has_status: false, decoder: None, request: None };

pub fn find(library: Library, function: &str) -> Option<(&'static str, &'static Group)> {
    let mut groups = GROUPS.iter().filter(|group| group.library == library && group.names.contains(function));
    groups.find_map(|group| Some((group.names.split_ascii_whitespace().find(|name| *name == function)?, group)))
}

/// Whether the signatures below are those of the version in a library's soname.
pub fn is_decoded(library: Library, major: u32) -> bool {
    matches!(
        (library, major),
        (Library::Nvrtc | Library::Cublas, 11..=13)
            | (Library::Cusparse, 11 | 12)
            | (Library::Cutensor | Library::Nccl, 2)
            | (Library::Cudnn, 8 | 9)
    )
}

macro_rules! reader {
    ($frame:ident $arguments:tt) => { None };
    ($frame:ident ($($argument:ident: $type:ty),*) $request:expr) => {
        Some(|$frame| {
            let mut arguments = $frame.arguments();
            $(let $argument = arguments.next().unwrap_or(0) as $type;)*
            $request
        })
    };
}

macro_rules! hooks {
    ($(
        $library:ident($call:ident) {
            decoded { $($($name:ident)+ ($($argument:ident: $type:ty),* $(,)?) => $op:expr $(, asks $request:expr)?;)* }
            opaque { $($opaque:ident)* }
            no_status { $($other:ident)* }
        }
    )*) => {
        #[allow(unused_variables)]
        static GROUPS: &[Group] = &[$(
            $(Group {
                library: Library::$library,
                names: stringify!($($name)+),
                has_status: true,
                decoder: Some(|$call, arguments| {
                    $(let $argument = arguments.next().unwrap_or(0) as $type;)*
                    $op
                }),
                request: reader!($call ($($argument: $type),*) $($request)?),
            },)*
            Group { library: Library::$library, names: stringify!($($opaque)*), has_status: true, ..UNDECODED },
            Group { library: Library::$library, names: stringify!($($other)*), ..UNDECODED },
        )*];
    };
}

hooks! {
    Nvrtc(c) {
        decoded {
            nvrtcCreateProgram(out: Out, source: Any, name: Any) => c.create_program(out, name);
            nvrtcDestroyProgram(place: Out) => Destroy { object: Program, handle: c.cleared };
            nvrtcCompileProgram(program: Object) => c.compile(program);
            nvrtcAddNameExpression nvrtcGetCUBIN nvrtcGetCUBINSize nvrtcGetLTOIR nvrtcGetLTOIRSize nvrtcGetLoweredName
            nvrtcGetOptiXIR nvrtcGetOptiXIRSize nvrtcGetPCHCreateStatus nvrtcGetPCHHeapSizeRequired nvrtcGetPTX
            nvrtcGetPTXSize nvrtcGetProgramLog nvrtcGetProgramLogSize nvrtcGetTileIR nvrtcGetTileIRSize
            nvrtcSetFlowCallback
            (handle: Object) => Use { object: Program, handle };
        }
        opaque {
            nvrtcGetBundledHeadersInfo nvrtcGetNumSupportedArchs nvrtcGetPCHHeapSize nvrtcGetSupportedArchs
            nvrtcInstallBundledHeaders nvrtcRemoveBundledHeaders nvrtcSetPCHHeapSize nvrtcVersion
        }
        no_status {
            nvrtcGetErrorString
        }
    }

    Cublas(c) {
        decoded {
            cublasCreate_v2 cublasLtCreate cublasXtCreate(out: Out) => c.create(HANDLE, out);
            cublasDestroy_v2 cublasLtDestroy cublasXtDestroy(handle: Object) => Destroy { object: HANDLE, handle };
            cublasSetStream_v2(handle: Object, stream: Stream) => SetStream { handle, stream };
            cublasSetWorkspace_v2(handle: Object, address: Address, bytes: Size)
                => SetWorkspace { handle, workspace: Workspace { address, bytes: Some(bytes) } };
            cublasLtMatmul(
                handle: Object, operation: Any, alpha: Address, a: Address, a_layout: Any, b: Address, b_layout: Any,
                beta: Address, addend: Address, addend_layout: Any, d: Address, d_layout: Any, algorithm: Any,
                workspace: Address, bytes: Size, stream: Stream,
            ) => c.described_product(
                (handle, stream), (operation, beta), [(a, a_layout), (b, b_layout), (addend, addend_layout), (d, d_layout)],
                (workspace, bytes),
            );
            cublasSgemm_v2 cublasSgemm_v2_64 cublasDgemm_v2 cublasDgemm_v2_64 cublasCgemm_v2 cublasCgemm_v2_64
            cublasZgemm_v2 cublasZgemm_v2_64 cublasHgemm cublasHgemm_64 cublasCgemm3m cublasCgemm3m_64 cublasZgemm3m
            cublasZgemm3m_64
            (
                handle: Object, op_a: i32, op_b: i32, m: Count, n: Count, k: Count, alpha: Address, a: Address,
                lda: Count, b: Address, ldb: Count, beta: Address, out: Address, ldc: Count,
            ) => c.product(handle, [op_a, op_b], [m, n, k, 1], [(a, None, lda, 0), (b, None, ldb, 0), (out, None, ldc, 0)]);
            cublasSgemmStridedBatched cublasSgemmStridedBatched_64 cublasDgemmStridedBatched
            cublasDgemmStridedBatched_64 cublasCgemmStridedBatched cublasCgemmStridedBatched_64
            cublasZgemmStridedBatched cublasZgemmStridedBatched_64 cublasHgemmStridedBatched
            cublasHgemmStridedBatched_64 cublasCgemm3mStridedBatched cublasCgemm3mStridedBatched_64
            (
                handle: Object, op_a: i32, op_b: i32, m: Count, n: Count, k: Count, alpha: Address, a: Address,
                lda: Count, stride_a: i64, b: Address, ldb: Count, stride_b: i64, beta: Address, out: Address, ldc: Count,
                stride_c: i64, batch: Count,
            ) => c.product(handle, [op_a, op_b], [m, n, k, batch], [
                (a, None, lda, stride_a), (b, None, ldb, stride_b), (out, None, ldc, stride_c),
            ]);
            cublasGemmEx cublasGemmEx_64 cublasSgemmEx cublasSgemmEx_64 cublasCgemmEx cublasCgemmEx_64 cublasCgemm3mEx
            cublasCgemm3mEx_64
            (
                handle: Object, op_a: i32, op_b: i32, m: Count, n: Count, k: Count, alpha: Address, a: Address,
                type_a: i32, lda: Count, b: Address, type_b: i32, ldb: Count, beta: Address, out: Address, type_c: i32,
                ldc: Count,
            ) => c.product(handle, [op_a, op_b], [m, n, k, 1], [
                (a, Some(type_a), lda, 0), (b, Some(type_b), ldb, 0), (out, Some(type_c), ldc, 0),
            ]);
            cublasGemmStridedBatchedEx cublasGemmStridedBatchedEx_64(
                handle: Object, op_a: i32, op_b: i32, m: Count, n: Count, k: Count, alpha: Address, a: Address,
                type_a: i32, lda: Count, stride_a: i64, b: Address, type_b: i32, ldb: Count, stride_b: i64, beta: Address,
                out: Address, type_c: i32, ldc: Count, stride_c: i64, batch: Count,
            ) => c.product(handle, [op_a, op_b], [m, n, k, batch], [
                (a, Some(type_a), lda, stride_a), (b, Some(type_b), ldb, stride_b), (out, Some(type_c), ldc, stride_c),
            ]);
            cublasSgemv_v2 cublasSgemv_v2_64 cublasDgemv_v2 cublasDgemv_v2_64 cublasCgemv_v2 cublasCgemv_v2_64
            cublasZgemv_v2 cublasZgemv_v2_64
            (
                handle: Object, op_a: i32, m: Count, n: Count, alpha: Address, a: Address, lda: Count, x: Address,
                incx: Count, beta: Address, out: Address, incy: Count,
            ) => c.vector_product(handle, op_a, [m, n], [(a, lda), (x, incx), (out, incy)]);
            cublasSdot_v2 cublasSdot_v2_64 cublasDdot_v2 cublasDdot_v2_64
            (handle: Object, n: Count, x: Address, incx: Count, y: Address, incy: Count, out: Address)
                => c.dot_product(handle, n, [(x, None, incx, 0), (y, None, incy, 0), (out, None, 1, 0)]);
            cublasDotEx cublasDotEx_64(
                handle: Object, n: Count, x: Address, type_x: i32, incx: Count, y: Address, type_y: i32, incy: Count,
                out: Address, type_out: i32,
            ) => c.dot_product(handle, n, [(x, Some(type_x), incx, 0), (y, Some(type_y), incy, 0), (out, Some(type_out), 1, 0)]);
            cublasAsumEx cublasAsumEx_64 cublasAxpyEx cublasAxpyEx_64 cublasCaxpy_v2 cublasCaxpy_v2_64 cublasCcopy_v2
            cublasCcopy_v2_64 cublasCdgmm cublasCdgmm_64 cublasCdotc_v2 cublasCdotc_v2_64 cublasCdotu_v2
            cublasCdotu_v2_64 cublasCgbmv_v2 cublasCgbmv_v2_64 cublasCgeam cublasCgeam_64 cublasCgelsBatched
            cublasCgemm3mBatched cublasCgemm3mBatched_64 cublasCgemmBatched cublasCgemmBatched_64 cublasCgemvBatched
            cublasCgemvBatched_64 cublasCgemvStridedBatched cublasCgemvStridedBatched_64 cublasCgeqrfBatched
            cublasCgerc_v2 cublasCgerc_v2_64 cublasCgeru_v2 cublasCgeru_v2_64 cublasCgetrfBatched cublasCgetriBatched
            cublasCgetrsBatched cublasChbmv_v2 cublasChbmv_v2_64 cublasChemm_v2 cublasChemm_v2_64 cublasChemv_v2
            cublasChemv_v2_64 cublasCher2_v2 cublasCher2_v2_64 cublasCher2k_v2 cublasCher2k_v2_64 cublasCher_v2
            cublasCher_v2_64 cublasCherk3mEx cublasCherk3mEx_64 cublasCherkEx cublasCherkEx_64 cublasCherk_v2
            cublasCherk_v2_64 cublasCherkx cublasCherkx_64 cublasChpmv_v2 cublasChpmv_v2_64 cublasChpr2_v2
            cublasChpr2_v2_64 cublasChpr_v2 cublasChpr_v2_64 cublasCmatinvBatched cublasCopyEx cublasCopyEx_64
            cublasCrot_v2 cublasCrot_v2_64 cublasCrotg_v2 cublasCscal_v2 cublasCscal_v2_64 cublasCsrot_v2
            cublasCsrot_v2_64 cublasCsscal_v2 cublasCsscal_v2_64 cublasCswap_v2 cublasCswap_v2_64 cublasCsymm_v2
            cublasCsymm_v2_64 cublasCsymv_v2 cublasCsymv_v2_64 cublasCsyr2_v2 cublasCsyr2_v2_64 cublasCsyr2k_v2
            cublasCsyr2k_v2_64 cublasCsyr_v2 cublasCsyr_v2_64 cublasCsyrk3mEx cublasCsyrk3mEx_64 cublasCsyrkEx
            cublasCsyrkEx_64 cublasCsyrk_v2 cublasCsyrk_v2_64 cublasCsyrkx cublasCsyrkx_64 cublasCtbmv_v2
            cublasCtbmv_v2_64 cublasCtbsv_v2 cublasCtbsv_v2_64 cublasCtpmv_v2 cublasCtpmv_v2_64 cublasCtpsv_v2
            cublasCtpsv_v2_64 cublasCtpttr cublasCtrmm_v2 cublasCtrmm_v2_64 cublasCtrmv_v2 cublasCtrmv_v2_64
            cublasCtrsmBatched cublasCtrsmBatched_64 cublasCtrsm_v2 cublasCtrsm_v2_64 cublasCtrsv_v2 cublasCtrsv_v2_64
            cublasCtrttp cublasDasum_v2 cublasDasum_v2_64 cublasDaxpy_v2 cublasDaxpy_v2_64 cublasDcopy_v2
            cublasDcopy_v2_64 cublasDdgmm cublasDdgmm_64 cublasDgbmv_v2 cublasDgbmv_v2_64 cublasDgeam cublasDgeam_64
            cublasDgelsBatched cublasDgemmBatched cublasDgemmBatched_64 cublasDgemmGroupedBatched
            cublasDgemmGroupedBatched_64 cublasDgemvBatched cublasDgemvBatched_64 cublasDgemvStridedBatched
            cublasDgemvStridedBatched_64 cublasDgeqrfBatched cublasDger_v2 cublasDger_v2_64 cublasDgetrfBatched
            cublasDgetriBatched cublasDgetrsBatched cublasDmatinvBatched cublasDnrm2_v2 cublasDnrm2_v2_64 cublasDotcEx
            cublasDotcEx_64 cublasDrot_v2 cublasDrot_v2_64 cublasDrotg_v2 cublasDrotm_v2 cublasDrotm_v2_64
            cublasDrotmg_v2 cublasDsbmv_v2 cublasDsbmv_v2_64 cublasDscal_v2 cublasDscal_v2_64 cublasDspmv_v2
            cublasDspmv_v2_64 cublasDspr2_v2 cublasDspr2_v2_64 cublasDspr_v2 cublasDspr_v2_64 cublasDswap_v2
            cublasDswap_v2_64 cublasDsymm_v2 cublasDsymm_v2_64 cublasDsymv_v2 cublasDsymv_v2_64 cublasDsyr2_v2
            cublasDsyr2_v2_64 cublasDsyr2k_v2 cublasDsyr2k_v2_64 cublasDsyr_v2 cublasDsyr_v2_64 cublasDsyrk_v2
            cublasDsyrk_v2_64 cublasDsyrkx cublasDsyrkx_64 cublasDtbmv_v2 cublasDtbmv_v2_64 cublasDtbsv_v2
            cublasDtbsv_v2_64 cublasDtpmv_v2 cublasDtpmv_v2_64 cublasDtpsv_v2 cublasDtpsv_v2_64 cublasDtpttr
            cublasDtrmm_v2 cublasDtrmm_v2_64 cublasDtrmv_v2 cublasDtrmv_v2_64 cublasDtrsmBatched cublasDtrsmBatched_64
            cublasDtrsm_v2 cublasDtrsm_v2_64 cublasDtrsv_v2 cublasDtrsv_v2_64 cublasDtrttp cublasDzasum_v2
            cublasDzasum_v2_64 cublasDznrm2_v2 cublasDznrm2_v2_64 cublasGemmBatchedEx cublasGemmBatchedEx_64
            cublasGemmGroupedBatchedEx cublasGemmGroupedBatchedEx_64 cublasGetAtomicsMode
            cublasGetEmulationSpecialValuesSupport cublasGetEmulationStrategy
            cublasGetFixedPointEmulationMantissaBitCountPointer cublasGetFixedPointEmulationMantissaBitOffset
            cublasGetFixedPointEmulationMantissaControl cublasGetFixedPointEmulationMaxMantissaBitCount
            cublasGetMathMode cublasGetPointerMode_v2 cublasGetSmCountTarget cublasGetStream_v2 cublasGetVersion_v2
            cublasHSHgemvBatched cublasHSHgemvBatched_64 cublasHSHgemvStridedBatched cublasHSHgemvStridedBatched_64
            cublasHSSgemvBatched cublasHSSgemvBatched_64 cublasHSSgemvStridedBatched cublasHSSgemvStridedBatched_64
            cublasHgemmBatched cublasHgemmBatched_64 cublasIamaxEx cublasIamaxEx_64 cublasIaminEx cublasIaminEx_64
            cublasIcamax_v2 cublasIcamax_v2_64 cublasIcamin_v2 cublasIcamin_v2_64 cublasIdamax_v2 cublasIdamax_v2_64
            cublasIdamin_v2 cublasIdamin_v2_64 cublasIsamax_v2 cublasIsamax_v2_64 cublasIsamin_v2 cublasIsamin_v2_64
            cublasIzamax_v2 cublasIzamax_v2_64 cublasIzamin_v2 cublasIzamin_v2_64 cublasLtMatmulAlgoCheck
            cublasLtMatmulAlgoCheckForStream cublasLtMatmulAlgoGetHeuristic cublasLtMatmulAlgoGetHeuristicForStream
            cublasLtMatmulAlgoGetIds cublasLtMatmulAlgoInit cublasLtMatrixTransform cublasNrm2Ex cublasNrm2Ex_64
            cublasRotEx cublasRotEx_64 cublasRotgEx cublasRotmEx cublasRotmEx_64 cublasRotmgEx cublasSasum_v2
            cublasSasum_v2_64 cublasSaxpy_v2 cublasSaxpy_v2_64 cublasScalEx cublasScalEx_64 cublasScasum_v2
            cublasScasum_v2_64 cublasScnrm2_v2 cublasScnrm2_v2_64 cublasScopy_v2 cublasScopy_v2_64 cublasSdgmm
            cublasSdgmm_64 cublasSetAtomicsMode cublasSetEmulationSpecialValuesSupport cublasSetEmulationStrategy
            cublasSetFixedPointEmulationMantissaBitCountPointer cublasSetFixedPointEmulationMantissaBitOffset
            cublasSetFixedPointEmulationMantissaControl cublasSetFixedPointEmulationMaxMantissaBitCount
            cublasSetMathMode cublasSetPointerMode_v2 cublasSetSmCountTarget cublasSgbmv_v2 cublasSgbmv_v2_64
            cublasSgeam cublasSgeam_64 cublasSgelsBatched cublasSgemmBatched cublasSgemmBatched_64
            cublasSgemmGroupedBatched cublasSgemmGroupedBatched_64 cublasSgemvBatched cublasSgemvBatched_64
            cublasSgemvStridedBatched cublasSgemvStridedBatched_64 cublasSgeqrfBatched cublasSger_v2 cublasSger_v2_64
            cublasSgetrfBatched cublasSgetriBatched cublasSgetrsBatched cublasSmatinvBatched cublasSnrm2_v2
            cublasSnrm2_v2_64 cublasSrot_v2 cublasSrot_v2_64 cublasSrotg_v2 cublasSrotm_v2 cublasSrotm_v2_64
            cublasSrotmg_v2 cublasSsbmv_v2 cublasSsbmv_v2_64 cublasSscal_v2 cublasSscal_v2_64 cublasSspmv_v2
            cublasSspmv_v2_64 cublasSspr2_v2 cublasSspr2_v2_64 cublasSspr_v2 cublasSspr_v2_64 cublasSswap_v2
            cublasSswap_v2_64 cublasSsymm_v2 cublasSsymm_v2_64 cublasSsymv_v2 cublasSsymv_v2_64 cublasSsyr2_v2
            cublasSsyr2_v2_64 cublasSsyr2k_v2 cublasSsyr2k_v2_64 cublasSsyr_v2 cublasSsyr_v2_64 cublasSsyrk_v2
            cublasSsyrk_v2_64 cublasSsyrkx cublasSsyrkx_64 cublasStbmv_v2 cublasStbmv_v2_64 cublasStbsv_v2
            cublasStbsv_v2_64 cublasStpmv_v2 cublasStpmv_v2_64 cublasStpsv_v2 cublasStpsv_v2_64 cublasStpttr
            cublasStrmm_v2 cublasStrmm_v2_64 cublasStrmv_v2 cublasStrmv_v2_64 cublasStrsmBatched cublasStrsmBatched_64
            cublasStrsm_v2 cublasStrsm_v2_64 cublasStrsv_v2 cublasStrsv_v2_64 cublasStrttp cublasSwapEx cublasSwapEx_64
            cublasTSSgemvBatched cublasTSSgemvBatched_64 cublasTSSgemvStridedBatched cublasTSSgemvStridedBatched_64
            cublasTSTgemvBatched cublasTSTgemvBatched_64 cublasTSTgemvStridedBatched cublasTSTgemvStridedBatched_64
            cublasUint8gemmBias cublasXtCgemm cublasXtChemm cublasXtCher2k cublasXtCherk cublasXtCherkx cublasXtCspmm
            cublasXtCsymm cublasXtCsyr2k cublasXtCsyrk cublasXtCsyrkx cublasXtCtrmm cublasXtCtrsm cublasXtDeviceSelect
            cublasXtDgemm cublasXtDspmm cublasXtDsymm cublasXtDsyr2k cublasXtDsyrk cublasXtDsyrkx cublasXtDtrmm
            cublasXtDtrsm cublasXtGetBlockDim cublasXtGetPinningMemMode cublasXtSetBlockDim cublasXtSetCpuRatio
            cublasXtSetCpuRoutine cublasXtSetPinningMemMode cublasXtSgemm cublasXtSspmm cublasXtSsymm cublasXtSsyr2k
            cublasXtSsyrk cublasXtSsyrkx cublasXtStrmm cublasXtStrsm cublasXtZgemm cublasXtZhemm cublasXtZher2k
            cublasXtZherk cublasXtZherkx cublasXtZspmm cublasXtZsymm cublasXtZsyr2k cublasXtZsyrk cublasXtZsyrkx
            cublasXtZtrmm cublasXtZtrsm cublasZaxpy_v2 cublasZaxpy_v2_64 cublasZcopy_v2 cublasZcopy_v2_64 cublasZdgmm
            cublasZdgmm_64 cublasZdotc_v2 cublasZdotc_v2_64 cublasZdotu_v2 cublasZdotu_v2_64 cublasZdrot_v2
            cublasZdrot_v2_64 cublasZdscal_v2 cublasZdscal_v2_64 cublasZgbmv_v2 cublasZgbmv_v2_64 cublasZgeam
            cublasZgeam_64 cublasZgelsBatched cublasZgemmBatched cublasZgemmBatched_64 cublasZgemvBatched
            cublasZgemvBatched_64 cublasZgemvStridedBatched cublasZgemvStridedBatched_64 cublasZgeqrfBatched
            cublasZgerc_v2 cublasZgerc_v2_64 cublasZgeru_v2 cublasZgeru_v2_64 cublasZgetrfBatched cublasZgetriBatched
            cublasZgetrsBatched cublasZhbmv_v2 cublasZhbmv_v2_64 cublasZhemm_v2 cublasZhemm_v2_64 cublasZhemv_v2
            cublasZhemv_v2_64 cublasZher2_v2 cublasZher2_v2_64 cublasZher2k_v2 cublasZher2k_v2_64 cublasZher_v2
            cublasZher_v2_64 cublasZherk_v2 cublasZherk_v2_64 cublasZherkx cublasZherkx_64 cublasZhpmv_v2
            cublasZhpmv_v2_64 cublasZhpr2_v2 cublasZhpr2_v2_64 cublasZhpr_v2 cublasZhpr_v2_64 cublasZmatinvBatched
            cublasZrot_v2 cublasZrot_v2_64 cublasZrotg_v2 cublasZscal_v2 cublasZscal_v2_64 cublasZswap_v2
            cublasZswap_v2_64 cublasZsymm_v2 cublasZsymm_v2_64 cublasZsymv_v2 cublasZsymv_v2_64 cublasZsyr2_v2
            cublasZsyr2_v2_64 cublasZsyr2k_v2 cublasZsyr2k_v2_64 cublasZsyr_v2 cublasZsyr_v2_64 cublasZsyrk_v2
            cublasZsyrk_v2_64 cublasZsyrkx cublasZsyrkx_64 cublasZtbmv_v2 cublasZtbmv_v2_64 cublasZtbsv_v2
            cublasZtbsv_v2_64 cublasZtpmv_v2 cublasZtpmv_v2_64 cublasZtpsv_v2 cublasZtpsv_v2_64 cublasZtpttr
            cublasZtrmm_v2 cublasZtrmm_v2_64 cublasZtrmv_v2 cublasZtrmv_v2_64 cublasZtrsmBatched cublasZtrsmBatched_64
            cublasZtrsm_v2 cublasZtrsm_v2_64 cublasZtrsv_v2 cublasZtrsv_v2_64 cublasZtrttp
            (handle: Object) => Use { object: HANDLE, handle };
        }
        opaque {
            cublasAlloc cublasFree cublasGetLoggerCallback cublasGetMatrix cublasGetMatrixAsync cublasGetMatrixAsync_64
            cublasGetMatrix_64 cublasGetProperty cublasGetVector cublasGetVectorAsync cublasGetVectorAsync_64
            cublasGetVector_64 cublasGetVersion cublasInit cublasLoggerConfigure cublasLtEmulationDescCreate
            cublasLtEmulationDescDestroy cublasLtEmulationDescGetAttribute cublasLtEmulationDescInit_internal
            cublasLtEmulationDescSetAttribute cublasLtGetProperty cublasLtGroupedMatrixLayoutCreate
            cublasLtGroupedMatrixLayoutInit_internal cublasLtHeuristicsCacheGetCapacity
            cublasLtHeuristicsCacheSetCapacity cublasLtLoggerForceDisable cublasLtLoggerOpenFile
            cublasLtLoggerSetCallback cublasLtLoggerSetFile cublasLtLoggerSetLevel cublasLtLoggerSetMask
            cublasLtMatmulAlgoCapGetAttribute cublasLtMatmulAlgoConfigGetAttribute cublasLtMatmulAlgoConfigSetAttribute
            cublasLtMatmulDescCreate cublasLtMatmulDescDestroy cublasLtMatmulDescGetAttribute
            cublasLtMatmulDescInit_internal cublasLtMatmulDescSetAttribute cublasLtMatmulPreferenceCreate
            cublasLtMatmulPreferenceDestroy cublasLtMatmulPreferenceGetAttribute cublasLtMatmulPreferenceInit_internal
            cublasLtMatmulPreferenceSetAttribute cublasLtMatrixLayoutCreate cublasLtMatrixLayoutDestroy
            cublasLtMatrixLayoutGetAttribute cublasLtMatrixLayoutInit_internal cublasLtMatrixLayoutSetAttribute
            cublasLtMatrixTransformDescCreate cublasLtMatrixTransformDescDestroy cublasLtMatrixTransformDescGetAttribute
            cublasLtMatrixTransformDescInit_internal cublasLtMatrixTransformDescSetAttribute cublasSetKernelStream
            cublasSetLoggerCallback cublasSetMatrix cublasSetMatrixAsync cublasSetMatrixAsync_64 cublasSetMatrix_64
            cublasSetVector cublasSetVectorAsync cublasSetVectorAsync_64 cublasSetVector_64 cublasShutdown
            cublasXtGetNumBoards cublasXtMaxBoards
        }
        no_status {
            cublasCaxpy cublasCcopy cublasCdotc cublasCdotu cublasCgbmv cublasCgemm cublasCgemv cublasCgerc cublasCgeru
            cublasChbmv cublasChemm cublasChemv cublasCher cublasCher2 cublasCher2k cublasCherk cublasChpmv cublasChpr
            cublasChpr2 cublasCrot cublasCrotg cublasCscal cublasCsrot cublasCsscal cublasCswap cublasCsymm cublasCsyr2k
            cublasCsyrk cublasCtbmv cublasCtbsv cublasCtpmv cublasCtpsv cublasCtrmm cublasCtrmv cublasCtrsm cublasCtrsv
            cublasDasum cublasDaxpy cublasDcopy cublasDdot cublasDgbmv cublasDgemm cublasDgemv cublasDger cublasDnrm2
            cublasDrot cublasDrotg cublasDrotm cublasDrotmg cublasDsbmv cublasDscal cublasDspmv cublasDspr cublasDspr2
            cublasDswap cublasDsymm cublasDsymv cublasDsyr cublasDsyr2 cublasDsyr2k cublasDsyrk cublasDtbmv cublasDtbsv
            cublasDtpmv cublasDtpsv cublasDtrmm cublasDtrmv cublasDtrsm cublasDtrsv cublasDzasum cublasDznrm2
            cublasGetCudartVersion cublasGetError cublasGetStatusName cublasGetStatusString cublasIcamax cublasIcamin
            cublasIdamax cublasIdamin cublasIsamax cublasIsamin cublasIzamax cublasIzamin cublasLtGetCudartVersion
            cublasLtGetStatusName cublasLtGetStatusString cublasLtGetVersion cublasSasum cublasSaxpy cublasScasum
            cublasScnrm2 cublasScopy cublasSdot cublasSgbmv cublasSgemm cublasSgemv cublasSger cublasSnrm2 cublasSrot
            cublasSrotg cublasSrotm cublasSrotmg cublasSsbmv cublasSscal cublasSspmv cublasSspr cublasSspr2 cublasSswap
            cublasSsymm cublasSsymv cublasSsyr cublasSsyr2 cublasSsyr2k cublasSsyrk cublasStbmv cublasStbsv cublasStpmv
            cublasStpsv cublasStrmm cublasStrmv cublasStrsm cublasStrsv cublasXerbla cublasZaxpy cublasZcopy cublasZdotc
            cublasZdotu cublasZdrot cublasZdscal cublasZgbmv cublasZgemm cublasZgemv cublasZgerc cublasZgeru cublasZhbmv
            cublasZhemm cublasZhemv cublasZher cublasZher2 cublasZher2k cublasZherk cublasZhpmv cublasZhpr cublasZhpr2
            cublasZrot cublasZrotg cublasZscal cublasZswap cublasZsymm cublasZsyr2k cublasZsyrk cublasZtbmv cublasZtbsv
            cublasZtpmv cublasZtpsv cublasZtrmm cublasZtrmv cublasZtrsm cublasZtrsv
        }
    }

    Cusparse(c) {
        decoded {
            cusparseCreate(out: Out) => c.create(HANDLE, out);
            cusparseDestroy(handle: Object) => Destroy { object: HANDLE, handle };
            cusparseSetStream(handle: Object, stream: Stream) => SetStream { handle, stream };
            cusparseCreateBlockedEll cusparseCreateBsr cusparseCreateCoo cusparseCreateCooAoS cusparseCreateCsc
            cusparseCreateCsr cusparseCreateDnMat cusparseCreateDnVec cusparseCreateSlicedEll cusparseCreateSpVec
            cusparseCreateConstBlockedEll cusparseCreateConstBsr cusparseCreateConstCoo cusparseCreateConstCsc
            cusparseCreateConstCsr cusparseCreateConstDnMat cusparseCreateConstDnVec cusparseCreateConstSlicedEll
            cusparseCreateConstSpVec
            (out: Out) => c.create(Descriptor, out);
            cusparseDestroyDnMat cusparseDestroyDnVec cusparseDestroySpMat cusparseDestroySpVec
            (handle: Object) => Destroy { object: Descriptor, handle };
            cusparseSpMV cusparseSpMV_bufferSize cusparseSpMV_preprocess(
                handle: Object, op: i32, alpha: Address, a: Object, x: Object, beta: Address, y: Object, kind: i32,
                algorithm: i32, last: SizeOut,
            ) => c.sparse(handle, [a, x, y], &[op, kind, algorithm], last);
            cusparseSpMM cusparseSpMM_bufferSize cusparseSpMM_preprocess
            cusparseSDDMM cusparseSDDMM_bufferSize cusparseSDDMM_preprocess(
                handle: Object, op_a: i32, op_b: i32, alpha: Address, a: Object, b: Object, beta: Address, sum: Object,
                kind: i32, algorithm: i32, last: SizeOut,
            ) => c.sparse(handle, [a, b, sum], &[op_a, op_b, kind, algorithm], last);
            cusparseSpSV_analysis cusparseSpSV_bufferSize(
                handle: Object, op: i32, alpha: Address, a: Object, x: Object, y: Object, kind: i32, algorithm: i32,
                solver: Any, last: SizeOut,
            ) => c.sparse(handle, [a, x, y], &[op, kind, algorithm], last);
            cusparseSpSM_analysis cusparseSpSM_bufferSize(
                handle: Object, op_a: i32, op_b: i32, alpha: Address, a: Object, b: Object, x: Object, kind: i32,
                algorithm: i32, solver: Any, last: SizeOut,
            ) => c.sparse(handle, [a, b, x], &[op_a, op_b, kind, algorithm], last);
            cusparseAxpby cusparseCaxpyi cusparseCbsr2csr cusparseCbsric02 cusparseCbsric02_analysis
            cusparseCbsric02_bufferSize cusparseCbsrilu02 cusparseCbsrilu02_analysis cusparseCbsrilu02_bufferSize
            cusparseCbsrilu02_numericBoost cusparseCbsrmm cusparseCbsrmv cusparseCbsrsm2_analysis
            cusparseCbsrsm2_bufferSize cusparseCbsrsm2_solve cusparseCbsrsv2_analysis cusparseCbsrsv2_bufferSize
            cusparseCbsrsv2_solve cusparseCbsrxmv cusparseCcsc2dense cusparseCcsr2bsr cusparseCcsr2csr_compress
            cusparseCcsr2csru cusparseCcsr2dense cusparseCcsr2gebsr cusparseCcsr2gebsr_bufferSize cusparseCcsrcolor
            cusparseCcsrgeam2 cusparseCcsrgeam2_bufferSizeExt cusparseCcsrgemm2 cusparseCcsrgemm2_bufferSizeExt
            cusparseCcsric02 cusparseCcsric02_analysis cusparseCcsric02_bufferSize cusparseCcsrilu02
            cusparseCcsrilu02_analysis cusparseCcsrilu02_bufferSize cusparseCcsrilu02_numericBoost
            cusparseCcsrsm2_analysis cusparseCcsrsm2_bufferSizeExt cusparseCcsrsm2_solve cusparseCcsrsv2_analysis
            cusparseCcsrsv2_bufferSize cusparseCcsrsv2_bufferSizeExt cusparseCcsrsv2_solve cusparseCcsru2csr
            cusparseCcsru2csr_bufferSizeExt cusparseCdense2csc cusparseCdense2csr cusparseCgebsr2csr
            cusparseCgebsr2gebsc cusparseCgebsr2gebsc_bufferSize cusparseCgebsr2gebsr cusparseCgebsr2gebsr_bufferSize
            cusparseCgemmi cusparseCgemvi cusparseCgemvi_bufferSize cusparseCgpsvInterleavedBatch
            cusparseCgpsvInterleavedBatch_bufferSizeExt cusparseCgthr cusparseCgthrz cusparseCgtsv2
            cusparseCgtsv2StridedBatch cusparseCgtsv2StridedBatch_bufferSizeExt cusparseCgtsv2_bufferSizeExt
            cusparseCgtsv2_nopivot cusparseCgtsv2_nopivot_bufferSizeExt cusparseCgtsvInterleavedBatch
            cusparseCgtsvInterleavedBatch_bufferSizeExt cusparseCnnz cusparseCnnz_compress cusparseConstrainedGeMM
            cusparseConstrainedGeMM_bufferSize cusparseCreateIdentityPermutation cusparseCsctr cusparseCsr2cscEx2
            cusparseCsr2cscEx2_bufferSize cusparseCsrmvEx cusparseCsrmvEx_bufferSize cusparseDaxpyi cusparseDbsr2csr
            cusparseDbsric02 cusparseDbsric02_analysis cusparseDbsric02_bufferSize cusparseDbsrilu02
            cusparseDbsrilu02_analysis cusparseDbsrilu02_bufferSize cusparseDbsrilu02_numericBoost cusparseDbsrmm
            cusparseDbsrmv cusparseDbsrsm2_analysis cusparseDbsrsm2_bufferSize cusparseDbsrsm2_solve
            cusparseDbsrsv2_analysis cusparseDbsrsv2_bufferSize cusparseDbsrsv2_solve cusparseDbsrxmv cusparseDcsc2dense
            cusparseDcsr2bsr cusparseDcsr2csr_compress cusparseDcsr2csru cusparseDcsr2dense cusparseDcsr2gebsr
            cusparseDcsr2gebsr_bufferSize cusparseDcsrcolor cusparseDcsrgeam2 cusparseDcsrgeam2_bufferSizeExt
            cusparseDcsrgemm2 cusparseDcsrgemm2_bufferSizeExt cusparseDcsric02 cusparseDcsric02_analysis
            cusparseDcsric02_bufferSize cusparseDcsrilu02 cusparseDcsrilu02_analysis cusparseDcsrilu02_bufferSize
            cusparseDcsrilu02_numericBoost cusparseDcsrsm2_analysis cusparseDcsrsm2_bufferSizeExt cusparseDcsrsm2_solve
            cusparseDcsrsv2_analysis cusparseDcsrsv2_bufferSize cusparseDcsrsv2_bufferSizeExt cusparseDcsrsv2_solve
            cusparseDcsru2csr cusparseDcsru2csr_bufferSizeExt cusparseDdense2csc cusparseDdense2csr
            cusparseDenseToSparse_analysis cusparseDenseToSparse_bufferSize cusparseDenseToSparse_convert
            cusparseDgebsr2csr cusparseDgebsr2gebsc cusparseDgebsr2gebsc_bufferSize cusparseDgebsr2gebsr
            cusparseDgebsr2gebsr_bufferSize cusparseDgemmi cusparseDgemvi cusparseDgemvi_bufferSize
            cusparseDgpsvInterleavedBatch cusparseDgpsvInterleavedBatch_bufferSizeExt cusparseDgthr cusparseDgthrz
            cusparseDgtsv2 cusparseDgtsv2StridedBatch cusparseDgtsv2StridedBatch_bufferSizeExt
            cusparseDgtsv2_bufferSizeExt cusparseDgtsv2_nopivot cusparseDgtsv2_nopivot_bufferSizeExt
            cusparseDgtsvInterleavedBatch cusparseDgtsvInterleavedBatch_bufferSizeExt cusparseDnnz cusparseDnnz_compress
            cusparseDpruneCsr2csr cusparseDpruneCsr2csrByPercentage cusparseDpruneCsr2csrByPercentage_bufferSizeExt
            cusparseDpruneCsr2csrNnz cusparseDpruneCsr2csrNnzByPercentage cusparseDpruneCsr2csr_bufferSizeExt
            cusparseDpruneDense2csr cusparseDpruneDense2csrByPercentage
            cusparseDpruneDense2csrByPercentage_bufferSizeExt cusparseDpruneDense2csrNnz
            cusparseDpruneDense2csrNnzByPercentage cusparseDpruneDense2csr_bufferSizeExt cusparseDroti cusparseDsctr
            cusparseGather cusparseGetPointerMode cusparseGetStream cusparseGetVersion cusparseHpruneCsr2csr
            cusparseHpruneCsr2csrByPercentage cusparseHpruneCsr2csrByPercentage_bufferSizeExt cusparseHpruneCsr2csrNnz
            cusparseHpruneCsr2csrNnzByPercentage cusparseHpruneCsr2csr_bufferSizeExt cusparseHpruneDense2csr
            cusparseHpruneDense2csrByPercentage cusparseHpruneDense2csrByPercentage_bufferSizeExt
            cusparseHpruneDense2csrNnz cusparseHpruneDense2csrNnzByPercentage cusparseHpruneDense2csr_bufferSizeExt
            cusparseRot cusparseSaxpyi cusparseSbsr2csr cusparseSbsric02 cusparseSbsric02_analysis
            cusparseSbsric02_bufferSize cusparseSbsrilu02 cusparseSbsrilu02_analysis cusparseSbsrilu02_bufferSize
            cusparseSbsrilu02_numericBoost cusparseSbsrmm cusparseSbsrmv cusparseSbsrsm2_analysis
            cusparseSbsrsm2_bufferSize cusparseSbsrsm2_solve cusparseSbsrsv2_analysis cusparseSbsrsv2_bufferSize
            cusparseSbsrsv2_solve cusparseSbsrxmv cusparseScatter cusparseScsc2dense cusparseScsr2bsr
            cusparseScsr2csr_compress cusparseScsr2csru cusparseScsr2dense cusparseScsr2gebsr
            cusparseScsr2gebsr_bufferSize cusparseScsrcolor cusparseScsrgeam2 cusparseScsrgeam2_bufferSizeExt
            cusparseScsrgemm2 cusparseScsrgemm2_bufferSizeExt cusparseScsric02 cusparseScsric02_analysis
            cusparseScsric02_bufferSize cusparseScsrilu02 cusparseScsrilu02_analysis cusparseScsrilu02_bufferSize
            cusparseScsrilu02_numericBoost cusparseScsrsm2_analysis cusparseScsrsm2_bufferSizeExt cusparseScsrsm2_solve
            cusparseScsrsv2_analysis cusparseScsrsv2_bufferSize cusparseScsrsv2_bufferSizeExt cusparseScsrsv2_solve
            cusparseScsru2csr cusparseScsru2csr_bufferSizeExt cusparseSdense2csc cusparseSdense2csr
            cusparseSetPointerMode cusparseSgebsr2csr cusparseSgebsr2gebsc cusparseSgebsr2gebsc_bufferSize
            cusparseSgebsr2gebsr cusparseSgebsr2gebsr_bufferSize cusparseSgemmi cusparseSgemvi cusparseSgemvi_bufferSize
            cusparseSgpsvInterleavedBatch cusparseSgpsvInterleavedBatch_bufferSizeExt cusparseSgthr cusparseSgthrz
            cusparseSgtsv2 cusparseSgtsv2StridedBatch cusparseSgtsv2StridedBatch_bufferSizeExt
            cusparseSgtsv2_bufferSizeExt cusparseSgtsv2_nopivot cusparseSgtsv2_nopivot_bufferSizeExt
            cusparseSgtsvInterleavedBatch cusparseSgtsvInterleavedBatch_bufferSizeExt cusparseSnnz cusparseSnnz_compress
            cusparseSpGEAM cusparseSpGEAM_bufferSize cusparseSpGEAM_nnz cusparseSpGEMM_compute cusparseSpGEMM_copy
            cusparseSpGEMM_estimateMemory cusparseSpGEMM_workEstimation cusparseSpGEMMreuse_compute
            cusparseSpGEMMreuse_copy cusparseSpGEMMreuse_nnz cusparseSpGEMMreuse_workEstimation
            cusparseSpMMOp_createPlan cusparseSpSM_solve cusparseSpSM_updateMatrix cusparseSpSV_solve
            cusparseSpSV_updateMatrix cusparseSpVV cusparseSpVV_bufferSize cusparseSparseToDense
            cusparseSparseToDense_bufferSize cusparseSpruneCsr2csr cusparseSpruneCsr2csrByPercentage
            cusparseSpruneCsr2csrByPercentage_bufferSizeExt cusparseSpruneCsr2csrNnz
            cusparseSpruneCsr2csrNnzByPercentage cusparseSpruneCsr2csr_bufferSizeExt cusparseSpruneDense2csr
            cusparseSpruneDense2csrByPercentage cusparseSpruneDense2csrByPercentage_bufferSizeExt
            cusparseSpruneDense2csrNnz cusparseSpruneDense2csrNnzByPercentage cusparseSpruneDense2csr_bufferSizeExt
            cusparseSroti cusparseSsctr cusparseXbsric02_zeroPivot cusparseXbsrilu02_zeroPivot cusparseXbsrsm2_zeroPivot
            cusparseXbsrsv2_zeroPivot cusparseXcoo2csr cusparseXcoosortByColumn cusparseXcoosortByRow
            cusparseXcoosort_bufferSizeExt cusparseXcscsort cusparseXcscsort_bufferSizeExt cusparseXcsr2bsrNnz
            cusparseXcsr2coo cusparseXcsr2gebsrNnz cusparseXcsrgeam2Nnz cusparseXcsrgemm2Nnz cusparseXcsric02_zeroPivot
            cusparseXcsrilu02_zeroPivot cusparseXcsrsm2_zeroPivot cusparseXcsrsort cusparseXcsrsort_bufferSizeExt
            cusparseXcsrsv2_zeroPivot cusparseXgebsr2gebsrNnz cusparseZaxpyi cusparseZbsr2csr cusparseZbsric02
            cusparseZbsric02_analysis cusparseZbsric02_bufferSize cusparseZbsrilu02 cusparseZbsrilu02_analysis
            cusparseZbsrilu02_bufferSize cusparseZbsrilu02_numericBoost cusparseZbsrmm cusparseZbsrmv
            cusparseZbsrsm2_analysis cusparseZbsrsm2_bufferSize cusparseZbsrsm2_solve cusparseZbsrsv2_analysis
            cusparseZbsrsv2_bufferSize cusparseZbsrsv2_solve cusparseZbsrxmv cusparseZcsc2dense cusparseZcsr2bsr
            cusparseZcsr2csr_compress cusparseZcsr2csru cusparseZcsr2dense cusparseZcsr2gebsr
            cusparseZcsr2gebsr_bufferSize cusparseZcsrcolor cusparseZcsrgeam2 cusparseZcsrgeam2_bufferSizeExt
            cusparseZcsrgemm2 cusparseZcsrgemm2_bufferSizeExt cusparseZcsric02 cusparseZcsric02_analysis
            cusparseZcsric02_bufferSize cusparseZcsrilu02 cusparseZcsrilu02_analysis cusparseZcsrilu02_bufferSize
            cusparseZcsrilu02_numericBoost cusparseZcsrsm2_analysis cusparseZcsrsm2_bufferSizeExt cusparseZcsrsm2_solve
            cusparseZcsrsv2_analysis cusparseZcsrsv2_bufferSize cusparseZcsrsv2_bufferSizeExt cusparseZcsrsv2_solve
            cusparseZcsru2csr cusparseZcsru2csr_bufferSizeExt cusparseZdense2csc cusparseZdense2csr cusparseZgebsr2csr
            cusparseZgebsr2gebsc cusparseZgebsr2gebsc_bufferSize cusparseZgebsr2gebsr cusparseZgebsr2gebsr_bufferSize
            cusparseZgemmi cusparseZgemvi cusparseZgemvi_bufferSize cusparseZgpsvInterleavedBatch
            cusparseZgpsvInterleavedBatch_bufferSizeExt cusparseZgthr cusparseZgthrz cusparseZgtsv2
            cusparseZgtsv2StridedBatch cusparseZgtsv2StridedBatch_bufferSizeExt cusparseZgtsv2_bufferSizeExt
            cusparseZgtsv2_nopivot cusparseZgtsv2_nopivot_bufferSizeExt cusparseZgtsvInterleavedBatch
            cusparseZgtsvInterleavedBatch_bufferSizeExt cusparseZnnz cusparseZnnz_compress cusparseZsctr
            (handle: Object) => Use { object: HANDLE, handle };
        }
        opaque {
            cusparseBlockedEllGet cusparseBsrSetStridedBatch cusparseConstBlockedEllGet cusparseConstCooGet
            cusparseConstCscGet cusparseConstCsrGet cusparseConstDnMatGet cusparseConstDnMatGetValues
            cusparseConstDnVecGet cusparseConstDnVecGetValues cusparseConstSpMatGetValues cusparseConstSpVecGet
            cusparseConstSpVecGetValues cusparseCooAoSGet cusparseCooGet cusparseCooSetPointers
            cusparseCooSetStridedBatch cusparseCopyMatDescr cusparseCreateBsric02Info cusparseCreateBsrilu02Info
            cusparseCreateBsrsm2Info cusparseCreateBsrsv2Info cusparseCreateColorInfo cusparseCreateCsrgemm2Info
            cusparseCreateCsric02Info cusparseCreateCsrilu02Info cusparseCreateCsrsm2Info cusparseCreateCsrsv2Info
            cusparseCreateCsru2csrInfo cusparseCreateMatDescr cusparseCreatePruneInfo cusparseCscGet
            cusparseCscSetPointers cusparseCsrGet cusparseCsrSetPointers cusparseCsrSetStridedBatch
            cusparseDestroyBsric02Info cusparseDestroyBsrilu02Info cusparseDestroyBsrsm2Info cusparseDestroyBsrsv2Info
            cusparseDestroyColorInfo cusparseDestroyCsrgemm2Info cusparseDestroyCsric02Info cusparseDestroyCsrilu02Info
            cusparseDestroyCsrsm2Info cusparseDestroyCsrsv2Info cusparseDestroyCsru2csrInfo cusparseDestroyMatDescr
            cusparseDestroyPruneInfo cusparseDnMatGet cusparseDnMatGetStridedBatch cusparseDnMatGetValues
            cusparseDnMatSetStridedBatch cusparseDnMatSetValues cusparseDnVecGet cusparseDnVecGetValues
            cusparseDnVecSetValues cusparseGetColorAlgs cusparseGetProperty cusparseLoggerForceDisable
            cusparseLoggerOpenFile cusparseLoggerSetCallback cusparseLoggerSetFile cusparseLoggerSetLevel
            cusparseLoggerSetMask cusparseSetColorAlgs cusparseSetMatDiagType cusparseSetMatFillMode
            cusparseSetMatIndexBase cusparseSetMatType cusparseSpGEAM_createDescr cusparseSpGEAM_destroyDescr
            cusparseSpGEMM_createDescr cusparseSpGEMM_destroyDescr cusparseSpGEMM_getNumProducts cusparseSpMMOp
            cusparseSpMMOp_destroyPlan cusparseSpMatGetAttribute cusparseSpMatGetFormat cusparseSpMatGetIndexBase
            cusparseSpMatGetSize cusparseSpMatGetStridedBatch cusparseSpMatGetValues cusparseSpMatSetAttribute
            cusparseSpMatSetStridedBatch cusparseSpMatSetValues cusparseSpSM_createDescr cusparseSpSM_destroyDescr
            cusparseSpSV_createDescr cusparseSpSV_destroyDescr cusparseSpVecGet cusparseSpVecGetIndexBase
            cusparseSpVecGetValues cusparseSpVecSetValues
        }
        no_status {
            cusparseGetErrorName cusparseGetErrorString cusparseGetMatDiagType cusparseGetMatFillMode
            cusparseGetMatIndexBase cusparseGetMatType
        }
    }

    Cutensor(c) {
        decoded {
            cutensorCreate(out: Out) => c.create(HANDLE, out);
            cutensorDestroy(handle: Object) => Destroy { object: HANDLE, handle };
            cutensorCreatePlan(handle: Object, out: Out) => c.create_plan(handle, out);
            cutensorDestroyPlan(handle: Object) => Destroy { object: Plan, handle };
            cutensorPlanGetAttribute(handle: Object, plan: Object, attribute: i32, place: Address, bytes: Size)
                => c.plan_attribute(handle, plan, attribute, (place, bytes));
            cutensorContract cutensorBlockSparseContract(
                handle: Object, plan: Object, alpha: Address, a: Any, b: Any, beta: Address, addend: Any, d: Any,
                workspace: Address, bytes: Size, stream: Stream,
            ) => run(handle, Some(plan), Some((workspace, bytes)), stream);
            cutensorContractTrinary(
                handle: Object, plan: Object, alpha: Address, a: Address, b: Address, third: Address, beta: Address,
                d: Address, e: Address, workspace: Address, bytes: Size, stream: Stream,
            ) => run(handle, Some(plan), Some((workspace, bytes)), stream);
            cutensorReduce(
                handle: Object, plan: Object, alpha: Address, a: Address, beta: Address, addend: Address, d: Address,
                workspace: Address, bytes: Size, stream: Stream,
            ) => run(handle, Some(plan), Some((workspace, bytes)), stream);
            cutensorPermute(handle: Object, plan: Object, alpha: Address, a: Address, b: Address, stream: Stream)
                => run(handle, Some(plan), None, stream);
            cutensorElementwiseBinaryExecute(
                handle: Object, plan: Object, alpha: Address, a: Address, gamma: Address, second: Address, d: Address,
                stream: Stream,
            ) => run(handle, Some(plan), None, stream);
            cutensorElementwiseTrinaryExecute(
                handle: Object, plan: Object, alpha: Address, a: Address, beta: Address, b: Address, gamma: Address,
                third: Address, d: Address, stream: Stream,
            ) => run(handle, Some(plan), None, stream);
            cutensorCreateBlockSparseContraction cutensorCreateBlockSparseTensorDescriptor cutensorCreateContraction
            cutensorCreateContractionTrinary cutensorCreateElementwiseBinary cutensorCreateElementwiseTrinary
            cutensorCreatePermutation cutensorCreatePlanPreference cutensorCreateReduction
            cutensorCreateTensorDescriptor cutensorEstimateWorkspaceSize cutensorHandleReadPlanCacheFromFile
            cutensorHandleResizePlanCache cutensorHandleWritePlanCacheToFile cutensorOperationDescriptorGetAttribute
            cutensorOperationDescriptorSetAttribute cutensorPlanPreferenceGetAttribute
            cutensorPlanPreferenceSetAttribute cutensorReadKernelCacheFromFile cutensorWriteKernelCacheToFile
            (handle: Object) => Use { object: HANDLE, handle };
        }
        opaque {
            cutensorContraction cutensorContractionGetWorkspace cutensorContractionGetWorkspaceSize
            cutensorDestroyBlockSparseTensorDescriptor cutensorDestroyOperationDescriptor cutensorDestroyPlanPreference
            cutensorDestroyTensorDescriptor cutensorElementwiseBinary cutensorElementwiseTrinary
            cutensorGetAlignmentRequirement cutensorInit cutensorInitContractionDescriptor cutensorInitContractionFind
            cutensorInitContractionPlan cutensorInitTensorDescriptor cutensorLoggerForceDisable cutensorLoggerOpenFile
            cutensorLoggerSetCallback cutensorLoggerSetFile cutensorLoggerSetLevel cutensorLoggerSetMask
            cutensorPermutation cutensorReduction cutensorReductionGetWorkspace cutensorReductionGetWorkspaceSize
        }
        no_status {
            cutensorGetCudartVersion cutensorGetErrorString cutensorGetVersion
        }
    }

    Nccl(c) {
        decoded {
            // Their unique id is passed by value, and so is not among these arguments.
            ncclCommInitRank ncclCommInitRankConfig(out: Out, ranks: i32, rank: i32) => c.connect(out, Some((rank, ranks))),
                asks join(c, rank, ranks);
            ncclCommInitRankScalable(out: Out, ranks: i32, rank: i32, count: i32, ids: Any)
                => c.connect(out, Some((rank, ranks))),
                asks join_by_list(ids, rank, ranks);
            ncclCommInitAll(out: Out, ranks: i32, devices: Any) => c.connect_all(out, ranks, devices);
            ncclCommSplit(parent: Object, color: i32, key: i32, out: Out) => c.connect(out, None),
                asks split(parent, color, key);
            ncclCommShrink(parent: Object, excluded: Any, count: i32, out: Out) => c.connect(out, None),
                asks shrink(parent, excluded, count);
            ncclCommGrow(parent: Object, ranks: i32, id: Any, rank: i32, out: Out) => c.connect(out, None);
            ncclCommAbort ncclCommDestroy(handle: Object) => Destroy { object: Communicator, handle }, asks leave(handle);
            ncclCommFinalize(handle: Object) => Use { object: Communicator, handle }, asks leave(handle);
            ncclGroupStart() => GroupStart;
            ncclGroupEnd ncclGroupSimulateEnd() => GroupEnd;
            ncclAllReduce(send: Address, receive: Address, count: Size, kind: i32, op: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, false, None)), Some((receive, false, None))]),
                asks exchange((among, on), (count, kind), Some(op), None);
            ncclReduceScatter(send: Address, receive: Address, count: Size, kind: i32, op: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, true, None)), Some((receive, false, None))]),
                asks exchange((among, on), (count, kind), Some(op), None);
            ncclReduce(
                send: Address, receive: Address, count: Size, kind: i32, op: i32, root: i32, among: Object, on: Stream,
            ) => collective(among, on, (count, kind), [Some((send, false, None)), Some((receive, false, Some(root)))]),
                asks exchange((among, on), (count, kind), Some(op), Some(root));
            ncclBroadcast(send: Address, receive: Address, count: Size, kind: i32, root: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, false, Some(root))), Some((receive, false, None))]),
                asks exchange((among, on), (count, kind), None, Some(root));
            ncclGather(send: Address, receive: Address, count: Size, kind: i32, root: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, false, None)), Some((receive, true, Some(root)))]),
                asks exchange((among, on), (count, kind), None, Some(root));
            ncclScatter(send: Address, receive: Address, count: Size, kind: i32, root: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, true, Some(root))), Some((receive, false, None))]),
                asks exchange((among, on), (count, kind), None, Some(root));
            ncclAllGather(send: Address, receive: Address, count: Size, kind: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, false, None)), Some((receive, true, None))]),
                asks exchange((among, on), (count, kind), None, None);
            ncclAlltoAll(send: Address, receive: Address, count: Size, kind: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, true, None)), Some((receive, true, None))]),
                asks exchange((among, on), (count, kind), None, None);
            ncclSend(send: Address, count: Size, kind: i32, peer: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [Some((send, false, None)), None]),
                asks exchange((among, on), (count, kind), None, Some(peer));
            ncclRecv ncclBcast(receive: Address, count: Size, kind: i32, peer: i32, among: Object, on: Stream)
                => collective(among, on, (count, kind), [None, Some((receive, false, None))]),
                asks exchange((among, on), (count, kind), None, Some(peer));
            ncclCommCount ncclCommCuDevice ncclCommDeregister ncclCommGetAsyncError ncclCommGetUniqueId
            ncclCommMemStats ncclCommRegister ncclCommResume ncclCommRevoke ncclCommSuspend ncclCommUserRank
            ncclCommWindowDeregister ncclCommWindowRegister ncclWinGetUserPtr
            (handle: Object) => Use { object: Communicator, handle };
        }
        opaque {
            ncclGetUniqueId ncclGetVersion ncclMemAlloc ncclMemFree ncclParamBind ncclParamGet
            ncclParamGetAllParameterKeys ncclParamGetI16 ncclParamGetI32 ncclParamGetI64 ncclParamGetI8
            ncclParamGetParameter ncclParamGetStr ncclParamGetU16 ncclParamGetU32 ncclParamGetU64 ncclParamGetU8
            ncclPutSignal ncclRedOpCreatePreMulSum ncclRedOpDestroy ncclSignal ncclWaitSignal
            ncclAllGatherConfig ncclAllReduceConfig ncclAlltoAllConfig ncclBroadcastConfig ncclGatherConfig
            ncclReduceConfig ncclReduceScatterConfig ncclDevCommCreate ncclDevCommDestroy
        }
        no_status {
            ncclGetErrorString ncclGetLastError ncclParamDumpAll ncclResetDebugInit
        }
    }

    Cudnn(c) {
        decoded {
            cudnnBackendExecute(handle: Any, engine: Any, pack: Any) => RunPack { pack };
            cudnnBackendSetAttribute(pack: Any, attribute: i32, kind: i32, count: i64, values: Address)
                => c.backend_attribute(pack, attribute, (values, count));
            cudnnConvolutionForward cudnnConvolutionBackwardData cudnnConvolutionBackwardFilter
            (
                handle: Any, alpha: Address, of_a: Any, a: Address, of_b: Any, b: Address, convolution: Any,
                algorithm: i32, scratch: Address, bytes: Size, beta: Address, of_out: Any, out: Address,
            ) => tensors(&[a, b], &[out]);
            cudnnBatchNormalizationForwardInference(
                handle: Any, mode: i32, alpha: Address, beta: Address, of_x: Any, x: Address, of_y: Any, y: Address,
                of_rest: Any, scale: Address, bias: Address, mean: Address, variance: Address,
            ) => tensors(&[x, scale, bias, mean, variance], &[y]);
            cudnnBatchNormalizationForwardTrainingEx(
                handle: Any, mode: i32, fusion: i32, alpha: Address, beta: Address, of_x: Any, x: Address, of_z: Any,
                z: Address, of_y: Any, y: Address, of_rest: Any, scale: Address, bias: Address, mean: Address,
                variance: Address, saved_mean: Address, saved_variance: Address,
            ) => tensors(&[x, scale, bias], &[y, mean, variance, saved_mean, saved_variance]);
            cudnnBatchNormalizationBackwardEx(
                handle: Any, mode: i32, fusion: i32, alpha: Address, beta: Address, alpha_2: Address, beta_2: Address,
                of_x: Any, x: Address, of_y: Any, y: Address, of_dy: Any, dy: Address, of_dz: Any, dz: Address,
                of_dx: Any, dx: Address, of_rest: Any, scale: Address, bias: Address, d_scale: Address, d_bias: Address,
                saved_mean: Address, saved_variance: Address,
            ) => tensors(&[x, dy, scale, saved_mean, saved_variance], &[dx, d_scale, d_bias]);
            cudnnRNNForward(
                handle: Any, network: Any, mode: i32, lengths: Any, of_x: Any, x: Address, of_y: Any, y: Address,
                of_h: Any, hx: Address, hy: Address, of_c: Any, cx: Address, cy: Address, bytes: Size, weights: Address,
            ) => tensors(&[x, hx, cx, weights], &[y, hy, cy]);
            cudnnRNNBackwardData_v8(
                handle: Any, network: Any, lengths: Any, of_y: Any, y: Address, dy: Address, of_x: Any, dx: Address,
                of_h: Any, hx: Address, dhy: Address, dhx: Address, of_c: Any, cx: Address, dcy: Address, dcx: Address,
                bytes: Size, weights: Address,
            ) => tensors(&[y, dy, hx, dhy, cx, dcy, weights], &[dx, dhx, dcx]);
            cudnnRNNBackwardWeights_v8(
                handle: Any, network: Any, mode: i32, lengths: Any, of_x: Any, x: Address, of_h: Any, hx: Address,
                of_y: Any, y: Address, bytes: Size, d_weights: Address,
            ) => tensors(&[x, hx, y], &[d_weights]);
        }
        opaque {
            cudnnActivationBackward cudnnActivationForward cudnnAddTensor cudnnAdvVersionCheck
            cudnnBackendCreateDescriptor cudnnBackendDestroyDescriptor cudnnBackendFinalize cudnnBackendGetAttribute
            cudnnBackendInitialize cudnnBackendPopulateCudaGraph cudnnBackendUpdateCudaGraph
            cudnnBatchNormalizationBackward cudnnBatchNormalizationForwardTraining cudnnBuildRNNDynamic cudnnCTCLoss
            cudnnCTCLoss_v8 cudnnCnnVersionCheck cudnnConvolutionBackwardBias cudnnConvolutionBiasActivationForward
            cudnnCreate cudnnCreateActivationDescriptor cudnnCreateAttnDescriptor cudnnCreateCTCLossDescriptor
            cudnnCreateConvolutionDescriptor cudnnCreateDropoutDescriptor cudnnCreateFilterDescriptor
            cudnnCreateFusedOpsConstParamPack cudnnCreateFusedOpsPlan cudnnCreateFusedOpsVariantParamPack
            cudnnCreateLRNDescriptor cudnnCreateOpTensorDescriptor cudnnCreatePoolingDescriptor
            cudnnCreateRNNDataDescriptor cudnnCreateRNNDescriptor cudnnCreateReduceTensorDescriptor
            cudnnCreateSeqDataDescriptor cudnnCreateSpatialTransformerDescriptor cudnnCreateTensorDescriptor
            cudnnCreateTensorTransformDescriptor cudnnDeriveBNTensorDescriptor cudnnDeriveNormTensorDescriptor
            cudnnDestroy cudnnDestroyActivationDescriptor cudnnDestroyAttnDescriptor cudnnDestroyCTCLossDescriptor
            cudnnDestroyConvolutionDescriptor cudnnDestroyDropoutDescriptor cudnnDestroyFilterDescriptor
            cudnnDestroyFusedOpsConstParamPack cudnnDestroyFusedOpsPlan cudnnDestroyFusedOpsVariantParamPack
            cudnnDestroyLRNDescriptor cudnnDestroyOpTensorDescriptor cudnnDestroyPoolingDescriptor
            cudnnDestroyRNNDataDescriptor cudnnDestroyRNNDescriptor cudnnDestroyReduceTensorDescriptor
            cudnnDestroySeqDataDescriptor cudnnDestroySpatialTransformerDescriptor cudnnDestroyTensorDescriptor
            cudnnDestroyTensorTransformDescriptor cudnnDivisiveNormalizationBackward cudnnDivisiveNormalizationForward
            cudnnDropoutBackward cudnnDropoutForward cudnnDropoutGetReserveSpaceSize cudnnDropoutGetStatesSize
            cudnnFindConvolutionBackwardDataAlgorithm cudnnFindConvolutionBackwardDataAlgorithmEx
            cudnnFindConvolutionBackwardFilterAlgorithm cudnnFindConvolutionBackwardFilterAlgorithmEx
            cudnnFindConvolutionForwardAlgorithm cudnnFindConvolutionForwardAlgorithmEx cudnnFusedOpsExecute
            cudnnGetActivationDescriptor cudnnGetActivationDescriptorSwishBeta cudnnGetAttnDescriptor
            cudnnGetBatchNormalizationBackwardExWorkspaceSize cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize
            cudnnGetBatchNormalizationTrainingExReserveSpaceSize cudnnGetCTCLossDescriptor cudnnGetCTCLossDescriptorEx
            cudnnGetCTCLossDescriptor_v8 cudnnGetCTCLossDescriptor_v9 cudnnGetCTCLossWorkspaceSize
            cudnnGetCTCLossWorkspaceSize_v8 cudnnGetCallback cudnnGetConvolution2dDescriptor
            cudnnGetConvolution2dForwardOutputDim cudnnGetConvolutionBackwardDataAlgorithmMaxCount
            cudnnGetConvolutionBackwardDataAlgorithm_v7 cudnnGetConvolutionBackwardDataWorkspaceSize
            cudnnGetConvolutionBackwardFilterAlgorithmMaxCount cudnnGetConvolutionBackwardFilterAlgorithm_v7
            cudnnGetConvolutionBackwardFilterWorkspaceSize cudnnGetConvolutionForwardAlgorithmMaxCount
            cudnnGetConvolutionForwardAlgorithm_v7 cudnnGetConvolutionForwardWorkspaceSize cudnnGetConvolutionGroupCount
            cudnnGetConvolutionMathType cudnnGetConvolutionNdDescriptor cudnnGetConvolutionNdForwardOutputDim
            cudnnGetConvolutionReorderType cudnnGetDropoutDescriptor cudnnGetFilter4dDescriptor
            cudnnGetFilterNdDescriptor cudnnGetFilterSizeInBytes cudnnGetFoldedConvBackwardDataDescriptors
            cudnnGetFusedOpsConstParamPackAttribute cudnnGetFusedOpsVariantParamPackAttribute cudnnGetLRNDescriptor
            cudnnGetMultiHeadAttnBuffers cudnnGetMultiHeadAttnWeights cudnnGetNormalizationBackwardWorkspaceSize
            cudnnGetNormalizationForwardTrainingWorkspaceSize cudnnGetNormalizationTrainingReserveSpaceSize
            cudnnGetOpTensorDescriptor cudnnGetPooling2dDescriptor cudnnGetPooling2dForwardOutputDim
            cudnnGetPoolingNdDescriptor cudnnGetPoolingNdForwardOutputDim cudnnGetProperty cudnnGetRNNDataDescriptor
            cudnnGetRNNDescriptor_v8 cudnnGetRNNTempSpaceSizes cudnnGetRNNWeightParams cudnnGetRNNWeightSpaceSize
            cudnnGetReduceTensorDescriptor cudnnGetReductionIndicesSize cudnnGetReductionWorkspaceSize
            cudnnGetSeqDataDescriptor cudnnGetStream cudnnGetTensor4dDescriptor cudnnGetTensorNdDescriptor
            cudnnGetTensorSizeInBytes cudnnGetTensorTransformDescriptor cudnnGraphVersionCheck cudnnIm2Col
            cudnnInitTransformDest cudnnLRNCrossChannelBackward cudnnLRNCrossChannelForward cudnnMakeFusedOpsPlan
            cudnnMultiHeadAttnBackwardData cudnnMultiHeadAttnBackwardWeights cudnnMultiHeadAttnForward
            cudnnNormalizationBackward cudnnNormalizationForwardInference cudnnNormalizationForwardTraining
            cudnnOpTensor cudnnOpsVersionCheck cudnnPoolingBackward cudnnPoolingForward cudnnQueryRuntimeError
            cudnnRNNGetClip_v8 cudnnRNNGetClip_v9 cudnnRNNSetClip_v8 cudnnRNNSetClip_v9 cudnnReduceTensor
            cudnnReorderFilterAndBias cudnnRestoreDropoutDescriptor cudnnScaleTensor cudnnSetActivationDescriptor
            cudnnSetActivationDescriptorSwishBeta cudnnSetAttnDescriptor cudnnSetCTCLossDescriptor
            cudnnSetCTCLossDescriptorEx cudnnSetCTCLossDescriptor_v8 cudnnSetCTCLossDescriptor_v9 cudnnSetCallback
            cudnnSetConvolution2dDescriptor cudnnSetConvolutionGroupCount cudnnSetConvolutionMathType
            cudnnSetConvolutionNdDescriptor cudnnSetConvolutionReorderType cudnnSetDropoutDescriptor
            cudnnSetFilter4dDescriptor cudnnSetFilterNdDescriptor cudnnSetFusedOpsConstParamPackAttribute
            cudnnSetFusedOpsVariantParamPackAttribute cudnnSetLRNDescriptor cudnnSetOpTensorDescriptor
            cudnnSetPooling2dDescriptor cudnnSetPoolingNdDescriptor cudnnSetRNNDataDescriptor cudnnSetRNNDescriptor_v8
            cudnnSetReduceTensorDescriptor cudnnSetSeqDataDescriptor cudnnSetSpatialTransformerNdDescriptor
            cudnnSetStream cudnnSetTensor cudnnSetTensor4dDescriptor cudnnSetTensor4dDescriptorEx
            cudnnSetTensorNdDescriptor cudnnSetTensorNdDescriptorEx cudnnSetTensorTransformDescriptor
            cudnnSoftmaxBackward cudnnSoftmaxForward cudnnSpatialTfGridGeneratorBackward
            cudnnSpatialTfGridGeneratorForward cudnnSpatialTfSamplerBackward cudnnSpatialTfSamplerForward
            cudnnTransformFilter cudnnTransformTensor cudnnTransformTensorEx
        }
        no_status {
            cudnnGetCudartVersion cudnnGetErrorString cudnnGetLastErrorString cudnnGetMaxDeviceVersion cudnnGetVersion
        }
    }
}
