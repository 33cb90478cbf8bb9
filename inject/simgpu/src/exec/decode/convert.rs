//! Conversions between types.

use super::float::Mode;
use super::{Decoded, Decoder, unsupported};
use crate::exec::rounding::{Format, Real};
use crate::exec::types::Type;

pub(super) fn convert(decoder: &mut Decoder) -> Decoded {
    let (to, from) = (decoder.next_type()?, decoder.next_type()?);
    if from.is_pair() || [to, from].contains(&Type::PREDICATE) {
        return unsupported();
    }
    match (to.format(), from.format()) {
        (None, None) if decoder.flag("sat") => decoder.compute([from], move |[a]| to.saturate(from.integer(a))),
        (None, None) => decoder.compute([from], move |[a]| to.extend(from.extend(a))),
        (None, Some(format)) => to_integer(decoder, to, from, format),
        (Some(_), None) if to.is_pair() => unsupported(),
        (Some(format), None) => {
            let mode = Mode::claim(decoder, format);
            decoder.compute([from], move |[a]| mode.write(Real::integer(from.integer(a))))
        }
        (Some(target), Some(source)) => {
            let (to_whole, mode) = (decoder.rounding("i"), Mode::claim(decoder, target));
            let largest = if decoder.flag("satfinite") { target.largest() } else { f64::INFINITY };
            // In a conversion, `.ftz` touches only the side that is f32.
            let reader = Mode { flushes: mode.flushes && source == Format::F32, ..Mode::plain(source) };
            let writer = Mode { flushes: mode.flushes && target == Format::F32, ..mode };
            let convert = move |register| {
                let value = reader.read(register).clamp(-largest, largest);
                writer.write(to_whole.map_or(value, |rounding| rounding.to_integer(value)).into())
            };
            match to.is_pair() {
                true => decoder.compute([from; 2], move |[high, low]| convert(high) << 16 | convert(low)),
                false => decoder.compute([from], move |[a]| convert(a)),
            }
        }
    }
}

fn to_integer(decoder: &mut Decoder, to: Type, from: Type, format: Format) -> Decoded {
    let rounding = decoder.rounding("i").ok_or("a conversion to an integer needs .rni, .rzi, .rmi or .rpi")?;
    let reader = Mode { flushes: decoder.flag("ftz"), ..Mode::plain(format) };
    // It saturates whether or not it says so.
    decoder.flag("sat");
    let for_nan = if to.bits == 64 || from.bits == 64 { to.extend(1 << (to.bits - 1)) } else { 0 };
    decoder.compute([from], move |[a]| match rounding.to_integer(reader.read(a)) {
        value if value.is_nan() => for_nan,
        value => to.saturate(value as i128),
    })
}
