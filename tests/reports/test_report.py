import base64
import csv
import json
import os
import shutil
import subprocess
from html.parser import HTMLParser
from types import SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest

from ostinato.config.schema import Config
from ostinato.models.abilities import MASKED_PREDICTION
from ostinato.probes.brain import jobs as brain_jobs
from ostinato.probes.brain.settings import BrainSettings
from ostinato.probes.brain.statistics import compare_participants
from ostinato.probes.jobs import Job, Result
from ostinato.probes.structure import jobs as structure_jobs
from ostinato.probes.structure.settings import StructureSettings
from ostinato.reports import caveats, page
from ostinato.reports.closing import findings, print_summary
from ostinato.reports.figures import drawing
from ostinato.reports.figures.structure.emergence import emergence_by_experiment
from ostinato.reports.study import Study
from ostinato.runs.folder import Run
from ostinato.runs.metrics import MetricsFile
from ostinato.runs.results import ResultStore
from tests.reports.layout import layout_faults

HOSTILE = '=<img src=x onerror="document.title=1">$\\x$'
FIGURES = 22
CYCLE5 = "structure/repeated_tones/cycle5/effect"
PATTERNS = ["algebraic/repeat", "algebraic/shrinking", "algebraic/complex"]


def read(folder, name):
    return pd.read_csv(folder / f"{name}.csv")


@pytest.fixture(scope="module")
def everything(tmp_path_factory, simulate):
    """A report on two seeds of one corpus and one of another, with every probe, and the overlaps in each figure."""
    folder = tmp_path_factory.mktemp("everything")
    probes = {"experiments": PATTERNS, "battery": ["words", "decoding"], "datasets": ["NH2015", "NH2015comp"]}
    plan = [("music-0", "music", 0, 1.0), ("music-1", "music", 1, 1.0), (HOSTILE, HOSTILE, 0, 0.1)]
    runs = [simulate(folder / a, b, seed, skill=skill, prefix="@", **probes)[0] for a, b, seed, skill in plan]
    accuracies = {"transfer/+birds/accuracy/a": 0.4, "transfer/+birds/accuracy/b": 0.6, "transfer/+birds/chance": 0.1}
    ResultStore(runs[0], 20, Job("transfer/+birds", {}, None, 0)).write(
        Result(accuracies, notes=[HOSTILE]), "simulated", 18
    )
    ResultStore(runs[0], 10, Job("transfer/+birds", {"clips": HOSTILE}, None, 0)).write(
        Result(accuracies), "simulated", 9
    )
    faults, render = {}, drawing.render

    def inspect(figure, kind):
        # While it is drawn, since places are in the units of the format.
        figure.canvas.mpl_connect("draw_event", lambda event: drawn.append(layout_faults(figure, event.renderer)))
        drawn = []
        content = render(figure, kind)
        faults[len(faults)] = drawn[-1]
        return content

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(drawing, "render", inspect)
        page.write_report(Study.read(run.path for run in runs), folder / "out")
    return runs, folder / "out", faults


def test_every_exhibit_has_its_files_and_a_clean_layout(everything):
    _, out, faults = everything
    # These need more input: see test_brain_figures.py and test_people.py.
    elsewhere = {"named_voxels", "best_stage_surface", "d_prime_by_complexity"}
    elsewhere |= {"model_against_people", "correlations_with_people"}
    names = {make.__name__ for makers in page.report_sections().values() for make in makers}
    assert {path.stem for path in out.glob("*.csv")} == names - elsewhere
    # The opening figure is drawn a second time, for narrow screens.
    assert len(list(out.glob("*.svg"))) == len(faults) - 1 == FIGURES
    assert not any(faults.values()), faults


def test_the_numbers_are_those_stored(everything):
    runs, out, _ = everything
    last = MetricsFile(runs[1]).table().query("step == 20").set_index("metric")["value"]
    effect = read(out, "emergence_by_experiment").query("run == 'music-1' and step == 20 and condition == 'complex'")
    names = [f"structure/algebraic/complex/effect{end}" for end in ("", "_low", "_high")]
    np.testing.assert_allclose(effect[["value", "low", "high"]].iloc[0], last[names])
    cell = read(out, "alphabets_and_experiments").query("run == 'music-1' and experiment == 'algebraic'").iloc[0]
    assert cell["effect"] == pytest.approx(last[[f"structure/{name}/effect" for name in PATTERNS]].mean())
    assert set(read(out, "alphabets_and_experiments").query("experiment == 'words'")["alphabet"]) == {"syllables"}

    scores = read(out, "brain_scores").query("run == 'music-1' and score == 'NH2015: similarity'").set_index("weights")
    found = [*scores.loc["trained", ["value", "baseline", "ceiling"]], scores.loc["permuted", "value"]]
    names = ["brain/NH2015/rsa", "baseline/brain/NH2015/rsa", "brain/NH2015/rsa_ceiling", "permuted/brain/NH2015/rsa"]
    np.testing.assert_allclose(found, last[names])
    paired = read(out, "structure_against_brain").query("run == 'music-1' and step == 20 and score == 'NH2015 R²'")
    np.testing.assert_allclose(paired[["effect", "value"]].iloc[0], [cell["effect"], last["brain/NH2015/r2"]])

    jobs = ("brain.NH2015", "permuted.brain.NH2015")
    expected = compare_participants(
        *(pd.read_parquet(runs[1].results / f"step-000020/{j}/participants.parquet") for j in jobs)
    )
    tests = read(out, "model_comparisons").query("run == 'music-1' and against == 'permuted weights' and score == 'r2'")
    assert expected.difference > 0
    np.testing.assert_allclose(tests[list(expected._fields)].iloc[0], expected)


def test_names_stay_text_in_the_page_the_figures_and_spreadsheets(everything):
    runs, out, _ = everything
    tags, texts = [], []

    class Reader(HTMLParser):
        handle_data = texts.append

        def handle_starttag(self, tag, attributes):
            tags.append((tag, dict(attributes)))

    Reader().feed((out / "report.html").read_text())
    assert HOSTILE in texts and "script" not in dict(tags)
    images = [attributes["src"].split(",") for tag, attributes in tags if tag == "img"]
    assert {kind for kind, _ in images} == {"data:image/svg+xml;base64"}
    assert HOSTILE in [text for _, svg in images for text in ElementTree.fromstring(base64.b64decode(svg)).itertext()]
    assert all(a["href"][0] == "#" or (out / a["href"]).exists() for tag, a in tags if tag == "a")

    MetricsFile(runs[0]).refresh()
    cells = set()
    for path in [*out.glob("*.csv"), runs[0].metrics_file]:
        with path.open(encoding="utf-8-sig") as file:
            cells |= {cell for row in csv.reader(file) for cell in row}
    assert {f"'{HOSTILE}", "'@sound0", "'+birds"} <= cells
    assert not [cell for cell in cells if cell.startswith(tuple("=+@"))]


@pytest.mark.parametrize("width", [1280, 360])
def test_in_a_browser_nothing_is_fetched_run_or_cut_off(everything, tmp_path, width):
    browser = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not browser:
        pytest.skip("there is no Chromium on the PATH")
    # A frame can be narrower than a headless window. Without the page's policy, which would hide a stray request.
    lines = (everything[1] / "report.html").read_text().splitlines()
    (tmp_path / "report.html").write_text("\n".join(line for line in lines if "Content-Security-Policy" not in line))
    (tmp_path / "frame.html").write_text(f"""<iframe src="report.html" width="{width}" height="800"></iframe><pre></pre>
        <script>onload = () => {{
            const page = frames[0].document, root = page.documentElement;
            page.querySelectorAll("details").forEach(details => details.open = true);
            document.querySelector("pre").textContent = JSON.stringify({{
                overflow: root.scrollWidth - root.clientWidth,
                drawn: [...page.images].map(image => image.naturalWidth > 0 && image.width / image.naturalWidth > 0.7),
                linked: [...page.querySelectorAll("[src], link")].filter(e => !/^data:/.test(e.src ?? e.href)).length,
                requests: frames[0].performance.getEntriesByType("resource").length,
                ran: page.title == "1",
            }});
        }}</script>""")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --allow-file-access-from-files --dump-dom" + " --no-sandbox" * (
        os.geteuid() == 0
    )
    command = [browser, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / "frame.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    seen = json.loads(dom.split("<pre>")[1].split("</pre>")[0])
    assert seen == {"overflow": 0, "drawn": [True] * FIGURES, "linked": 0, "requests": 0, "ran": False}


def test_real_structure_results_are_drawn(tmp_path, simulate, tiny_network, cli):
    from ostinato.models.wav2vec2.model import Wav2Vec2

    run, _ = simulate(tmp_path / "run", experiments=[])
    chosen = {"experiments": ["local_global/local_deviant"], "battery": ["repeated_tones/cycle5"]}
    for job in structure_jobs.jobs(
        StructureSettings(**chosen, trials=2, precision="32"), full=True, abilities=MASKED_PREDICTION
    ):
        ResultStore(run, 20, job).write(job.run(Wav2Vec2("tiny", tiny_network())), "tiny", 18)
    cli("report", run.path, "--pdf")
    curves = read(run.path / "report", "surprise_curves").groupby("condition")
    assert curves["variant"].unique().map(list).to_dict() == {
        "local_global/local_deviant": ["deviant"],
        "repeated_tones/cycle5": ["random"],
    }
    assert list(curves.get_group("repeated_tones/cycle5")["element"]) == list(range(40))
    assert (run.path / "report/surprise_curves.pdf").read_bytes().startswith(b"%PDF")
    assert "Brain</h2>" not in (run.path / "report/report.html").read_text()


def test_a_collapsed_run_beside_another_tools_checkpoints(tmp_path, simulate):
    collapsed, _ = simulate(tmp_path / "collapsed", steps=3, experiments=PATTERNS)
    foreign, _ = simulate(tmp_path / "foreign", "foreign", steps=3, experiments=PATTERNS)
    for path in collapsed.results.glob("*/*/result.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"metrics": dict.fromkeys(record["metrics"])}))
    for path in collapsed.results.glob("*/*/curves.parquet"):
        pd.read_parquet(path)[:0].to_parquet(path)
    for path in foreign.results.glob("*/*/result.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"audio_hours": None}))
    foreign.log_file.unlink()
    assert findings(Study.read([collapsed.path])).count("no value") == 6
    page.write_report(Study.read([collapsed.path]), tmp_path / "alone")
    page.write_report(Study.read([collapsed.path, foreign.path]), tmp_path / "out")
    assert "Training step" in (tmp_path / "out/emergence_by_corpus.svg").read_text()
    times = read(tmp_path / "out", "emergence_times").groupby("run")
    assert (
        times["detected"].sum().to_dict() == {"collapsed": 0, "foreign": 3} and times["audio_hours"].count().sum() == 0
    )


def test_one_participant_one_repeat_and_one_stage(tmp_path):
    rng, sounds = np.random.default_rng(0), [f"s{n}" for n in range(12)]
    np.savez(tmp_path / "lab [1].npz", sounds=sounds, responses=rng.normal(size=(12, 5)), participant=1)
    (job,) = brain_jobs.jobs(BrainSettings(datasets=[str(tmp_path / "lab [1].npz")]), need_audio=False)
    runs = [Run(tmp_path / "flat"), Run(tmp_path / "deep")]
    for run, stages in zip(runs, ("a", "abc"), strict=True):
        activations = {stage: rng.normal(size=(12, 4)) for stage in stages}
        model = SimpleNamespace(activations=lambda _, given=activations: given, device="cpu")
        run.describe(run.path.name, {"evaluation of": run.path.name}, Config())
        ResultStore(run, 0, job).write(job.run(model), "simulated", np.nan)
        assert "brain/lab [1]/r2_uncorrected" in findings(Study.read([run.path]))
    page.write_report(Study.read(run.path for run in runs), tmp_path / "out")
    assert set(read(tmp_path / "out", "brain_scores")["score"]) == {"lab [1]: uncorrected R²", "lab [1]: similarity"}
    assert read(tmp_path / "out", "model_comparisons")["p"].between(0.05, 1).all()
    drawn = {path.stem for path in (tmp_path / "out").glob("*.svg")}
    assert drawn == {
        "summary",
        "brain_scores",
        "brain_by_stage",
        "dissimilarity_matrices",
        "score_against_score",
        "dimensionality_by_stage",
        "scores_against_dimensionality",
    }


def test_a_seed_in_progress_is_pooled_only_at_shared_steps(tmp_path, simulate):
    ahead, _ = simulate(tmp_path / "ahead", steps=30)
    behind, _ = simulate(tmp_path / "behind", seed=1, steps=10)
    study = Study.read([ahead.path, behind.path])
    assert [stored.step for stored in study.final(f"{CYCLE5}s")] == [10, 10]
    exhibit = emergence_by_experiment(study)
    first, second, mean = exhibit.figure.axes[0].lines[:3]
    assert (len(first.get_ydata()), len(second.get_ydata())) == (13, 11)
    np.testing.assert_allclose(mean.get_ydata(), (first.get_ydata()[:11] + second.get_ydata()) / 2)


def test_a_run_without_results_has_a_report(tmp_path, simulate, cli):
    run, _ = simulate(tmp_path / "run", experiments=[])
    run.log_file.unlink()
    cli("report", run.path)
    assert [path.name for path in (run.path / "report").glob("*.csv")] == ["runs.csv"]


def test_other_stimuli_are_never_pooled_between_runs_or_within_one(tmp_path, simulate, cli):
    one, _ = simulate(tmp_path / "one", steps=4)
    other, _ = simulate(tmp_path / "other", seed=1, steps=3, change=lambda config: setattr(config.structure, "seed", 7))
    assert "other: Its structure results with seed=7" in cli("report", one.path, other.path, "--out", tmp_path / "out")
    assert set(read(tmp_path / "out", "emergence_times")["run"]) == {"one"}
    assert set(read(tmp_path / "out", "other_variants")["run"]) == {"other"}
    # Version 0.1.0 could leave a run like this.
    shutil.copytree(other.results / "step-000003", one.results / "step-000003", dirs_exist_ok=True)
    assert list(Study.read([one.path]).runs[0].jobs[f"{CYCLE5}s"]) == [0, 1, 2, 4]


def test_stored_activations_compare_with_a_model_that_heard_the_sounds(tmp_path, simulate):
    paths = []
    for name, sounds in (("stored", {}), ("heard", {"sounds": "a"}), ("other", {"sounds": "b"})):
        run, _ = simulate(tmp_path / name, name, steps=1, experiments=[])
        ResultStore(run, 1, Job("brain/lab", {"responses": "r"} | sounds, None, 0)).write(Result({}), name, 1)
        paths.append(run.path)
    assert len(Study.read(paths[:2]).final("brain/lab")) == 2
    study = Study.read(paths)
    assert [stored.run.label for stored in study.final("brain/lab")] == ["stored", "heard"]
    assert "other: Its brain results with sounds=b" in caveats.warnings(study)[0]


def test_a_key_that_a_run_did_not_record_is_named_with_its_default(tmp_path, simulate):
    masked, causal = (simulate(tmp_path / name, steps=1)[0] for name in ("masked", "causal"))
    record = causal.record()
    record["identity"]["model.kind"] = "causal"
    causal.record_file.write_text(json.dumps(record))
    names = Study.read([masked.path, causal.path]).models
    assert list(names) == ["music, model.kind=wav2vec2", "music, model.kind=causal"]


def test_only_runs_that_differ_in_seed_alone_are_pooled(tmp_path, simulate, cli):
    runs = [simulate(tmp_path / f"run{seed}", seed=seed, steps=1)[0].path for seed in (0, 1)]
    small, _ = simulate(tmp_path / "small", seed=2, steps=1, change=lambda config: setattr(config.model, "layers", 3))
    models = Study.read([*runs, small.path, runs[0]]).models
    assert {name: len(members) for name, members in models.items()} == {
        "music, model.layers=12": 2,
        "music, model.layers=3": 1,
    }
    with pytest.raises(SystemExit, match="same settings and seed"):
        cli("report", runs[0], shutil.copytree(runs[0], tmp_path / "copy"), "--out", tmp_path / "out")


def test_bad_arguments_are_refused(tmp_path, simulate, cli):
    run, _ = simulate(tmp_path / "run", steps=1)
    strict, _ = simulate(tmp_path / "b", seed=1, steps=1, change=lambda c: setattr(c.structure, "emergence_nats", 2))
    for arguments, message in [
        ((), "at least one run"),
        ((tmp_path,), "is not a run"),
        ((run.path, "--out", run.record_file), "is a file"),
        ((run.path, strict.path), "--emergence-nats"),
    ]:
        with pytest.raises(SystemExit, match=message):
            cli("report", *arguments)


def test_a_report_replaces_its_own_files_and_no_others(tmp_path, simulate, cli):
    out = tmp_path / "paper"
    out.mkdir()
    (out / "runs.csv").write_text("mine")
    bare, _ = simulate(tmp_path / "bare", steps=1, experiments=[])
    with pytest.raises(SystemExit, match=r"runs\.csv is not a report's"):
        cli("report", bare.path, "--out", out)
    (out / "runs.csv").rename(out / "mine.csv")
    cli("report", bare.path, "--out", out)
    assert (out / "training.svg").exists()
    bare.log_file.unlink()
    cli("report", bare.path, "--out", out)
    assert {path.name for path in out.iterdir()} == {"mine.csv", "runs.csv", "report.html", "report.json"}


def test_the_closing_table_gives_intervals_emergence_and_references(everything, tmp_path, simulate):
    run, _ = simulate(tmp_path / "run", steps=100)
    rows = MetricsFile(run).table().pivot(index="step", columns="metric", values="value")
    before = rows.index[rows[f"{CYCLE5}_low"] <= 0.5][-1]
    step = rows.index[rows.index > before][0]
    last = "{:.2f} [{:.2f}, {:.2f}]".format(*rows.loc[100, [CYCLE5, f"{CYCLE5}_low", f"{CYCLE5}_high"]])
    assert f"{last}    between steps {before} and {step} ({0.9 * step:.2f} h)\n" in findings(Study.read([run.path]))

    run = everything[0][0]
    stored = MetricsFile(run).table().query("step == 20").set_index("metric")["value"]
    line = next(line for line in findings(Study.read([run.path])).splitlines() if line.startswith("brain/NH2015/r2 "))
    assert line.split()[2:] == [f"{stored[f'{p}brain/NH2015/r2']:.3f}" for p in ("", "baseline/", "permuted/")]
    assert "not detected" in findings(Study.read([everything[0][2].path]))


def test_closing_writes_the_picture_and_report_and_survives_their_failure(tmp_path, simulate, capsys, monkeypatch):
    run, config = simulate(tmp_path / "run", steps=2)
    config.wandb.mode = "disabled"
    print_summary(run, config)
    assert (run.path / "emergence.png").read_bytes().startswith(b"\x89PNG")
    assert f"Report: {run.path}/report/report.html" in capsys.readouterr().out
    monkeypatch.setattr(drawing, "render", lambda *_: 1 / 0)
    print_summary(run, config)
    out = capsys.readouterr().out
    assert "there is no picture" in out and "there is no report" in out and "Report:" not in out and CYCLE5 in out
