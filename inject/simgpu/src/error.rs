//! Result codes, their names, and the messages that explain what a code cannot.

use std::ffi::c_char;
use std::fmt::Display;
use std::io::Write;

use crate::export::exports;
use crate::ffi::Out;

/// A `CUresult` other than success. Only the constants below exist, since clients keep the code in a closed enum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Error(u32);

pub type Result<T = (), E = Error> = std::result::Result<T, E>;

impl Error {
    pub fn code(self) -> u32 {
        self.0
    }

    /// Says on standard error why the call fails with this code.
    pub fn because(self, why: impl Display) -> Self {
        // One write keeps the line whole, and a closed standard error must not fail the call.
        let _ = std::io::stderr().write_all(format!("cuvet simulated driver: {why}\n").as_bytes());
        self
    }
}

pub fn ensure(condition: bool, error: Error) -> Result {
    if condition { Ok(()) } else { Err(error) }
}

/// Refuses an argument unless the condition holds.
pub fn valid(condition: bool) -> Result {
    ensure(condition, Error::INVALID_VALUE)
}

struct Wording {
    code: u32,
    name: &'static str,
    description: [u8; 48],
}

/// Turns `OUT_OF_MEMORY` into the C string `out of memory`.
const fn in_words(name: &str) -> [u8; 48] {
    let mut words = [0; 48];
    assert!(name.len() < words.len());
    let mut index = 0;
    while index < name.len() {
        let letter = name.as_bytes()[index];
        words[index] = if letter == b'_' { b' ' } else { letter.to_ascii_lowercase() };
        index += 1;
    }
    words
}

macro_rules! errors {
    ($($name:ident = $code:literal,)*) => {
        impl Error {
            $(pub const $name: Self = Self($code);)*
        }

        static WORDINGS: &[Wording] = &[
            Wording { code: 0, name: "CUDA_SUCCESS\0", description: in_words("NO_ERROR") },
            $(Wording {
                code: Error::$name.0,
                name: concat!("CUDA_ERROR_", stringify!($name), "\0"),
                description: in_words(stringify!($name)),
            },)*
        ];
    };
}

errors! {
    INVALID_VALUE = 1,
    OUT_OF_MEMORY = 2,
    NOT_INITIALIZED = 3,
    DEINITIALIZED = 4,
    PROFILER_DISABLED = 5,
    PROFILER_NOT_INITIALIZED = 6,
    PROFILER_ALREADY_STARTED = 7,
    PROFILER_ALREADY_STOPPED = 8,
    STUB_LIBRARY = 34,
    CALL_REQUIRES_NEWER_DRIVER = 36,
    DEVICE_UNAVAILABLE = 46,
    MULTICAST_RESOURCE_FULL = 47,
    NO_DEVICE = 100,
    INVALID_DEVICE = 101,
    DEVICE_NOT_LICENSED = 102,
    INVALID_IMAGE = 200,
    INVALID_CONTEXT = 201,
    CONTEXT_ALREADY_CURRENT = 202,
    MAP_FAILED = 205,
    UNMAP_FAILED = 206,
    ARRAY_IS_MAPPED = 207,
    ALREADY_MAPPED = 208,
    NO_BINARY_FOR_GPU = 209,
    ALREADY_ACQUIRED = 210,
    NOT_MAPPED = 211,
    NOT_MAPPED_AS_ARRAY = 212,
    NOT_MAPPED_AS_POINTER = 213,
    ECC_UNCORRECTABLE = 214,
    UNSUPPORTED_LIMIT = 215,
    CONTEXT_ALREADY_IN_USE = 216,
    PEER_ACCESS_UNSUPPORTED = 217,
    INVALID_PTX = 218,
    INVALID_GRAPHICS_CONTEXT = 219,
    NVLINK_UNCORRECTABLE = 220,
    JIT_COMPILER_NOT_FOUND = 221,
    UNSUPPORTED_PTX_VERSION = 222,
    JIT_COMPILATION_DISABLED = 223,
    UNSUPPORTED_EXEC_AFFINITY = 224,
    UNSUPPORTED_DEVSIDE_SYNC = 225,
    CONTAINED = 226,
    INSUFFICIENT_LOADER_VERSION = 227,
    INVALID_SOURCE = 300,
    FILE_NOT_FOUND = 301,
    SHARED_OBJECT_SYMBOL_NOT_FOUND = 302,
    SHARED_OBJECT_INIT_FAILED = 303,
    OPERATING_SYSTEM = 304,
    INVALID_HANDLE = 400,
    ILLEGAL_STATE = 401,
    LOSSY_QUERY = 402,
    NOT_FOUND = 500,
    NOT_READY = 600,
    ILLEGAL_ADDRESS = 700,
    LAUNCH_OUT_OF_RESOURCES = 701,
    LAUNCH_TIMEOUT = 702,
    LAUNCH_INCOMPATIBLE_TEXTURING = 703,
    PEER_ACCESS_ALREADY_ENABLED = 704,
    PEER_ACCESS_NOT_ENABLED = 705,
    PRIMARY_CONTEXT_ACTIVE = 708,
    CONTEXT_IS_DESTROYED = 709,
    ASSERT = 710,
    TOO_MANY_PEERS = 711,
    HOST_MEMORY_ALREADY_REGISTERED = 712,
    HOST_MEMORY_NOT_REGISTERED = 713,
    HARDWARE_STACK_ERROR = 714,
    ILLEGAL_INSTRUCTION = 715,
    MISALIGNED_ADDRESS = 716,
    INVALID_ADDRESS_SPACE = 717,
    INVALID_PC = 718,
    LAUNCH_FAILED = 719,
    COOPERATIVE_LAUNCH_TOO_LARGE = 720,
    TENSOR_MEMORY_LEAK = 721,
    NOT_PERMITTED = 800,
    NOT_SUPPORTED = 801,
    SYSTEM_NOT_READY = 802,
    SYSTEM_DRIVER_MISMATCH = 803,
    COMPAT_NOT_SUPPORTED_ON_DEVICE = 804,
    MPS_CONNECTION_FAILED = 805,
    MPS_RPC_FAILURE = 806,
    MPS_SERVER_NOT_READY = 807,
    MPS_MAX_CLIENTS_REACHED = 808,
    MPS_MAX_CONNECTIONS_REACHED = 809,
    MPS_CLIENT_TERMINATED = 810,
    CDP_NOT_SUPPORTED = 811,
    CDP_VERSION_MISMATCH = 812,
    STREAM_CAPTURE_UNSUPPORTED = 900,
    STREAM_CAPTURE_INVALIDATED = 901,
    STREAM_CAPTURE_MERGE = 902,
    STREAM_CAPTURE_UNMATCHED = 903,
    STREAM_CAPTURE_UNJOINED = 904,
    STREAM_CAPTURE_ISOLATION = 905,
    STREAM_CAPTURE_IMPLICIT = 906,
    CAPTURED_EVENT = 907,
    STREAM_CAPTURE_WRONG_THREAD = 908,
    TIMEOUT = 909,
    GRAPH_EXEC_UPDATE_FAILURE = 910,
    EXTERNAL_DEVICE = 911,
    INVALID_CLUSTER_SIZE = 912,
    FUNCTION_NOT_LOADED = 913,
    INVALID_RESOURCE_TYPE = 914,
    INVALID_RESOURCE_CONFIGURATION = 915,
    KEY_ROTATION = 916,
    STREAM_DETACHED = 917,
    GRAPH_RECAPTURE_FAILURE = 918,
    FABRIC_NOT_READY = 919,
    UNKNOWN = 999,
}

fn word(code: u32, out: Out<*const c_char>, text: fn(&'static Wording) -> *const u8) -> Result {
    let wording = WORDINGS.iter().find(|wording| wording.code == code);
    out.set(wording.map_or(std::ptr::null(), text).cast())?;
    valid(wording.is_some())
}

exports!(
    #[export(cuGetErrorName = 6000)]
    fn name(code: u32, out: Out<*const c_char>) -> Result {
        word(code, out, |wording| wording.name.as_ptr())
    }

    #[export(cuGetErrorString = 6000)]
    fn description(code: u32, out: Out<*const c_char>) -> Result {
        word(code, out, |wording| wording.description.as_ptr())
    }
);
