#!/usr/bin/env python3
"""Runs the same DataStream jobs on weir and on Flink's Java API, checks that they agree, and prints their times."""

import argparse
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).resolve().parent
FLINK_JARS = Path.home() / ".cache/weir/flink-2.3.0/pyflink/lib"


@dataclass(frozen=True)
class Job:
    title: str
    records: int
    # When a timer fires depends on when the watermark moves, so only the sum of the results is fixed.
    fixed_result_count: bool = True


JOBS = {
    "words": Job("word count", 40_000_000),
    "window": Job("keyed window", 40_000_000),
    "timers": Job("state and timers", 25_000_000, fixed_result_count=False),
}


@dataclass(frozen=True)
class Run:
    seconds: float
    results: int
    checksum: int


def output(command: list[str]) -> str:
    done = subprocess.run(command, cwd=HERE, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def run(command: list[str]) -> Run:
    seconds, results, checksum = output(command).splitlines()[-1].split()
    return Run(float(seconds), int(results), int(checksum))


def build_flink(jars: Path, classes: str) -> list[str]:
    if not any(jars.glob("flink-dist*.jar")):
        sys.exit(f"{jars} does not hold Flink's jars; give their folder with --flink-jars")
    class_path = os.pathsep.join([classes, str(jars / "*")])
    output(["javac", "-proc:none", "-nowarn", "-cp", class_path, "-d", classes, "Jobs.java"])
    return ["java", "-XX:+UseParallelGC", "-Xmx4g", "-cp", class_path, "Jobs"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="the built form of main.rs")
    parser.add_argument("--job", action="append", choices=JOBS, help="run only this job; may be repeated")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each job's number of records")
    parser.add_argument("--parallelism", type=int, default=os.cpu_count())
    parser.add_argument("--flink-jars", type=Path, default=FLINK_JARS, help="the lib folder of Flink 2.3")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as classes:
        engines = [build_flink(options.flink_jars.resolve(), classes), [options.program]]
        print("| job | records | Flink | weir | speed-up |\n|---|--:|--:|--:|--:|")
        for name in options.job or JOBS:
            job = JOBS[name]
            records = round(job.records * options.scale)
            flink, weir = (run([*engine, name, str(records), str(options.parallelism)]) for engine in engines)
            if flink.checksum != weir.checksum or (job.fixed_result_count and flink.results != weir.results):
                sys.exit(f"{job.title}: the results differ: Flink has {flink} and weir has {weir}")
            times = f"{flink.seconds:.2f} s | {weir.seconds:.2f} s | {flink.seconds / weir.seconds:.1f}x"
            print(f"| {job.title} | {records:,} | {times} |", flush=True)


if __name__ == "__main__":
    main()
