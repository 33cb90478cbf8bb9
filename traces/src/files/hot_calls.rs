//! Decodes the hot calls of a packed file. The bytes are serde's, which takes several times as long over them.

use crate::hot::{Field, plain_ops, variant};
use crate::{Fill, Launch, Op, Place, Transfer};

/// Takes one integer, `bool` or plain enum off the front of `bytes`.
#[inline(always)]
pub fn field<T: Field>(bytes: &mut &[u8]) -> Option<T> {
    #[inline(always)]
    fn array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
        let (first, rest) = bytes.split_first_chunk()?;
        *bytes = rest;
        Some(*first)
    }
    T::from_word(match array(bytes)? {
        [small @ ..=250] => small.into(),
        [253] => u64::from_le_bytes(array(bytes)?),
        [251] => u16::from_le_bytes(array(bytes)?).into(),
        [252] => u32::from_le_bytes(array(bytes)?).into(),
        _ => return None,
    })
}

/// Takes a length and that many bytes off the front of `bytes`.
#[inline(always)]
pub fn counted<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length: u64 = field(bytes)?;
    bytes.split_off(..length.try_into().ok()?)
}

/// `None` unless `bytes` are one of the hot kinds. Most fill a small part of `op`, and a move would copy all of it.
#[inline(always)]
pub fn decode<'a>(mut bytes: &'a [u8], op: &mut Op<'a>) -> Option<()> {
    let variant = *bytes.split_off_first()?;
    let bytes = &mut bytes;
    macro_rules! plain {
        ($($number:literal $name:ident { $($field:ident),* })*) => {
            match variant {
                $($number => *op = Op::$name { $($field: field(bytes)?),* },)*
                _ => return None,
            }
        };
    }
    match variant {
        variant::LAUNCH => {
            *op = Op::Launch(Launch {
                function: field(bytes)?,
                grid: [field(bytes)?, field(bytes)?, field(bytes)?],
                block: [field(bytes)?, field(bytes)?, field(bytes)?],
                shared_bytes: field(bytes)?,
                stream: field(bytes)?,
                cooperative: field(bytes)?,
                parameters: counted(bytes)?,
                events: [field(bytes)?, field(bytes)?],
            })
        }
        variant::COPY => {
            let dst = Place::linear(field(bytes)?, field(bytes)?);
            let src = Place::linear(field(bytes)?, field(bytes)?);
            let (width, stream, blocking) = (field(bytes)?, field(bytes)?, field(bytes)?);
            field(bytes).filter(|has_shape: &bool| !has_shape)?;
            *op = Op::Copy(Transfer { dst, src, width, height: 1, depth: 1, stream, blocking })
        }
        variant::FILL => {
            *op = Op::Fill(Fill {
                address: field(bytes)?,
                value: field(bytes)?,
                element_bytes: field(bytes)?,
                width: field(bytes)?,
                height: field(bytes)?,
                pitch: field(bytes)?,
                stream: field(bytes)?,
                blocking: field(bytes)?,
            })
        }
        variant::CAPTURE_INFO => {
            let (stream, status, graph) = (field(bytes)?, field(bytes)?, field(bytes)?);
            field(bytes).filter(|&dependencies: &u64| dependencies == 0)?;
            *op = Op::CaptureInfo { stream, status, graph, dependencies: Vec::new() }
        }
        _ => plain_ops!(plain),
    }
    Some(())
}
