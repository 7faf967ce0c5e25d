"""Long runs, over which nothing that a process holds may grow."""
from __future__ import annotations

import itertools
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from footprint import cpu_seconds, resident_mib
from services import free_port, server, wait_for
from support import TWO_WORKERS, files, on_weir, rust_program

PARTS = 6
# What is sampled, and the factor by which its median at the end may exceed its medians in the first third.
ALLOWANCES = {"memory, MiB": 1.1, "open files": 1, "threads": 1, "state, KiB": 1.5, "state files": 1.5}
ORDERS_PER_SECOND = 1_000
Sample = tuple[float, ...]


def sample(process: subprocess.Popen[bytes], state: Path) -> Sample:
    if process.poll() is not None:
        sys.exit(f"the process ended with status {process.returncode}")
    # Each start of a job leaves an empty file for good, which shuts out earlier processes.
    listing = ["find", str(state), "-type", "f", "-not", "-path", "*/generations/*", "-printf", "%s\n"]
    sizes = subprocess.run(listing, capture_output=True).stdout.split()
    open_files, threads = (len(os.listdir(f"/proc/{process.pid}/{kind}")) for kind in ("fd", "task"))
    return resident_mib(process), open_files, threads, sum(map(int, sizes)) / 1024, len(sizes)


def judge(unit: str, length: int, samples: Iterator[Sample]) -> list[str]:
    """Prints each sixth of a run when it is over, and returns the names of what has grown."""
    print(f"| {unit} |", *(f"{name} |" for name in ALLOWANCES), "median (peak)", flush=True)
    parts = []
    for part in range(1, PARTS + 1):
        taken = [next(samples) for _ in range(length * (part - 1) // PARTS, length * part // PARTS)]
        parts.append([(statistics.median(column), max(column)) for column in zip(*taken)])
        print(f"| {length * part // PARTS} |", *(f"{mid:.0f} ({peak:.0f}) |" for mid, peak in parts[-1]), flush=True)
    return [name for (name, allowance), first, second, last in zip(ALLOWANCES.items(), parts[0], parts[1], parts[-1])
            if last[0] > allowance * max(first[0], second[0])]


def fail_if_grown(names: list[str]) -> None:
    if names:
        sys.exit(f"these have grown: {'; '.join(names)}")


@contextmanager
def broker(folder: Path) -> Iterator[str]:
    """The options of a JSON table on a new broker, which keeps messages for five minutes."""
    port = free_port()
    settings = ["num.partitions=2", "log.message.timestamp.type=LogAppendTime", "log.retention.ms=300000",
                "log.roll.ms=60000", "log.retention.check.interval.ms=60000"]
    with server("kafka.sh", "run", folder, port, free_port(), *settings):
        wait_for(port)
        yield f"'connector' = 'kafka', 'format' = 'json', 'properties.bootstrap.servers' = '127.0.0.1:{port}'"


def is_paid(order: int) -> bool:
    return order % 10 != 3


def check_totals(output: Path, orders: int) -> None:
    """Each customer must be there once, with the right totals, up to those whose window may still be open."""
    rows = sorted(tuple(map(int, line.split("\t")[1:])) for line in output.read_text().splitlines()[1:])
    for customer, row in enumerate(rows):
        paid = list(filter(is_paid, range(customer * 10, customer * 10 + 10)))
        if row != (customer, len(paid), sum(order % 997 for order in paid)):
            sys.exit(f"the output has {row} in the place of customer {customer}")
    if len(rows) * 10 < orders - 50 * ORDERS_PER_SECOND:
        sys.exit(f"the output has only {len(rows) * 10:,} of {orders:,} orders")
    print(f"{len(rows):,} results for {len(rows) * 10:,} of {orders:,} orders, each once and right")


def soak(weir: str, work: Path) -> None:
    seconds = int(os.environ.get("WEIR_SOAK_MINUTES", "60")) * 60
    orders, state, output = seconds * ORDERS_PER_SECOND, work / "soak-state", work / "totals.tsv"
    with broker(work / "soak-kafka") as kafka, ExitStack() as running:
        def start(*script: str) -> subprocess.Popen[bytes]:
            command = [weir, "run", "--format", "tsv", "--state-dir", str(state), "-e", ";".join([*tables, *script])]
            process = running.enter_context(subprocess.Popen(command, stdout=results))
            running.callback(process.terminate)
            return process

        def each_second() -> Iterator[Sample]:
            while True:
                time.sleep(1 - time.monotonic() % 1)
                yield sample(job, state)

        timed = f"ms BIGINT, ts AS TO_TIMESTAMP_LTZ(ms, 3), WATERMARK FOR ts AS ts - INTERVAL '2' SECOND) WITH ({kafka}"
        spread = "'sink.partitioner' = 'round-robin'"
        totals = "customer STRING, paid BIGINT, total BIGINT"
        tables = [f"CREATE TABLE orders (id BIGINT, customer STRING, {timed}, 'topic' = 'orders', {spread})",
                  f"CREATE TABLE payments (id BIGINT, amount BIGINT, {timed}, 'topic' = 'payments', {spread})",
                  f"CREATE TABLE totals ({totals}) WITH ({kafka}, 'topic' = 'totals')",
                  f"CREATE TABLE ids (id BIGINT) WITH ('connector' = 'datagen', 'fields.id.kind' = 'sequence', "
                  f"'fields.id.start' = '0', 'fields.id.end' = '{orders - 1}', "
                  f"'rows-per-second' = '{ORDERS_PER_SECOND}')"]
        plain = ["SET 'parallelism.default' = '1'", "SET 'execution.checkpointing.interval' = '0'"]
        on_weir(weir, work, [*tables, *plain, *(f"INSERT INTO {topic} SELECT NULL, NULL, NULL LIMIT 0"
                                                for topic in ("orders", "payments", "totals"))])
        results = running.enter_context(output.open("w"))
        job = start(TWO_WORKERS, """
            CREATE VIEW paid AS SELECT o.customer, p.amount, o.ts FROM orders o JOIN payments p
            ON o.id = p.id AND p.ts BETWEEN o.ts AND o.ts + INTERVAL '30' SECOND;
            INSERT INTO totals SELECT customer, COUNT(*), SUM(amount)
            FROM TUMBLE(TABLE paid, DESCRIPTOR(ts), INTERVAL '10' SECOND)
            GROUP BY window_start, window_end, customer""")
        start(*plain, "SELECT * FROM totals")
        producer = start(*plain, """EXECUTE STATEMENT SET BEGIN
            INSERT INTO orders SELECT id, CAST(id / 10 AS STRING), id FROM ids;
            INSERT INTO payments SELECT id, id % 997, id + id % 1000 FROM ids WHERE id % 10 <> 3; END""")
        grown = judge("seconds", seconds, each_second())
        print(f"the job took {cpu_seconds(job) / seconds:.1%} of a core")
        producer.wait()
        # The last results appear with the next checkpoint.
        time.sleep(15)
    check_totals(output, orders)
    fail_if_grown(grown)


# Scripts, each with a pattern for its count of rows or its error. `#` is a number that never recurs.
SHORT_QUERIES = {
    "SELECT id + #, REGEXP_REPLACE(name, 'a{1,#}', '') FROM numbers": "1000$",
    "SELECT COUNT(*), # FROM TUMBLE(TABLE numbers, DESCRIPTOR(ts), INTERVAL '10' SECOND) "
    "GROUP BY window_start, window_end": "100$",
    "SELECT * FROM numbers a JOIN numbers b ON a.id + # = b.id + #": "1000$",
    "SELECT a.id FROM numbers a JOIN numbers b ON a.id = b.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '1' SECOND":
        "1000$",
    "SELECT * FROM (SELECT *, ROW_NUMBER() OVER (PARTITION BY id ORDER BY name) AS n FROM numbers) WHERE n <= 2":
        "1000$",
    "CREATE VIEW v# AS SELECT id FROM numbers; DROP VIEW v#; EXPLAIN SELECT # FROM numbers": r"\d+$",
    "SELECT missing# FROM numbers": ".*missing",
    "SELECT CAST(name || 'x' AS INT) FROM numbers": ".*INT",
    "SELECT id % #, COUNT(*) FROM endless GROUP BY id % #": r"[1-9]\d*$",
    "INSERT INTO nowhere SELECT id, name FROM numbers": "0$",
    "INSERT INTO nowhere SELECT CAST(name || 'x' AS INT), name FROM numbers": ".*INT",
    "SET 'pipeline.name' = 'job#'; INSERT INTO nowhere SELECT id, '' FROM endless; "
    "RESET 'pipeline.name'; STOP JOB 'job#'": "0$",
    "INSERT INTO file SELECT id, name FROM numbers": "0$",
    "SELECT * FROM file": "1000$",
    "INSERT INTO topic SELECT id, name FROM numbers LIMIT 10": "0$",
    "SELECT * FROM topic": r"[1-9]\d*$",
}


def short_queries(_weir: str, work: Path) -> None:
    state, output = work / "session-state", work / "session-output"
    command = [rust_program("session")]
    with (broker(work / "session-kafka") as kafka,
          subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as session):
        def run(script: str, expected: str) -> None:
            assert session.stdin and session.stdout
            session.stdin.write(script.replace("\n", " ").encode() + b"\n")
            if not re.match(expected, answer := session.stdout.readline().decode()):
                sys.exit(f"{script} gave {answer}")

        def after_each_query() -> Iterator[Sample]:
            for number, (script, expected) in enumerate(itertools.cycle(SHORT_QUERIES.items()), 1):
                if script.startswith("INSERT INTO file"):
                    shutil.rmtree(output, ignore_errors=True)
                run(script.replace("#", str(number)), expected)
                yield sample(session, state)

        columns = "id BIGINT, name STRING"
        run(f"""{TWO_WORKERS}; SET 'execution.checkpointing.dir' = '{state}';
            CREATE TABLE numbers (id BIGINT, name STRING, ts AS TO_TIMESTAMP_LTZ(id, 0), WATERMARK FOR ts AS ts)
            WITH ('connector' = 'datagen', 'rows-per-second' = '1000000', 'fields.id.kind' = 'sequence',
                  'fields.id.start' = '0', 'fields.id.end' = '999');
            CREATE TABLE endless ({columns}) WITH ('connector' = 'datagen');
            CREATE TABLE nowhere ({columns}) WITH ('connector' = 'blackhole');
            CREATE TABLE topic ({columns}) WITH ({kafka}, 'topic' = 'numbers');
            {files("file", output, "json", columns)}""", "0$")
        grown = judge("queries", int(os.environ.get("WEIR_SOAK_QUERIES", "1000")), after_each_query())
    print(f"the starts of jobs have left {len(list(state.glob('*/generations/*')))} empty files")
    fail_if_grown(grown)
