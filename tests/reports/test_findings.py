"""The opening of the report, the models' names, and figures at a journal's column width."""

import json
import re
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from matplotlib.text import Text

from ostinato.config.schema import Config
from ostinato.probes.brain import jobs as brain_jobs
from ostinato.probes.brain.settings import BrainSettings
from ostinato.probes.jobs import Job, Result
from ostinato.reports import caveats, closing, findings
from ostinato.reports.figures import drawing, overview, summary, transfer
from ostinato.reports.figures.brain import comparisons, components, estimates, named_voxels, regions, scores
from ostinato.reports.figures.structure import emergence, patterns
from ostinato.reports.study import Study
from ostinato.runs.folder import Run
from ostinato.runs.metrics import append_log
from ostinato.runs.results import ResultStore
from tests.probes.brain.simulated_sounds import Population
from tests.reports.layout import layout_faults

EXPERIMENTS = ["algebraic/repeat", "algebraic/complex"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, simulate):
    """Two seeds of a model that learns, and one of a control that doesn't."""
    folder = tmp_path_factory.mktemp("trained")
    plan = [("music", 0, 1.0), ("music", 1, 1.0), ("control", 0, 0.1)]
    probes = {"steps": 10, "experiments": EXPERIMENTS, "datasets": ["NH2015comp"]}
    return [simulate(folder / f"{name}{seed}", name, seed, skill=skill, **probes)[0].path for name, seed, skill in plan]


def evaluate_on_electrodes(folder, participants):
    """Two pretrained models on simulated electrodes: one predicts them, and one is noise, as the baseline is."""
    population, sounds = Population(np.full(12, 0.9)), [f"s{number}" for number in range(60)]
    stages, responses = population.draw(len(sounds))
    labels = {"participant": np.arange(12) % participants, "roi": ["STG"] * 6 + ["HG"] * 6}
    np.savez(folder / "ecog.npz", sounds=sounds, responses=responses, voxel_name=[f"G{n}" for n in range(12)], **labels)
    (job,) = brain_jobs.jobs(BrainSettings(datasets=[str(folder / "ecog.npz")]), need_audio=False)

    def score(activations):
        return job.run(SimpleNamespace(activations=lambda _: activations, device="cpu"))

    noise = score({"a": population.generator.normal(size=(60, 9)), "b": population.generator.normal(size=(60, 9))})
    baseline = Result({f"baseline/{name}": value for name, value in noise.metrics.items()}, noise.tables)
    for name, result in (("good", score(stages)), ("noise", noise)):
        run = Run(folder / name)
        run.describe(name, {"evaluation of": name}, Config())
        ResultStore(run, 0, job).write(result, "simulated", np.nan)
        ResultStore(run, None, Job(f"baseline/{job.name}", job.settings, None, 0)).write(baseline, "simulated", np.nan)
    return [folder / "good", folder / "noise"]


@pytest.fixture(scope="module")
def pretrained(tmp_path_factory):
    return evaluate_on_electrodes(tmp_path_factory.mktemp("pretrained"), participants=1)


def sentences(paths):
    return {model: " ".join(found) for model, found in findings.by_model(Study.read(paths)).items()}


def test_the_findings_on_structure_follow_the_stored_effects(trained, tmp_path, simulate):
    found = sentences(trained)
    effects = emergence.emerged(Study.read(trained)).query("model == 'music'").groupby("ability")["effect"].mean()
    assert found["music"].startswith("Both seeds detect the break in the pattern in 2 of 2 conditions")
    assert f"The largest effect is {effects.max():.2f} nats (seeds from" in found["music"]
    assert found["control"].startswith("The model does not detect the break")
    failed, _ = simulate(tmp_path / "failed", "music", 2, steps=10, experiments=EXPERIMENTS, skill=0.1)
    assert sentences([*trained[:2], failed.path])["music"].startswith("Only some of the 3 seeds detect the break")


def test_a_mean_over_seeds_is_taken_at_their_last_shared_step(tmp_path, simulate):
    ahead, _ = simulate(tmp_path / "ahead", steps=400, experiments=EXPERIMENTS)
    behind, _ = simulate(tmp_path / "behind", seed=1, steps=200, experiments=EXPERIMENTS[:1], skill=2)
    for path in ahead.results.glob("step-000400/*/result.json"):
        record = json.loads(path.read_text())
        path.write_text(json.dumps(record | {"metrics": dict.fromkeys(record["metrics"], 50.0)}))
    study = Study.read([ahead.path, behind.path])
    expected = study.series([f"structure/{EXPERIMENTS[0]}/effect"]).query("step == 200")["value"]
    text = " ".join(findings.by_model(study)["music"])
    assert f"The largest effect is {expected.mean():.2f} nats" in text and f"{EXPERIMENTS[0]} at step 200." in text
    assert f"In {EXPERIMENTS[1]}, only 1 of the 2 seeds had a value at step 400" in text and "Only some" not in text
    drawn = summary.summary(study).data
    assert drawn["step"].tolist() == [200, 200, 400] and drawn["value"].tolist() == [*expected, 50]
    assert any("are from step 200" in note for note in caveats.notes(study))


def test_validation_is_averaged_at_the_last_shared_step(tmp_path, simulate):
    runs = [simulate(tmp_path / str(seed), seed=seed, steps=1, experiments=[])[0] for seed in range(2)]
    for run, step, loss in ((runs[0], 2, 4.0), (runs[1], 2, 3.0), (runs[0], 3, 1.0)):
        append_log(run, step, 1.0, {"validation/contrastive_loss": loss})
    assert "At step 2, validation/contrastive_loss was 3.5" in sentences(run.path for run in runs)["music"]


def test_the_closing_table_labels_a_value_from_an_earlier_step(tmp_path, simulate):
    run, _ = simulate(tmp_path, steps=4, experiments=EXPERIMENTS, datasets=["NH2015comp"])
    for pattern in ("step-000004/*complex*", "step-000000/*complex*", "step-000004/brain*"):
        shutil.rmtree(next(run.results.glob(pattern)))
    lines = closing.findings(Study.read([run.path])).splitlines()
    steps = {line.split()[0]: re.findall(r"\(step (\d+)\)", line) for line in reversed(lines) if line}
    assert lines[1].startswith("Steps 0 to 4")
    assert steps["structure/algebraic/repeat/effect"] == []
    assert steps["structure/algebraic/complex/effect"] == ["1", "3"]
    assert steps["brain/NH2015comp/r2/music"] == ["3"]


def test_only_a_better_model_is_said_to_beat_the_baseline(pretrained):
    study, found = Study.read(pretrained), sentences(pretrained)
    good = study.final("brain/ecog")[0]
    value, low, high = (good.value(f"brain/ecog/r2_uncorrected{end}") for end in ("", "_low", "_high"))
    assert f"R² is {value:.2f} (95% interval {low:.2f} to {high:.2f}), and the best stage is s0." in found["good"]
    assert "beats the baseline on 2 of 2 brain scores" in found["good"] and "beats noise on 2 of 2" in found["good"]
    assert "not shown to differ from the baseline on any of 2" in found["noise"]
    assert estimates.final_scores(study).groupby("model")["starred"].sum().to_dict() == {"good": 2, "noise": 0}
    cells = comparisons.scores_and_tests(study).shown.iloc[0]
    assert "\nbeats the baseline: +0." in cells["good"] and "\nnot shown to differ from the baseline" in cells["noise"]


def test_a_comparison_prints_the_tested_difference_in_either_order(pretrained, tmp_path, cli):
    output = cli("report", *reversed(pretrained), "--out", tmp_path)
    scores = pd.read_csv(tmp_path / "brain_scores.csv").query("score == 'ecog: uncorrected R²'").set_index("model")
    test = pd.read_csv(tmp_path / "model_comparisons.csv").query("against == 'good'").iloc[0]
    assert test["difference"] == pytest.approx(scores.loc["noise", "value"] - scores.loc["good", "value"])
    assert test["difference_low"] < test["difference"] < test["difference_high"] < 0
    printed = "{difference:+.3f} [{difference_low:+.3f}, {difference_high:+.3f}]".format_map(test)
    page = (tmp_path / "report.html").read_text()
    assert printed in output and f"is beaten by good: {printed}" in page and "is beaten by good on 2 of 2" in page
    in_given_order = estimates.tests(Study.read(pretrained)).query("against == 'noise'").iloc[0]
    assert (in_given_order["p"], -in_given_order["difference"]) == pytest.approx((test["p"], test["difference"]))


def test_electrodes_and_regions_show_their_stored_scores_and_intervals(pretrained):
    study = Study.read(pretrained)
    good, noise = study.final("brain/ecog")
    drawn = named_voxels.named_voxels(study).data.query("model == 'good'")
    stored = good.tables["voxels"][["r2_uncorrected", "r2_uncorrected_low", "r2_uncorrected_high"]]
    stored = stored.assign(baseline=noise.tables["voxels"]["r2_uncorrected"])
    np.testing.assert_array_equal(drawn[["value", "low", "high", "baseline"]], stored)
    region = regions.brain_by_region(study).data.query("model == 'good' and roi == 'STG'").iloc[0]
    assert region["low"] < region["value"] == good.value("brain/ecog/roi/STG/r2_uncorrected") < region["high"]


def test_a_figure_of_some_electrodes_spans_the_best_to_the_worst(pretrained, monkeypatch):
    monkeypatch.setattr(named_voxels, "MAX_SHOWN", 4)
    exhibit = named_voxels.named_voxels(Study.read(pretrained[:1]))
    ranked = exhibit.data.sort_values("value", ascending=False)["voxel_name"].to_numpy()
    labels = [label.get_text().removeprefix("0: ") for label in exhibit.figure.axes[0].get_yticklabels()]
    assert labels == list(ranked[[0, 4, 7, 11]])


def test_a_pretrained_model_has_no_step_and_the_users_name_throughout(pretrained, tmp_path, cli):
    cli("report", *pretrained, "--name", "good=Our model", "--name", "noise=A=B", "--out", tmp_path)
    page = (tmp_path / "report.html").read_text()
    texts = [re.sub(r"<[^>]*>", " ", page), *(path.read_text() for path in tmp_path.glob("*.svg"))]
    assert not any(re.search(r"\bstep\b|checkpoint|corpus", text) for text in texts)
    # The folder's name stands only in the table of runs.
    assert sum(len(re.findall(r"\bgood\b", text)) for text in texts) == 1
    assert "Our model" in (tmp_path / "summary.svg").read_text() and "beats A=B" in page
    table = pd.read_csv(tmp_path / "brain_scores.csv")
    assert set(table["model"]) == set(table["corpus"]) == {"Our model", "A=B"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--name", "god=x"], "one of 'good', 'noise'"),
        (["--name", "good="], "is not OLD=NEW"),
        (["--name", "good=noise"], "Two models would be called 'noise'"),
        (["--width", "3.5"], "millimetres from 80 to 400"),
        (["--width", "wide"], "Give single, double"),
    ],
)
def test_bad_names_and_widths_are_refused(pretrained, tmp_path, cli, options, message):
    with pytest.raises(SystemExit, match=message):
        cli("report", *pretrained, *options, "--out", tmp_path)


def test_too_few_participants_for_a_test_are_noted(tmp_path):
    study = Study.read(evaluate_on_electrodes(tmp_path, participants=3))
    assert not estimates.tests(study)["beats"].any()
    assert "ecog has 3 participants, too few" in caveats.notes(study)[-1]


def test_transfer_has_the_wider_of_the_intervals_over_clips_and_folds(tmp_path, simulate):
    run, _ = simulate(tmp_path, steps=1, experiments=[])
    folds = pd.DataFrame({"stage": list("aaabbb"), "test_clips": 100, "accuracy": [0.5, 0.5, 0.5, 0.4, 0.5, 0.6]})
    metrics = {"transfer/x/accuracy/a": 0.5, "transfer/x/accuracy/b": 0.5, "transfer/x/chance": 0.1}
    ResultStore(run, 1, Job("transfer/x", {}, None, 0)).write(Result(metrics, {"accuracy": folds}), "simulated", 1)
    over_folds = scipy.stats.ttest_1samp([0.4, 0.5, 0.6], 0).confidence_interval()
    ends = transfer.transfer(Study.read([run.path])).data[["low", "high"]]
    np.testing.assert_allclose(ends, [(0.444, 0.556), over_folds], atol=0.001)


def test_a_single_column_is_89_mm_wide_and_legible(trained):
    study = Study.read(trained[1:])
    makers = [summary.summary, emergence.emergence_by_experiment, patterns.complexity, scores.brain_scores]
    for make in [*makers, components.component_predictions, overview.training]:
        with drawing.style(89):
            figure, faults = make(study).figure, []
            figure.canvas.mpl_connect(
                "draw_event", lambda e, f=figure, to=faults: to.append(layout_faults(f, e.renderer))
            )
            points = float(re.search(rb"/MediaBox \[ 0 0 ([\d.]+)", drawing.render(figure, "pdf"))[1])
        assert points / 72 * 25.4 == pytest.approx(89) and not faults[-1]
        assert min(text.get_fontsize() for text in figure.findobj(Text) if text.get_text()) >= 6


def test_the_width_option_reaches_the_files(tmp_path, simulate, cli):
    run, _ = simulate(tmp_path, steps=1, experiments=[])
    cli("report", run.path, "--width", "double")
    points = float(re.search(r'width="([\d.]+)pt"', (run.path / "report/training.svg").read_text())[1])
    assert points / 72 * 25.4 == pytest.approx(183)


def test_panels_of_one_measure_share_their_axis(trained):
    for make in (scores.brain_over_training, scores.brain_by_stage):
        assert len({axes.get_ylim() for axes in make(Study.read(trained[2:])).figure.axes}) == 1
