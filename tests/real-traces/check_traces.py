"""Compares cuvet's reports on real traces with the figures of their expected.json and more.json."""

import gzip
import json
import lzma
import pickle
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from itertools import accumulate
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]
Comparison = tuple[str, object, object]

# What the notes of those files say, and model-labelled advice. Any other finding on these files is noise.
OTHER_RULES = {
    "kineto/hta_df_index_memory.json.gz": {"launch-bound"},
    "kineto/kineto_resnet50_2021_memory.json.gz": {"sync-per-run"},
    "kineto/param_resnet.json.gz": {"pageable-copy", "sync-per-run"},
    "kineto/tracelens_b200_eager.json.gz": {"launch-bound"},
    "kineto/tracelens_h100_owlv2.json.gz": {"sync-per-run"},
    "nsys/pipit_saxpy_mpi.sqlite": {"pageable-copy"},
    "nsys/balinski_report15.sqlite": {"sync-per-run"},
    "nsys/trixi_error201.sqlite": {"failed-call"},
}
# The largest cause of idle time, and a word of its place.
IDLE = {
    "kineto/kineto_resnet50_2021_memory.json.gz": ("host", "DataLoader"),
    "kineto/tracelens_b200_eager.json.gz": ("launch", ""),
    "kineto/tracelens_h100_owlv2.json.gz": ("host", "DataLoader"),
    "nsys/balinski_report16.sqlite": ("wait", "cudaMemcpyFromSymbol"),
}
# The milliseconds that a run would gain without its one long stall, and the function that holds it.
STALLS = {"kineto/tracelens_h100_owlv2.json.gz": (range(68, 74), "box_predictor")}
WITHOUT_DEVICE_RECORDS = "kineto/hta_cupti_profiler.json.gz"
# The runs, and the copies and bytes in each, over all findings.
READBACKS = {
    "kineto/hta_diff_test.json.gz": (6, 10, 19_656),
    "kineto/tracelens_h100_owlv2.json.gz": (5, 11, 146_418_600 // 5),
    "nsys/balinski_report16.sqlite": (1983, 1, 4),
    "nsys/pipit_saxpy_mpi.sqlite": (5, 1, 1_310_720_000 // 5),
}
SNAPSHOT = "other/memory_snapshot.pickle.gz"
SASS = "other/nvbit_kernel-1.trace.gz"
MIGRATION_FIGURES = ("count", "bytes", "device_total_ns")


def analyze(cuvet: str, trace: Path, *options: str) -> tuple[int, Json]:
    done = subprocess.run([cuvet, "analyze", trace, "--format=json", *options], capture_output=True, check=False)
    if not done.stdout:
        raise RuntimeError(done.stderr.decode())
    return done.returncode, json.loads(done.stdout)


def kernel_nanoseconds(trace: Path) -> int:
    """The time that all kernels ran, straight from the profiler's file."""
    if trace.suffix == ".sqlite":
        with closing(sqlite3.connect(f"{trace.as_uri()}?immutable=1", uri=True)) as database:
            tables = database.execute("SELECT name FROM sqlite_master WHERE name = 'CUPTI_ACTIVITY_KIND_KERNEL'")
            sums = [database.execute(f"SELECT total(end - start) FROM {name}").fetchone()[0] for (name,) in tables]
            return int(sum(sums))
    events = json.loads(gzip.decompress(trace.read_bytes()))["traceEvents"]
    return sum(round(event["dur"] * 1000) for event in events if event.get("cat", "").lower() == "kernel")


def migration_totals(trace: Path) -> dict[tuple[str, str], int]:
    """The figures of managed memory's migrations by direction, straight from the profiler's file."""
    if trace.suffix != ".sqlite":
        return {}
    with closing(sqlite3.connect(f"{trace.as_uri()}?immutable=1", uri=True)) as database:
        tables = database.execute("SELECT name FROM sqlite_master WHERE name = 'CUPTI_ACTIVITY_KIND_MEMCPY'")
        query = "SELECT copyKind, count(*), sum(bytes), sum(end - start) FROM {} WHERE copyKind > 10 GROUP BY 1"
        rows = [row for (name,) in tables for row in database.execute(query.format(name))]
    directions = {11: "htod", 12: "dtoh", 13: "dtod"}
    return {(directions[row[0]], key): row[at] for row in rows for at, key in enumerate(MIGRATION_FIGURES, 1)}


def stats_comparisons(cuvet: str, packed: Path, original: Path, expected: Json) -> Iterator[Comparison]:
    stats = json.loads(
        subprocess.run([cuvet, "stats", packed, "--format=json"], capture_output=True, check=True).stdout
    )
    kernels = stats["kernels"]
    for key in ("count", "device_timed"):
        yield f"kernels' {key} in stats", sum(row[key] for row in kernels), expected["kernels"]
    yield "kernels' time in stats", sum(row["device_total_ns"] for row in kernels), kernel_nanoseconds(original)
    for direction in ("dtoh", "htod"):
        rows = [row for row in stats["transfers"] if row["direction"] == direction]
        totals = {key: sum(row[key] for row in rows) for key in ("count", "bytes")}
        yield f"{direction} in stats", totals, expected[direction]
    migrations: Counter[tuple[str, str]] = Counter()
    for row in stats["migrations"] or []:
        migrations.update({(row["direction"], key): row[key] for key in MIGRATION_FIGURES})
    yield "migrations in stats", dict(migrations), migration_totals(original)


def time_comparisons(report: Json, name: str, expected: Json) -> Iterator[Comparison]:
    """A debug build also asserts that the replay with nothing removed takes as long as the trace."""
    busy, idle = report["summary"]["device_busy_share"], sum(entry["ns"] for entry in report["idle"])
    yield "busy share is unknown", busy is None, name == WITHOUT_DEVICE_RECORDS
    if "device_busy_share" in expected:
        yield "busy share", round(busy, 3), expected["device_busy_share"]
    for device in report["devices"][:1]:
        yield "idle time", idle, device["span_ns"] - device["busy_ns"]
    if name in IDLE:
        (cause, word), largest = IDLE[name], report["idle"][0]
        yield "largest idle time", (largest["cause"], word in json.dumps(largest)), (cause, True)
    priced = [finding for finding in report["findings"] if finding["rule"] != "failed-call"]
    for details in (finding["details"] for finding in priced):
        yield "gain is a bound", details["gain_is_bound"], False
        most = max(details["gain_ns"], details["gain_share_of_all"] * details["loop_ns"])
        yield f"gain of {most} ns is within the idle time", most <= idle, True
    if name in STALLS:
        milliseconds, function = STALLS[name]
        found = [it["details"] for it in priced if it["location"]["function"] == function]
        gains = [it["gain_after"]["gain_share"] * it["loop_ns"] / it["runs"] / 1e6 for it in found]
        yield f"gains of {gains} ms are the stall's", [round(gain) in milliseconds for gain in gains], [True]


def more_comparisons(cuvet: str, trace: Path, name: str, expected: Json) -> Iterator[Comparison]:
    report = analyze(cuvet, trace)[1]
    yield "rules", {finding["rule"] for finding in report["findings"]}, OTHER_RULES.get(name, set())
    yield from time_comparisons(report, name, expected)


def comparisons(cuvet: str, trace: Path, name: str, expected: Json) -> Iterator[Comparison]:
    status, report = analyze(cuvet, trace)
    yield from time_comparisons(report, name, expected)
    yield "complete", report["complete"], name != WITHOUT_DEVICE_RECORDS
    for key in ("kernels", "dtoh", "htod", "peak_device_bytes"):
        yield key, report["summary"][key], expected.get(key)
    rules = OTHER_RULES.get(name, set()) | ({"readback-per-run"} if expected["readback_per_run"] else set())
    yield "rules", {finding["rule"] for finding in report["findings"]}, rules
    yield "exit status", status, 2 if name == WITHOUT_DEVICE_RECORDS else int(expected["readback_per_run"])

    loops = [finding["details"] for finding in report["findings"] if finding["rule"] == "readback-per-run"]
    if name in READBACKS:
        runs, copies, size = READBACKS[name]
        yield "runs", {loop["runs"] for loop in loops}, {runs}
        yield "copies a run", sum(loop["copies_per_run"] for loop in loops), copies
        yield "bytes a run", sum(loop["bytes_per_run"] for loop in loops), size
    for finding in report["findings"]:
        if finding["rule"] == "failed-call":
            yield "failure", finding["details"]["result"], "InvalidContext"

    with tempfile.TemporaryDirectory() as folder:
        packed = Path(folder, "trace.cuvet")
        subprocess.run([cuvet, "pack", trace, "-o", packed], capture_output=True, check=True)
        yield "report after pack", analyze(cuvet, packed), (status, report)
        yield from stats_comparisons(cuvet, packed, trace, expected)
        peak = expected.get("peak_device_bytes")
        if peak:
            yield "exit status at the budget", analyze(cuvet, packed, f"--budget={peak}")[0], status
            over = analyze(cuvet, packed, f"--budget={peak - 1}")[1]["findings"]
            yield "over the budget", sum(finding["rule"] == "over-budget" for finding in over), 1
        else:
            yield "exit status with a budget", analyze(cuvet, packed, "--budget=1TiB")[0], status or 2


class PlainData(pickle.Unpickler):
    def find_class(self, module: str, name: str, /) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is no plain data")


def peak_requested(trace: Path, at_end: int) -> int:
    """The peak in use but for the rounding of the history's blocks, by undoing the history."""
    with gzip.open(trace) as file:
        [history] = PlainData(file).load()["device_traces"]
    signs = {"alloc": -1, "free_requested": 1}
    changes = (signs.get(entry["action"], 0) * int(entry["size"]) for entry in reversed(history))
    return max(accumulate(changes, initial=at_end))


def snapshot_comparisons(cuvet: str, trace: Path, expected: Json) -> Iterator[Comparison]:
    reserved = expected["reserved_bytes"]
    status, report = analyze(cuvet, trace, f"--budget={reserved}")
    peak = report["summary"]["peak"]
    yield "verdict", (status, report["verdict"]), (0, "clean")
    yield (
        "reserved",
        (report["summary"]["peak_device_bytes"], peak["in_use_bytes"] + peak["idle_bytes"]),
        (reserved,) * 2,
    )
    least = peak_requested(trace, expected["allocated_bytes_at_end"])
    yield "in use, against the requests", round(peak["in_use_bytes"] / least, 2), 1.0
    files = {holder["location"]["file"] for holder in peak["holders"] if holder["location"]}
    yield "holders in the program's files", {"site-packages" in file for file in files}, {False}
    yield "exit status over the budget", analyze(cuvet, trace, f"--in-use-budget={peak['in_use_bytes'] - 1}")[0], 1


def grouped(text: str) -> str:
    """What Accel-Sim's post-processing makes of a `.trace`."""
    header, _, body = text.partition("[mem_addresses]")
    blocks: dict[str, dict[str, list[str]]] = {}
    for x, y, z, warp, rest in (line.split(maxsplit=4) for line in body.splitlines() if line):
        blocks.setdefault(f"{x},{y},{z}", {}).setdefault(warp, []).append(rest)
    lines = [header]
    for block, warps in blocks.items():
        lines += ["#BEGIN_TB", f"thread block = {block}"]
        lines += [line for warp, own in warps.items() for line in (f"warp = {warp}", f"insts = {len(own)}", *own)]
        lines.append("#END_TB")
    return "\n".join(lines)


def sass_comparisons(cuvet: str, trace: Path, expected: Json) -> Iterator[Comparison]:
    status, report = analyze(cuvet, trace)
    (kernel,) = report["instrumentation"]["kernels"]
    yield "verdict", (status, report["verdict"], report["summary"]["kernels"]), (0, "clean", expected["kernels"])
    yield "warps' instructions", kernel["warp_instructions"], expected["warp_instructions"]
    yield "threads' instructions", kernel["instructions"], expected["thread_instructions"]
    for opcode, writes in [("LDG.E.64", False), ("STG.E.64", True)]:
        requests = sum(it["requests"] for it in kernel["accesses"] if it["writes"] == writes)
        yield f"requests of {opcode}", requests, expected["requests"][opcode]
    # It adds two vectors of 100,000 doubles.
    yield "bytes", kernel["global_bytes"], {"read": 1_600_000, "written": 800_000}
    yield "sectors a request", [it["sectors_per_request"] for it in kernel["accesses"]], [8, 8, 8]
    with tempfile.TemporaryDirectory() as folder:
        packed, text = Path(folder, "packed.cuvet"), gzip.decompress(trace.read_bytes()).decode()
        Path(folder, "kernel-1.traceg.xz").write_bytes(lzma.compress(grouped(text).encode(), preset=1))
        Path(folder, "kernelslist.g").write_text("kernel-1.traceg.xz\n")
        subprocess.run([cuvet, "pack", folder, "-o", packed], capture_output=True, check=True)
        yield "grouped, listed and packed", analyze(cuvet, packed)[1]["instrumentation"], report["instrumentation"]


def main() -> int:
    cuvet, folder = sys.argv[1], Path(sys.argv[2])
    files: Json = json.loads((folder / "expected.json").read_text())
    more: Json = json.loads((folder / "more.json").read_text())
    names = [*files, *(name for name in more if name.startswith("kineto/") and name not in files), SNAPSHOT, SASS]

    def faults(name: str) -> list[str]:
        if name in files:
            found = list(comparisons(cuvet, folder / name, name, more.get(name, {}) | files[name]))
        elif name == SNAPSHOT:
            found = list(snapshot_comparisons(cuvet, folder / name, more[name]))
        elif name == SASS:
            found = list(sass_comparisons(cuvet, folder / name, more[name]))
        else:
            found = list(more_comparisons(cuvet, folder / name, name, more[name]))
        return [f"{what}: {got!r}, not {wanted!r}" for what, got, wanted in found if got != wanted]

    failed = 0
    with ThreadPoolExecutor(2) as pool:
        for name, found in zip(names, pool.map(faults, names), strict=True):
            print("FAIL" if found else "ok  ", name)
            for fault in found:
                print("      ", fault[:500])
            failed += bool(found)
    print(f"{len(names) - failed} of {len(names)} traces pass")
    return int(failed > 0 or not files)


if __name__ == "__main__":
    sys.exit(main())
