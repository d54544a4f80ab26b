"""Load the model that a name, a path or a Hugging Face id stands for."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from torch import nn

from ostinato.errors import InputError, unknown
from ostinato.models.base import Model
from ostinato.models.causal import model as causal
from ostinato.models.cochlear import classifier
from ostinato.models.cochlear.cochdnn import CochCNN9, CochDNN, CochResNet50
from ostinato.models.cochlear.cochleagram import Cochleagram
from ostinato.models.cochlear.spectrotemporal import SpectroTemporal
from ostinato.models.hub import encoders, repositories
from ostinato.models.hub.ids import find_similar_path, is_hub_id
from ostinato.models.hub.other_formats import CONVERT, TORCH_SUFFIXES
from ostinato.models.hub.pretrained import read_config
from ostinato.models.observers import Memoryless, Transitions, Unigram
from ostinato.models.settings import ComparisonSettings
from ostinato.models.stored.activations import StoredActivations
from ostinato.models.stored.published import Published
from ostinato.models.stored.published_stages import PAPER_NAMES, STAGE_KEYS
from ostinato.models.wav2vec2.model import Wav2Vec2


def _cochdnn(name: str, architecture: Callable[[], nn.Module], settings: ComparisonSettings) -> Model:
    if not settings.weights:
        raise InputError(
            f"{name} needs its weights. Set comparison.weights to a checkpoint from "
            "https://mcdermottlab.mit.edu/cochdnn/cochdnn_model_checkpoints.tar"
        )
    return CochDNN.load(name, architecture, Path(settings.weights).expanduser())


def _wav2vec2(name: str, folder: Path) -> Model:
    config = read_config(folder)
    has_adapters = config.get("add_adapter") or config.get("adapter_attn_dim")
    return encoders.AdaptedWav2Vec2.load(name, folder) if has_adapters else Wav2Vec2.load(name, folder)


NAMED: dict[str, Callable[[ComparisonSettings], Model]] = {
    "spectrotemporal": lambda _: SpectroTemporal(),
    "memoryless": lambda _: Memoryless(),
    "unigram": lambda _: Unigram(),
    "transitions": lambda _: Transitions(),
    "cochleagram": lambda _: Cochleagram(),
    "cochcnn9": partial(_cochdnn, "cochcnn9", CochCNN9),
    "cochresnet50": partial(_cochdnn, "cochresnet50", CochResNet50),
    **{folder: partial(Published, folder) for folder in STAGE_KEYS},
}
# From each accepted name, in lower case, to its key in NAMED.
SPELLINGS = {name.lower(): name for name in NAMED} | {name.lower(): known for name, known in PAPER_NAMES.items()}
# By the `model_type` in the folder's config.json.
FOLDER_LOADERS: dict[str, Callable[[str, Path], Model]] = {
    "wav2vec2": _wav2vec2,
    causal.MODEL_TYPE: causal.Causal.load,
    classifier.MODEL_TYPE: classifier.TrainedCochDNN.load,
    "hubert": encoders.HuBERT.load,
    "wavlm": encoders.WavLM.load,
    "wav2vec2-conformer": encoders.Conformer.load,
    "wav2vec2-bert": encoders.W2vBERT.load,
    "data2vec-audio": encoders.Data2Vec.load,
    "unispeech": encoders.UniSpeech.load,
    "unispeech-sat": encoders.UniSpeechSAT.load,
    "sew": encoders.SEW.load,
    "sew-d": encoders.SEWD.load,
    "whisper": encoders.Whisper.load,
    "speech_to_text": encoders.S2T.load,
    "audio-spectrogram-transformer": encoders.AST.load,
}


def load_model(target: str | Path, settings: ComparisonSettings | None = None) -> Model:
    """A named model, a Hugging Face folder or id, or an .npz file of activations."""
    settings = settings or ComparisonSettings()
    model = _load(str(target), settings)
    if settings.weights and not isinstance(model, CochDNN):
        raise InputError(
            f"comparison.weights is for cochcnn9 and cochresnet50, and {target} would ignore it. Unset it."
        )
    return model.select(settings.stages)


def is_named_model(target: str) -> bool:
    """Whether the target is a name in `NAMED`.

    A checkpoint's folder of the same name takes precedence. Other folders don't: results are often named after a model.
    """
    return target.lower() in SPELLINGS and not Path(target, repositories.CONFIG).is_file()


def _load(target: str, settings: ComparisonSettings) -> Model:
    path = Path(target).expanduser()
    if is_named_model(target):
        return NAMED[SPELLINGS[target.lower()]](settings)
    if path.is_dir():
        return load_folder(target, path)
    if path.suffix.lower() == ".npz":
        return StoredActivations.load(path)
    if path.exists() and path.suffix.lower() in TORCH_SUFFIXES:
        raise InputError(
            f"{target} is a single file of weights, and not a Hugging Face folder. {CONVERT} "
            "For a checkpoint of cochcnn9 or cochresnet50, give that name and set comparison.weights."
        )
    if path.exists():
        raise InputError(f"{target} is a file, but not an .npz of activations. For a checkpoint, give its folder.")
    if is_hub_id(target):
        return load_folder(target, repositories.download_checkpoint(target))
    if "/" in target:
        if similar_path := find_similar_path(path):
            raise InputError(f"{target} doesn't exist. Did you mean {similar_path}?")
        raise InputError(
            f"{target} doesn't exist. Check the path and the working directory. "
            "(A Hub id is read as a path where its owner's name is a folder.)"
        )
    raise InputError(
        f"{unknown('model', target, NAMED)} A folder, an .npz file or a Hugging Face owner/name works too."
    )


def load_folder(name: str, folder: str | Path) -> Model:
    """The Hugging Face checkpoint in a folder, under the name that messages give it."""
    folder = Path(folder)
    kind = str(read_config(folder).get("model_type"))
    if kind not in FOLDER_LOADERS:
        raise InputError(
            f"{name} can't be loaded. {unknown('model_type', kind, FOLDER_LOADERS)} "
            "Any other network can be scored from Python: see 'Any torch network' in docs/models.md."
        )
    return FOLDER_LOADERS[kind](name, folder)
