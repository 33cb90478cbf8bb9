//! Damaged and hostile input gives an error, never a panic, a stack overflow or an outsized allocation.
//!
//! The cases are the same in every run. `CUVET_FUZZ_ROUNDS=1000000` runs more of them.

mod images;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::panic::catch_unwind;

use cuvet_ptx::image::{MAX_UNPACKED_BYTES, Unusable, usable_ptx};
use cuvet_ptx::rewrite::{Tools, UserTool, describe, instrument};
use cuvet_ptx::syntax::{Block, Item, Span, Statement};
use fastrand::Rng;
use images::*;

const DEFAULT_ROUNDS: u64 = 4000;

const MODULE: &str = r#"// A bit of each form.
.version 8.0
.target sm_90, debug
.address_size 64
.file 1 "a \"b\".cu", 0, 0
.extern .func (.param .b32 r) vprintf(.param .b64 a, .param .b64 b);
.global .attribute(.managed) .align 8 .u64 table[2][1] = {{generic(f)+4}, {0x10U << 2}};
.func (.reg .f32 y) f(.reg .v2 .f32 x) .noreturn { mul.f32 y, x.x, -0f3F800000; add.f64 _, 1.5e-3, 0d0000000000000001; }
.visible .entry k(.param .u64 .ptr .global .align 16 p, .param .align 8 .b8 s[24]) .maxntid 8, 1 .pragma "x";
{
    .reg.b64 %rd <6>; /* é */ .shared .u32 a[4*(1+1)];
    .loc 1 2 3, function_name $L__info+4, inlined_at 1 5 6
    @!%p1 ld.shared::cta.v2.u32 {%r1, _}, [ a + -8 ];
L:  { proto: .callprototype (.param .b32 _) _ (.param .b32 _); call.uni (r), %rd1, (1, a[2]), proto; }
    setp.lt.and.s32 %p1|%p2, ~1 % 3, 7 / 2, !%p3; tex.1d.v4.f32.s32 {a, b, c, d}, [t, {x}];
}
.section .debug_str { $L__info: .b8 107, 0 }
"#;

const KERNEL: &str = ".version 7.0 .target sm_80 .address_size 64 .global .u32 g[4]; .extern .shared .b8 d[];
.func cuvet_at_exit(.param .b64 c, .param .b32 s) { .reg .b64 a; ld.param.b64 a, [c]; atom.add.u32 _, [a+4], 1; exit; }
.entry k(.param .u64 p, .param .align 8 .b8 s[16]) { .reg .b64 %d<3>; .reg .b32 %r<2>; .reg .pred q; .shared .u32 t[2];
ld.param.v2.u64 {%d0, %d1}, [s+0]; ld.param.u64 %d2, [p]; L: mad.wide.u32 %d2, %r0, 4, %d2; @q st.global.v2.u32 [%d2], {1, 2};
mov.u32 %r1, t; cp.async.ca.shared.global [%r1], [g+4], 4, q; ld.u8 %r0, [d]; call cuvet_at_exit, (%d1, 0); @!q bra L; }";

const WORDS: &str = "{ } ( ) [ ] < > ; , : :: \" \\ /* */ // \n \0 @ ! | + - / % << = . é .entry .func .reg .param \
    .align .v4 .loc .version .section .extern 0 0x 0f 1e 64 4294967296 9223372036854775808 18446744073709551616";
const NUMBERS: [usize; 9] = [0, 1, 2, 64, 256, 0xffff, MAX_UNPACKED_BYTES, u32::MAX as usize, usize::MAX];

thread_local! {
    static LARGEST_ALLOCATION: Cell<usize> = const { Cell::new(0) };
}

struct Watched;

// SAFETY: the system's allocator does all the work.
unsafe impl GlobalAlloc for Watched {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LARGEST_ALLOCATION.set(LARGEST_ALLOCATION.get().max(layout.size()));
        // SAFETY: the caller's promises are passed on.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        // SAFETY: the caller's promises are passed on.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Watched = Watched;

fn mutate(bytes: &mut Vec<u8>, random: &mut Rng) {
    let start = random.usize(..=bytes.len());
    let end = bytes.len().min(start + random.usize(..24));
    let replacement = match random.u8(..12) {
        0 => return bytes.truncate(start),
        1 => Vec::new(),
        2 => bytes[start..end].repeat(random.usize(2..100)),
        3..=5 => {
            let word = random.choice(WORDS.split(' ').collect::<Vec<_>>()).unwrap();
            return drop(bytes.splice(start..start, word.bytes()));
        }
        // The rest keep the length, so that an image's offsets stay valid and its inner parts are reached.
        6..=8 => {
            let number = random.choice(NUMBERS).unwrap().to_le_bytes();
            let field = bytes[start & !3..].iter_mut().take(2 << random.u8(..3));
            return field.zip(number).for_each(|(byte, new)| *byte = new);
        }
        _ => return bytes.get_mut(start).into_iter().for_each(|byte| *byte ^= 1 << random.u8(..8)),
    };
    bytes.splice(start..end, replacement);
}

/// Runs `accepts` on mutations of the seeds. Both of its answers must be common, or the mutations are not testing much.
fn fuzz(seeds: &[Vec<u8>], accepts: fn(&[u8]) -> bool) {
    let rounds = std::env::var("CUVET_FUZZ_ROUNDS").map_or(DEFAULT_ROUNDS, |text| text.parse().expect("a number"));
    assert!(seeds.iter().all(|seed| accepts(seed)));
    let mut accepted = 0;
    for round in 0..rounds {
        let mut random = Rng::with_seed(round);
        let mut input = random.choice(seeds).unwrap().clone();
        (0..random.u8(1..5)).for_each(|_| mutate(&mut input, &mut random));
        let outcome = catch_unwind(|| accepts(&input));
        accepted += u64::from(outcome.unwrap_or_else(|_| panic!("round {round}: b\"{}\"", input.escape_ascii())));
    }
    assert!((rounds / 20..=rounds - rounds / 20).contains(&accepted), "{accepted} of {rounds} were accepted");
}

/// A rewriter splices at spans, so each must be a range of whole characters inside its parent's.
fn check_span(source: &str, span: &Span, parent: &Span) {
    assert!(source.get(span.clone()).is_some() && parent.start <= span.start && span.end <= parent.end, "{span:?}");
}

fn check_block(source: &str, block: &Block, parent: &Span) {
    check_span(source, &block.span, parent);
    for statement in &block.statements {
        match statement {
            Statement::Block(inner) => check_block(source, inner, &block.span),
            Statement::Label { span, .. } => check_span(source, span, &block.span),
            Statement::Variable(variable) => check_span(source, &variable.span, &block.span),
            Statement::Directive(directive) => check_span(source, &directive.span, &block.span),
            Statement::Instruction(instruction) => {
                check_span(source, &instruction.span, &block.span);
                instruction.operands.iter().for_each(|operand| check_span(source, &operand.span, &instruction.span));
            }
        }
    }
}

fn parses(bytes: &[u8]) -> bool {
    let source = &*String::from_utf8_lossy(bytes);
    cuvet_ptx::entry_signatures(source);
    let Ok(module) = cuvet_ptx::parse(source) else { return false };
    for item in &module.items {
        if let Item::Function(function) = item {
            check_span(source, &function.span, &(0..source.len()));
            check_span(source, &function.parameters_span, &function.span);
            function.body.iter().for_each(|body| check_block(source, body, &function.span));
        }
    }
    true
}

/// Also gives the largest allocation that it took.
fn read(image: &[u8]) -> (Result<(), Unusable>, usize) {
    LARGEST_ALLOCATION.set(0);
    (usable_ptx(image, 90).map(drop), LARGEST_ALLOCATION.get())
}

#[test]
fn mutated_text() {
    fuzz(&[MODULE.into()], parses);
}

#[test]
fn mutated_kernels_are_rewritten_or_refused() {
    fn rewrites(bytes: &[u8]) -> bool {
        let source = &*String::from_utf8_lossy(bytes);
        let tools = Tools::from_list(if bytes.len().is_multiple_of(2) {
            "memcheck"
        } else {
            "memcheck,racecheck,initcheck,count,trace"
        });
        let tools = Tools { user: UserTool::new(source).ok(), ..tools.unwrap().0 };
        describe(source, "k");
        instrument(source, &tools, &|_| true).is_ok_and(|rewritten| !rewritten.kernels.is_empty())
    }
    fuzz(&[MODULE.into(), KERNEL.into()], rewrites);
}

#[test]
fn mutated_images() {
    let mut seeds = vec![cubin(&[(".text.k", "code"), (".nv_debug_ptx_txt", MODULE)])];
    for flags in [PLAIN, LZ4, ZSTD] {
        let others = [entry(CUBIN, 90, EXACT, "code"), entry(PTX, 100, FAMILY, ".version")].concat();
        seeds.push(fatbin(&[entry(PTX, 90, flags | EXACT, MODULE), others]));
        seeds.push(fatbin(&[group(flags, &[(75, ".version"), (80, MODULE)])]));
    }
    fuzz(&seeds, |image| {
        let (outcome, largest) = read(image);
        assert!(largest <= 2 * MAX_UNPACKED_BYTES, "it allocated {largest} bytes");
        outcome.is_ok()
    });
}

#[test]
fn every_truncation() {
    (0..MODULE.len()).for_each(|end| _ = parses(&MODULE.as_bytes()[..end]));
    for image in [fatbin(&[group(ZSTD, &[(80, MODULE)])]), cubin(&[(".nv_debug_ptx_txt", MODULE)])] {
        assert!((0..image.len()).all(|end| read(&image[..end]).0 == Err(Unusable::Unreadable)));
    }
}

#[test]
fn deep_nesting_does_not_overflow_a_small_stack() {
    let run = || {
        for (open, close) in [("{", "}"), ("(", ")"), ("[", "]"), ("-", ""), ("1|(", ")"), ("a|", ""), ("1+", "")] {
            let nest = format!("{}1{}", open.repeat(2000), close.repeat(2000));
            assert!(parses(format!(".entry k() {{ mov.b32 a, {nest}; call {nest}; }}").as_bytes()), "{open}");
            assert!(parses(format!(".global .u32 a[1] = {nest};").as_bytes()), "{open}");
        }
        assert!(!parses(format!(".entry k() {}{}", "{".repeat(2000), "}".repeat(2000)).as_bytes()));
    };
    std::thread::Builder::new().stack_size(512 << 10).spawn(run).unwrap().join().unwrap();
}

#[test]
fn a_bomb_is_stopped_near_its_stated_size() {
    // Both give a gigabyte: a frame with a 128 KiB window and blocks that repeat one byte, and one long match.
    let zstd = |window: u8| [&[0x28, 0xb5, 0x2f, 0xfd, 0, window][..], &[2, 0, 0x10, b' '].repeat(8192)].concat();
    let lz4 = [&[0x1f, b' ', 1, 0][..], &vec![0xff; 4 << 20], &[0, 0x10, b' ']].concat();
    for (flags, packed) in [(ZSTD, zstd(7 << 3)), (ZSTD, zstd(20 << 3)), (LZ4, lz4)] {
        let mut bomb = [&entry(PTX, 90, flags, "")[..64], &packed].concat();
        for (offset, value) in [(8, packed.len()), (16, packed.len()), (56, 1000)] {
            put(&mut bomb, offset, 4, value);
        }
        let (outcome, largest) = read(&fatbin(&[bomb]));
        assert!(outcome == Err(Unusable::Unreadable) && largest < 1 << 20, "{outcome:?} after {largest} bytes");
    }
}
