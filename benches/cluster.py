"""Two processes of one worker against one process of two, on Nexmark q5, q8 and q16, over loopback.

Each figure is that of the median run by wall time. Bytes are those that the workers send each other, before TLS.
"""
from __future__ import annotations

import os
import re
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

from support import EVENTS, input_folder, job, load, on_weir

QUERIES = ("q5", "q8", "q16")
RUNS = 5


def on_cluster(weir: str, work: Path, script: list[str]) -> tuple[float, float, int]:
    """Wall seconds, and the CPU seconds and bytes sent of both processes."""
    with socket.create_server(("127.0.0.1", 0)) as first, socket.create_server(("127.0.0.1", 0)) as second:
        peers = ",".join(f"127.0.0.1:{free.getsockname()[1]}" for free in (first, second))
    environment = {**os.environ, "WEIR_PEERS": peers, "WEIR_CLUSTER_SECRET": secrets.token_hex(32)}
    logs, children, start = [work / f"process-{number}.log" for number in range(2)], {}, time.perf_counter()
    for number, log in enumerate(logs):
        with log.open("w") as stderr:
            command = [weir, "run", "--verbose", "--process", str(number), "-e", ";\n".join(script)]
            child = subprocess.Popen(command, cwd=work, env=environment, stdout=subprocess.DEVNULL, stderr=stderr)
        children[child.pid] = child
    cpu = 0.0
    while children:
        pid, status, usage = os.wait4(-1, 0)
        if children.pop(pid, None) and status:
            for other in children.values():
                other.kill()
            sys.exit("".join(log.read_text() for log in logs))
        cpu += usage.ru_utime + usage.ru_stime
    wall = time.perf_counter() - start
    return wall, cpu, sum(int(sent) for log in logs for sent in re.findall(r"sent (\d+) bytes", log.read_text()))


def cluster(weir: str, work: Path) -> None:
    setup, queries = load(input_folder(EVENTS, 1) / "events")
    print("| query | one process: million events/s | CPU ns/event | two: million events/s | CPU ns/event "
          "| bytes/event | share |")
    for name in QUERIES:
        script = setup + job(name, queries[name], work / "out")
        runs = [(on_weir(weir, work, script), on_cluster(weir, work, script)) for _ in range(RUNS)]
        one_wall, one_cpu, _ = sorted(alone for alone, _ in runs)[RUNS // 2]
        two_wall, two_cpu, sent = sorted(spread for _, spread in runs)[RUNS // 2]
        print(f"| {name} | {EVENTS / one_wall / 1e6:.2f} | {one_cpu / EVENTS * 1e9:.0f} "
              f"| {EVENTS / two_wall / 1e6:.2f} | {two_cpu / EVENTS * 1e9:.0f} | {sent / EVENTS:.1f} "
              f"| {one_wall / two_wall:.0%} |", flush=True)
