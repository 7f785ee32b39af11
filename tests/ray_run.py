"""Runs `he2eel link-ray` as a script, and kills an actor once the first shard is written."""

import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import psutil

from spacy_he2eel.cli.main import app


def actors():
    for process in psutil.Process().children(recursive=True):
        try:
            if "JsonlLinker" in " ".join(process.cmdline()):
                yield process.pid
        except psutil.Error:
            continue


def listening_hosts():
    return {c.laddr.ip for c in psutil.net_connections("tcp") if c.status == psutil.CONN_LISTEN}


def kill_an_actor(output):
    while not (written := sum(f.read_bytes().count(b"\n") for f in output.glob("*.jsonl"))):
        time.sleep(0.01)
    os.kill(next(actors()), signal.SIGKILL)
    print(f"killed after {written} records", flush=True)
    print("listening on", *listening_hosts(), flush=True)


if __name__ == "__main__":
    options = ["--model", sys.argv[1], "--actors", "1"]
    threading.Thread(target=kill_an_actor, args=(Path("jsonl-out"),), daemon=True).start()
    app(["link-ray", "jsonl", "--output", "jsonl-out", *options], standalone_mode=False)

    import ray

    cluster = ray.init("local", num_cpus=2, include_dashboard=False, _node_ip_address="127.0.0.1")
    address = cluster.address_info["gcs_address"]
    command = [sys.executable, "-m", "spacy_he2eel", "link-ray", "--address", address, *options]
    subprocess.run([*command, "bad.parquet", "--output", "bad-out"], stderr=sys.stdout)
    table = ["--kb", "table.json", "--column", "id=key", "--kb-option", "separator=;"]
    subprocess.run([*command, "parquet", "--output", "parquet-out", *table], check=True)
