//! Hand-built images. tests/real-stack/test_images.py reads those of NVIDIA's tools.

mod images;

use cuvet_ptx::image::{MAX_UNPACKED_BYTES, Unusable, at, usable_ptx};
use images::*;

const MODULE: &str = ".version 8.0\n.target sm_80\n.entry k()\n{\nret;\n}\n";
const PTX_SECTION: &str = ".nv_debug_ptx_txt";

fn ptx(image: &[u8], sm: u32) -> Result<String, Unusable> {
    usable_ptx(image, sm).map(String::from)
}

/// An entry for a target such as `90a`, whose text names that target.
fn built_for(kind: u16, target: &str) -> Vec<u8> {
    let flags = [("a", EXACT), ("f", FAMILY), ("", 0)].into_iter().find(|(end, _)| target.ends_with(end)).unwrap().1;
    entry(kind, target.trim_end_matches(['a', 'f']).parse().unwrap(), flags, &format!(".version {target}"))
}

#[test]
fn text_is_taken_up_to_its_end_mark() {
    assert_eq!(ptx(MODULE.as_bytes(), 70).unwrap(), MODULE);
    assert_eq!(ptx(b".version 8.0 // \xe9\0rest", 70).unwrap(), ".version 8.0 // \u{fffd}");
    assert_eq!(ptx(b"hello", 70), Err(Unusable::Unreadable));
}

#[test]
fn every_compression_gives_the_same_text() {
    for flags in [PLAIN, LZ4, ZSTD] {
        assert_eq!(ptx(&fatbin(&[entry(PTX, 80, flags, MODULE)]), 90).unwrap(), MODULE);
        let grouped = fatbin(&[group(flags, &[(75, ".version old"), (80, MODULE), (100, ".version new")])]);
        assert_eq!(ptx(&grouped, 90).unwrap(), MODULE);
        assert_eq!(ptx(&grouped, 120).unwrap(), ".version new");
    }
}

#[test]
fn the_best_ptx_is_taken_unless_machine_code_is_better() {
    for (texts, cubins, sm, expected) in [
        ("90 75 80", "", 89, Ok("80")),
        ("90a 90", "90a", 90, Ok("90a")),
        ("90a 80", "90a", 100, Ok("80")),
        ("100f 90", "", 103, Ok("100f")),
        ("100f 90", "100", 120, Ok("90")),
        ("100a 100f 100", "", 100, Ok("100a")),
        ("80", "80 89 90", 86, Ok("80")),
        ("80", "86", 89, Err(Unusable::NewerMachineCode)),
        ("90", "90a", 90, Err(Unusable::NewerMachineCode)),
        ("120", "80 90", 90, Err(Unusable::OtherGpu)),
        ("", "90", 90, Err(Unusable::NoPtx)),
        ("80 80", "", 90, Err(Unusable::SeparateObjects)),
        ("80", "80 80", 80, Err(Unusable::SeparateObjects)),
    ] {
        let of_kind = |kind, targets: &'static str| targets.split_whitespace().map(move |to| built_for(kind, to));
        let image = fatbin(&of_kind(PTX, texts).chain(of_kind(CUBIN, cubins)).collect::<Vec<_>>());
        assert_eq!(ptx(&image, sm), expected.map(|target| format!(".version {target}")), "{texts}; {cubins}; {sm}");
    }
}

#[test]
fn an_entry_must_unpack_to_its_stated_size_but_only_if_it_is_needed() {
    for flags in [LZ4, ZSTD] {
        for (size, expected) in [
            (MODULE.len(), Unusable::Unreadable),
            (MODULE.len() + 2, Unusable::Unreadable),
            (MAX_UNPACKED_BYTES, Unusable::Unreadable),
            (MAX_UNPACKED_BYTES + 1, Unusable::TooLarge),
            (usize::MAX, Unusable::TooLarge),
        ] {
            let mut damaged = entry(PTX, 90, flags, MODULE);
            put(&mut damaged, 56, 8, size);
            let image = fatbin(&[damaged, entry(PTX, 80, flags, MODULE)]);
            assert_eq!(ptx(&image, 90), Err(expected));
            assert_eq!(ptx(&image, 80).unwrap(), MODULE);
        }
    }
}

#[test]
fn a_cubin_gives_its_text_only_if_that_is_one_whole_module() {
    let of = |sections: &[(&str, &str)]| ptx(&cubin(sections), 80);
    assert_eq!(of(&[(".text.k", "code"), (PTX_SECTION, MODULE)]).unwrap(), MODULE);
    assert_eq!(of(&[(".text.k", "code")]), Err(Unusable::NoPtx));
    assert_eq!(of(&[(".nv_debug_ptx_txt.1234", MODULE)]), Err(Unusable::SeparateObjects));
    assert_eq!(of(&[(PTX_SECTION, &MODULE.repeat(2))]), Err(Unusable::SeparateObjects));
    assert_eq!(of(&[(PTX_SECTION, &MODULE.replace('}', ""))]), Err(Unusable::Unreadable));
    assert_eq!(of(&[(PTX_SECTION, "")]), Err(Unusable::Unreadable));
}

#[test]
fn a_pointer_gives_the_whole_image_and_no_more() {
    let sized = |bytes: &[u8]| {
        let followed = [bytes, b"\0more"].concat();
        // SAFETY: each test passes a whole image, and it is copied while `followed` lives.
        unsafe { at(followed.as_ptr()) }.map(<[u8]>::to_vec)
    };
    let (fatbin, cubin) = (fatbin(&[entry(PTX, 80, ZSTD, MODULE)]), cubin(&[(PTX_SECTION, MODULE)]));
    let mut with_segments = [&cubin[..], &[0; 56]].concat();
    for (offset, size, value) in [(32, 8, cubin.len()), (54, 2, 56), (56, 2, 1)] {
        put(&mut with_segments, offset, size, value);
    }
    for image in [&fatbin[..], &cubin, &with_segments, MODULE.as_bytes(), b"", b"\x7fELF"] {
        assert_eq!(sized(image).unwrap(), image);
    }

    let wrapper = |version: usize| {
        [0x4662_43b1 | version << 32, fatbin.as_ptr().expose_provenance(), 0].map(usize::to_le_bytes).concat()
    };
    assert_eq!(sized(&wrapper(1)).unwrap(), fatbin);
    assert_eq!(ptx(&sized(&wrapper(2)).unwrap(), 80), Err(Unusable::SeparateObjects));
    // SAFETY: null is allowed.
    assert_eq!(unsafe { at(std::ptr::null()) }, None);
}
