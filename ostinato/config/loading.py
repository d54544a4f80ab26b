"""YAML files and key=value overrides to a checked Config."""

import json
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from ostinato.config.parsing import escape_text, parse_document, parse_override
from ostinato.config.schema import Config
from ostinato.errors import InputError, unknown

PACKAGED = Path(__file__).parents[1] / "configs"
MAX_FILE_BYTES = 1_000_000


def load_config(names: Sequence[str | Path | dict[str, Any]] = (), overrides: Sequence[str] = ()) -> Config:
    """The defaults, then each file with what it extends, then the overrides. A dict may take the place of a file."""
    for key, count in Counter(override.partition("=")[0] for override in overrides).items():
        if count > 1:
            raise InputError(
                f"{key} is set {count} times. Set it once; quote a value with braces, or the shell expands it."
            )
    layers: list[tuple[str, dict[str, Any]]] = []
    for name in names:
        if isinstance(name, dict):
            layers.append((str(name), parse_document(json.dumps(name, ensure_ascii=False, default=str), str(name))))
        else:
            layers += _read_layers(find_config(str(name)), ())
    layers += [(f"'{override}'", _parse_override(override)) for override in overrides]
    merged = OmegaConf.structured(Config)
    source = "the config"
    try:
        for source, layer in layers:  # noqa: B007 (the error handler names `source`)
            merged = OmegaConf.merge(merged, layer)
        source = "the config"
        config = cast(Config, OmegaConf.to_object(merged))
    except (OmegaConfBaseException, TypeError) as error:
        key = getattr(error, "full_key", None) or "a value"
        raise InputError(f"In {source}, {key} is not valid: {str(error).splitlines()[0]}. Correct it.") from None
    config.check()
    return config


def is_saved_config(path: Path) -> bool:
    """Whether this is the config that a run keeps in its folder."""
    return path.name == "config.yaml" and path.with_name("run.json").is_file()


def find_config(name: str, folder: Path = Path(), itself: Path | None = None) -> Path:
    """A file in `folder`, or else a packaged one. `itself` is skipped, so a music.yaml can extend the packaged one."""
    for path in (folder / Path(name).expanduser(), PACKAGED / name, PACKAGED / f"{name}.yaml"):
        if path.is_file() and path.resolve() != itself:
            return path.resolve()
    raise unknown("config file", name, sorted(path.name for path in PACKAGED.glob("*.yaml")))


def _read_layers(path: Path, descendants: tuple[Path, ...]) -> list[tuple[str, dict[str, Any]]]:
    """Return the settings of the files that `path` extends, and then its own, each with its file's name."""
    if path in descendants:
        raise InputError(f"{path} extends itself, through {descendants[-1]}. Remove one 'extends'.")
    if path.stat().st_size > MAX_FILE_BYTES:
        raise InputError(f"{path} is over {MAX_FILE_BYTES:,} bytes, too large for a config. Check the path.")
    content = path.read_bytes()
    try:
        # YAML's encodings and byte order marks are those of JSON.
        layer = parse_document(content.decode(json.detect_encoding(content)), str(path), is_saved_config(path))
    except (yaml.YAMLError, UnicodeError, RecursionError) as error:
        detail = str(error).replace('in "<unicode string>", ', "at ")
        raise InputError(f"{path} is not valid YAML. Save it as UTF-8, indented with spaces.\n{detail}") from None
    if not layer:
        raise InputError(f"{path} is empty. Save it again, with at least a line such as 'extends: music.yaml'.")
    parent = layer.pop("extends", None)
    if parent:
        # This undoes the escapes, and resolves a reference such as ${oc.env:NAME}.
        try:
            parent = OmegaConf.create([parent])[0]
        except OmegaConfBaseException as error:
            raise InputError(f"In {path}, extends is not valid: {str(error).splitlines()[0]}. Correct it.") from None
    ancestors = _read_layers(find_config(str(parent), path.parent, path), (*descendants, path)) if parent else []
    layers = [*ancestors, (str(path), layer)]
    if is_saved_config(path):
        # The run is where its directory is now, which may not be where it began.
        directory = path.parent.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path.parent
        layers.append((str(path), {"run": {"dir": escape_text(str(directory))}}))
    return layers


def _parse_override(override: str) -> dict[str, Any]:
    key, equals, value = override.partition("=")
    if not (key and equals):
        raise InputError(f"'{override}' is not a setting. Write key=value, with no spaces around the =.")
    try:
        return parse_override(key, value)
    except (yaml.YAMLError, UnicodeError, RecursionError):
        raise InputError(f"The value in '{override}' is not valid YAML. Put text in quotes, and lists in [].") from None
