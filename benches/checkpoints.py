"""What checkpoints cost."""
from __future__ import annotations

import signal
import time
from pathlib import Path

from spilling import checkpoint_bytes
from support import EVENTS, in_rounds, job, on_weir, start


def checkpoint_cost(weir: str, work: Path) -> None:
    print("| query | million events | seconds without | with | cost |")
    for name, rounds in [("q5", 80), ("q9", 36), ("q18", 50)]:
        setup, queries = in_rounds(work, rounds)
        # Without expiry, a minute of q9 or q18 would not fit in memory.
        script = [*setup, "SET 'table.exec.state.ttl' = '10 s'", *job(name, queries[name], work / "out")]
        off, on = (on_weir(weir, work, [f"SET 'execution.checkpointing.interval' = '{interval}'", *script])[0]
                   for interval in ("0", "10 s"))
        print(f"| {name} | {rounds * EVENTS // 10**6} | {off:.1f} | {on:.1f} | {1 - off / on:.1%} |", flush=True)


def large_state(weir: str, work: Path) -> None:
    """Every 1,000th key is printed, so a gap between two lines of one worker is a pause in its processing."""
    script = ["SET 'execution.checkpointing.interval' = '10 s'", "SET 'execution.checkpointing.dir' = 'large'",
              "CREATE TABLE keys (k INT, p AS PROCTIME()) WITH ('connector' = 'datagen', 'rows-per-second' = '600000', "
              "'fields.k.min' = '1', 'fields.k.max' = '2000000')",
              "CREATE TABLE beats WITH ('connector' = 'print') AS SELECT CHAR_LENGTH(text) AS n FROM "
              "(SELECT * FROM (SELECT *, LPAD(CAST(k AS STRING), 520, 'x') AS text FROM keys) QUALIFY "
              "ROW_NUMBER() OVER (PARTITION BY k ORDER BY p DESC) = 1) WHERE text LIKE '%000'"]
    with start(weir, work, script) as process:
        assert process.stdout
        began, latest, pause = time.perf_counter(), dict[bytes, float](), 0.0
        while (now := time.perf_counter()) < began + 36:
            worker, now = process.stdout.readline()[:2], time.perf_counter()
            pause = max(pause, now - latest.get(worker, now)) if now > began + 15 else 0
            latest[worker] = now
        process.send_signal(signal.SIGTERM)
        process.stdout.read()
    size = checkpoint_bytes(work / "large")
    began = time.perf_counter()
    with start(weir, work, script) as process:
        assert process.stdout
        workers = set[bytes]()
        while workers != set(latest):
            workers.add(process.stdout.readline()[:2])
        restore = time.perf_counter() - began
        process.kill()
    print(f"checkpoint of {size / 1e9:.2f} GB: longest pause {pause * 1000:.0f} ms, restore {restore:.1f} s")


def checkpoints(weir: str, work: Path) -> None:
    large_state(weir, work)
    checkpoint_cost(weir, work)
