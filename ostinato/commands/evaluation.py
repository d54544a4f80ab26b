"""The verb that evaluates saved checkpoints."""

from pathlib import Path

from ostinato.startup import importing


def evaluate(
    target: str,
    /,
    *overrides: str,
    out: Path | None = None,
    config: str | None = None,
    only: str = "",
    follow: bool = False,
    show: bool = False,
) -> None:
    """Evaluate saved weights. What already has a result is skipped.

    Parameters
    ----------
    target
        A run, one checkpoint, a Hugging Face folder or id, a folder of checkpoint-N folders, a named comparison
        model, or stored activations.
    overrides
        Settings as key=value, such as brain.data=data/fmri. A run's own settings are the defaults.
    out
        Where the results go; by default into the run, or for any other target runs/eval-NAME.
    config
        A YAML file of settings.
    only
        Run only these probes: structure, brain or transfer, separated by commas.
    follow
        Wait for the run's next checkpoints, until its last.
    show
        From now on, show the results with these settings in metrics.csv, W&B and the report. Those with other
        settings are kept.
    """
    from ostinato.config.loading import load_config
    from ostinato.runs.folder import home_run

    run = home_run(Path(target).expanduser())
    files = [config] if config else []
    settings = load_config([run.config_file, *files] if run else files, overrides)
    if run and settings.trainer.accelerator != "cpu":
        # The run's GPUs may be on another machine, so its own choice becomes auto. --config and overrides still win.
        settings = load_config([run.config_file, {"trainer": {"accelerator": "auto"}}, *files], overrides)

    with importing():
        from ostinato.evaluation.standalone import evaluate_target

    probes = only.lower().replace(",", " ").split()
    evaluate_target(target, settings, out, probes, follow, show)
