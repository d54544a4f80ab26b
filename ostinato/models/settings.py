"""The `comparison` section of the config."""

from dataclasses import dataclass, field


@dataclass
class ComparisonSettings:
    """What a comparison model needs beyond its name."""

    weights: str | None = None
    """The checkpoint file of `cochcnn9` or `cochresnet50`."""
    activations: str | None = None
    """The unpacked model_actv.tar: the folder that holds one folder per published model."""
    release: str | None = None
    """The fMRI release, whose order of sounds the published .h5 files follow. By default, `data` beside model_actv."""
    stages: list[str] = field(default_factory=list)
    """Score these stages alone. Empty means all."""
