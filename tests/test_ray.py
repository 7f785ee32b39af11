"""`he2eel link-ray`, on a real Ray in a network namespace that has only loopback."""

import bz2
import csv
import gzip
import json
import lzma
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest
import tiny

from spacy_he2eel.errors import He2eelError

pa = pytest.importorskip("pyarrow")
parquet = pytest.importorskip("pyarrow.parquet")

# The second address stands in for the machine's own, which Ray would take if it were let.
SET_UP = "ip link set lo up && ip addr add 192.0.2.1/32 dev lo && ip route add default dev lo"
ONLY_LOOPBACK = ["unshare", "-rn", "sh", "-c", f'{SET_UP} && exec "$@"', "sh"]
N_SHARDS, SHARD_SIZE = 12, 256
PACKINGS = [("", bytes), (".xz", lzma.compress), (".GZ", gzip.compress), (".bz2", bz2.compress)]


def records():
    texts = [
        tiny.record(marked)["text"] for marked in tiny.sentences(N_SHARDS * SHARD_SIZE, seed=7)
    ]
    found = [{"id": number, "text": text} for number, text in enumerate(texts)]
    found[0] |= {"text": "We met\u2028Café Lumo.", "spans": "old", "seen": "2026-01-02"}
    found[1] |= {"text": "", "seen": {"by": [1, 2.5, None]}}
    return found


def as_lines(some):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in some)


@pytest.fixture(scope="module")
def environment(device, tmp_path_factory):
    if device != "cpu":
        pytest.skip("one run is enough")
    if not shutil.which("unshare") or subprocess.run([*ONLY_LOOPBACK, "true"]).returncode:
        pytest.skip("cannot make a network namespace")
    home = tmp_path_factory.mktemp("home")
    (home / "ray_bootstrap_config.yaml").write_text("{}")  # Or Ray asks which cloud it is on.
    return {**os.environ, "HOME": str(home), "RAY_USAGE_STATS_ENABLED": "0"}


@pytest.fixture(scope="module")
def ray_run(trained, environment, tmp_path_factory):
    """The folder of a finished run, what it printed, and what one process makes of its input."""
    folder, everything = tmp_path_factory.mktemp("ray"), records()
    for kind in ("jsonl", "parquet"):
        (folder / kind).mkdir()
        (folder / kind / "_SUCCESS").touch()
    for shard in range(N_SHARDS):
        some = everything[shard * SHARD_SIZE :][:SHARD_SIZE]
        suffix, pack = PACKINGS[shard % len(PACKINGS)]
        content = pack(as_lines(some).encode("utf-8-sig"))
        (folder / "jsonl" / f"{shard:02}.jsonl{suffix}").write_bytes(content)
        table = pa.Table.from_pylist([{"id": r["id"], "text": r["text"]} for r in some[:9]])
        parquet.write_table(table, folder / "parquet" / f"{shard:02}.parquet")
    parquet.write_table(pa.table({"text": ["It rained.", None]}), folder / "bad.parquet")
    rows = csv.DictReader(tiny.ENTITIES.replace("id,", "key,", 1).replace("|", ";").splitlines())
    (folder / "table.json").write_text(json.dumps(list(rows)))
    done = subprocess.run(
        [*ONLY_LOOPBACK, sys.executable, Path(__file__).with_name("ray_run.py"), trained],
        cwd=folder,
        env=environment,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr
    alone = tiny.he2eel("link", *sorted(folder.glob("jsonl/*.jsonl*")), "--model", trained).stdout
    expected = [json.loads(line) for line in alone.split("\n")[:-1]]
    for span in (span for record in expected for span in record["spans"]):
        span["score"] = pytest.approx(span["score"], abs=2e-4)  # Batches differ, so rounding does.
    return folder, done.stdout, expected


@pytest.mark.ray
def test_jsonl_is_linked_as_by_one_process_though_an_actor_is_killed(ray_run):
    folder, printed, expected = ray_run
    files = list(folder.glob("jsonl-out/*.jsonl"))
    assert 0 < int(printed.split("killed after ")[1].split()[0]) <= len(expected) / 2
    assert (folder / "jsonl-out" / "_SUCCESS").exists()
    found = [json.loads(line) for file in files for line in file.read_bytes().splitlines()]
    assert sorted(found, key=lambda record: record["id"]) == expected


@pytest.mark.ray
def test_parquet_is_linked_as_by_one_process_on_a_cluster_that_was_joined(ray_run):
    folder, _, expected = ray_run
    found = parquet.read_table(folder / "parquet-out").sort_by("id").to_pylist()
    assert found == [
        {field: record[field] for field in ("id", "text", "spans")}
        for record in expected
        if record["id"] % SHARD_SIZE < 9
    ]


@pytest.mark.ray
def test_a_ray_that_we_start_listens_on_loopback_alone(ray_run):
    hosts = ray_run[1].split("listening on ")[1].splitlines()[0].split()
    assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}


@pytest.mark.ray
def test_an_actors_refusal_reaches_the_user(ray_run):
    folder, printed, _ = ray_run
    assert 'needs a string in its "text" column' in printed.split("Ray stopped: ")[-1]
    assert not (folder / "bad-out" / "_SUCCESS").exists()


def processes_using(folder):
    found = psutil.process_iter(["name", "environ", "open_files"])
    return [
        process.info["name"]
        for process in found
        if (process.info["environ"] or {}).get("TMPDIR") == folder
        or any(file.path.startswith(folder) for file in process.info["open_files"] or ())
    ]


@pytest.mark.ray
@pytest.mark.parametrize("moment", ["starting", "linking"])
def test_sigterm_leaves_no_process_and_only_rays_logs(
    trained, environment, table, write, tmp_path, moment
):
    shard = write("a.jsonl", as_lines(records() * 20))
    job = ["link-ray", shard, "--output", "out", "--model", trained, "--kb", table, "--actors", "1"]
    # Not under tmp_path: a socket's path must be short.
    with tempfile.TemporaryDirectory() as scratch:
        has_come = {
            "starting": lambda: "raylet" in processes_using(scratch),
            "linking": lambda: list(Path(scratch).glob("he2eel-*/kb.sqlite")),
        }[moment]
        command = [*ONLY_LOOPBACK, sys.executable, "-m", "spacy_he2eel", *job]
        with subprocess.Popen(command, cwd=tmp_path, env=environment | {"TMPDIR": scratch}) as run:
            while run.poll() is None and not has_come():
                time.sleep(0.01)
            run.terminate()
        assert run.returncode == -signal.SIGTERM and processes_using(scratch) == []
        assert [path.name for path in Path(scratch).iterdir()] == ["ray"]
    assert not (tmp_path / "out" / "_SUCCESS").exists()


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["in/a.jsonl", "in/b.parquet"], r"all \.jsonl or all \.parquet, unlike .*b\.parquet"),
        (["in/a.txt"], r"unlike .*a\.txt"),
        (["in/a.parquet.gz"], r"unlike .*a\.parquet\.gz"),
        (["in/_SUCCESS", "in/_temporary/a.jsonl"], "holds no files"),
        (["in/a.jsonl", "out/earlier.jsonl"], "new or empty"),
    ],
)
def test_a_job_that_cannot_go_well_is_refused_before_ray_starts(trained, tmp_path, files, message):
    for name in files:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    with pytest.raises(He2eelError, match=message):
        tiny.he2eel("link-ray", tmp_path / "in", "--model", trained, "--output", tmp_path / "out")
