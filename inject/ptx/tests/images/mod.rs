//! Builds images by hand, in the layouts that NVIDIA's tools write.

use ruzstd::encoding::{CompressionLevel, compress_to_vec};

pub const PTX: u16 = 1;
pub const CUBIN: u16 = 2;

pub const PLAIN: u64 = 0;
pub const LZ4: u64 = 0x2000;
pub const ZSTD: u64 = 0x8000;
pub const EXACT: u64 = 0x10_0000;
pub const FAMILY: u64 = 0x20_0000;

pub fn put(bytes: &mut [u8], offset: usize, size: usize, value: usize) {
    bytes[offset..][..size].copy_from_slice(&value.to_le_bytes()[..size]);
}

fn pad(bytes: &mut Vec<u8>) {
    bytes.resize(bytes.len().next_multiple_of(8), 0);
}

fn header(kind: u16, sm: usize, flags: u64) -> Vec<u8> {
    let mut header = vec![0; 64];
    put(&mut header, 0, 2, kind.into());
    put(&mut header, 28, 4, sm);
    put(&mut header, 40, 8, flags as usize);
    header
}

fn with_payload(mut header: Vec<u8>, flags: u64, plain: &[u8]) -> Vec<u8> {
    let mut payload = match flags & (LZ4 | ZSTD) {
        LZ4 => lz4_flex::block::compress(plain),
        ZSTD => compress_to_vec(plain, CompressionLevel::Fastest),
        _ => plain.to_vec(),
    };
    put(&mut header, 16, 4, payload.len());
    put(&mut header, 56, 8, plain.len());
    pad(&mut payload);
    put(&mut header, 8, 8, payload.len());
    let header_size = header.len();
    put(&mut header, 4, 4, header_size);
    [header, payload].concat()
}

pub fn entry(kind: u16, sm: usize, flags: u64, content: &str) -> Vec<u8> {
    with_payload(header(kind, sm, flags), flags, format!("{content}\0").as_bytes())
}

/// The PTX of each `(sm, text)` compressed as one, as by `--concat`. Each has a name and options in its header.
pub fn group(flags: u64, members: &[(usize, &str)]) -> Vec<u8> {
    let (mut table, mut plain) = (vec![0; 8], Vec::new());
    for (sm, text) in members {
        let mut member = [&header(PTX, *sm, PLAIN)[..], b"k.cu\0\0\0\0", &[0; 8], b"-O3 -g  \0\0\0\0\0\0\0\0"].concat();
        for (offset, value) in [(4, plain.len()), (8, text.len() + 1), (20, 72), (32, 64), (36, 4), (72, 80), (76, 8)] {
            put(&mut member, offset, 4, value);
        }
        table.extend(member);
        plain.extend(text.bytes().chain([0]));
    }
    let table_size = table.len();
    put(&mut table, 0, 4, members.len());
    put(&mut table, 4, 4, table_size);
    with_payload([header(256, 0, flags), table].concat(), flags, &plain)
}

pub fn fatbin(entries: &[Vec<u8>]) -> Vec<u8> {
    let body = entries.concat();
    [&b"\x50\xed\x55\xba\x01\0\x10\0"[..], &body.len().to_le_bytes(), &body].concat()
}

/// An ELF file with these `(name, content)` sections, whose newlines become NUL. The section table comes last.
pub fn cubin(sections: &[(&str, &str)]) -> Vec<u8> {
    let names = sections.iter().fold("\n.shstrtab\n".to_owned(), |names, (name, _)| names + name + "\n");
    let (mut file, mut table) = (b"\x7fELF\x02\x01\x01".to_vec(), vec![0; 64]);
    file.resize(64, 0);
    for (name, content) in [(".shstrtab", names.as_str())].iter().chain(sections) {
        let mut header = [0; 64];
        let name_offset = names.find(&format!("{name}\n")).unwrap();
        for (offset, value) in [(0, name_offset), (4, 1), (24, file.len()), (32, content.len())] {
            put(&mut header, offset, 4, value);
        }
        table.extend(header);
        file.extend(content.replace('\n', "\0").bytes());
    }
    pad(&mut file);
    for (offset, size, value) in [(40, 8, file.len()), (58, 2, 64), (60, 2, table.len() / 64), (62, 2, 1)] {
        put(&mut file, offset, size, value);
    }
    [file, table].concat()
}
