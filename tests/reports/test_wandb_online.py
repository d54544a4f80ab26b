"""W&B's real client, against a stand-in server on loopback."""

import gzip
import json
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
import wandb

from ostinato.config.schema import Config
from ostinato.reports.wandb import media as wandb_media
from ostinato.reports.wandb import run_state
from ostinato.reports.wandb import server as wandb_server
from ostinato.reports.wandb import view as wandb_view
from ostinato.reports.wandb.publishing import Publisher
from ostinato.runs.folder import Run
from ostinato.runs.metrics import MetricsFile, append_log
from ostinato.runs.records import read_record, write_record
from tests.reports.publishing import published

CYCLE5 = "structure/repeated_tones/cycle5/effect"
PROJECT = {"id": "1", "name": "ostinato", "entity": {"id": "1", "name": "lab"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = json.loads(gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body)
        if self.path.endswith("/file_stream"):
            return self.stream(self.server.runs[self.path.split("/")[-2]], request)
        if self.server.is_down or any(run_id in str(request) for run_id in self.server.unavailable_ids):
            return self.answer(503, {})
        operation = re.search(r"(?:query|mutation) (\w+)", request["query"])[1]
        self.answer(200, {"data": self.graphql(operation, request.get("variables") or {})})

    def do_PUT(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.answer(200, {})

    def stream(self, run, request):
        files = request.get("files") or {}
        if history := files.get("wandb-history.jsonl"):
            run.rows[history["offset"] :] = map(json.loads, history["content"])
            if self.server.refusal and len(run.rows) > self.server.room:
                del run.rows[self.server.room :]
                return self.answer(self.server.refusal, {"error": "refused"})
        if summary := files.get("wandb-summary.json"):
            run.summary = json.loads(summary["content"][-1])
        if request.get("complete"):
            run.exit_code = request.get("exitcode", 0)
        self.answer(200, {"exitcode": None, "limits": {}})

    def graphql(self, operation, variables):
        runs, name = self.server.runs, variables.get("name") or variables.get("id")
        if operation == "UpsertBucket":
            run = runs.setdefault(name, SimpleNamespace(rows=[], summary={}, config="{}", tags=[], exit_code=None))
            keys = ("config", "tags", "groupName")
            vars(run).update({key: variables[key] for key in keys if variables.get(key) is not None})
            return {"upsertBucket": {"bucket": self.describe(name)}}
        if operation == "RunResumeStatus":
            return {"model": PROJECT | {"bucket": self.describe(name)}}
        if operation == "Run":
            return {"project": {"run": self.describe(name)}}
        if operation == "CreateRunFiles":
            files = [{"name": file, "uploadUrl": f"{self.server.url}/upload"} for file in variables["files"]]
            return {"createRunFiles": {"runID": variables["run"], "uploadHeaders": [], "files": files}}
        viewer = {"id": "1", "entity": "lab", "username": "lab", "flags": "{}", "teams": {"edges": []}}
        return {"viewer": viewer, "serverInfo": {"features": []}}

    def describe(self, name):
        if not (run := self.server.runs.get(name)):
            return None
        return {
            **{"id": name, "name": name, "project": PROJECT, "state": "finished", "tags": run.tags},
            **{
                "group": vars(run).get("groupName"),
                **dict.fromkeys(("description", "notes", "displayName", "jobType")),
            },
            **{"config": run.config, "wandbConfig": '{"t": {}}', "summaryMetrics": json.dumps(run.summary)},
            **{"historyLineCount": len(run.rows), "historyTail": json.dumps(list(map(json.dumps, run.rows[-1:])))},
            **{"eventsLineCount": 0, "eventsTail": "[]", "logLineCount": 0},
        }

    def answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", len(body := json.dumps(content).encode()))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(serve, tmp_path, monkeypatch):
    """With a `refusal`, it answers with that status once a run would have more than `room` rows."""
    server = serve(Handler)
    server.runs, server.refusal, server.room, server.is_down = {}, None, 0, False
    server.unavailable_ids = []
    wandb.teardown()
    monkeypatch.delenv("WANDB_MODE")
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", "0" * 40)
    for folder in ("DIR", "CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{folder}", str(tmp_path))
    monkeypatch.setattr(wandb_server, "CONFIRM_PAUSES_SECONDS", ())
    monkeypatch.setattr(wandb_media, "PICTURES", {})
    yield server
    wandb.teardown()


@pytest.fixture
def small(tmp_path, simulate):
    return simulate(tmp_path / "run", steps=5)


def is_whole(remote, run):
    named = ((row["step"], name, value) for row in remote.rows for name, value in row.items() if "/" in name)
    numbers = sorted(item for item in named if not item[1].startswith(("overview/", "stimuli/")))
    return numbers == sorted(MetricsFile(run).table()[["step", "metric", "value"]].dropna().itertuples(index=False))


def definitions(remote):
    """Each defined name or pattern, with its x axis and whether it is hidden. The keys are protobuf field numbers."""
    metrics = json.loads(remote.config)["_wandb"]["value"]["m"]
    names = [metric.get("1") or metric["2"] for metric in metrics]
    return {
        name: (names[metric["5"] - 1] if "5" in metric else metric.get("4"), 2 in metric.get("6", ()))
        for name, metric in zip(names, metrics, strict=True)
    }


@pytest.mark.parametrize(("status", "room"), [(400, 0), (403, 3), (404, 0)])
def test_sync_fails_when_rows_are_refused_and_a_repeat_sends_the_rest(small, server, cli, capsys, status, room):
    run, _ = small
    server.refusal, server.room = status, room
    with pytest.raises(SystemExit, match=f"W&B holds {room} of the"):
        cli("sync", run.path)
    assert "Published" not in capsys.readouterr().out
    server.refusal = None
    assert "Published" in cli("sync", run.path)
    (remote,) = server.runs.values()
    assert is_whole(remote, run)


def test_refused_rows_never_stop_training_and_it_says_so(small, server, capsys, cli):
    run, config = small
    server.refusal = 403
    with published(run, config, training=True) as metrics:
        metrics.refresh()
    assert f"`ostinato sync {run.path}` publishes them" in capsys.readouterr().out
    server.refusal = None
    cli("sync", run.path)
    assert [is_whole(remote, run) for remote in server.runs.values()] == [True]


def test_while_the_server_is_down_training_goes_on_offline_and_the_run_is_continued_later(
    small, server, cli, monkeypatch
):
    run, config = small
    cli("sync", run.path)
    append_log(run, 6, 5.4, {"train/loss": 1.0})
    server.is_down = True
    with monkeypatch.context() as patch, published(run, config, training=True) as metrics:
        patch.setattr(wandb_server, "REQUEST_TIMEOUT_SECONDS", 1)
        metrics.refresh()
        assert metrics.publisher.view.mode == "offline"
    server.is_down = False
    cli("sync", run.path)
    assert [is_whole(remote, run) for remote in server.runs.values()] == [True]


def test_a_failed_start_leaves_the_users_run_open_and_frees_our_id(small, server, cli, monkeypatch):
    run, _ = small
    cli("sync", run.path)
    (our_id,) = server.runs
    append_log(run, 6, 5.4, {"train/loss": 1.0})
    user_run = wandb.init(id="users", project="ostinato", settings=wandb.Settings(silent=True, console="off"))
    with monkeypatch.context() as patch, pytest.raises(SystemExit, match="W&B did not take"):
        patch.setattr(wandb_view, "INIT_TIMEOUT_SECONDS", 1)
        patch.setattr(wandb_view.WandbView, "_keep_what_arrived", lambda _: None)
        server.unavailable_ids = [our_id]
        cli("sync", run.path)
    server.unavailable_ids = []
    cli("sync", run.path)
    assert set(server.runs) == {our_id, "users"} and is_whole(server.runs[our_id], run)
    assert wandb.run is user_run and server.runs["users"].exit_code is None
    user_run.log({"own": 1})
    user_run.finish()
    assert [row["own"] for row in server.runs["users"].rows] == [1]


def test_a_long_command_notices_that_rows_no_longer_arrive(small, server, capsys, monkeypatch):
    monkeypatch.setattr(wandb_view, "CHECK_SECONDS", 0)
    server.refusal = 403
    with published(*small, training=True) as metrics:
        metrics.refresh()
        metrics.refresh()
        assert "W&B holds 0 of the" in capsys.readouterr().out
    assert [remote.tags for remote in server.runs.values()] == [["incomplete"]]


def test_a_resumed_run_keeps_its_panels_and_axes(small, server, cli):
    run, config = small
    step_folder = next(path for path in (run.results / "step-000005").iterdir() if "cycle5" in path.name)
    record = read_record(step_folder / "result.json")
    baseline = {"job": f"baseline/{record['job']}", "metrics": {f"baseline/{CYCLE5}": 1.0}}
    write_record(run.results / "baseline/baseline.structure/result.json", **record | baseline)
    with published(run, config):
        pass
    (remote,) = server.runs.values()
    before = definitions(remote)
    assert before[CYCLE5] == before[f"baseline/{CYCLE5}"] == ("audio_hours", False)
    assert before["train/loss"] == ("step", False) and before["structure/*"] == ("step", True)
    append_log(run, 6, 5.4, {"train/loss": 1.0})
    with published(run, config):
        pass
    assert definitions(remote) == before and is_whole(remote, run)


def test_pictures_and_sounds_are_not_hidden(tmp_path, simulate, server, cli, monkeypatch):
    run, _ = simulate(tmp_path / "run", steps=1, battery=["repeated_tones/cycle5"])
    monkeypatch.setattr(wandb_media, "PICTURES", {"overview/emergence": wandb_media.emergence.emergence_by_experiment})
    cli("sync", run.path)
    (remote,) = server.runs.values()
    assert {"overview/emergence", "stimuli/repeated_tones"} <= set(remote.rows[-1])
    hidden = [name for name, (_, is_hidden) in definitions(remote).items() if is_hidden]
    assert not [name for name in hidden if name.startswith(("*", "overview/", "stimuli/"))]


@pytest.mark.parametrize("change", ["the run was deleted", "the ledger is in format 1"])
def test_a_run_that_cannot_be_continued_gets_the_whole_history_under_a_new_id(small, server, cli, change):
    run, config = small
    cli("sync", run.path)
    (first,) = server.runs
    if change == "the run was deleted":
        server.runs.clear()
    else:
        sent = pd.read_parquet(ledger := run.path / "wandb/published.parquet").drop(columns="row")
        sent.attrs = {"id": first, "destination": [server.url, None, config.wandb.project]}
        sent.to_parquet(ledger)
    cli("sync", run.path)
    (second,) = server.runs.keys() - {first}
    assert is_whole(server.runs[second], run)


def test_a_run_that_was_sent_the_papers_score_as_r2_is_replaced_and_leaves_its_group(server, cli, tmp_path):
    run = Run(shutil.copytree(Path(__file__).parents[1] / "probes/brain/result-format-1/run", tmp_path / "run"))
    stored = pd.read_csv(run.metrics_file)
    with Publisher(run, Config()) as publisher:
        publisher.publish(stored, final=False)
    cli("sync", run.path)
    old, new = server.runs.values()
    assert old.groupName == "superseded" != new.groupName and is_whole(new, run)
    nested = stored.set_index("metric")["value"]["brain/group/r2_nested"]
    assert [row["brain/group/r2"] for row in new.rows if "brain/group/r2" in row] == [pytest.approx(nested)]
    assert not definitions(new)["brain/group/r2"][1] and "brain/group/r2_paper" not in definitions(new)


def test_a_crashed_run_is_failed_until_its_training_ends_well(small, server, cli):
    run, config = small
    with suppress(FloatingPointError), published(run, config, training=True):
        raise FloatingPointError
    (remote,) = server.runs.values()
    assert remote.exit_code == 1
    cli("sync", run.path)
    assert remote.exit_code == 1
    # A stop signal, too, ends training without an exception.
    with published(run, config, training=True):
        pass
    assert remote.exit_code == 0
    with suppress(KeyboardInterrupt), published(run, config):
        raise KeyboardInterrupt
    assert remote.exit_code == 0


def test_a_killed_run_has_failed_and_a_running_one_has_not(small):
    run, _ = small
    code = "import fcntl, sys; f = open(sys.argv[1], 'a'); fcntl.lockf(f, fcntl.LOCK_EX); print(1); input()"
    command = [sys.executable, "-u", "-c", code, run.path / run_state.MARKER]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() and not run_state.has_failed(run)
        process.kill()
    assert run_state.has_failed(run)


@pytest.mark.parametrize("mode", ["offline", "disabled"])
def test_sync_overrules_a_stored_mode_and_training_follows_it(small, server, cli, tmp_path, mode):
    run, config = small
    # This is the file that `wandb offline` and `wandb disabled` write.
    (tmp_path / "settings").write_text(f"[default]\nmode = {mode}\n")
    assert "Published" in cli("sync", run.path)
    assert [is_whole(remote, run) for remote in server.runs.values()] == [True]
    assert wandb_server.pick_mode(config) == mode


def test_a_resumed_run_is_marked_for_as_long_as_it_is_at_chance(small, server):
    run, config = small
    seen = []
    for step, loss in ((200, 4.61), (400, 4.61), (600, 4.0)):
        append_log(run, step, 9.0, {"train/contrastive_loss": loss, "train/chance_loss": 4.61})
        with published(run, config, training=True):
            pass
        (remote,) = server.runs.values()
        seen.append(("at-chance" in remote.tags, remote.summary["warning"][:21]))
    assert seen == [(True, "At its last step, 200"), (True, "At its last step, 400"), (False, "")]
