"""Start-up, idleness, memory and growth."""
from __future__ import annotations

import os
import subprocess
import time
from pathlib import Path

from support import (EVENTS, STATELESS, discard, files, flink_with, in_rounds, input_folder, load, median, on_flink,
                     on_weir, start)


def resident_mib(process: subprocess.Popen[bytes]) -> float:
    return int(Path(f"/proc/{process.pid}/stat").read_text().split()[23]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def cpu_seconds(process: subprocess.Popen[bytes]) -> float:
    tasks = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(task.read_text().split()[0]) for task in tasks) / 1e9


def footprint(weir: str, work: Path) -> None:
    print(f"SELECT 1: {median(weir, work, ['SELECT 1']) * 1000:.0f} ms")
    (work / "empty").mkdir()
    watched = files("t", work / "empty", "csv", more=", 'source.monitor-interval' = '1 s'")
    with start(weir, work, [watched, "SELECT auction, COUNT(*) FROM t GROUP BY auction"]) as process:
        time.sleep(1)
        before = cpu_seconds(process)
        time.sleep(5)
        print(f"idle: {(cpu_seconds(process) - before) / 5:.2%} of a core")
        process.kill()
    setup, queries = in_rounds(work, 4)
    with start(weir, work, [*setup, queries["q18"]]) as process:
        assert process.stdout
        memory = []
        for _ in range(4):
            for _ in range(5_000):
                process.stdout.readline()
                time.sleep(0.001)
            memory.append(f"{resident_mib(process):.0f}")
        print("MiB after each 5,000 rows, read a row a millisecond from 6.4 GB:", *memory)
        process.kill()
    for name in ("q0", "q5", "q11"):
        scripts = ([*in_rounds(work, rounds)[0], discard(queries[name])] for rounds in (1, 10))
        once, tenfold = (median(weir, work, script) for script in scripts)
        print(f"{name}: ten times the events {tenfold / once:.1f}x")


def memory(weir: str, work: Path) -> None:
    setup, queries = load(input_folder(EVENTS, 1) / "events")
    print("| query | Flink's live heap, MiB | weir's whole process | share |")
    for name in (name for name in queries if name not in STATELESS):
        # A JVM holds on to the state of its earlier jobs.
        with flink_with(work) as flink:
            theirs = float(on_flink(flink, [*setup, f"WEIGH {discard(queries[name])}"])[2][0][0]) / 2**20
        ours = on_weir(weir, work, [*setup, discard(queries[name])])[2]
        print(f"| {name} | {theirs:.0f} | {ours:.0f} | {ours / theirs:.0%} |", flush=True)
