//! Finds an instruction's line in a code object's `co_linetable`.

/// Takes the table, the code's first line and the instruction's offset in bytes. It leaves in the table what comes
/// after the instruction's entry.
pub type Finder = fn(&mut &[u8], i32, usize) -> Option<u32>;

/// CPython 3.10: pairs of a length and a change of line.
pub fn in_pairs(table: &mut &[u8], first_line: i32, offset: usize) -> Option<u32> {
    const NO_LINE: i8 = -128;
    let (mut line, mut end) = (first_line, 0);
    for &[length, change] in table.as_chunks().0 {
        *table = &table[2..];
        let change = Some(change as i8).filter(|&change| change != NO_LINE);
        line = line.checked_add(change.unwrap_or(0).into())?;
        end += usize::from(length);
        if offset < end {
            return change.and(line.try_into().ok());
        }
    }
    None
}

/// CPython 3.11 and later: entries that each begin with the only byte that has its top bit set.
pub fn in_locations(table: &mut &[u8], first_line: i32, offset: usize) -> Option<u32> {
    const NO_LINE: u8 = 15;
    let (mut line, mut end) = (first_line, 0);
    for entry in table.chunk_by(|_, next| next & 0x80 == 0) {
        *table = &table[entry.len()..];
        let form = entry[0] >> 3 & 15;
        let change = match form {
            10..=12 => i32::from(form) - 10,
            13 | 14 => signed_number(&entry[1..])?,
            _ => 0,
        };
        line = line.checked_add(change)?;
        end += 2 * (usize::from(entry[0] & 7) + 1);
        if offset < end {
            return line.try_into().ok().filter(|_| form != NO_LINE);
        }
    }
    None
}

/// Six bits a byte, lowest first, while bit 6 is set. The lowest bit of the whole is the sign.
fn signed_number(bytes: &[u8]) -> Option<i32> {
    let last = bytes.iter().take(5).position(|byte| byte & 0x40 == 0)?;
    let value = bytes[..=last].iter().rev().fold(0, |value, byte| value << 6 | i32::from(byte & 0x3f));
    Some(if value & 1 == 1 { -(value >> 1) } else { value >> 1 })
}
