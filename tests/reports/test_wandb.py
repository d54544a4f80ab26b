import shutil
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import soundfile
import wandb

from ostinato.probes.structure.settings import ParadigmSettings, SoundSettings
from ostinato.reports.wandb import media as wandb_media
from ostinato.reports.wandb import server as wandb_server
from ostinato.reports.wandb import syncing
from ostinato.reports.wandb.server import pick_mode
from ostinato.runs.metrics import MetricsFile, append_log, rewind_log
from tests.reports.publishing import published

CYCLE5 = "structure/repeated_tones/cycle5/effect"


def logged(rows):
    """Each number that W&B was sent, repeats included."""
    named = ((row["step"], name, value) for row in rows for name, value in row.items() if "/" in name)
    return sorted(item for item in named if not item[1].startswith(("overview/", "stimuli/")))


def stored(run):
    return sorted(MetricsFile(run).table().dropna()[["step", "metric", "value"]].itertuples(index=False, name=None))


def rewind(run, step):
    rewind_log(run, step)
    for folder in list(run.results.glob("step-*")):
        if int(folder.name[5:]) > step:
            shutil.rmtree(folder)


@pytest.fixture
def small(tmp_path, simulate):
    return simulate(tmp_path / "run", steps=5)


@pytest.fixture
def server(monkeypatch):
    """A quick stand-in for W&B's client when online. Offline runs still go through the real client."""
    state = SimpleNamespace(runs={}, tags={}, down=False, rows_until_failure=None, finishes=True)
    # As the real client does, it holds on to the id of a start that failed until that id is released.
    real_init, stuck = wandb.init, set()

    class Client:
        url, tags = "the-url", ()

        def __init__(self, id):
            self.path, self.resumed = f"lab/ostinato/{id}", id in state.runs
            self.id, self.rows, self.summary = id, state.runs.setdefault(id, []), {}

        def define_metric(self, *_, **__):
            pass

        def log(self, row):
            if state.rows_until_failure == len(self.rows):
                state.rows_until_failure = None
                raise ConnectionResetError("dropped")
            self.rows.append(row)

        def finish(self, exit_code):
            state.tags[self.id] = self.tags
            if not state.finishes:
                raise TimeoutError("timed out")

    def init(**arguments):
        if arguments["mode"] == "offline":
            return real_init(**arguments)
        if arguments["id"] in stuck:
            raise wandb.errors.UsageError("run ID is in use")
        if state.down:
            stuck.add(arguments["id"])
            raise wandb.errors.CommError("timed out")
        return Client(arguments["id"])

    monkeypatch.setattr(wandb, "init", init)
    monkeypatch.setattr(wandb, "setup", lambda: SimpleNamespace(settings=SimpleNamespace(mode="online")))
    monkeypatch.setattr(wandb_server, "rows_held", lambda path: len(state.runs[path.rpartition("/")[2]]))
    state.ungrouped = []
    monkeypatch.setattr(wandb_server, "move_out_of_group", lambda path: state.ungrouped.append(path.rpartition("/")[2]))
    monkeypatch.setattr(wandb_server, "release_run_id", stuck.discard)
    monkeypatch.setattr(wandb, "login", lambda prompt, verify: not prompt)
    monkeypatch.setattr(wandb_media, "PICTURES", {})
    monkeypatch.delenv("WANDB_MODE")
    return state


@pytest.fixture
def other_writer(small):
    """Starts a process that takes the writer's lock, and returns whether it got it."""
    code = "import fcntl, sys; f = open(sys.argv[1], 'a');"
    code += "fcntl.lockf(f, fcntl.LOCK_EX | fcntl.LOCK_NB); print(1); input()"
    lock, processes = small[0].path / "wandb/.lock", []

    def start():
        lock.parent.mkdir(exist_ok=True)
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen([sys.executable, "-u", "-c", code, lock], **pipes))
        return bool(processes[-1].stdout.readline())

    yield start
    for process in processes:
        process.communicate(b"\n")


def test_an_offline_run_has_every_number_few_panels_pictures_and_a_sound(tmp_path, simulate, read_wandb):
    run, config = simulate(tmp_path / "run", steps=5, battery=["repeated_tones/cycle5"], datasets=["NH2015"])
    with published(run, config) as metrics:
        metrics.refresh()
        metrics.refresh(final=True)
        metrics.refresh(final=True)
    (piece,) = read_wandb(run)
    assert logged(piece.rows) == stored(run) and piece.group.startswith("music-")
    assert sum("baseline/brain/NH2015/r2" in row for row in piece.rows) == 6
    shown = {name: metric.step_metric for name, metric in piece.metrics.items() if not metric.options.hidden}
    shown = {name: axis for name, axis in shown.items() if not name.startswith(("train/", "overview/", "stimuli/"))}
    names = [CYCLE5, CYCLE5.replace("5", "10"), *(f"brain/NH2015/{name}" for name in ("r2", "rsa", "rsa_ceiling"))]
    names += [f"baseline/{name}" for name in names if name.startswith("brain/")]
    assert shown == dict.fromkeys(names, "audio_hours")
    assert piece.metrics["train/loss"].step_metric == "step"

    (media,) = [row for row in piece.rows if "overview/emergence.path" in row]
    paths = {
        name.removesuffix(".path"): piece.folder / "files" / path
        for name, path in media.items()
        if name.endswith(".path")
    }
    assert set(paths) == {*wandb_media.PICTURES, "stimuli/repeated_tones"} - {"overview/transfer"}
    assert all(path.exists() for path in paths.values())
    assert soundfile.info(paths["stimuli/repeated_tones"]).duration == 2.0


@pytest.mark.parametrize("log_user_audio", [None, True], ids=["default", "opted in"])
def test_user_audio_is_uploaded_only_on_request(tmp_path, simulate, monkeypatch, log_user_audio):
    (voices := tmp_path / "voices").mkdir()
    for index, samples in enumerate(np.random.default_rng(0).normal(0, 0.1, (20, 3200))):
        soundfile.write(voices / f"voice{index}.wav", samples, 16_000)

    def make_oddball(standard, deviant, **settings):
        return ParadigmSettings(soa_ms=250, length=20, probabilities={standard: 0.8, deviant: 0.2}, **settings)

    def add_user_audio(config):
        config.structure.trials, config.structure.alphabets = 2, {"voices": str(voices)}
        tone, recording = SoundSettings(hz=440), SoundSettings(file=str(voices / "voice0.wav"), duration_ms=50)
        config.structure.paradigms = {
            "voice_pattern": ParadigmSettings(pattern="AAB", deviants=["ABB"], alphabet="voices"),
            "voice_file": make_oddball("standard", "deviant", sounds={"standard": tone, "deviant": recording}),
            "user_tones": make_oddball("standard", "deviant", sounds={"standard": tone, "deviant": SoundSettings(880)}),
        }
        if log_user_audio:
            config.wandb.log_user_audio = True

    experiments = ["repeated_tones/voices/cycle5", "local_global", "voice_pattern", "voice_file", "user_tones"]
    run, config = simulate(tmp_path / "run", steps=1, experiments=experiments, change=add_user_audio)
    monkeypatch.setattr(wandb_media, "PICTURES", {})
    row = wandb_media.Media(run, config).if_due(MetricsFile(run).table(), final=True)
    uploaded = {name.removeprefix("stimuli/") for name in row if name.startswith("stimuli/")}
    from_files = {"repeated_tones", "voice_pattern", "voice_file"} if log_user_audio else set()
    assert uploaded == {"local_global", "user_tones"} | from_files


def test_a_late_evaluation_of_an_early_step_is_kept(small, read_wandb, tmp_path):
    run, config = small
    late = (run.results / "step-000002").rename(tmp_path / "late")
    with published(run, config) as metrics:
        metrics.refresh()
        late.rename(run.results / "step-000002")
        metrics.refresh()
    (piece,) = read_wandb(run)
    assert [row["step"] for row in piece.rows if CYCLE5 in row] == [0, 1, 3, 4, 5, 2]
    assert logged(piece.rows) == stored(run)


def test_offline_pieces_never_share_an_id_and_each_is_whole(small, read_wandb):
    run, config = small
    with published(run, config):
        pass
    rewind(run, 2)
    append_log(run, 3, 2.7, {"train/loss": 9.0})
    with published(run, config):
        pass
    before, after = read_wandb(run)
    assert before.id != after.id and logged(after.rows) == stored(run) != logged(before.rows)


def test_a_second_process_neither_writes_nor_stops_the_run(small, server, other_writer, cli, capsys):
    run, config = small
    assert other_writer()
    with published(run, config) as metrics:
        metrics.refresh()
    assert "Another process is publishing" in capsys.readouterr().out and run.metrics_file.exists()
    with pytest.raises(SystemExit, match="Another process is publishing"):
        cli("sync", run.path)
    assert not server.runs


def test_an_online_writer_holds_the_lock_and_an_offline_one_leaves_it(small, server, other_writer, read_wandb):
    run, config = small
    with published(run, config):
        assert not other_writer()
    config.wandb.mode = "offline"
    with published(run, config):
        assert other_writer()
    assert logged(read_wandb(run)[0].rows) == stored(run)


def test_a_resumed_run_continues_its_id_and_a_rewound_one_gets_another(small, server, cli):
    run, config = small
    with published(run, config):
        pass
    append_log(run, 6, 5.4, {"train/loss": 1.0, "train/loss_scale": float("nan")})
    with published(run, config):
        pass
    cli("sync", run.path)
    (rows,) = server.runs.values()
    assert logged(rows) == stored(run)
    rewind(run, 3)
    cli("sync", run.path)
    cli("sync", run.path, "--fresh")
    cli("sync", run.path, "wandb.project=other")
    assert [logged(rows) for rows in server.runs.values()][1:] == [stored(run)] * 3
    assert server.ungrouped == list(server.runs)[:2]


def test_replacing_results_one_by_one_makes_few_runs(small, server):
    run, config = small
    with published(run, config) as metrics:
        metrics.refresh()
        for step in (4, 3, 2, 1):
            rewind(run, step)
            metrics.refresh()
        assert len(server.runs) == 2
        metrics.refresh(final=True)
    assert list(server.tags.values()) == [("superseded",), ("superseded",), ()]
    assert logged(list(server.runs.values())[-1]) == stored(run)


def test_with_the_network_down_it_goes_offline_and_keeps_the_id(small, server, read_wandb, other_writer, cli, capsys):
    run, config = small
    cli("sync", run.path)
    append_log(run, 6, 5.4, {"train/loss": 1.0})
    server.down = True
    with published(run, config) as metrics:
        metrics.refresh()
    assert "W&B failed online" in capsys.readouterr().out and logged(read_wandb(run)[0].rows) == stored(run)
    with pytest.raises(SystemExit, match="internet access"):
        cli("sync", run.path)
    server.down = False
    cli("sync", run.path)
    assert [logged(rows) for rows in server.runs.values()] == [stored(run)]


def test_an_upload_that_never_finished_is_not_continued(small, server, cli):
    run, _ = small
    server.finishes = False
    with pytest.raises(SystemExit, match="timed out"):
        cli("sync", run.path)
    server.finishes = True
    cli("sync", run.path)
    assert [logged(rows) for rows in server.runs.values()] == [stored(run)] * 2
    assert server.ungrouped == list(server.runs)[:1]


def test_follow_outlives_an_outage_and_a_dropped_connection(small, server, cli, monkeypatch):
    run, _ = small
    server.down = True

    def script():
        server.down = False
        yield
        append_log(run, 6, 5.4, {"train/loss": 1.0})
        server.rows_until_failure = len(next(iter(server.runs.values())))
        yield
        yield
        append_log(run, 7, 6.3, {"train/loss": 0.5})
        raise KeyboardInterrupt

    events = script()
    monkeypatch.setattr(syncing, "time", SimpleNamespace(monotonic=time.monotonic, sleep=lambda _: next(events)))
    out = cli("sync", run.path, "--follow")
    assert out.count("Trying again") == 2 and "Published" in out
    assert list(server.tags.values()) == [("incomplete",), ()]
    assert logged(list(server.runs.values())[-1]) == stored(run)


def test_pictures_are_sparse_on_a_paper_run(tmp_path, simulate, monkeypatch):
    run, config = simulate(tmp_path / "run", steps=100_000, experiments=["repeated_tones/cycle5"])
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(wandb_media, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(wandb_media, "_pictures", lambda _: {"picture": 1})
    media, metrics, drawn = wandb_media.Media(run, config), MetricsFile(run).table(), []
    for step in config.checkpoints.steps(100_000):
        clock.now = 3.5 * step
        drawn += [row["step"]] if (row := media.if_due(metrics[metrics["step"] <= step], False)) else []
    assert 8 <= len(drawn) <= 16 and drawn[-1] == 100_000


def test_a_failed_picture_leaves_the_numbers(small, server, monkeypatch, cli):
    monkeypatch.setattr(wandb_media, "_pictures", lambda _: 1 / 0)
    assert "lacks some pictures" in cli("sync", small[0].path)
    assert [logged(rows) for rows in server.runs.values()] == [stored(small[0])]


def test_without_a_login_it_is_offline_and_sync_says_why(small, server, monkeypatch, cli):
    monkeypatch.setattr(wandb, "login", lambda **_: False)
    assert pick_mode(small[1]) == "offline"
    with pytest.raises(SystemExit, match="wandb login"):
        cli("sync", small[0].path)


def test_disabled_never_imports_wandb(small):
    code = """if True:
        import sys, pathlib
        from ostinato.config.schema import Config
        from ostinato.reports import closing
        from ostinato.runs.folder import Run
        from tests.reports.publishing import published
        config = Config()
        config.wandb.mode = "disabled"
        with published(Run(pathlib.Path(sys.argv[1])), config) as metrics:
            metrics.refresh(final=True)
        assert not {"wandb", "torch"} & set(sys.modules)
    """
    subprocess.run([sys.executable, "-c", code, small[0].path], cwd=Path(__file__).parents[2], check=True)
    assert small[0].metrics_file.exists() and not (small[0].path / "wandb").exists()


def test_only_seeds_share_a_group(tmp_path, simulate, read_wandb):
    groups = []
    for seed, layers in ((0, 12), (1, 12), (0, 3)):
        change = lambda config, layers=layers: setattr(config.model, "layers", layers)  # noqa: E731
        run, config = simulate(tmp_path / f"{seed}-{layers}", seed=seed, steps=1, change=change)
        with published(run, config):
            pass
        groups.append(read_wandb(run)[0].group)
    assert groups[0] == groups[1] != groups[2]


@pytest.mark.parametrize("recovers", [False, True])
def test_a_run_is_tagged_for_as_long_as_it_is_at_chance(small, read_wandb, monkeypatch, recovers):
    run, config = small
    monkeypatch.setattr(wandb_media, "PICTURES", {})
    with published(run, config) as metrics:
        append_log(run, 200, 1.0, {"train/contrastive_loss": 4.60, "train/chance_loss": 4.61})
        metrics.refresh()
        append_log(run, 400, 2.0, {"train/contrastive_loss": 4.5 if recovers else 4.61, "train/chance_loss": 4.61})
    (piece,) = read_wandb(run)
    assert piece.tags == ([] if recovers else ["at-chance"])
    assert ("400, training is at chance" in piece.summary["warning"]) != recovers
