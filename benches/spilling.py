"""State that is larger than memory, beside Flink's back ends on disk.

Each engine runs in a cgroup of its own, below the benchmark's, so that its page cache counts against its memory. Making
one takes root. The input is read beforehand, and so is in the page cache for both.
"""
from __future__ import annotations

import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from footprint import resident_mib
from support import EVENTS, HOME, TWO_WORKERS, Flink, discard, in_rounds, on_flink, on_weir, start

LIMIT_MIB = 1024
LIMIT = f"SET 'weir.memory-limit' = '{LIMIT_MIB} MB'"
FLINK_HEAP, FLINK_MANAGED = "384m", "320m"
BACK_ENDS = {"rocksdb": [], "forst": ["SET 'table.exec.async-state.enabled' = 'true'"]}
# The rows of one lap over the file of random rows, and the size of their text.
LAP_ROWS, TEXT_BYTES = 250_000, 1_000


def checkpoints(work: Path, interval: str = "10 s") -> list[str]:
    shutil.rmtree(work / "state", ignore_errors=True)
    return [f"SET 'execution.checkpointing.interval' = '{interval}'",
            f"SET 'execution.checkpointing.dir' = 'file://{work / 'state'}'"]


@contextmanager
def memory_of(mib: int) -> Iterator[None]:
    """The processes that are started meanwhile share this much memory, with their page cache."""
    groups = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    root, setting = ("memory", "memory.limit_in_bytes") if "memory" in groups else ("", "memory.max")
    own = Path("/sys/fs/cgroup", root, groups[root].lstrip("/"))
    group = own / f"weir-{os.getpid()}"
    group.mkdir()
    try:
        (group / setting).write_text(str(mib << 20))
        (group / "cgroup.procs").write_text(str(os.getpid()))
        yield
    finally:
        (own / "cgroup.procs").write_text(str(os.getpid()))
        group.rmdir()


def warm(folder: Path) -> None:
    for file in {path.resolve() for path in folder.rglob("*") if path.is_file()}:
        with file.open("rb") as content:
            while content.read(1 << 20):
                pass


def within_limit(weir: str, work: Path, script: list[str]) -> tuple[float, float]:
    """Seconds and peak MiB. The cgroup has a tenth more than the limit, for both engines."""
    with memory_of(LIMIT_MIB * 11 // 10):
        wall, _, peak = on_weir(weir, work, [LIMIT, *checkpoints(work), *script])
    return wall, peak


def flink_seconds(work: Path, script: list[str]) -> float:
    """The time of the better back end, or of those that WEIR_FLINK_BACK_ENDS names. The JVM is not warm."""
    walls = []
    for name in os.environ.get("WEIR_FLINK_BACK_ENDS", " ".join(BACK_ENDS)).split():
        settings = [f"SET 'state.backend.type' = '{name}'", "SET 'execution.checkpointing.incremental' = 'true'",
                    f"SET 'taskmanager.memory.managed.size' = '{FLINK_MANAGED}'", *BACK_ENDS[name]]
        with memory_of(LIMIT_MIB * 11 // 10), Flink(work, heap=FLINK_HEAP) as flink:
            try:
                walls.append(on_flink(flink, [*settings, *checkpoints(work), *script])[0])
                print(f"Flink with {name}: {walls[-1]:.1f} s", file=sys.stderr, flush=True)
            except RuntimeError as killed:
                print(f"Flink with {name}: {killed}", file=sys.stderr, flush=True)
    return min(walls, default=float("nan"))


def spilled_nexmark(weir: str, work: Path) -> None:
    """Flink gets a tenth of the events, so its state is a tenth as large."""
    rounds = 10
    (setup, queries), short_setup = in_rounds(work, rounds), in_rounds(work, 1)[0]
    warm(work / "rounds-1")
    print("| query | in memory, s | with checkpoints, s | within 1 GB, s | peak MiB | Flink on a tenth, s | ratio |")
    for name in os.environ.get("WEIR_QUERIES", "q4 q7 q9 q18 q19 q20").split():
        job = discard(queries[name])
        plain, saved = (on_weir(weir, work, [*checkpoints(work, interval), *setup, job])[0]
                        for interval in ("0", "10 s"))
        warm(work / "rounds-1")
        wall, peak = within_limit(weir, work, [*setup, job])
        peer = flink_seconds(work, [*short_setup, job])
        print(f"| {name} | {plain:.1f} | {saved:.1f} | {wall:.1f} | {peak:.0f} | {peer:.1f} | "
              f"{peer * rounds / wall:.1f} |", flush=True)
    print(f"weir read {rounds * EVENTS:,} events")


def random_rows(work: Path, laps: int, keys: int) -> list[str]:
    """A view whose rows have two uniformly random keys, and text that is slow to compress."""
    file = HOME.parent / "random-rows.csv"
    if not file.exists():
        rng = random.Random(1)
        lines = (f"{rng.getrandbits(40)},{rng.getrandbits(40)},{rng.getrandbits(40)},"
                 f"{rng.randbytes(TEXT_BYTES // 2).hex()}\n" for _ in range(LAP_ROWS))
        file.write_text("".join(lines))
    folder = work / f"random-{laps}"
    for lap in range(laps):
        (folder / f"lap={lap}").mkdir(parents=True, exist_ok=True)
        if not (link := folder / f"lap={lap}" / file.name).exists():
            link.symlink_to(file)
    warm(folder)
    return [TWO_WORKERS,
            "CREATE TABLE laps (a BIGINT, b BIGINT, c BIGINT, pad STRING, lap BIGINT) PARTITIONED BY (lap) "
            f"WITH ('connector' = 'filesystem', 'path' = '{folder}', 'format' = 'csv')",
            f"CREATE VIEW t AS SELECT MOD(a + lap * b, {keys}) AS k, MOD(c + lap * a, {keys}) AS other, pad FROM laps"]


def random_keys(weir: str, work: Path) -> None:
    """Both end with 10 GB of state. Flink gets a tenth of the rows."""
    cases = [("aggregate", 60, 18_000_041, "SELECT k, COUNT(*) AS n, MAX(pad) AS pad FROM t GROUP BY k"),
             ("join", 20, 5_000_011, "SELECT l.k, l.pad, r.pad AS other FROM t l JOIN t r ON l.k = r.other")]
    print("| query | rows | weir, s | peak MiB | Flink on a tenth, s | ratio |")
    for name, laps, keys, query in cases:
        wall, peak = within_limit(weir, work, [*random_rows(work, laps, keys), discard(query)])
        peer = flink_seconds(work, [*random_rows(work, laps // 10, keys), discard(query)])
        print(f"| {name} | {laps * LAP_ROWS:,} | {wall:.1f} | {peak:.0f} | {peer:.1f} | "
              f"{peer * 10 / wall:.1f} |", flush=True)


def latest_rows(keys: int, rate: int) -> list[str]:
    """A job that keeps a row for each random key, and prints about every 1,000th change."""
    return ["CREATE TABLE keys (k BIGINT, p AS PROCTIME()) WITH ('connector' = 'datagen', "
            f"'rows-per-second' = '{rate}', 'fields.k.min' = '1', 'fields.k.max' = '{keys}')",
            "CREATE TABLE beats WITH ('connector' = 'print') AS SELECT CHAR_LENGTH(text) AS n FROM "
            f"(SELECT * FROM (SELECT *, LPAD(CAST(k AS STRING), {TEXT_BYTES}, 'x') AS text FROM keys) QUALIFY "
            "ROW_NUMBER() OVER (PARTITION BY k ORDER BY p DESC) = 1) WHERE text LIKE '%000'"]


def checkpoint_bytes(state: Path) -> int:
    try:
        manifest = json.loads(max(state.glob("*/checkpoints/*.json")).read_text())["manifest"]
    except (ValueError, FileNotFoundError):
        return 0
    return sum(run["segment"]["length"] for operator in manifest["operators"] for run in operator["runs"])


def restart(weir: str, work: Path) -> None:
    """The time from the start of a process until every worker has emitted a row."""
    script = [LIMIT, *checkpoints(work, "2 s"), *latest_rows(keys=1 << 40, rate=10_000_000)]
    with start(weir, work, [TWO_WORKERS, *script]) as process:
        assert process.stdout
        while checkpoint_bytes(work / "state") < 10e9:
            process.stdout.read(1_000)
        process.kill()
    for workers in (2, 3):
        size, began = checkpoint_bytes(work / "state"), time.perf_counter()
        with memory_of(LIMIT_MIB * 11 // 10), \
                start(weir, work, [f"SET 'parallelism.default' = '{workers}'", *script]) as process:
            assert process.stdout
            heard = set[bytes]()
            while len(heard) < workers:
                heard.add(process.stdout.readline()[:2])
            print(f"{size / 1e9:.1f} GB, {workers} workers: {time.perf_counter() - began:.2f} s", flush=True)
            process.kill()


def spilling(weir: str, work: Path) -> None:
    spilled_nexmark(weir, work)
    random_keys(weir, work)
    restart(weir, work)


def disk_soak(weir: str, work: Path) -> None:
    """All keys are rewritten again and again, with more state than memory. The disk is sampled each second."""
    keys, rate, limit_mib, minutes = 300_000, 2_000, 200, int(os.environ.get("WEIR_SOAK_MINUTES", "60"))
    script = [TWO_WORKERS, f"SET 'weir.memory-limit' = '{limit_mib} MB'", *checkpoints(work), *latest_rows(keys, rate)]
    command = [weir, "run", "-e", ";".join(script)]
    print("| minutes | live state, MB | peak disk, MB | peak ratio | peak memory, MiB |")
    with subprocess.Popen(command, cwd=work, stdout=subprocess.DEVNULL) as process:
        began, worst = time.monotonic(), 0.0
        for part in range(1, 7):
            samples = []
            while (seconds := time.monotonic() - began) < part * minutes * 10:
                time.sleep(1)
                # du counts a file once, however many names it has.
                usage = subprocess.run(["du", "-sB1", work / "state"], capture_output=True).stdout.split()
                live = keys * (1 - (1 - 1 / keys) ** (rate * (seconds + 1))) * TEXT_BYTES
                samples.append((live / 1e6, int(usage[0]) / 1e6, int(usage[0]) / live, resident_mib(process)))
            live, disk, ratio, memory = map(max, zip(*samples))
            print(f"| {part * minutes // 6} | {live:.0f} | {disk:.0f} | {ratio:.2f} | {memory:.0f} |", flush=True)
            worst = max(worst, ratio)
        process.send_signal(signal.SIGTERM)
    if process.returncode or worst > 3:
        sys.exit(f"the job ended with status {process.returncode}, and used {worst:.2f} times its live state")
