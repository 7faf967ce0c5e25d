"""Builds random queries a step at a time. Each step is written in Flink SQL, and computed into a table of SQLite."""

import itertools
import random
import re
import sqlite3
from collections.abc import Callable
from dataclasses import dataclass, replace

# In seconds, as are all times in SQLite.
DISORDER = 5
MAX_ROWS = 300
# Names or expressions, each with its kind: number, text or time.
Columns = dict[str, str]


@dataclass(frozen=True)
class Relation:
    sql: str
    table: str
    columns: Columns
    # The time attribute. Without ties in it, the order of rows is defined.
    clock: str | None = None
    distinct_times: bool = False


def both(flink: str, sqlite: str) -> str:
    """Text that the two dialects spell differently."""
    return f"«{flink}¦{sqlite}»"


def spelled(text: str, dialect: int) -> str:
    while "«" in text:
        text = re.sub("«([^«¦»]*)¦([^«¦»]*)»", lambda found: found[dialect + 1], text)
    return text


def seconds(count: float) -> str:
    return both(f"INTERVAL '{count}' SECOND", str(count))


def source(relation: Relation, alias: str) -> str:
    return f"{both(relation.sql, relation.table)} AS {alias}"


def scope(relation: Relation, alias: str) -> Columns:
    return {f"{alias}.{name}": kind for name, kind in relation.columns.items()}


class Generator:
    def __init__(self, rng: random.Random, database: sqlite3.Connection, tables: list[Relation]) -> None:
        self.rng, self.database, self.tables, self.numbers = rng, database, tables, itertools.count()

    def query(self, depth: int, timed: bool = False) -> Relation:
        """With `timed`, the result has a time attribute. Few results are empty, and none is large."""
        if depth <= 0:
            return self.rng.choice([table for table in self.tables if table.clock or not timed])
        steps: list[Callable[[int], Relation]] = [self.window, self.interval_join, self.over, self.deduplicate]
        steps += [self.temporal_join]
        steps += [lambda depth: self.select(depth, timed), lambda depth: self.set_operation(depth, timed)]
        if not timed:
            steps += [self.join, self.aggregate, self.subquery] * 3 + [self.rank, self.limit, self.two_windows]
            steps += [self.lateral]
        while True:
            result = self.rng.choice(steps)(self.rng.choice([depth - 1, depth - 1, 0]))
            [count] = self.database.execute(f"SELECT COUNT(*) FROM {result.table}").fetchone()
            if (result.clock or not timed) and count <= MAX_ROWS and (count or self.rng.random() < 0.15):
                return result

    def step(self, items: Columns, rest: str, clock: str | None = None, distinct: bool = False) -> Relation:
        """`SELECT items rest`. `clock` is the item that is a time attribute."""
        listed = ", ".join(f"{item} AS c{at}" for at, item in enumerate(items))
        columns = {f"c{at}": kind for at, kind in enumerate(items.values())}
        text = f"SELECT {'DISTINCT ' * distinct}{listed} {rest}"
        return replace(self.store(text, columns), clock=clock and f"c{list(items).index(clock)}")

    def store(self, text: str, columns: Columns) -> Relation:
        table = f"t{next(self.numbers)}"
        self.database.execute(f"CREATE TABLE {table} AS {spelled(text, 1)}")
        return Relation(f"({spelled(text, 0)})", table, columns)

    def column(self, known: Columns, kind: str = "number") -> str:
        fallback = "CAST(1 AS BIGINT)" if kind == "number" else "LOWER('a')"
        return self.rng.choice([name for name in known if known[name] == kind] or [fallback])

    def some(self, known: Columns, least: int = 1, most: int = 4) -> Columns:
        return dict(self.rng.sample(list(known.items()), min(len(known), self.rng.randint(least, most))))

    def number(self, known: Columns) -> str:
        a, b = self.column(known), self.column(known)
        if self.rng.random() < 0.05:
            return f"CASE WHEN {self.condition(known)} THEN {a} ELSE {self.rng.choice([b, 'NULL', '0'])} END"
        computed = [f"({a} + {b})", f"({a} - 1)", f"({a} % 3)", f"COALESCE({a}, {b}, 0)", f"NULLIF({a}, 1)"]
        return self.rng.choice([a] * 8 + computed)

    def condition(self, known: Columns) -> str:
        a, b, text = self.number(known), self.number(known), self.column(known, "text")
        if self.rng.random() < 0.25:
            joined = self.condition(known) + self.rng.choice([" AND ", " OR ", " OR "]) + self.condition(known)
            return f"{self.rng.choice(['', '', 'NOT '])}({joined})"
        tests = [f"{self.comparison()} {b}", f"{self.comparison()} {self.rng.randint(0, 3)}", "IS NULL", "IS NOT NULL"]
        tests += ["IN (0, 1, 2)", "NOT IN (1, 5)", "IN (1, 3, NULL)", "BETWEEN 0 AND 4", f"IS DISTINCT FROM {b}"]
        return self.rng.choice([f"({a} {test})" for test in tests] + [f"({text} < 'b')", f"({text} IS NULL)"])

    def comparison(self) -> str:
        return self.rng.choice(["=", "<>", "<", "<=", ">", ">="])

    def maybe(self, word: str, known: Columns) -> str:
        return f" {word} {self.condition(known)}" if self.rng.random() < 0.3 else ""

    def link(self, left: Columns, right: Columns) -> str:
        kind = self.rng.choice(["number", "number", "text"])
        operator = self.rng.choice(["="] * 5 + ["IS NOT DISTINCT FROM", self.comparison()])
        return f"({self.column(left, kind)} {operator} {self.column(right, kind)}){self.maybe('AND', left | right)}"

    def call(self, known: Columns, over: str = "") -> tuple[str, str]:
        value, text = self.number(known), self.column(known, "text")
        if self.rng.random() < 0.15:
            return f"{self.rng.choice(['MIN', 'MAX'])}({text}){over}", "text"
        value = f"DISTINCT {value}" if not over and self.rng.random() < 0.2 else value
        rest = over or (f" FILTER (WHERE {self.condition(known)})" if self.rng.random() < 0.15 else "")
        calls = [f"{name}({value}){rest}" for name in ["SUM", "COUNT", "MIN", "MAX"]]
        average = both(f"AVG({value}){rest}", f"({calls[0]} / {calls[1]})")
        return self.rng.choice([*calls, f"COUNT(*){rest}", average]), "number"

    def calls(self, known: Columns, over: str = "") -> Columns:
        return dict(self.call(known, over) for _ in range(self.rng.randint(1, 3)))

    def total_order(self, known: Columns) -> str:
        return self.order(self.some(known, len(known), len(known)))

    def order(self, known: Columns) -> str:
        directions = ["", " DESC", " NULLS LAST", " DESC NULLS FIRST"]
        return "ORDER BY " + ", ".join(name + self.rng.choice(directions) for name in known)

    def partition(self, keys: Columns) -> str:
        return f"PARTITION BY {', '.join(keys)} " if keys else ""

    def untimed(self, known: Columns) -> Columns:
        return {name: kind for name, kind in known.items() if kind != "time"}

    def select(self, depth: int, timed: bool) -> Relation:
        rows = self.query(depth, timed)
        known, distinct = scope(rows, "a"), not timed and self.rng.random() < 0.3
        clock = f"a.{rows.clock}" if timed else None
        items = self.some(known) | {self.number(known): "number"} | ({clock: "time"} if clock else {})
        result = self.step(items, f"FROM {source(rows, 'a')} WHERE {self.condition(known)}", clock, distinct)
        return replace(result, distinct_times=rows.distinct_times)

    def join(self, depth: int) -> Relation:
        tables, known = "", Columns()
        for alias in "abc"[: self.rng.choice([2, 2, 2, 3])]:
            rows = self.query(self.rng.randint(0, depth) if known else depth)
            own = scope(rows, alias)
            joined = f" {self.join_kind()} {source(rows, alias)} ON {self.link(known, own)}"
            tables, known = tables + (joined if known else source(rows, alias)), known | own
        return self.step(self.some(known, 2), f"FROM {tables}{self.maybe('WHERE', known)}")

    def join_kind(self) -> str:
        return self.rng.choice(["JOIN", "JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN"])

    def interval_join(self, depth: int) -> Relation:
        left, right, kind = self.query(depth, True), self.query(self.rng.randint(0, depth), True), self.join_kind()
        a, b, time, other = scope(left, "a"), scope(right, "b"), f"a.{left.clock}", f"b.{right.clock}"
        low, high = seconds(self.rng.randint(0, 4)), seconds(self.rng.randint(0, 4))
        on = f"{self.column(a)} = {self.column(b)} AND {time} BETWEEN {other} - {low} AND {other} + {high}"
        clock = {"FULL JOIN": None, "RIGHT JOIN": other}.get(kind, time)
        rest = f"FROM {source(left, 'a')} {kind} {source(right, 'b')} ON {on}{self.maybe('AND', self.untimed(a | b))}"
        return self.step(self.some(self.untimed(a | b), 2) | {clock or time: "time"}, rest, clock)

    def temporal_join(self, depth: int) -> Relation:
        rows, kind = self.query(depth, True), self.rng.choice(["JOIN", "LEFT JOIN"])
        versions = next(table for table in self.tables if table.distinct_times)
        a, b, time = scope(rows, "a"), scope(versions, "b"), f"a.{rows.clock}"
        if "number" not in a.values():
            return rows
        valid = f" AND b.ts = (SELECT MAX(ts) FROM {versions.table} WHERE k = b.k AND ts <= {time})"
        table = both(f"versions FOR SYSTEM_TIME AS OF {time}", versions.table)
        on = f"{self.column(a)} = b.k{both('', valid)}{self.maybe('AND', self.untimed(a | b))}"
        rest = f"FROM {source(rows, 'a')} {kind} {table} AS b ON {on}"
        result = self.step(self.some(self.untimed(a | b), 2) | {time: "time"}, rest, time)
        return replace(result, distinct_times=rows.distinct_times)

    def lateral(self, depth: int) -> Relation:
        """The first row of a correlated subquery, and a comparison with all of its rows."""
        outer, inner = self.query(depth), self.query(self.rng.randint(0, depth))
        a, b = scope(outer, "a"), scope(inner, "b")
        rows, own, value = f"FROM {source(inner, 'b')} WHERE {self.link(a, b)}", self.number(a), self.column(b)
        first = f"(SELECT {value} {rows} {self.order({value: 'number'})} LIMIT 1)"
        operator = self.rng.choice(["<", "<=", ">", ">="])
        none_fails = f"NOT EXISTS (SELECT 1 {rows} AND ({own} {operator} {value}) IS NOT TRUE)"
        test = both(f"{own} {operator} ALL (SELECT {value} {rows})", none_fails)
        where = self.rng.choice(["", f" WHERE {test}"])
        return self.step(self.some(a) | {first: "number"}, f"FROM {source(outer, 'a')}{where}")

    def aggregate(self, depth: int) -> Relation:
        rows = self.query(depth)
        known = scope(rows, "a")
        keys, calls = self.some(known, 0, 2), self.calls(known)
        rest = f"FROM {source(rows, 'a')}{self.maybe('WHERE', known)}"
        if len(keys) == 2 and self.rng.random() < 0.3:
            return self.rollup(keys, calls, rest)
        rest += f" GROUP BY {', '.join(keys)}{self.maybe('HAVING', keys | calls)}" if keys else ""
        return self.step(self.some(keys, 0) | calls, rest)

    def rollup(self, keys: Columns, calls: Columns, rest: str) -> Relation:
        first, second = keys
        flink = self.step(keys | calls, f"{rest} GROUP BY {both(f'ROLLUP ({first}, {second})', f'{first}, {second}')}")
        for kept, grouping in [(first, f"GROUP BY {first}"), ("NULL", "")]:
            totals = f"INSERT INTO {flink.table} SELECT {kept}, NULL, {', '.join(calls)} {rest} {grouping}"
            self.database.execute(spelled(totals, 1))
        return flink

    def subquery(self, depth: int) -> Relation:
        outer, inner = self.query(depth), self.query(self.rng.randint(0, depth))
        a, b = scope(outer, "a"), scope(inner, "b")
        where = self.rng.choice([f" WHERE {self.link(a, b)}", f" WHERE {self.link(a, b)}", self.maybe("WHERE", b)])
        rows, negation = f"FROM {source(inner, 'b')}{where}", self.rng.choice(["", "NOT "])
        scalar = f"(SELECT {self.rng.choice(['SUM', 'COUNT', 'MIN', 'MAX'])}({self.number(b)}) {rows})"
        tests = [f"{negation}EXISTS (SELECT 1 {rows})", f"{self.number(a)} {self.comparison()} {scalar}"]
        test = self.rng.choice([*tests, f"{self.number(a)} {negation}IN (SELECT {self.number(b)} {rows})"])
        if self.rng.random() < 0.35:
            value = self.rng.choice([scalar, f"CAST(CASE WHEN {test} THEN 1 WHEN NOT ({test}) THEN 0 END AS BIGINT)"])
            return self.step(self.some(a) | {value: "number"}, f"FROM {source(outer, 'a')}")
        return self.step(self.some(a), f"FROM {source(outer, 'a')} WHERE {test}{self.maybe('OR', a)}")

    def set_operation(self, depth: int, timed: bool) -> Relation:
        sides = []
        for rows in [self.query(depth, timed), self.query(self.rng.randint(0, depth), timed)]:
            known = scope(rows, "a")
            items = {self.number(known): "number", self.column(known, "text"): "text"}
            sides.append(self.step(items | ({f"a.{rows.clock}": "time"} if timed else {}), f"FROM {source(rows, 'a')}"))
        name = (
            "UNION ALL" if timed else self.rng.choice(["UNION", "INTERSECT", "EXCEPT"]) + self.rng.choice(["", " ALL"])
        )
        text = f" {name} ".join(f"SELECT * FROM {source(side, 'a')}" for side in sides)
        if name in ("INTERSECT ALL", "EXCEPT ALL"):
            copies = (f"SELECT c0, c1, ROW_NUMBER() OVER (PARTITION BY c0, c1) FROM {side.table}" for side in sides)
            text = both(text, f"SELECT c0, c1 FROM ({name.replace('ALL', '').center(12).join(copies)})")
        return replace(self.store(text, sides[0].columns), clock="c2" if timed else None)

    def ranked(self, rows: Relation, function: str, window: str, limit: str, clock: str | None = None) -> Relation:
        known = scope(rows, "a")
        numbered = self.step(known | {f"{function}() OVER ({window})": "number"}, f"FROM {source(rows, 'a')}")
        known = scope(numbered, "a")
        clock = clock and f"a.c{list(rows.columns).index(clock)}"
        items = self.some(known, 2) | ({clock: "time"} if clock else {})
        return self.step(items, f"FROM {source(numbered, 'a')} WHERE a.c{len(rows.columns)} {limit}", clock)

    def rank(self, depth: int) -> Relation:
        rows = self.query(depth)
        return self.top(rows, self.some(scope(rows, "a"), 0, 2))

    def top(self, rows: Relation, keys: Columns) -> Relation:
        known, function = scope(rows, "a"), self.rng.choice(["ROW_NUMBER", "ROW_NUMBER", "RANK", "DENSE_RANK"])
        order = self.total_order(known) if function == "ROW_NUMBER" else self.order(self.some(known, 1, 2))
        limit = self.rng.choice(["= 1", "= 2", "<= 2", "< 5", "BETWEEN 2 AND 3"])
        return self.ranked(rows, function, self.partition(keys) + order, limit)

    def limit(self, depth: int) -> Relation:
        rows = self.query(depth)
        known, count = scope(rows, "a"), f"LIMIT {self.rng.randint(1, 9)}{self.rng.choice(['', ' OFFSET 2'])}"
        return self.step(self.some(known), f"FROM {source(rows, 'a')} {self.total_order(known)} {count}")

    def in_order(self, depth: int) -> Relation:
        """Rows of which no two have the same time."""
        return next(rows for rows in (self.query(max(depth - n, 0), True) for n in range(99)) if rows.distinct_times)

    def deduplicate(self, depth: int) -> Relation:
        rows, direction = self.in_order(depth), self.rng.choice(["", " DESC"])
        window = f"{self.partition(self.some(self.untimed(scope(rows, 'a')), 0, 2))}ORDER BY a.{rows.clock}{direction}"
        return replace(
            self.ranked(rows, "ROW_NUMBER", window, "= 1", None if direction else rows.clock), distinct_times=True
        )

    def over(self, depth: int) -> Relation:
        unit = self.rng.choice(["ROWS", "RANGE"])
        rows = self.in_order(depth) if unit == "ROWS" else self.query(depth, True)
        known, clock, length = self.untimed(scope(rows, "a")), f"a.{rows.clock}", self.rng.randint(1, 6)
        start = self.rng.choice(["UNBOUNDED", str(length) if unit == "ROWS" else seconds(length)])
        order = f"{self.partition(self.some(known, 0, 1))}ORDER BY {clock}"
        calls = self.calls(known, f" OVER ({order} {unit} BETWEEN {start} PRECEDING AND CURRENT ROW)")
        if unit == "ROWS" and self.rng.random() < 0.3:
            calls = {f"LAG({self.number(known)}, {self.rng.randint(1, 3)}) OVER ({order})": "number"}
        result = self.step(self.some(known) | calls | {clock: "time"}, f"FROM {source(rows, 'a')}", clock)
        return replace(result, distinct_times=rows.distinct_times)

    def windowed(self, rows: Relation, function: str, step: int, size: int) -> Relation:
        """The rows, each with its windows."""
        time, keys = rows.clock, self.some(self.untimed(rows.columns), 0, 1) if function == "SESSION" else {}
        # As in Flink, a row exactly a gap away may or may not join a session that the watermark has just closed.
        gap = size + (0 if rows in self.tables else 0.5)
        both_lengths = f"{seconds(step)}, {seconds(size)}"
        lengths = {"TUMBLE": seconds(size), "SESSION": seconds(gap)}.get(function, both_lengths)
        flink = f"TABLE({function}(TABLE {rows.sql} {self.partition(keys)}, DESCRIPTOR({time}), {spelled(lengths, 0)}))"
        steps = f"(SELECT column1 AS n FROM (VALUES {', '.join(f'({n})' for n in range(0, size, step))}))"
        first = f"{time} - {time} % {size}"
        session = f"OVER (PARTITION BY {', '.join([*keys, 'session'])})"
        ordered = f"OVER ({self.partition(keys)}ORDER BY {time})"
        gaps = f"SELECT *, COALESCE({time} - LAG({time}) {ordered} > {gap}, 0) AS gap FROM {rows.table}"
        start, end, rest = {
            "TUMBLE": (first, f"{first} + {size}", rows.table),
            "HOP": (
                f"{time} - {time} % {step} - n",
                f"{time} - {time} % {step} - n + {size}",
                f"{rows.table}, {steps}",
            ),
            "CUMULATE": (first, f"{first} + n + {step}", f"{rows.table}, {steps} WHERE window_end > {time}"),
            "SESSION": (
                f"MIN({time}) {session}",
                f"MAX({time}) {session} + {gap}",
                f"(SELECT *, SUM(gap) {ordered} AS session FROM ({gaps}))",
            ),
        }[function]
        text = f"SELECT {', '.join(rows.columns)}, {start} AS window_start, {end} AS window_end FROM {rest}"
        stored = self.store(text, self.untimed(rows.columns) | {"window_start": "time", "window_end": "time"})
        # Its clock stands for the keys that a session's aggregate must group by.
        return replace(stored, sql=flink, clock=next(iter(keys), None))

    def window_shape(self, *more: str) -> tuple[str, int, int]:
        step = self.rng.choice([2, 3, 5])
        return self.rng.choice(["TUMBLE", "HOP", "CUMULATE", *more]), step, step * self.rng.randint(1, 3)

    def window_aggregate(self, rows: Relation) -> Relation:
        known = self.untimed(scope(rows, "a"))
        keys = {"a.window_start": "time", "a.window_end": "time"} | self.some(known, 0, 1)
        keys |= {f"a.{rows.clock}": rows.columns[rows.clock]} if rows.clock else {}
        return self.step(keys | self.calls(known), f"FROM {source(rows, 'a')} GROUP BY {', '.join(keys)}")

    def window(self, depth: int) -> Relation:
        rows = self.windowed(self.query(depth, True), *self.window_shape("SESSION"))
        form = self.rng.choice(["aggregate", "aggregate", "time", "top", "top of aggregate"])
        if form == "top":
            return self.top(rows, {"a.window_start": "time", "a.window_end": "time"})
        if form == "time":
            known, time = self.untimed(scope(rows, "a")), both("a.window_time", "CAST(a.window_end - 0.001 AS INT)")
            keys = ["a.window_start", "a.window_end", time] + ([f"a.{rows.clock}"] if rows.clock else [])
            rest = f"FROM {source(rows, 'a')} GROUP BY {', '.join(keys)}"
            first = self.step(self.calls(known) | {time: "time"}, rest, time)
            return self.window_aggregate(self.windowed(first, *self.window_shape()))
        groups = self.window_aggregate(rows)
        return groups if form == "aggregate" else self.top(groups, {"a.c0": "time", "a.c1": "time"})

    def two_windows(self, depth: int) -> Relation:
        shape, sides = self.window_shape(), []
        for rows in [self.query(depth, True), self.query(self.rng.randint(0, depth), True)]:
            windows = self.windowed(rows, *shape)
            items = {"a.window_start": "time", "a.window_end": "time"} | self.untimed(scope(windows, "a"))
            plain = self.rng.random() < 0.5
            sides.append(self.step(items, f"FROM {source(windows, 'a')}") if plain else self.window_aggregate(windows))
        a, b = scope(sides[0], "a"), scope(sides[1], "b")
        on = f"a.c0 = b.c0 AND a.c1 = b.c1 AND {self.link(a, b)}"
        left, right = source(sides[0], "a"), source(sides[1], "b")
        if self.rng.random() < 0.3:
            test = f"{self.rng.choice(['', 'NOT '])}EXISTS (SELECT 1 FROM {right} WHERE {on})"
            return self.step(self.some(a, 2), f"FROM {left} WHERE {test}")
        return self.step(self.some(a | b, 2), f"FROM {left} {self.join_kind()} {right} ON {on}")
