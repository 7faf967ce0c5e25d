#!/usr/bin/env python3
"""Measures what docs/performance.md reports. With no names it runs every part.

  nexmark       21 queries beside Flink
  workloads     other operators, functions and formats beside Flink, on a small and a large input
  operators     the stateful Nexmark queries from Parquet, so that parsing hides nothing
  kafka         CPU per event from a real broker beside Flink, and latency
  formats       rows a second that each file format reads and writes
  confluent     the same for the formats with a schema registry, through Kafka
  jdbc          rows a second into PostgreSQL and MariaDB
  datastream    the Rust API beside Flink's Java DataStream API
  checkpoints   what checkpoints cost, and the pause and restore with a gigabyte of state
  footprint     start-up time, idle CPU, memory behind a slow reader, and growth with input and workers

Inputs are generated once, into the cache folder.
"""
from __future__ import annotations

import argparse
import json
import os
import random
import re
import shutil
import signal
import socket
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

HERE = Path(__file__).resolve().parent
sys.path[:0] = [str(HERE / "nexmark"), str(HERE.parent / "scripts" / "flink")]
from bench import STATELESS, input_folder, job, load, on_flink, on_weir  # noqa: E402
from flink import HOME, Flink, statements  # noqa: E402

EVENTS = 5_000_000
BIDS = "auction BIGINT, bidder BIGINT, price BIGINT, channel STRING, url STRING, ts TIMESTAMP(3), extra STRING"


def files(name: str, path: Path, form: str, columns: str = BIDS, more: str = "") -> str:
    options = f"'connector' = 'filesystem', 'path' = '{path}', 'format' = '{form}'{more}"
    return f"CREATE TABLE {name} ({columns}) WITH ({options})"


def discard(query: str) -> str:
    return f"CREATE TABLE sink WITH ('connector' = 'blackhole') AS {query}"


def median(weir: str, work: Path, script: list[str]) -> float:
    """The median wall time of three runs, each with no earlier output."""
    walls = []
    for _ in range(3):
        shutil.rmtree(work / "out", ignore_errors=True)
        walls.append(on_weir(weir, work, script)[0])
    return statistics.median(walls)


def bids(weir: str, work: Path, events: int, form: str) -> Path:
    """The bids among some Nexmark events, as files in a format."""
    path = work / f"bids-{events}.{form}"
    if not path.exists():
        setup = load(input_folder(events, 1) / "events")[0]
        on_weir(weir, work, [*setup, files("copy", path, form), "INSERT INTO copy SELECT * FROM bids"])
    return path


def nexmark(weir: str, _work: Path) -> None:
    subprocess.run([HERE / "nexmark" / "bench.py", "time", "--fresh", "--seed", "2", "--weir", weir], check=True)


def odd_json(weir: str, work: Path, events: int) -> list[str]:
    """Tables of bids, and of JSON that is very wide, deeply nested, or has its keys in changing order."""
    chance = random.Random(1)
    deep: tuple[str, object] = ("INT", 7)
    for _ in range(12):
        deep = (f"ROW<s STRING, d {deep[0]}>", {"s": "level", "d": deep[1]})
    flat = [{f"c{n}": chance.randrange(10**6) for n in range(200)} for _ in range(1_000)]
    tables: dict[str, tuple[str, Sequence[object], int]]
    tables = {"wide": (", ".join(f"c{n} INT" for n in range(200)), flat, events // 10),
              "deep": (f"d {deep[0]}", [{"d": deep[1]}] * 1_000, events),
              "shuffled": (", ".join(f"c{n} INT" for n in range(20)),
                           [dict(chance.sample(list(row.items())[:20], 20)) for row in flat], events)}
    setup = ["SET 'parallelism.default' = '2'",
             files("bids", bids(weir, work, events, "csv"), "csv",
                   f"{BIDS}, WATERMARK FOR ts AS ts - INTERVAL '4' SECOND"),
             f"CREATE TABLE numbers (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = '1000000000', "
             f"'number-of-rows' = '{events * 10}')"]
    for name, (columns, rows, count) in tables.items():
        (folder := work / f"{name}-{events}").mkdir()
        for part in "ab":
            (folder / part).write_text("".join(f"{json.dumps(row)}\n" for row in rows[:500]) * (count // 1_000))
        setup.append(files(name, folder, "json", columns))
    return setup


def workloads(weir: str, work: Path) -> None:
    _, *parts = re.split(r"(?m)^-- (.+)$", (HERE / "workloads.sql").read_text().replace("${OUT}", str(work / "out")))
    setups = [odd_json(weir, work, events) for events in (10_000, 1_000_000)]
    print("| workload | small: Flink | weir | large: Flink | weir | ratio |")
    with Flink(work, heap="14g") as flink:
        on_flink(flink, [*setups[1], discard("SELECT * FROM bids")])
        for name, sql in zip(parts[::2], parts[1::2]):
            *before, last = statements(sql)
            script = [*before, last if last.startswith("INSERT") else discard(last)]
            walls = [wall for setup in setups
                     for wall in (on_flink(flink, setup + script)[0], median(weir, work, setup + script))]
            print(f"| {name} |", *(f"{wall:.2f} |" for wall in walls), f"{walls[2] / walls[3]:.1f} |", flush=True)


def operators(weir: str, work: Path) -> None:
    setup, queries = load(input_folder(EVENTS, 1) / "events")
    copy = f"CREATE TABLE copy WITH ('path' = '{work / 'events'}', 'format' = 'parquet') LIKE events"
    on_weir(weir, work, [*setup, copy, "INSERT INTO copy SELECT kind, person, auction, bid FROM events"])
    setup = [statement.replace("'json'", "'parquet'") for statement in load(work / "events")[0]]
    for name in (name for name in queries if name not in STATELESS):
        print(f"| {name} | {EVENTS / on_weir(weir, work, [*setup, discard(queries[name])])[0] / 1e6:.1f} million/s |")


def free_port() -> str:
    with socket.create_server(("127.0.0.1", 0)) as free:
        return str(free.getsockname()[1])


def wait_for(port: str) -> None:
    while socket.socket().connect_ex(("127.0.0.1", int(port))):
        time.sleep(0.2)


def server(script: str, *args: str | Path) -> subprocess.Popen[bytes]:
    """It stops when its standard input closes."""
    return subprocess.Popen([HERE.parent / "scripts" / script, *args], stdin=subprocess.PIPE,
                            stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def kafka(weir: str, work: Path) -> None:
    jar, port, events = HOME.parent / "flink-kafka", free_port(), 1_000_000
    subprocess.run(["mvn", "-q", "-B", "dependency:copy", f"-DoutputDirectory={jar}",
                    "-Dartifact=org.apache.flink:flink-sql-connector-kafka:5.0.0-2.2"], check=True)
    os.environ["FLINK_EXTRA_JARS"] = f"{jar}/*"

    def topic(name: str, more: str = "'format' = 'json'") -> str:
        return (f"WITH ('connector' = 'kafka', 'topic' = '{name}', 'properties.group.id' = 'bench', "
                f"'properties.bootstrap.servers' = '127.0.0.1:{port}', {more})")

    whole = "'format' = 'json', 'scan.startup.mode' = 'earliest-offset', 'scan.bounded.mode' = 'latest-offset'"
    broker = ["num.partitions=2", "log.message.timestamp.type=LogAppendTime"]
    with server("kafka.sh", "run", work / "kafka", port, free_port(), *broker), Flink(work, heap="14g") as flink:
        wait_for(port)
        setup, queries = load(input_folder(events, 1) / "events")
        lines = files("lines", input_folder(events, 1) / "events", "raw", "line STRING")
        by_file = topic("events", "'format' = 'raw', 'sink.partitioner' = 'fixed'")
        on_weir(weir, work, [setup[0], "SET 'execution.checkpointing.interval' = '0'", lines,
                             f"CREATE TABLE t {by_file} AS SELECT * FROM lines"])
        setup = [re.sub(r"WITH \('connector'.*", topic("events", whole), statement) for statement in setup]
        once = topic("copy", "'format' = 'json', 'sink.delivery-guarantee' = 'exactly-once', "
                     "'sink.transactional-id-prefix' = 'bench', 'properties.transaction.timeout.ms' = '600000'")
        jobs = {name: [discard(queries[name])] for name in ("q0", "q5", "q8")}
        jobs["exactly once"] = ["SET 'execution.checkpointing.interval' = '10 s'",
                                f"CREATE TABLE t {once} AS {queries['q0']}"]
        on_flink(flink, setup + jobs["q0"])
        print("| job | Flink CPU s | weir CPU s | ratio |")
        for name, script in jobs.items():
            theirs, ours = on_flink(flink, setup + script)[1], on_weir(weir, work, setup + script)[1]
            print(f"| {name} | {theirs:.1f} | {ours:.2f} | {theirs / ours:.1f} |", flush=True)
        stamped = "(n INT, arrived TIMESTAMP_LTZ(3) METADATA FROM 'timestamp' VIRTUAL"
        quick = ["SET 'execution.checkpointing.interval' = '0'", f"CREATE TABLE ping {stamped}) {topic('ping')}"]
        pong = f"CREATE TABLE pong {stamped}, sent TIMESTAMP_LTZ(3)) {topic('pong', whole)}"
        on_weir(weir, work, [*quick, "INSERT INTO ping VALUES (NULL)"])
        with start(weir, work, [*quick, pong, "INSERT INTO pong SELECT n, arrived FROM ping"]) as relay:
            on_weir(weir, work, [*quick, "CREATE TABLE s (n INT) WITH ('connector' = 'datagen', 'rows-per-second' = "
                                 "'100000', 'number-of-rows' = '2000000')", "INSERT INTO ping SELECT n FROM s"])
            relay.terminate()
        delays = ("SELECT PERCENTILE(TIMESTAMPDIFF(MILLISECOND, sent, arrived), ARRAY[0.5, 0.99]) FROM pong "
                  "WHERE sent > (SELECT MAX(sent) FROM pong) - INTERVAL '10' SECOND")
        print("ms from the input's append to the result's, p50 and p99:", start(weir, work, [pong, delays])
              .communicate()[0].split(b"\t")[-1].decode())


def formats(weir: str, work: Path) -> None:
    events = 1_000_000
    source, rows = files("source", bids(weir, work, events, "parquet"), "parquet"), events * 46 / 50
    print("| format | million rows/s written | read |")
    for form, compression in [("json", ""), ("json", "gzip"), ("json", "zstd"), ("csv", ""), ("raw", ""), ("avro", ""),
                              ("parquet", ""), ("debezium-json", ""), ("canal-json", ""), ("maxwell-json", "")]:
        columns, selected = ("url STRING", "url") if form == "raw" else (BIDS, "*")
        table = files("t", work / "out", form, columns, compression and f", 'sink.compression' = '{compression}'")
        written = median(weir, work, [source, table, f"INSERT INTO t SELECT {selected} FROM source"])
        read = statistics.median(on_weir(weir, work, [table, discard("SELECT * FROM t")])[0] for _ in range(3))
        print(f"| {form} {compression} | {rows / written / 1e6:.1f} | {rows / read / 1e6:.1f} |", flush=True)


class Registry(BaseHTTPRequestHandler):
    """Stands in for a schema registry."""
    schemas: list[bytes] = []

    def do_POST(self) -> None:
        self.schemas.append(self.rfile.read(int(self.headers["Content-Length"])))
        self.answer(json.dumps({"id": len(self.schemas)}).encode())

    def do_GET(self) -> None:
        self.answer(self.schemas[int(self.path.split("?")[0].split("/")[-1]) - 1])

    def answer(self, body: bytes) -> None:
        self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def confluent(weir: str, work: Path) -> None:
    source, rows = files("source", bids(weir, work, 1_000_000, "parquet"), "parquet"), 920_000
    registry, port = ThreadingHTTPServer(("127.0.0.1", 0), Registry), free_port()
    threading.Thread(target=registry.serve_forever, daemon=True).start()
    with server("kafka.sh", "run", work / "confluent", port, free_port(), "num.partitions=2"):
        wait_for(port)
        for form in ("avro-confluent", "debezium-avro-confluent"):
            walls = []
            for topic in ("warm-up", "timed"):
                table = (f"CREATE TABLE t ({BIDS}) WITH ('connector' = 'kafka', 'topic' = '{form}-{topic}', "
                         f"'properties.bootstrap.servers' = '127.0.0.1:{port}', 'scan.bounded.mode' = 'latest-offset', "
                         f"'format' = '{form}', '{form}.url' = 'http://127.0.0.1:{registry.server_port}')")
                setup = ["SET 'execution.checkpointing.interval' = '0'", source, table]
                walls = [on_weir(weir, work, [*setup, sql])[0]
                         for sql in ("INSERT INTO t SELECT * FROM source", discard("SELECT * FROM t"))]
            print(f"| {form} |", *(f"{rows / wall / 1e6:.2f} |" for wall in walls), flush=True)


def jdbc(weir: str, work: Path) -> None:
    rows, password = 1_000_000, "weir-password"
    os.environ.update(PGPASSWORD=password, MYSQL_PWD=password)
    work.chmod(0o755)
    source = files("source", bids(weir, work, 1_100_000, "parquet"), "parquet", f"{BIDS}, arrived AS PROCTIME()")
    numbered = f"SELECT ROW_NUMBER() OVER (ORDER BY arrived), price, channel, ts FROM source LIMIT {rows}"
    for kind, scheme in [("postgres", "postgresql"), ("mariadb", "mysql")]:
        port = free_port()
        client = (["psql", "-XqAt", "-h", "127.0.0.1", "-p", port, "-U", "weir", "-c"] if kind == "postgres" else
                  ["mariadb", "--no-defaults", "-NB", "-h", "127.0.0.1", "-P", port, "-u", "weir", "weir", "-e"])
        with server("database.sh", kind, work / kind, port):
            while subprocess.run([*client, "SELECT 1"], capture_output=True).returncode:
                time.sleep(0.2)
            for mode, key in [("insert", ""), ("upsert", "PRIMARY KEY")]:
                others = "price BIGINT, channel VARCHAR(40), ts TIMESTAMP(3)"
                subprocess.run([*client, f"CREATE TABLE {mode}ed (id BIGINT {key}, {others})"], check=True)
                sink = (f"CREATE TABLE t (id BIGINT {key and key + ' NOT ENFORCED'}, {others}) WITH ("
                        f"'connector' = 'jdbc', 'url' = 'jdbc:{scheme}://127.0.0.1:{port}/weir', "
                        f"'table-name' = '{mode}ed', 'username' = 'weir', 'password' = '{password}')")
                wall = on_weir(weir, work, [source, sink, f"INSERT INTO t {numbered}"])[0]
                assert int(subprocess.check_output([*client, f"SELECT COUNT(*) FROM {mode}ed"])) == rows
                print(f"| {kind} | {mode} | {rows / wall:,.0f} rows/s |", flush=True)


def datastream(_weir: str, _work: Path) -> None:
    subprocess.run([sys.executable, HERE / "datastream" / "compare.py"], check=True)


def in_rounds(work: Path, rounds: int) -> tuple[list[str], dict[str, str]]:
    """Nexmark with its events read many times over, each time with later times and new ids."""
    folder = work / f"rounds-{rounds}"
    for number in range(rounds):
        (folder / f"lap={number}").mkdir(parents=True, exist_ok=True)
        for part in (input_folder(EVENTS, 1) / "events").iterdir():
            if not (link := folder / f"lap={number}" / part.name).exists():
                link.symlink_to(part)
    setup, queries = load(folder)
    later = "+ INTERVAL '10' MINUTE * lap"
    edits = {"kind INT,": "kind INT, lap INT,", "bid.ts END": f"bid.ts END {later}",
             ") WITH": ") PARTITIONED BY (lap) WITH", "auction.expires,": f"auction.expires {later} AS expires,",
             "auction.id,": "auction.id + lap * 1000000 AS id,",
             "bid.auction,": "bid.auction + lap * 1000000 AS auction,"}
    for old, new in edits.items():
        setup = [statement.replace(old, new) for statement in setup]
    return setup, queries


def checkpoint_cost(weir: str, work: Path) -> None:
    print("| query | million events | seconds without | with | cost |")
    for name, rounds in [("q5", 56), ("q9", 24), ("q18", 42)]:
        setup, queries = in_rounds(work, rounds)
        # Without expiry, a minute of q9 or q18 would not fit in memory.
        script = [*setup, "SET 'table.exec.state.ttl' = '10 s'", *job(name, queries[name], work / "out")]
        off, on = (on_weir(weir, work, [f"SET 'execution.checkpointing.interval' = '{interval}'", *script])[0]
                   for interval in ("0", "10 s"))
        print(f"| {name} | {rounds * EVENTS // 10**6} | {off:.1f} | {on:.1f} | {1 - off / on:.1%} |", flush=True)


def start(weir: str, work: Path, script: list[str]) -> subprocess.Popen[bytes]:
    return subprocess.Popen([weir, "run", "--format", "tsv", "-e", ";".join(script)], cwd=work, stdout=subprocess.PIPE)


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
    manifest = json.loads(max((work / "large").glob("*/checkpoints/*.json")).read_text())["manifest"]
    size = sum(part["segment"]["length"] for operator in manifest["operators"] for part in operator["segments"])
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


def status(process: subprocess.Popen[bytes]) -> tuple[float, float]:
    """Resident MiB, and CPU seconds so far."""
    fields = Path(f"/proc/{process.pid}/stat").read_text().split()
    cpu = sum(int(task.read_text().split()[0]) for task in Path(f"/proc/{process.pid}/task").glob("*/schedstat"))
    return int(fields[23]) * os.sysconf("SC_PAGE_SIZE") / 2**20, cpu / 1e9


def footprint(weir: str, work: Path) -> None:
    print(f"SELECT 1: {median(weir, work, ['SELECT 1']) * 1000:.0f} ms")
    (work / "empty").mkdir()
    watched = files("t", work / "empty", "csv", more=", 'source.monitor-interval' = '1 s'")
    with start(weir, work, [watched, "SELECT auction, COUNT(*) FROM t GROUP BY auction"]) as process:
        time.sleep(1)
        before = status(process)[1]
        time.sleep(5)
        print(f"idle: {(status(process)[1] - before) / 5:.2%} of a core")
        process.kill()
    setup, queries = in_rounds(work, 4)
    with start(weir, work, [*setup, queries["q18"]]) as process:
        assert process.stdout
        memory = []
        for _ in range(4):
            for _ in range(5_000):
                process.stdout.readline()
                time.sleep(0.001)
            memory.append(f"{status(process)[0]:.0f}")
        print("MiB after each 5,000 rows, read a row a millisecond from 6.4 GB:", *memory)
        process.kill()
    for name in ("q0", "q5", "q11"):
        walls = [median(weir, work, [*in_rounds(work, rounds)[0], f"SET 'parallelism.default' = '{workers}'",
                                     discard(queries[name])]) for rounds, workers in ((1, 1), (1, 2))]
        tenfold = on_weir(weir, work, [*in_rounds(work, 10)[0], discard(queries[name])])[0]
        print(f"{name}: two workers {walls[0] / walls[1]:.2f}x one; ten times the events {tenfold / walls[1]:.1f}x")


def main() -> None:
    parts: list[Callable[[str, Path], None]] = [nexmark, workloads, operators, formats, kafka, confluent, jdbc,
                                                datastream, checkpoints, footprint]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--weir", default="target/release/weir", type=lambda path: str(Path(path).resolve()))
    args = parser.parse_args()
    by_name = {part.__name__: part for part in parts}
    if unknown := set(args.names) - set(by_name):
        parser.error(f"there is no part {unknown.pop()}")
    with tempfile.TemporaryDirectory() as work:
        for name in args.names or by_name:
            print(f"\n## {name}", flush=True)
            by_name[name](args.weir, Path(work))


if __name__ == "__main__":
    main()
