"""What we ask W&B itself: whether the user is logged in, and how much of a run has arrived."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ostinato.config.schema import Config
from ostinato.console import console
from ostinato.errors import InputError

REQUEST_TIMEOUT_SECONDS = 15
# W&B may count rows some time after it has accepted them, so we ask again after each of these pauses.
CONFIRM_PAUSES_SECONDS = (1, 2, 4, 8, 15, 30)
SUPERSEDED_GROUP = "superseded"
LOCAL_MODES = {"offline": "offline", "dryrun": "offline", "disabled": "disabled"}


class UploadIncomplete(Exception):
    """W&B does not hold what it was sent."""

    def __init__(self, held: int | None, sent: int) -> None:
        super().__init__(f"W&B holds {held or 0:,} of the {sent:,} rows that it was sent")


def pick_mode(config: Config) -> str:
    """online, offline or disabled, without ever prompting."""
    asked = os.environ.get("WANDB_MODE", "auto") if config.wandb.mode == "auto" else config.wandb.mode
    if asked in LOCAL_MODES:
        return LOCAL_MODES[asked]

    import wandb

    try:
        # `wandb offline` and `wandb disabled` store their choice in a settings file.
        if asked != "online" and (stored := wandb.setup().settings.mode) in LOCAL_MODES:
            return LOCAL_MODES[stored]
        # `wandb.login` returns False while the user's own run is open.
        if wandb.run is not None and wandb.run.settings.mode == "online":
            return "online"
        with online():
            if wandb.login(prompt=False, verify=False):
                return "online"
    except Exception as error:
        console.print(f"The login to W&B failed ({error}).")
    if asked == "online":
        raise InputError("You are not logged in to W&B. Run `wandb login`; fit and eval also take wandb.mode=offline.")
    return "offline"


@contextmanager
def online() -> Iterator[None]:
    """Overrule WANDB_MODE and `wandb offline`, which clusters often set, and under which wandb denies having a key."""
    import wandb

    settings = wandb.setup().settings
    overruled, settings.mode = settings.mode, "online"
    try:
        yield
    finally:
        settings.mode = overruled


def release_run_id(run_id: str) -> None:
    """Make wandb's background service drop a run whose start failed, so that a later start can use `run_id`.

    The only public way is `wandb.teardown`, which also ends every other run of the process, the user's included.
    """
    import wandb

    with suppress(Exception):
        wandb.setup().assert_service().inform_finish(run_id)


def rows_held(path: str) -> int | None:
    """The number of history rows that W&B holds of the run ENTITY/PROJECT/ID, or None if it has no such run."""
    import wandb
    from wandb.apis.public.runs import RunNotFoundError

    try:
        with online():
            # An Api object remembers its answers, so each question needs a new one.
            return int(wandb.Api(timeout=REQUEST_TIMEOUT_SECONDS).run(path).historyLineCount or 0)
    except Exception as error:
        if isinstance(getattr(error, "exc", error), RunNotFoundError):
            return None
        raise


def move_out_of_group(path: str) -> None:
    """Move the run ENTITY/PROJECT/ID to the group `superseded`, since W&B would average it with its replacement."""
    import wandb

    if rows_held(path) is None:
        return
    with online():
        run = wandb.Api(timeout=REQUEST_TIMEOUT_SECONDS).run(path)
        run.group = SUPERSEDED_GROUP
        run.update()


def confirm(path: str, sent: int) -> None:
    """Raise unless W&B holds every row. After a refusal the client stops uploading, and still finishes normally."""
    pauses = iter(CONFIRM_PAUSES_SECONDS)
    while (held := rows_held(path)) != sent:
        if (pause := next(pauses, None)) is None:
            raise UploadIncomplete(held, sent)
        time.sleep(pause)
