#!/usr/bin/env python3
"""Runs random queries over random data, and compares the tables that their changelogs leave with SQLite's answers.

    scripts/random_queries.py target/debug/weir --queries 2000 --seed 1

The files of a round with a wrong answer are kept. No row is late, as a batch engine could not tell.
"""

import argparse
import json
import random
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from query_generator import DISORDER, Generator, Relation

QUERIES_PER_ROUND = 50
START = 1_700_000_400
Row = tuple[int | str | None, ...]


@dataclass
class Case:
    sql: str
    expected: Counter[str]


def timestamp(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%d %H:%M:%S.%f")[:-3]


def random_row(rng: random.Random, time: int) -> Row:
    number, text = rng.choice([None, *range(-3, 9)]), rng.choice([None, "", "a", "a", "ab", "b", "é"])
    return rng.choice([None, 0, 1, 1, 2, 3]), number, text, time


def as_object(row: Row | None) -> dict[str, int | str | None] | None:
    return {"k": row[0], "v": row[1], "s": row[2], "ts": timestamp(int(row[3] or 0))} if row else None


def events(rng: random.Random, has_ties: bool) -> list[Row]:
    rows, time = list[Row](), START
    for _ in range(rng.choice([1, 12, 25, 40])):
        time += rng.choice([0 if has_ties else 1, 1, 1, 2, 7])
        rows += [random_row(rng, time)] * (rng.choice([1, 1, 1, 2]) if has_ties else 1)
    return sorted(rows, key=lambda row: int(row[3] or 0) + rng.uniform(0, DISORDER - 1))


def changes(rng: random.Random, has_key: bool) -> tuple[list[Row], list[object]]:
    """The rows that are left, and Debezium's messages."""
    rows, messages = list[Row](), list[object]()
    for step in range(40):
        before = rows.pop(rng.randrange(len(rows))) if rows and rng.random() < 0.5 else None
        after = None if before and rng.random() < 0.4 else random_row(rng, START + step)
        if after and has_key:
            after = (rng.choice([key for key in range(-2, 60) if all(row[0] != key for row in rows)][:3]), *after[1:])
        rows += [after] if after else []
        operation = "u" if before and after else "c" if after else "d"
        messages.append({"before": as_object(before), "after": as_object(after), "op": operation})
    return rows, messages


def create_tables(rng: random.Random, folder: Path, database: sqlite3.Connection) -> tuple[str, list[Relation]]:
    columns, ddl, tables = {"k": "number", "v": "number", "s": "text", "ts": "time"}, "", []
    for name in ["steady", "tied", "changing", "keyed"]:
        if name in ("steady", "tied"):
            rows = events(rng, name == "tied")
            messages: list[object] = [as_object(row) for row in rows]
            extra, form = f", WATERMARK FOR ts AS ts - INTERVAL '{DISORDER}' SECOND", "json"
            tables.append(Relation(name, name, columns, clock="ts", distinct_times=name == "steady"))
        else:
            rows, messages = changes(rng, name == "keyed")
            extra, form = ", PRIMARY KEY (k) NOT ENFORCED" if name == "keyed" else "", "debezium-json"
            tables.append(Relation(name, name, columns))
        path = folder / f"{name}.json"
        path.write_text("".join(json.dumps(message) + "\n" for message in messages))
        ddl += f"CREATE TABLE {name} (k BIGINT, v BIGINT, s STRING, ts TIMESTAMP(3){extra}) "
        ddl += f"WITH ('connector' = 'filesystem', 'path' = '{path}', 'format' = '{form}');\n"
        database.execute(f"CREATE TABLE {name} (k, v, s, ts)")
        database.executemany(f"INSERT INTO {name} VALUES (?, ?, ?, ?)", rows)
    return f"{ddl}CREATE TABLE versions (PRIMARY KEY (k) NOT ENFORCED) LIKE steady;\n", tables


def random_case(rng: random.Random, generator: Generator) -> Case:
    query = generator.query(rng.choice([1, 2, 2, 3, 3, 4]))
    expected = Counter[str]()
    for row in generator.database.execute(f"SELECT {', '.join(query.columns)} FROM {query.table}"):
        typed = zip(row, query.columns.values())
        cells = (r"\N" if value is None else timestamp(value) if kind == "time" else value for value, kind in typed)
        expected["\t".join(map(str, cells))] += 1
    settings = f"SET 'parallelism.default' = '{rng.choice([1, 2, 3, 5])}'; "
    settings += f"SET 'weir.batch-rows' = '{rng.choice([1, 2, 7, 8192])}';"
    return Case(f"{settings} SELECT {', '.join(query.columns)} FROM {query.sql} AS q;\n", expected)


def judge(case: Case, changelog: list[str]) -> str | None:
    table = Counter[str]()
    for change in changelog:
        kind, row = change.split("\t", 1)
        table[row] += 1 if kind.startswith("+") else -1
        if table[row] < 0:
            return f"takes back a row that is not there: {row!r}"
    missing, extra = list(case.expected - table), list(table - case.expected)
    return f"missing {missing[:5]}, extra {extra[:5]}" if missing or extra else None


def faults(weir: str, ddl: str, cases: list[Case]) -> Iterator[tuple[Case, str]]:
    """Runs the cases in one process. If that fails, those from the last with a header on are run again."""
    script = ddl + "".join(case.sql for case in cases)
    ended = subprocess.run([weir, "run", "--format", "tsv", "-"], input=script, capture_output=True, text=True)
    changelogs = [result.split("\n")[1:] for result in ("\n" + ended.stdout.removesuffix("\n")).split("\nop\t")[1:]]
    complete = len(cases) if ended.returncode == 0 else max(len(changelogs) - 1, 0)
    for case, changelog in zip(cases[:complete], changelogs[:complete], strict=True):
        if fault := judge(case, changelog):
            yield case, fault
    if ended.returncode != 0 and len(cases) == 1:
        yield cases[0], f"exit status {ended.returncode}: {ended.stderr.strip()}"
    elif rest := cases[complete:]:
        for part in filter(None, [rest[:1], rest[1:]]):
            yield from faults(weir, ddl, part)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("weir", help="the binary")
    parser.add_argument("--queries", type=int, default=2000)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    wrong = with_rows = 0
    for first in range(0, options.queries, QUERIES_PER_ROUND):
        rng = random.Random(f"{options.seed} {first}")
        folder, database = Path(tempfile.mkdtemp(prefix="weir-queries-")), sqlite3.connect(":memory:")
        ddl, tables = create_tables(rng, folder, database)
        generator = Generator(rng, database, tables)
        cases = [random_case(rng, generator) for _ in range(min(QUERIES_PER_ROUND, options.queries - first))]
        with_rows += sum(bool(case.expected) for case in cases)
        found = list(faults(options.weir, ddl, cases))
        for number, (case, fault) in enumerate(found):
            (folder / f"{number}.sql").write_text(ddl + case.sql)
            print(f"{folder}/{number}.sql: {fault}", flush=True)
        wrong += len(found)
        if not found:
            shutil.rmtree(folder)
    print(f"{options.queries} queries, {with_rows} of them with rows: {wrong} wrong")
    return int(wrong > 0)


if __name__ == "__main__":
    sys.exit(main())
