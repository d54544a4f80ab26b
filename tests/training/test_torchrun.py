"""The manual's torchrun command, on one CPU rank."""

import re
import signal
import socket
import time
from pathlib import Path

from ostinato.runs.folder import Run

MANUAL = Path(__file__).parents[2] / "docs/cluster.md"


def test_the_manuals_command_saves_the_state_on_sigusr1(start):
    variable, timeout, signals_flag = re.search(r"(\w+)=(\d+) torchrun (\S+)", MANUAL.read_text()).groups()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = ["-m", "torch.distributed.run", signals_flag, "--master-addr=127.0.0.1", f"--master-port={port}"]
    overrides = ["trainer.max_steps=1000", "evaluation.during_training=false"]
    process, run = start("run", *overrides, launcher=launcher, environment={variable: timeout}), Run(Path("run"))
    while not (run.checkpoints / "step-000002").exists():
        assert process.poll() is None, process.stdout.read()
        time.sleep(0.02)
    process.send_signal(signal.SIGUSR1)
    printed, _ = process.communicate(timeout=120)
    assert process.returncode == 1 and "SignalException" in printed
    assert 2 <= max(run.states()) < 1000
