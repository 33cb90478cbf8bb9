//! The calls that programs make all the time, which have faster ways in and out than serde's.

use crate::Space;

/// The numbers of the variants of `Op` that are not in [`plain_ops`].
pub mod variant {
    pub const LAUNCH: u8 = 1;
    pub const COPY: u8 = 3;
    pub const FILL: u8 = 5;
    pub const CAPTURE_INFO: u8 = 67;
}

/// Hands `$then` the number, name and fields of each hot variant of `Op` that holds only integers.
macro_rules! plain_ops {
    ($then:ident) => {
        $then! {
            0 None {}
            33 ContextPush { context }
            34 ContextPop {}
            35 ContextSet { context }
            36 ContextGet { context }
            37 ContextDevice { context, device }
            38 ContextSynchronize { context }
            50 KernelFunction { kernel, function }
            54 StreamSynchronize { stream }
            55 StreamQuery { stream }
            56 StreamWaitEvent { stream, event, flags }
            61 EventRecord { event, stream, flags }
            62 EventSynchronize { event }
            63 EventQuery { event }
            82 GraphLaunch { exec, stream }
        }
    };
}
pub(crate) use plain_ops;

/// A field that is stored as one unsigned integer.
pub trait Field: Sized {
    fn to_word(self) -> u64;
    #[cfg(feature = "files")]
    fn from_word(word: u64) -> Option<Self>;
}

macro_rules! fields {
    ($($type:ty: |$value:ident| $to:expr, |$word:ident| $from:expr;)*) => {$(
        impl Field for $type {
            #[inline(always)]
            fn to_word(self) -> u64 {
                let $value = self;
                $to
            }

            #[cfg(feature = "files")]
            #[inline(always)]
            fn from_word($word: u64) -> Option<Self> {
                $from
            }
        }
    )*};
}

fields! {
    u64: |value| value, |word| Some(word);
    u32: |value| value.into(), |word| word.try_into().ok();
    i64: |value| (value << 1 ^ value >> 63) as u64, |word| Some((word >> 1) as i64 ^ -(word as i64 & 1));
    i32: |value| i64::from(value).to_word(), |word| i64::from_word(word)?.try_into().ok();
    bool: |value| value.into(), |word| (word < 2).then_some(word == 1);
    Space: |value| value as u64, |word| SPACES.get(word as usize).copied();
}

#[cfg(feature = "files")]
const SPACES: [Space; 8] = {
    use Space::*;
    [Host, Device, Array, Untyped, FoundPageable, FoundPinned, FoundDevice, FoundManaged]
};
