"""The verbs for stimuli: score and contrast your own, export an experiment's, or measure a sequence's complexity."""

import os
import re
import shutil
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter

from ostinato.console import console
from ostinato.errors import InputError
from ostinato.startup import importing

if TYPE_CHECKING:
    import pandas as pd

EXPORT_PEAK = 0.9


def surprise(
    model: str,
    audio: Path,
    /,
    *,
    out: Path,
    events: Path | None = None,
    duration: float | None = None,
    identity: str | None = None,
    skip: Annotated[list[str] | None, Parameter(consume_multiple=True)] = None,
    negatives: str = "100",
    precision: str = "auto",
    seed: int = 0,
    unstandardized: bool = False,
    future_visible: bool = False,
    device: str = "auto",
    batch_frames: int | None = None,
) -> None:
    """Measure a model's surprise at each event of your own sound, or a causal model's at every frame.

    Parameters
    ----------
    model
        A checkpoint from pretraining, causal or wav2vec2: a folder or a Hugging Face id.
    audio
        A sound file: of any length for a causal model, and of up to 120 s for wav2vec2.
    events
        A CSV or TSV table with onset and duration in seconds, a Praat .TextGrid, or Audacity's labels as .txt.
        Without it, a causal model's surprise and entropy are written for every frame.
    out
        The .csv or .tsv file to write: the frames with their surprise in nats, or the events with its mean and sum.
    duration
        Seconds, for the events whose own duration is missing or 0, or for all if none is as long as a frame.
    identity
        The column, or the TextGrid's tier, that names each event's sound. By default trial_type, if there is no doubt.
    skip
        Values that mark rows which aren't sounds, such as response. Those rows get no value.
    negatives
        How many negatives to draw for each identity, or all.
    precision
        The transformer's number format: auto, 32, bf16 or 16.
    seed
        Decides the negatives.
    unstandardized
        Don't standardise the waveform, even if the model's preprocessor does.
    future_visible
        Let the model hear what follows each event.
    device
        auto, cpu or gpu.
    batch_frames
        Frames in the transformer at once; by default 2048 on a CPU and 16384 on a GPU. Lower it to save memory.
    """
    inputs = [audio, events] if events else [audio]
    _check_table_path(out, inputs)
    if not events and (duration or identity or skip):
        raise InputError("--duration, --identity and --skip describe events. Give --events too, or leave them out.")
    if seed < 0:
        raise InputError(f"--seed is {seed}. It must be 0 or more.")
    for file in inputs:
        if not file.is_file():
            raise InputError(f"{file} is not a file. Check the path.")

    with importing():
        from ostinato.hardware import pick_device, pick_dtype
        from ostinato.models.causal.model import is_causal_checkpoint
        from ostinato.models.inference import InferenceOptions
        from ostinato.models.loading import load_model
        from ostinato.probes.structure import api, recordings
        from ostinato.probes.structure.events import write
        from ostinato.probes.structure.frame_surprise import frame_surprise

    options = InferenceOptions(precision, not unstandardized, future_visible, batch_frames, negatives)
    hardware = pick_device(device)
    # This refuses a precision that the device lacks.
    pick_dtype(precision, hardware)
    if events and not is_causal_checkpoint(model):
        # A large wav2vec2 takes seconds and a gigabyte to load, so a sound that is too long for it is refused first.
        recordings.refuse_if_too_long(audio)
    loaded = load_model(model).to(hardware)
    if not events:
        table = frame_surprise(loaded, audio, precision=precision)
        write(table, out)
        console.print(f"Wrote {len(table):,} frames to {out}. Mean surprise: {table['surprise'].mean():.3f} nats.")
        return
    recording = recordings.Recording.read(
        audio, events, seed, duration=duration, identity=identity, skip=skip or (), model=loaded
    )
    with console.status(f"Scoring {len(recording.events)} events"):
        table, notes = api.score(loaded, [recording], options)
    left_out = table.pop("negatives_left_out")
    write(table, out)
    values = table["surprise"]
    scored = f", {values.count()} of them with a value" if values.hasnans else ""
    summary = f"Wrote {len(table)} events to {out}{scored}. Mean surprise: {values.mean():.3f} nats."
    if loaded.abilities.surprise and loaded.abilities.surprise.uses_negatives:
        summary += f" Negatives left out for having the target's code: {left_out.mean():.1%}."
    console.print(summary)
    for note in notes:
        console.print(f"Note: {note}")


def contrast(
    *tables: Path, column: str, deviant: str = "deviant", standard: str = "standard", identity: str | None = None
) -> None:
    """Compare two kinds of event in your own scored recordings, within each sound that plays both roles.

    Parameters
    ----------
    tables
        Tables that `surprise` wrote, such as those of an oddball block and of its flip-flop.
    column
        The column that says which kind each event is.
    deviant
        The kind that should be more surprising.
    standard
        The kind to subtract.
    identity
        The column that names each event's sound. By default the one that `surprise` used, or the one beyond doubt.
    """
    if not tables:
        raise InputError("Give at least one table that `ostinato surprise` wrote.")

    from ostinato.probes.structure.own_contrast import differences, read_scored

    table = read_scored(tables)
    by_sound = differences(table, column, deviant, standard, identity=identity)
    for sound, (difference, plus, minus) in by_sound.iterrows():
        console.print(f"{sound}: {difference:z.3f} nats, from {plus:.0f} {deviant} and {minus:.0f} {standard} events")
    console.print(f"{deviant} minus {standard}, the mean over these sounds: {by_sound['difference'].mean():z.3f} nats")
    try:
        after_same = differences(table, column, deviant, standard, same_previous=True, identity=identity)
    except InputError:
        console.print("No sound has both roles after the same sound, so this may be a response to the previous sound.")
    else:
        console.print(
            f"After the same previous sound: {after_same['difference'].mean():z.3f} nats, from "
            f"{after_same['plus'].sum():.0f} {deviant} and {after_same['minus'].sum():.0f} {standard} events"
        )
    if len(tables) > 1 and "surprise_sum" not in table:
        console.print(
            "Note: These tables lack surprise_sum, so they don't record whether their model normalises each recording "
            "as a whole, which alone gives nats of difference. If it is wav2vec2, join the sounds and score them again."
        )


def stimuli(experiment: str, /, *overrides: str, out: Path, config: str | None = None) -> None:
    """Write an experiment's trials as WAV and events files, to hear or to play to people.

    Parameters
    ----------
    experiment
        words, repeated_tones, local_global, algebraic, generalize, oddball, roving, omission, markov, nonadjacent or a
        paradigm of your own. Narrow or vary it as in oddball/level, algebraic/syllables/pairs or words/gap50ms.
    overrides
        Settings as key=value, such as structure.trials=1 for a single trial and its twins.
    out
        The folder to write to.
    config
        A YAML file of settings, such as aab.yaml or a run's config.yaml.
    """
    from ostinato.config.loading import load_config

    settings = load_config([config] if config else [], overrides).structure

    from ostinato.probes.structure.protocols import Catalogue
    from ostinato.probes.structure.recordings import recordings

    protocols = {protocol.name: protocol for protocol in Catalogue(settings).protocols(experiment)}
    for name in protocols:
        if any((out / name).glob("*.wav")):
            raise InputError(f"{out / name} already holds stimuli. Remove it, or choose another --out.")
    trials = [(each, trial) for each in protocols.values() for draw in each.draws for trial in draw.trials]
    _check_free_space(out, sum(protocol.seconds(len(trial.sounds)) for protocol, trial in trials))
    for note in dict.fromkeys(note for protocol in protocols.values() for note in protocol.alphabet.notes):
        console.print(note)
    # One gain for all, so that no trial is louder than its twin.
    gain = EXPORT_PEAK / max(protocol.peak() for protocol in protocols.values())
    names = []
    try:
        for protocol in protocols.values():
            for recording in recordings(protocol):
                names.append(recording.name)
                recording.write(out, gain)
    except BaseException:
        # A partial set would look complete, and would make the same command refuse to run again.
        for name, suffix in product(names, (".wav", ".tsv")):
            with suppress(OSError):
                (out / f"{name}{suffix}").unlink()
        raise
    console.print(f"Wrote {len(names)} WAV files under {out}, each with its events, such as {out / names[0]}.wav")


def _check_free_space(out: Path, seconds: float) -> None:
    """Raise an InputError unless `seconds` of 32-bit audio fit in the directory `out`, which need not exist yet."""
    from ostinato.audio import SAMPLE_RATE

    existing = next(path for path in (out.absolute(), *out.absolute().parents) if path.exists())
    needed, free = 4 * SAMPLE_RATE * seconds, shutil.disk_usage(existing).free
    if needed > free:
        raise InputError(
            f"The stimuli need {needed / 1e6:,.1f} MB, and {out} has {free / 1e6:,.1f} MB free. Choose another --out, "
            "or lower structure.trials."
        )


def complexity(*inputs: str, length: int | None = None, out: Path | None = None) -> None:
    """Language-of-thought complexity of binary patterns, and Lempel-Ziv complexity of notes and phonemes.

    Parameters
    ----------
    inputs
        Patterns such as AABBABAB, names such as center_mirror, MIDI files, .txt files with one utterance's phonemes
        on each line, or folders of such files.
    length
        Cut notes and phonemes to this length, leaving out shorter sequences. By default the mean length of the
        phoneme sequences, or else that of the shortest piece that isn't very short.
    out
        A .csv or .tsv file for the value of every sequence.
    """
    if not inputs:
        raise InputError("Give a pattern such as AABBABAB, a MIDI file, a phoneme transcript or a folder.")
    if length is not None and length < 2:
        raise InputError(f"--length is {length}. It must be at least 2.")
    if out:
        _check_table_path(out, [])

    import pandas as pd

    from ostinato.probes.structure import sequences
    from ostinato.probes.structure.complexity import language_of_thought
    from ostinato.probes.structure.events import write
    from ostinato.probes.structure.experiments import PATTERNS

    patterns, found = [], []
    for given in inputs:
        items = PATTERNS[given].letters if given in PATTERNS else re.sub(r"[\s,]", "", given).upper()
        # Path.exists would raise on a pattern too long for a file name.
        if os.path.exists(path := Path(given).expanduser()):  # noqa: PTH110
            read, notes = sequences.read(path)
            found += read
            for note in notes:
                console.print(note)
            continue
        if not items.isalnum() or len(set(items)) > 2:
            raise InputError(f"{given} is no file or folder, nor a pattern of two kinds of letter such as AABB.")
        cost = language_of_thought(items)
        patterns.append(
            {"input": given, "sequence": items, "kind": "pattern", "length": len(items), "language_of_thought": cost}
        )
        console.print(f"{given}: language-of-thought complexity {cost}")

    tables = [pd.DataFrame(patterns)] if patterns else []
    if found:
        length = length or sequences.common_length(found)
        tables.append(sequences.table(found, length))
        for given, rows in tables[-1].groupby("input", sort=False):
            console.print(f"{given}: {_describe_complexity(rows, length)}")
    if out:
        write(pd.concat(tables), out)


def _describe_complexity(rows: "pd.DataFrame", length: int) -> str:
    """The mean Lempel-Ziv complexity of one input's sequences, and which of them were too short."""
    values = rows["lempel_ziv"]
    spread = f" (SD {values.std():.3f}, {values.count()} sequences)" if values.count() > 1 else ""
    mean = f"Lempel-Ziv complexity {values.mean():.3f}{spread}" if values.count() else "no value"
    short = rows["sequence"][values.isna()].tolist()
    left_out = f"; {len(short)} shorter left out (see --length), such as {short[0]}" if short else ""
    return f"{mean} at {length} symbols{left_out}"


def _check_table_path(out: Path, inputs: list[Path]) -> None:
    if out.suffix.lower() not in (".csv", ".tsv") or out.is_dir():
        raise InputError(f"--out is {out}. Give a file name that ends in .csv or .tsv.")
    if out.resolve() in [path.resolve() for path in inputs]:
        raise InputError(f"--out is {out}, which is also an input. Choose another name.")
    out.parent.mkdir(parents=True, exist_ok=True)
