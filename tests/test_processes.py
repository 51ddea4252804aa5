"""Real processes: killed and resumed, and several at once under torchrun.

Torchrun's store listens on every interface, so it only runs here in a network namespace of its own.
"""

import itertools
import json
import multiprocessing
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from helpers import BRIEF, METHODS, flags, missing, python

import dctoolkit
from dctoolkit.runtime import steps
from dctoolkit.runtime.checkpoint import Checkpoint

ONE_THREAD = {"OMP_NUM_THREADS": "1"}
LOOPBACK_ONLY = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="uses signals and namespaces")


@pytest.fixture(scope="module")
def isolated():
    if not shutil.which("unshare") or subprocess.run([*LOOPBACK_ONLY, "true"]).returncode:
        missing("unshare, ip and user namespaces")
    return LOOPBACK_ONLY


@pytest.fixture
def one_thread():
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def wait_for(condition, process):
    for _ in range(12_000):
        if condition():
            return
        assert process.poll() is None, "the process ended too early"
        time.sleep(0.01)
    pytest.fail("timed out")


def in_a_child(function, *arguments):
    """Fork from a server that has already imported torch, and return the exit status."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["dctoolkit.compression.compress", "torch._dynamo"])
    process = context.Process(target=function, args=arguments)
    process.start()
    process.join()
    return process.exitcode


def compress_until_killed(method, options, output, renames):
    """Save at every step, and die just before a written file is renamed into place."""
    torch.set_num_threads(1)
    steps._TICK_SECONDS, Checkpoint.is_due = 0, lambda self: True
    rename, count = Path.replace, itertools.count(1)

    def rename_or_die(path, target):
        if next(count) == renames:
            os.kill(os.getpid(), signal.SIGKILL)
        return rename(path, target)

    Path.replace = rename_or_die
    dctoolkit.compress("digits", method, progress=False, **options).save(output)


@pytest.mark.parametrize("method", METHODS)
def test_kill_9_at_several_points_changes_no_byte(method, tmp_path, one_thread):
    options = {"ipc": 3, "steps": 6, "augment": "crop", "device": "cpu", **BRIEF.get(method, {})}
    options["checkpoint"] = tmp_path / "state"
    for renames in (2, 5, 8, 40, None):
        status = in_a_child(compress_until_killed, method, options, tmp_path / "resumed", renames)
        assert status in {None: [0], 40: [0, -9]}.get(renames, [-9])
    del options["checkpoint"]
    dctoolkit.compress("digits", method, restart=True, **options).save(tmp_path / "unbroken")
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "unbroken").read_bytes()


def test_a_stopped_command_resumes_when_it_is_repeated(tmp_path, one_thread):
    method, options = "dm", {"ipc": 3, "steps": 25, "augment": "crop", "device": "cpu"}
    output, state = tmp_path / "set", tmp_path / "set.partial"
    command = ["-m", "dctoolkit", "compress", "--method", method, "-o", output, *flags(options)]

    def saves():
        return {
            (entry.name, entry.inode()) for entry in os.scandir(state) if "-state" in entry.name
        }

    state.mkdir()
    for stop in (signal.SIGTERM, signal.SIGINT):
        before = saves()
        with subprocess.Popen([sys.executable, *command], env=os.environ | ONE_THREAD) as process:
            wait_for(lambda before=before: saves() - before, process)
            process.send_signal(stop)
        assert process.returncode != 0
        assert not output.exists()
    assert "Resuming" in python(*command, env=os.environ | ONE_THREAD).stderr
    dctoolkit.compress("digits", method, **options).save(tmp_path / "unbroken")
    assert output.read_bytes() == (tmp_path / "unbroken").read_bytes()
    assert not state.exists()


EVERY_METHOD = """
import json, sys, torch.distributed as dist, dctoolkit
from dctoolkit.compression import budget
rehearse = budget.rehearse  # it runs, but a busy machine must not get the job refused
budget.rehearse = lambda *arguments: rehearse(*arguments) and budget.Cost()
dist.init_process_group("gloo")
for name, options in json.loads(sys.argv[1]).items():
    made = dctoolkit.compress("digits", name.split()[0], distributed=True, **options)
    made.save(f"{name} {dist.get_rank()}")
dist.destroy_process_group()
"""


def test_two_workers_make_what_one_makes(isolated, tmp_path, one_thread):
    common = {"ipc": 12, "steps": 4, "augment": "crop,rotate", "device": "cpu"}
    jobs = {method: common | BRIEF.get(method, {}) for method in METHODS}
    timed = {
        f"{method} timed": jobs[method] | {"steps": None, "time": 3} for method in ("dsa", "sre2l")
    }
    for method in ("dm", "dc"):  # one worker begins these, and the two go on with them
        jobs[method]["checkpoint"] = str(tmp_path / method)
        renames = 15 if method == "dm" else 5
        assert in_a_child(compress_until_killed, method, jobs[method], None, renames) == -9
    (tmp_path / "job.py").write_text(EVERY_METHOD)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    command = [*isolated, *torchrun, "job.py", json.dumps(jobs | timed)]
    subprocess.run(command, cwd=tmp_path, env=os.environ | ONE_THREAD, check=True, timeout=300)

    for name in jobs | timed:
        assert (tmp_path / f"{name} 0").read_bytes() == (tmp_path / f"{name} 1").read_bytes(), name
    for method, options in jobs.items():
        options.pop("checkpoint", None)
        alone, together = (
            dctoolkit.compress("digits", method, restart=True, **options),
            dctoolkit.load(tmp_path / f"{method} 0"),
        )
        assert torch.equal(alone.images, together.images), method
        if alone.teacher:
            torch.testing.assert_close(
                alone.teacher.weights(), together.teacher.weights(), atol=0, rtol=0
            )


TWO_MACHINES = """
set -e
mount -t tmpfs none /run
ip netns add first && ip netns add second
ip link add wire netns first type veth peer name wire netns second
host=1
for machine in first second; do
    ip -n $machine address add 192.0.2.$host/24 dev wire
    ip -n $machine link set wire up && ip -n $machine link set lo up
    GLOO_SOCKET_IFNAME=wire ip netns exec $machine "$PYTHON" -m torch.distributed.run \
        --nnodes=2 --nproc-per-node=1 --max-restarts=2 --local-addr=192.0.2.$host \
        --rdzv-backend=c10d --rdzv-endpoint=192.0.2.1:29400 --rdzv-conf=is_host=$((2 - host)) "$@" &
    echo $! > $machine.pid
    host=2
done
wait $(cat first.pid) && wait $(cat second.pid)
"""


def test_two_machines_survive_the_death_of_a_worker(isolated, tmp_path, one_thread):
    options = {"ipc": 2, "steps": 100, "augment": "crop", "device": "cpu"}
    arguments = ["-m", "dctoolkit", "compress", "--method=dm", "-o", "set", *flags(options)]
    command = ["unshare", "-rnm", "sh", "-c", TWO_MACHINES, "sh", *arguments]
    environment = os.environ | ONE_THREAD | {"PYTHON": sys.executable}
    log = tmp_path / "log"
    with (
        log.open("w") as file,
        subprocess.Popen(
            command, cwd=tmp_path, env=environment, stdout=file, stderr=file, start_new_session=True
        ) as job,
    ):
        try:
            wait_for((tmp_path / "set.partial/part1.dctoolkit-state").exists, job)
            agent = (tmp_path / "second.pid").read_text().strip()
            (worker,) = Path(f"/proc/{agent}/task/{agent}/children").read_text().split()
            os.kill(int(worker), signal.SIGKILL)
            assert job.wait(timeout=200) == 0, log.read_text()
        finally:
            with suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGTERM)
    assert log.read_text().count("Resuming") == log.read_text().count("dctoolkit evaluate") == 1
    dctoolkit.compress("digits", "dm", **options).save(tmp_path / "unbroken")
    assert (tmp_path / "set").read_bytes() == (tmp_path / "unbroken").read_bytes()
