//! One instruction of one warp:
//!
//! `[BLOCK_X BLOCK_Y BLOCK_Z WARP] [...] [LINE] PC MASK COUNT [REGISTER...] OPCODE COUNT [REGISTER...] WIDTH [ADDRESSES] [...]`
//!
//! Versions and options of the tracer add numbers in front and at the end, so the fields are found from the opcode's side.

use cuvet_ptx::rewrite::{Effect, Space};

pub struct Instruction<'a> {
    /// The numbers before the PC.
    pub prefix: &'a [&'a str],
    pub pc: u32,
    /// The lanes that are active, and whose guard holds.
    pub lanes: u32,
    pub opcode: &'a str,
    /// 0 unless it has an address.
    width: u32,
    rest: &'a [&'a str],
}

pub fn hexadecimal(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

impl<'a> Instruction<'a> {
    pub fn parse(words: &'a [&'a str]) -> Option<Self> {
        let is_mask = |word: &str| word.len() == 8 && hexadecimal(word).is_some();
        let first_name =
            words.iter().position(|it| it.starts_with(|c: char| c.is_ascii_uppercase()) && !is_mask(it))?;
        let (prefix, [pc, lanes, rest @ ..]) = words.split_at(first_name.checked_sub(3)?) else { return None };
        let (opcode, rest) = after_registers(rest)?.split_first()?;
        let (width, rest) = after_registers(rest)?.split_first()?;
        let [pc, lanes] = [pc, lanes].map(|word| u32::try_from(hexadecimal(word)?).ok());
        Some(Self { prefix, pc: pc?, lanes: lanes?, opcode, width: width.parse().ok()?, rest })
    }

    pub fn mnemonic(&self) -> &'a str {
        self.opcode.split('.').next().unwrap_or_default()
    }

    /// `None` for local and constant memory too.
    pub fn access(&self) -> Option<(Space, Effect)> {
        let access = match self.mnemonic() {
            "LDG" | "LDGSTS" => (Space::Global, Effect::Read),
            "STG" => (Space::Global, Effect::Write),
            "ATOMG" | "REDG" => (Space::Global, Effect::Update),
            "LDS" | "LDSM" => (Space::Shared, Effect::Read),
            "STS" | "STSM" => (Space::Shared, Effect::Write),
            "ATOMS" => (Space::Shared, Effect::Update),
            "LD" => (Space::Generic, Effect::Read),
            "ST" => (Space::Generic, Effect::Write),
            "ATOM" | "RED" => (Space::Generic, Effect::Update),
            _ => return None,
        };
        (self.width > 0).then_some(access)
    }

    /// Whether it moves global or shared memory in a way that [`access`](Self::access) does not tell.
    pub fn is_unseen(&self) -> bool {
        let families =
            ["UTMALDG", "UTMASTG", "UTMAREDG", "UBLKCP", "UBLKRED", "TEX", "TLD", "SULD", "SUST", "SUATOM", "SURED"];
        families.iter().any(|family| self.opcode.starts_with(family))
    }

    /// For each lane. The tracer's own figure is wrong for signed and floating-point types, and for matrices.
    pub fn bytes(&self) -> u32 {
        let mut modifiers = self.opcode.split('.').skip(1);
        if matches!(self.mnemonic(), "LDSM" | "STSM") {
            return 4 * modifiers.last().and_then(|it| it.parse().ok()).filter(|it| matches!(it, 2 | 4)).unwrap_or(1);
        }
        let bytes = modifiers.find_map(|modifier| match modifier {
            "U8" | "S8" => Some(1),
            "U16" | "S16" => Some(2),
            "64" | "U64" | "S64" | "F64" | "F32x2" => Some(8),
            "128" | "F32x4" => Some(16),
            "256" => Some(32),
            _ => None,
        });
        bytes.unwrap_or(self.width)
    }

    /// One for each lane. They are listed, or follow from the first by one stride, or by a distance each.
    pub fn addresses(&self) -> Option<Vec<u64>> {
        let count = self.lanes.count_ones() as usize;
        match self.rest {
            _ if count == 0 => Some(Vec::new()),
            ["0", listed @ ..] => listed.get(..count)?.iter().map(|it| hexadecimal(it)).collect(),
            ["1", first, stride, ..] => {
                let (first, stride) = (hexadecimal(first)?, stride.parse::<i64>().ok()?);
                Some((0..count as i64).map(|lane| first.wrapping_add_signed(stride.wrapping_mul(lane))).collect())
            }
            ["2", first, distances @ ..] => {
                distances.get(..count - 1)?.iter().try_fold(vec![hexadecimal(first)?], |mut addresses, distance| {
                    addresses.push(addresses.last()?.wrapping_add_signed(distance.parse().ok()?));
                    Some(addresses)
                })
            }
            _ => None,
        }
    }
}

/// Skips a count, and that many words.
fn after_registers<'a>(words: &'a [&'a str]) -> Option<&'a [&'a str]> {
    let (count, rest) = words.split_first()?;
    rest.get(count.parse().ok()?..)
}
