//! One launch's file: a header, and then instructions as they ran (`.trace`), or grouped by block and warp (`.traceg`).

use super::instruction::{Instruction, hexadecimal};
use super::lines::Lines;
use super::{Importer, THREAD};
use cuvet_ptx::rewrite::{Effect, Space};
use cuvet_traces::{Event, Fact, Launch, Op, Probe, Traffic};
use rustc_hash::FxHashMap;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::Path;

/// Of the windows in which generic addresses mean shared and local memory.
const WINDOW_BYTES: u64 = 1 << 24;
const PACKED: &str = "is in Accel-Sim's .tracez form, which cuvet does not read; give it the text that Accel-Sim's \
                      traceDsm makes of it";

#[derive(Default)]
struct Header {
    name: String,
    launch: Launch<'static>,
    shared_window: Option<u64>,
    local_window: Option<u64>,
    has_lines: bool,
}

impl Header {
    fn read(lines: &mut Lines) -> Result<Self, String> {
        let mut header = Self::default();
        while let Some(line) = lines.next()? {
            if line.contains('\0') {
                return Err(PACKED.into());
            } else if line.starts_with("#traces format") {
                continue;
            }
            let Some((key, value)) = line.strip_prefix('-').and_then(|it| it.split_once('=')) else {
                lines.put_back();
                break;
            };
            if header.set(key.trim(), value.trim()).is_none() {
                return Err(format!("has a damaged header of Accel-Sim's, at line {}", lines.number));
            }
        }
        match header.name.is_empty() || header.launch.grid.contains(&0) || header.launch.block.contains(&0) {
            true => Err("lacks the `-kernel name`, `-grid dim` or `-block dim` of an Accel-Sim trace".into()),
            false => Ok(header),
        }
    }

    fn set(&mut self, key: &str, value: &str) -> Option<()> {
        match key {
            "kernel name" => self.name = value.to_owned(),
            "grid dim" => self.launch.grid = triple(value)?,
            "block dim" => self.launch.block = triple(value)?,
            "shmem" => self.launch.shared_bytes = value.parse().ok()?,
            "cuda stream id" => {
                self.launch.stream = value.parse().ok().or(value.parse().map(i64::cast_unsigned).ok())?
            }
            "shmem base_addr" => self.shared_window = Some(hexadecimal(value)?),
            "local mem base_addr" => self.local_window = Some(hexadecimal(value)?),
            "enable lineinfo" => self.has_lines = value != "0",
            _ => {}
        }
        Some(())
    }

    /// `None` for local memory. The lowest addresses are offsets into shared memory.
    fn space_of(&self, address: u64) -> Option<Space> {
        let is_in = |window: Option<u64>| window.is_some_and(|start| address.wrapping_sub(start) < WINDOW_BYTES);
        match is_in(self.shared_window) || is_in(Some(0)) {
            true => Some(Space::Shared),
            false => (!is_in(self.local_window)).then_some(Space::Global),
        }
    }

    fn thread(&self, warp: u32, lanes: u32) -> [u32; 3] {
        let ([width, height, _], index) = (self.launch.block, warp.wrapping_mul(32) | lanes.trailing_zeros());
        [index % width, index / width % height, index / width / height]
    }
}

fn triple(text: &str) -> Option<[u32; 3]> {
    let numbers = text.trim_matches(['(', ')']).split(',').map(|it| it.trim().parse().ok());
    numbers.collect::<Option<Vec<_>>>()?.try_into().ok()
}

fn volume(size: [u32; 3]) -> u64 {
    size.into_iter().map(u64::from).fold(1, u64::saturating_mul)
}

/// Where a grouped file has got to.
#[derive(Default)]
struct Group {
    block: [u32; 3],
    warp: u32,
    lines_left: u64,
    whole_blocks: u64,
}

#[derive(Default)]
struct Body {
    header: Header,
    kernel: u32,
    launch: u32,
    group: Option<Group>,
    /// Counted for each thread.
    opcodes: FxHashMap<String, u64>,
    warp_instructions: u64,
    /// Global and shared.
    traffic: [Traffic; 2],
    unseen: BTreeSet<String>,
    exited_threads: u64,
    /// Toggled by each line of an asynchronous copy that no lane made.
    is_second_line: bool,
}

impl Importer<'_, '_> {
    /// Only a file without a header is an error. Damage after that leaves a gap.
    pub(super) fn launch(&mut self, path: &Path, input: &mut dyn Read) -> Result<(), String> {
        let mut lines = Lines::new(input);
        let header = Header::read(&mut lines)?;
        let (name, launch) = (header.name.clone(), self.launches);
        let known = self.kernels.get_index_of(&name);
        let kernel = known.unwrap_or_else(|| self.kernels.insert_full(name.clone(), Default::default()).0) as u32;
        let function = u64::from(kernel) + 1;
        if known.is_none() {
            self.emit(THREAD, Event::Fact(Fact::Kernel { handle: function, name: Some(&name), parameters: None }));
            self.probe(Probe::Kernel { kernel, name: &name, blind_spots: Vec::new() });
        }
        self.launches += 1;
        self.probe(Probe::Instrumented { kernel, launch });
        self.call("cuLaunchKernel", Op::Launch(Launch { function, ..header.launch }));

        let mut body = Body { header, kernel, launch, ..Body::default() };
        let outcome = body.read(&mut lines, self);
        let mut opcodes = Vec::from_iter(body.opcodes.iter().map(|(opcode, count)| (opcode.as_str(), *count)));
        opcodes.sort_unstable();
        self.probe(Probe::Counts { kernel, opcodes, global: body.traffic[0], shared: body.traffic[1] });
        self.probe(Probe::Sass { kernel, warp_instructions: body.warp_instructions });
        if !body.unseen.is_empty() {
            self.probe(Probe::Kernel {
                kernel,
                name: &name,
                blind_spots: body.unseen.iter().map(String::as_str).collect(),
            });
        }
        match outcome {
            Ok(()) => self.probe(Probe::Ended { kernel, launch, overlapped: false }),
            Err(problem) => self.gap(path, &problem),
        }
        Ok(())
    }
}

impl Body {
    fn read(&mut self, lines: &mut Lines, importer: &mut Importer) -> Result<(), String> {
        while let Some(line) = lines.next()?.filter(|_| !importer.has_stopped) {
            if self.line(line, importer).is_none() {
                return Err(format!("is damaged or cut off at line {}, and the rest was not read", lines.number));
            }
        }
        let Launch { grid, block, .. } = self.header.launch;
        let (seen, all, what) = match &self.group {
            Some(group) => (group.whole_blocks, volume(grid), "blocks"),
            None => (self.exited_threads, volume(grid).saturating_mul(volume(block)), "threads"),
        };
        if seen < all { Err(format!("is cut off: only {seen} of its {all} {what} end in it")) } else { Ok(()) }
    }

    fn line(&mut self, line: &str, importer: &mut Importer) -> Option<()> {
        match line.split_once('=').map(|(key, value)| (key.trim(), value.trim())) {
            None if line == "#BEGIN_TB" => _ = self.group.get_or_insert_default(),
            None if line == "#END_TB" => self.group.as_mut().filter(|it| it.lines_left == 0)?.whole_blocks += 1,
            _ if line.starts_with('#') => {}
            Some(("thread block", index)) => self.group.as_mut()?.block = triple(index)?,
            Some(("warp", number)) => {
                self.group.as_mut().filter(|it| it.lines_left == 0)?.warp = number.parse().ok()?
            }
            Some(("insts", count)) => self.group.as_mut()?.lines_left = count.parse().ok()?,
            Some((key, _)) if key.starts_with("cluster") => {}
            _ => self.instruction(&Instruction::parse(&Vec::from_iter(line.split_ascii_whitespace()))?, importer)?,
        }
        Some(())
    }

    fn instruction(&mut self, instruction: &Instruction, importer: &mut Importer) -> Option<()> {
        let &Instruction { prefix, pc: site, lanes, opcode, .. } = instruction;
        let number = |word: &&str| word.parse::<u32>().ok();
        let (block, warp) = match (&mut self.group, prefix) {
            (Some(group), _) => {
                group.lines_left = group.lines_left.checked_sub(1)?;
                (group.block, group.warp)
            }
            (None, [x, y, z, warp, ..]) => ([number(x)?, number(y)?, number(z)?], number(warp)?),
            (None, _) => return None,
        };
        let access = instruction.access();
        let addresses = if access.is_some() { instruction.addresses()? } else { Vec::new() };
        let is_copy = instruction.mnemonic() == "LDGSTS";
        if is_copy && self.group.is_none() && self.is_copys_destination(&addresses) {
            return Some(());
        }
        let threads = u64::from(lanes.count_ones());
        self.warp_instructions += 1;
        match self.opcodes.get_mut(opcode) {
            Some(count) => *count += threads,
            None => _ = self.opcodes.insert(opcode.to_owned(), threads),
        }
        self.exited_threads += if instruction.mnemonic() == "EXIT" { threads } else { 0 };
        self.unseen.extend(instruction.is_unseen().then(|| format!("its `{}` instructions", instruction.mnemonic())));
        let Some((space, effect)) = access else { return Some(()) };

        let (bytes, mut global_lanes, mut global) = (instruction.bytes(), 0, Vec::new());
        for (lane, address) in (0..32).filter(|lane| lanes >> lane & 1 == 1).zip(addresses) {
            let Some(space) = (if space == Space::Generic { self.header.space_of(address) } else { Some(space) })
            else {
                continue;
            };
            let traffic = &mut self.traffic[usize::from(space == Space::Shared)];
            traffic.read += if effect == Effect::Write { 0 } else { bytes.into() };
            traffic.written += if effect == Effect::Read { 0 } else { bytes.into() };
            self.traffic[1].written += if is_copy { bytes.into() } else { 0 };
            if space == Space::Global {
                global_lanes |= 1 << lane;
                global.push(address);
            }
        }
        if global_lanes != 0 {
            let (kernel, launch, thread) = (self.kernel, self.launch, self.header.thread(warp, global_lanes));
            if importer.kernels[kernel as usize].insert(site) {
                let line = prefix.last().filter(|_| self.header.has_lines).and_then(number).filter(|line| *line > 0);
                importer.probe(Probe::Site { kernel, site, function: &self.header.name, file: None, line });
            }
            let (lanes, writes) = (global_lanes, effect != Effect::Read);
            importer.probe(Probe::Warp {
                kernel,
                site,
                launch,
                block,
                thread,
                lanes,
                bytes,
                writes,
                addresses: global,
            });
        }
        Some(())
    }

    /// Until a file is grouped, a copy has a second line for its addresses in shared memory.
    fn is_copys_destination(&mut self, addresses: &[u64]) -> bool {
        self.is_second_line ^= addresses.is_empty();
        addresses.first().map_or(self.is_second_line, |&first| self.header.space_of(first) == Some(Space::Shared))
    }
}
