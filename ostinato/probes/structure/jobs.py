"""The structure probe as jobs: a condition's effects, its controls and curves, or decoding on one alphabet."""

from collections.abc import Iterator
from functools import partial
from math import ceil

from ostinato.config.schema import Config
from ostinato.errors import InputError
from ostinato.models.abilities import HEARS_SYMBOLS, MASKED_PREDICTION, Abilities
from ostinato.models.inference import InferenceOptions, negative_count
from ostinato.probes.jobs import Job, ProbeJobs
from ostinato.probes.structure import decoding, effects
from ostinato.probes.structure.experiments import EXPERIMENTS, PATTERNS
from ostinato.probes.structure.protocols import SWITCHES, Catalogue, Protocol
from ostinato.probes.structure.settings import METHOD_VERSION, StructureSettings

# A long job is split into parts of about this much audio.
# That is enough to fill a GPU several times over, and little enough that the default jobs occupy most of 64 ranks.
PART_AUDIO_SECONDS = 1750

# What `all` runs besides every experiment on every alphabet.
FURTHER_CONTROLS = (
    "repeated_tones/future_visible/cycle5",
    "repeated_tones/unstandardized/cycle5/effects",
    *(f"repeated_tones/gap{ms}ms/{how}cycle5/effects" for ms in (50, 200, 500) for how in ("", "unstandardized/")),
)


def plan(config: Config, abilities: Abilities) -> ProbeJobs:
    settings = config.structure
    light, full = jobs(settings, False, abilities), jobs(settings, True, abilities)
    return ProbeJobs(light, full, baseline=jobs(settings, True, HEARS_SYMBOLS))


def check_files(config: Config) -> None:
    _read_alphabets(Catalogue(config.structure))


def _read_alphabets(catalogue: Catalogue) -> None:
    """Read the user's own sounds now, so that a bad one stops a run before it starts."""
    for name in catalogue.settings.alphabets:
        _ = catalogue.alphabets[name].sounds


def jobs(settings: StructureSettings, full: bool, abilities: Abilities) -> list[Job]:
    """The jobs of structure.experiments (the light set), and those of structure.battery too if `full`.

    The battery's settings are checked either way, so that a mistake shows long before the battery runs.
    """
    # Building the options checks them.
    InferenceOptions(settings.precision, batch_frames=settings.batch_frames, negatives=settings.negatives)
    if settings.trials < 2:
        raise InputError(f"structure.trials is {settings.trials}. It must be at least 2, to give an interval.")
    if settings.decoding_sequences < 1 or settings.decoding_sequences % decoding.SEQUENCE_MULTIPLE:
        raise InputError(
            f"structure.decoding_sequences must be a multiple of {decoding.SEQUENCE_MULTIPLE}, got "
            f"{settings.decoding_sequences}."
        )
    catalogue = Catalogue(settings)
    light = [job for entry in settings.experiments for job in _jobs(catalogue, entry, abilities, controls=False)]
    battery = [job for entry in settings.battery for job in _jobs(catalogue, entry, abilities, controls=True)]
    _read_alphabets(catalogue)
    # If both lists name a job, the light set's version is kept, since only that one has a headline metric.
    by_name: dict[str, Job] = {}
    for job in light + battery if full else light:
        by_name.setdefault(job.name, job)
    return list(by_name.values())


def _jobs(
    catalogue: Catalogue, entry: str, abilities: Abilities, controls: bool, by_name: bool = True
) -> Iterator[Job]:
    """The jobs of one entry. `controls` is the default, which /controls or /effects in the entry overrides.

    `by_name` is false for an entry that `all` stands for. Contrasts that the model can't score are then left out.
    """
    name, *parts = entry.strip("/").split("/")
    if name == "all":
        for each in _entries_of_all(catalogue):
            # A paradigm that is drawn by a rule has its own sounds and timing, so all/gap50ms doesn't apply to it.
            if each not in catalogue.by_rule or set(parts) <= {*SWITCHES, "controls", "effects"}:
                yield from _jobs(catalogue, "/".join([each, *parts]), abilities, controls, by_name=False)
        return
    controls = "controls" in parts or (controls and "effects" not in parts)
    parts = [part for part in parts if part not in ("controls", "effects")]
    if name == "decoding":
        if set(parts) & set(PATTERNS):
            raise InputError(f"{entry} names a pattern, but one classifier serves them all. Leave the pattern out.")
        protocol = catalogue.protocols("/".join(["algebraic", *parts]))[0]
        if abilities.element_activity:
            _refuse_unscorable([protocol], abilities)
            yield _decoding_job(protocol)
        return
    protocols = catalogue.protocols("/".join([name, *parts]))
    if not by_name:
        protocols = [protocol for protocol in protocols if not (protocol.rule and _obstacle(protocol, abilities))]
    _refuse_unscorable(protocols, abilities)
    headline = by_name or name in catalogue.settings.paradigms
    for protocol in protocols:
        yield _surprise_job(protocol, abilities, controls=False, headline=headline)
        # The control block of a paradigm that is drawn by a rule is part of its effect.
        if controls and not protocol.rule:
            yield _surprise_job(protocol, abilities, controls=True, headline=False)


def _obstacle(protocol: Protocol, abilities: Abilities) -> str | None:
    # A model without surprise can still decode, which takes a pass for each element.
    method = abilities.surprise or MASKED_PREDICTION.surprise
    assert method
    return protocol.obstacle(method)


def _refuse_unscorable(protocols: list[Protocol], abilities: Abilities) -> None:
    obstacles = {protocol.name: _obstacle(protocol, abilities) for protocol in protocols}
    if reasons := [reason for reason in obstacles.values() if reason]:
        scorable = [name for name, reason in obstacles.items() if not reason]
        raise InputError(reasons[0] + (f" This model can score {', '.join(scorable)}." if scorable else ""))


def _entries_of_all(catalogue: Catalogue) -> list[str]:
    """The entries that `all` stands for."""
    paradigm_alphabets = {paradigm.alphabet for paradigm in catalogue.settings.paradigms.values()}
    sounds_needed = max(experiment.opening for experiment in EXPERIMENTS.values())
    # An alphabet that was made for a user's paradigm may be too small for the packaged experiments.
    alphabets = [
        name
        for name, alphabet in catalogue.alphabets.items()
        if name not in paradigm_alphabets or len(alphabet.names) >= sounds_needed
    ]
    packaged = [f"{name}/{alphabet}" for name in (*EXPERIMENTS, "decoding") for alphabet in alphabets]
    return [*catalogue.settings.paradigms, *packaged, *FURTHER_CONTROLS]


def _surprise_job(protocol: Protocol, abilities: Abilities, controls: bool, headline: bool) -> Job:
    settings, method = protocol.settings, abilities.surprise
    assert method, "Only a model that gives surprise is planned for."
    masks = effects.elements_to_score(protocol.draw(0), controls).values()
    elements_per_draw = sum(method.cost(mask, protocol.future_visible) for mask in masks)
    audio_seconds = protocol.seconds(settings.trials * elements_per_draw)
    parts = min(max(ceil(audio_seconds / PART_AUDIO_SECONDS), 1), settings.trials)
    recorded = _recorded_settings(protocol) | {"trials": settings.trials}
    if method.uses_negatives:
        recorded["negatives"] = negative_count(settings.negatives)
    if method.passes == "none":
        del recorded["precision"]
    return Job(
        name=f"structure/{protocol.name}/{'controls' if controls else 'effects'}",
        settings=recorded,
        run=effects.in_parts(protocol, controls, parts),
        audio_seconds=audio_seconds,
        headline=(f"structure/{protocol.name}/effect",) if headline else (),
    )


def _decoding_job(protocol: Protocol) -> Job:
    path = "/".join(["structure", "decoding", *protocol.name.split("/")[1:-1]])
    sequences = protocol.settings.decoding_sequences
    return Job(
        name=f"{path}/layers",
        settings=_recorded_settings(protocol) | {"sequences": sequences},
        run=partial(decoding.evaluate, protocol, path),
        # Each sequence has a crossed twin.
        audio_seconds=protocol.seconds(2 * sequences * protocol.trial_length()),
    )


def _recorded_settings(protocol: Protocol) -> dict[str, object]:
    """What decides a job's values. A stored result counts as done only if these are unchanged."""
    return {"method": METHOD_VERSION, "precision": protocol.settings.precision} | protocol.description()
