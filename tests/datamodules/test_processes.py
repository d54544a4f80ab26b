import os
import signal
import subprocess
import sys
import time
from importlib import import_module
from pathlib import Path

import pytest

from ostinato.datamodules.processes import for_each
from ostinato.errors import InputError

WORK_MODULE = """
import errno, os, signal, time
from pathlib import Path

def write_pid(item, advance):
    with open(f"{item}.txt", "x") as file:
        file.write(str(os.getpid()))
    advance(1)

def fail_on_first_item(item, advance):
    while item:
        time.sleep(0.01)
        advance(0)
    raise OSError(errno.ENOSPC, "No space left", "shard.tar")

def kill_worker(item, advance):
    os.kill(os.getpid(), signal.SIGKILL)

def wait_for_release(item, advance):
    Path(f"{os.getpid()}.pid").touch()
    while not Path("release").exists():
        time.sleep(0.01)
        advance(0)
"""
UNGUARDED_SCRIPT = """
import signal
from ostinato.datamodules.processes import for_each
from worker_functions import wait_for_release

signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGUSR1, lambda *_: None)
print("script ran", flush=True)
for_each(wait_for_release, range(5), 2, "Waiting", 5)
"""


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A module of functions that the workers can import."""
    (tmp_path / "worker_functions.py").write_text(WORK_MODULE)
    monkeypatch.syspath_prepend(tmp_path)
    return import_module("worker_functions")


@pytest.fixture
def script(work):
    """A script without a `__main__` guard, in its own process group, whose two workers are running."""
    Path("script.py").write_text(UNGUARDED_SCRIPT)
    command = [sys.executable, "script.py"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, process_group=0) as process:
        while len(list(Path().glob("*.pid"))) < 2:
            assert process.poll() is None
            time.sleep(0.01)
        yield process
        process.kill()


def test_every_item_is_done_once_outside_this_process(work, monkeypatch):
    monkeypatch.setattr(os, "fork", lambda: pytest.fail("This process has threads, and must not be forked."))
    for_each(work.write_pid, range(7), 3, "Writing", 7)
    assert str(os.getpid()) not in {Path(f"{item}.txt").read_text() for item in range(7)}


def test_a_workers_error_stops_the_others_and_keeps_its_file_name(work):
    with pytest.raises(OSError, match=r"No space left.*shard\.tar"):
        for_each(work.fail_on_first_item, range(4), 2, "Writing", 4)


def test_a_killed_worker_is_reported(work):
    with pytest.raises(InputError, match="fewer --workers"):
        for_each(work.kill_worker, range(2), 2, "Writing", 2)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_workers_end_with_their_parent(script, number):
    script.send_signal(number)
    # The pipe closes only when the last worker has ended.
    script.communicate(timeout=20)
    assert script.returncode


def test_an_unguarded_script_runs_once_through_a_requeue_signal_to_its_group(script):
    os.killpg(script.pid, signal.SIGUSR1)
    Path("release").touch()
    printed, _ = script.communicate(timeout=20)
    assert (script.returncode, printed.count(b"script ran")) == (0, 1)
