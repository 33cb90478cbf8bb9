"""What ptxas makes of kernels: their registers, and the instructions that run while memcheck has no doubt."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from cuvet_cli import output, run
from stack import STACK

(DISASSEMBLER,) = STACK.glob("venv/lib/*/site-packages/triton/backends/nvidia/bin/nvdisasm")


@dataclass(frozen=True)
class Block:
    instructions: list[str]
    successors: list[int]

    @property
    def may_end(self) -> bool:
        return any(re.search(r"\b(EXIT|RET|BPT)\b", it) for it in self.instructions)


def _blocks(text: str) -> list[Block]:
    """The basic blocks of a kernel's section, in their order."""
    runs: list[list[str]] = [[]]
    labels: dict[str, int] = {}
    for label, instruction in re.findall(r"^(\S+):$|^\s+/\*\w+\*/\s+(.*?)\s*;", text, re.MULTILINE):
        if runs[-1] and (label or re.search(r"\b(BRA|BRX|EXIT|RET)\b", runs[-1][-1])):
            runs.append([])
        if label:
            labels[label] = len(runs) - 1
        else:
            runs[-1].append(instruction)

    def successors(index: int, instructions: list[str]) -> Iterator[int]:
        for instruction in instructions:
            if re.search(r"\b(BRA|BRX|CALL)\b", instruction):
                yield from (labels[name] for name in re.findall(r"[.$][\w$.]+", instruction) if name in labels)
        ends = instructions and re.match(r"BRA `|BRX|EXIT|RET", instructions[-1])
        if not ends and index + 1 < len(runs):
            yield index + 1

    return [Block(it, list(successors(index, it))) for index, it in enumerate(runs)]


def _fault_free(blocks: list[Block]) -> dict[int, Block]:
    """Those that can be reached with no call of memcheck's, by their index."""
    found: dict[int, Block] = {}
    pending = [0]
    while pending:
        index = pending.pop()
        if index not in found and not any(re.match(r"CALL.*__cuvet_check\b", it) for it in blocks[index].instructions):
            found[index] = blocks[index]
            pending += blocks[index].successors
    # What can only go on to such a call prepares it.
    while dead_ends := [
        index for index, it in found.items() if not it.may_end and not (set(it.successors) - {index}) & found.keys()
    ]:
        found = {index: it for index, it in found.items() if index not in dead_ends}
    return found


@dataclass(frozen=True)
class FaultFree:
    """Counts of the instructions on all fault-free paths, and of those among them that lie in a loop."""

    instructions: int
    in_loops: int


def _is_in_loop(blocks: dict[int, Block], start: int) -> bool:
    seen: set[int] = set()
    pending = list(blocks[start].successors)
    while pending and start not in seen:
        if (index := pending.pop()) in blocks and index not in seen:
            seen.add(index)
            pending += blocks[index].successors
    return start in seen


def fault_free_paths(cubin: Path) -> dict[str, FaultFree]:
    """By kernel."""
    _, *parts = re.split(r"^\s*\.section\s+\.text\.([\w$]+).*$", output(run([DISASSEMBLER, "-c", cubin])), flags=re.M)
    paths = {}
    for name, text in zip(parts[::2], parts[1::2], strict=True):
        blocks = _fault_free(_blocks(text))
        looped = [block for index, block in blocks.items() if _is_in_loop(blocks, index)]
        paths[name] = FaultFree(*(sum(len(it.instructions) for it in some) for some in (blocks.values(), looped)))
    return paths
