"""The `structure` section of the config."""

from dataclasses import dataclass, field, fields, is_dataclass
from typing import Any, get_args, get_origin, get_type_hints

from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ostinato.errors import InputError, unknown

# Stored with every result. Raise it whenever the same settings would give other values.
METHOD_VERSION = 3
# The keys of a paradigm that repeats a pattern. They alone enter its jobs' hashes.
PATTERN_KEYS = ("pattern", "deviants", "alphabet", "repetitions", "generalize")


@dataclass
class SoundSettings:
    """A pure tone or a sound file."""

    hz: float | None = None
    file: str | None = None
    duration_ms: float | None = None
    """By default the paradigm's."""
    db: float = 0.0
    """The level, relative to the other sounds."""


@dataclass
class ContrastSettings:
    """What to compare, and the control block that balances the comparison."""

    deviant: Any = "deviant"
    """A sound, or a sound after others as in "A x D", or a list of these. The last sound is scored."""
    standard: Any = "standard"
    control: str = "flip-flop"
    """flip-flop or many-standards."""
    standards: list[str] = field(default_factory=list)
    """For many-standards: the sounds that take the standard's place."""
    match: str | None = None
    """What a pair shares besides its sound: place, previous or context. By default context for transitions."""
    min_train: int = 2
    """For roving: the shortest train whose last sound is a standard, and whose successor is a deviant."""


@dataclass
class ParadigmSettings:
    """An experiment of the user's own. Its order is a pattern, or follows probabilities, transitions or roving."""

    pattern: str = ""
    """Letters that stand for sounds, such as AAB."""
    deviants: list[str] = field(default_factory=list)
    """Endings that break it: as many letters, such as ABB, or a position from 0 to flip in a binary pattern."""
    alphabet: str = "tones"
    """tones, syllables, or a name from structure.alphabets."""
    repetitions: int | None = None
    """How often the pattern plays before the ending; structure.repetitions by default."""
    generalize: bool = False
    """Use new sounds on every repetition and for a deviant ending, so that only the pattern repeats."""

    soa_ms: float | None = None
    """The stimulus onset asynchrony: from one onset to the next."""
    duration_ms: float | None = None
    """How long a sound lasts unless it says otherwise. By default a tone lasts 50 ms, and a file plays whole."""
    length: int | None = None
    """The sounds in a block, or the templates if `probabilities` lists templates."""
    sounds: dict[str, SoundSettings] = field(default_factory=dict)
    """Sounds by name. silence, 440Hz, 440Hz-6dB and the names of the alphabet's sounds need no entry."""
    slots: dict[str, list[str]] = field(default_factory=dict)
    """Names that stand, in a template, for a random one of several sounds."""
    probabilities: dict[str, float] = field(default_factory=dict)
    """The share of a block that each sound has, or each template such as "A x C"."""
    spacing: int = 0
    """The fewest standards before each deviant. The standards are the most probable entries."""
    first_standards: int = 0
    """The fewest standards at the start of a block."""
    transitions: dict[str, dict[str, float]] = field(default_factory=dict)
    """For each sound, the probability of each next sound."""
    roving: list[str] = field(default_factory=list)
    """The sounds that take turns at being repeated."""
    train_lengths: list[int] = field(default_factory=list)
    """How many times in a row a roving sound may play. Each entry is equally likely."""
    contrasts: dict[str, ContrastSettings] = field(default_factory=dict)
    """The conditions by name. By default there is one, named deviant."""


@dataclass
class StructureSettings:
    experiments: list[str] = field(default_factory=lambda: ["words", "repeated_tones", "local_global", "algebraic"])
    """Effects to measure at every checkpoint, such as repeated_tones, repeated_tones/cycle5 or words/tones."""
    battery: list[str] = field(default_factory=lambda: ["all"])
    """Experiments to run with their curves and controls at chosen checkpoints; [all] for everything, [] for none."""
    trials: int = 30
    """Independent draws of each condition's stimuli."""
    repetitions: int = 3
    """Repetitions in the regular block. A word stream has eight words for each."""
    negatives: int | str = 100
    """Negatives drawn for each identity in a trial, or all."""
    precision: str = "auto"
    """Number format of the transformer up to its last layer: auto, 32, bf16 or 16. All else is always float32."""
    seed: int = 0
    """Decides stimuli and negatives, which are the same at every checkpoint."""
    alphabets: dict[str, str] = field(default_factory=dict)
    """Further alphabets by name, each a folder with one file per sound."""
    excerpt_seconds: float = 0.2
    """Length of the excerpt taken from each file of such a folder."""
    paradigms: dict[str, ParadigmSettings] = field(default_factory=dict)
    """The user's own experiments by name."""
    decoding_sequences: int = 1000
    """Sequences for decoding by layer, half of them for test; a multiple of 40."""
    emergence_nats: float = 0.5
    """An ability has emerged once the lower end of its effect's interval stays above this."""
    batch_frames: int | None = None
    """Frames in the transformer at once, which bounds memory; by default 2,048 on a CPU and 16,384 on a GPU."""


def changed_keys(settings: Any) -> list[str]:
    """The keys of a section that aren't at their defaults."""
    defaults = type(settings)()
    return [key.name for key in fields(settings) if getattr(settings, key.name) != getattr(defaults, key.name)]


def check_paradigm_keys(given: Any, kind: Any = dict[str, ParadigmSettings], key: str = "structure.paradigms") -> None:
    """Refuse unknown keys and misplaced values in paradigms as they were typed. OmegaConf wouldn't list valid keys."""
    if get_origin(kind) is list and not isinstance(given, list | tuple):
        raise InputError(f"{key} is a list. Write it as [{'' if given is None else given}].")
    if kind in (int, float, int | None, float | None) and isinstance(given, list | tuple):
        raise InputError(f"{key} is {given}, but it takes one number. For another value, add another paradigm.")
    if is_dataclass(given) or not (is_dataclass(kind) or get_origin(kind) is dict):
        return
    types = get_type_hints(kind) if is_dataclass(kind) else None
    if not isinstance(given, dict):
        inside = f"the keys {', '.join(types)}" if types else "names, each with a colon and its value"
        raise InputError(f"{key} is {given!r}, but it is a section. It takes {inside}.")
    for name, value in given.items():
        if types and name not in types:
            raise unknown(f"key of {key}:", str(name), types)
        check_paradigm_keys(value, types[name] if types else get_args(kind)[1], f"{key}.{name}")


def from_keywords(values: dict[str, Any]) -> StructureSettings:
    """The settings for a Python function's keyword arguments, checked as a config file's are."""
    for key in values:
        if key not in StructureSettings.__annotations__:
            raise unknown("setting", key, StructureSettings.__annotations__)
    check_paradigm_keys(values.get("paradigms", {}))
    try:
        settings = OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(StructureSettings), values))
    except OmegaConfBaseException as error:
        raise InputError(f"{error.full_key}: {str(error).splitlines()[0]}. Correct the setting.") from None
    assert isinstance(settings, StructureSettings)
    return settings
