"""Runs the records of memory_trace.cu through a set-associative LRU cache, and prints each launch's misses.

Usage: cuvet dump --format jsonl --facts trace.cuvet | python cache.py
"""

import json
import sys
from collections import Counter, OrderedDict, defaultdict

LINE_BYTES, SETS, WAYS = 128, 256, 4

sets: dict[tuple[int, int], OrderedDict[int, None]] = defaultdict(OrderedDict)
accesses: Counter[tuple[int, int]] = Counter()
misses: Counter[tuple[int, int]] = Counter()

for event in map(json.loads, sys.stdin):
    if event.get("fact") != "probe_record":
        continue
    launch, line = (event["pid"], event["details"]["launch"]), event["details"]["values"][0] // LINE_BYTES
    lines = sets[event["pid"], line % SETS]
    accesses[launch] += 1
    misses[launch] += line not in lines
    lines[line] = None
    lines.move_to_end(line)
    if len(lines) > WAYS:
        lines.popitem(last=False)

for (pid, number), count in accesses.items():
    print(f"process {pid}, launch {number}: {misses[pid, number]} misses in {count} accesses")
