"""The command line: the table of verbs, and errors as messages."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence

from cyclopts import App, Parameter

from ostinato.errors import InputError, explain
from ostinato.version import VERSION

VERBS = {
    "fit": "training:fit",
    "check": "training:check",
    "submit": "training:submit",
    "eval": "evaluation:evaluate",
    "report": "reports:report",
    "sync": "reports:sync",
    "prepare": "corpora:prepare",
    "download": "corpora:download",
    "surprise": "structure:surprise",
    "features": "features:features",
    "contrast": "structure:contrast",
    "stimuli": "structure:stimuli",
    "complexity": "structure:complexity",
}

app = App(
    name="ostinato",
    help="Pretrain wav2vec2, and watch structure detection and prediction of auditory cortex emerge.",
    version=VERSION,
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for verb, function in VERBS.items():
    app.command(f"ostinato.commands.{function}", name=verb)


def _skip_final_collection() -> None:
    """Save the second that the garbage collector takes as the process ends.

    Not if torch has imported Triton, whose bindings print a report of leaks unless their objects are collected.
    """
    if "triton" not in sys.modules:
        gc.freeze()


def main(arguments: Sequence[str] | None = None) -> None:
    # Read when transformers is imported. We check what it would warn of, and draw our own progress.
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if arguments is None:
        # A calling program may need the final collection to close its files.
        atexit.register(_skip_final_collection)
    if next(iter(sys.argv[1:] if arguments is None else arguments), None) not in VERBS:
        # The list of commands shows the docstrings of those that are imported, and looking one up imports it.
        for verb in VERBS:
            app[verb]
    try:
        app(arguments)
    except (InputError, OSError) as error:
        sys.exit(explain(error))
