"""What to do about weights that are not in a form that transformers loads."""

from collections.abc import Collection
from pathlib import Path

from ostinato.errors import InputError

TORCH_SUFFIXES = (".pt", ".pth", ".ckpt")
CONVERT = (
    "A fairseq checkpoint must first be converted by convert_wav2vec2_original_pytorch_checkpoint_to_pytorch.py, from "
    "transformers. One from torchaudio or SpeechBrain needs its weights renamed. docs/models.md has the recipes, "
    "under 'Other formats'."
)


def refuse_other_formats(folder: Path, weight_files: Collection[str]) -> None:
    """Raise, with the way to convert it, if the folder holds an adapter or has weights in none of `weight_files`."""
    names = {file.name for file in folder.iterdir()}
    if "adapter_config.json" in names:
        # Depending on whether peft is installed, transformers would ignore the adapter or fetch the model it names.
        raise InputError(
            f"{folder} holds a PEFT adapter, such as LoRA. Merge it into its base model with peft's "
            "merge_and_unload(), and save the result to a new folder with save_pretrained()."
        )
    if names.intersection(weight_files):
        return
    if names & {"tf_model.h5", "flax_model.msgpack"}:
        raise InputError(
            f"{folder} holds only TensorFlow or Flax weights. In transformers 4, load it with from_tf=True or "
            "from_flax=True, and save it with save_pretrained()."
        )
    if any(name.lower().endswith(TORCH_SUFFIXES) for name in names):
        raise no_weights(str(folder))


def no_weights(place: str) -> InputError:
    """The error for a folder, here or on the Hub, whose weights are absent or in another library's files."""
    return InputError(
        f"{place} holds no model.safetensors or pytorch_model.bin. If a copy or upload was cut short, repeat it. "
        f"{CONVERT}"
    )
