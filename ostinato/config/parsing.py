"""Parses YAML by the schema's types instead of YAML's implicit ones, under which 0500 is 320 and `no` is false."""

import math
import re
from contextlib import suppress
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import yaml
from yaml import MappingNode, Node, ScalarNode, SequenceNode

from ostinato.config.schema import Config
from ostinato.errors import InputError, unknown

LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
STRING_TAG, NULL_TAG, MAPPING_TAG, MERGE_TAG = (f"tag:yaml.org,2002:{name}" for name in ("str", "null", "map", "merge"))
NULL_SPELLINGS = ("", "~", "null", "Null", "NULL")
# A whole YAML string in single or in double quotes.
QUOTED = re.compile(r"'([^']|'')*'" + r'|"([^"\\]|\\.)*"')
SECTIONS = "|".join(section.name for section in fields(Config))
# What follows ${ in a reference: one of OmegaConf's functions such as oc.env, a setting's full or relative key, or
# another reference.
REFERENCE = rf"\s*(oc\.|\[?({SECTIONS})[.\[\]]|\.|\$\{{)"
# NumPy and torch hold counts and seeds as int64.
MAX_INTEGER = 2**63 - 1
KEYS_ALLOWING_INFINITY = ("optimizer.clip_norm",)


def parse_document(text: str, source: str, is_saved: bool = False) -> dict[str, Any]:
    """Return the settings of a YAML document, with any `extends`, for OmegaConf to merge. Raises yaml.YAMLError.

    source: the document's name in messages.
    is_saved: whether a run saved the document. Its text has no references, and its numbers were accepted already.
    """
    document = yaml.compose(text, LOADER)
    if document is None:
        return {}
    if not isinstance(document, MappingNode):
        found = "a list" if isinstance(document, SequenceNode) else "a single value"
        raise InputError(f"{source} must hold sections such as 'trainer:', not {found}.")
    return _NodeConverter(source, text.splitlines(), is_saved).convert(document, Config, "")


def parse_override(key: str, value: str) -> dict[str, Any]:
    """Return the nested setting for `key=value`. A string's value is parsed as YAML only if it is null or quoted."""
    parts, value_type = _split_key(key)
    is_string = value_type is str or (value_type is Any and not re.fullmatch(r"\[.*\]", value))
    node: Node
    if is_string and value not in NULL_SPELLINGS and not QUOTED.fullmatch(value):
        node = ScalarNode(STRING_TAG, value)
    else:
        node = yaml.compose(value, LOADER) or ScalarNode(NULL_TAG, "")
    for part in reversed(parts):
        node = MappingNode(MAPPING_TAG, [(ScalarNode(STRING_TAG, part), node)])
    return _NodeConverter(f"'{key}={value}'", []).convert(node, Config, "")


def escape_text(text: str, keep_references: bool = False) -> str:
    """Escape what OmegaConf would interpret: ??? for a missing value, and ${ for a reference."""
    if re.fullmatch(r"\\*\?\?\?", text):
        return f"\\{text}"
    unless_reference = f"(?!{REFERENCE})" if keep_references else ""
    # Backslashes before the ${ are doubled, so that they stay backslashes, and one more escapes the ${ itself.
    return re.sub(r"(\\*)\$\{" + unless_reference, r"\1\1\\${", text)


@dataclass(frozen=True)
class _NodeConverter:
    """Converts YAML nodes, which hold the text as typed, to values. `key` is always a node's full dotted key."""

    source: str
    lines: list[str]
    """The lines of a file, or none for an override."""
    is_saved: bool = False

    def convert(self, node: Node, annotation: Any, key: str) -> Any:
        value_type = _strip_optional(annotation)
        if node.tag == NULL_TAG and (value_type != annotation or value_type is Any):
            return None
        if is_dataclass(value_type) or get_origin(value_type) is dict:
            return self._convert_mapping(node, value_type, key)
        if isinstance(node, ScalarNode) and re.match(rf"\$\{{{REFERENCE}", node.value):
            # OmegaConf checks the type of what the reference resolves to.
            return escape_text(node.value, keep_references=not self.is_saved)
        # A key of type Any takes one string or a list of strings.
        if isinstance(node, SequenceNode) and (value_type is Any or get_origin(value_type) is list):
            (item_type,) = get_args(value_type) or (str,)
            return [self.convert(item, item_type, f"{key}[{index}]") for index, item in enumerate(node.value)]
        if get_origin(value_type) is list:
            item = node.value if isinstance(node, ScalarNode) and node.tag != NULL_TAG else ""
            raise self._make_error(node, f"{key} is a list. Write it as [{item}].")
        if not isinstance(node, ScalarNode) or node.tag == NULL_TAG:
            expected = "one number" if value_type in (int, float) else "one value"
            raise self._make_error(node, f"{key} is {_describe_node(node)}, but it takes {expected}. Correct it.")
        return self._convert_scalar(node, value_type, key)

    def _convert_mapping(self, node: Node, mapping_type: Any, key: str) -> dict[str, Any]:
        field_types = _get_field_types(mapping_type)
        if not isinstance(node, MappingNode):
            content = f"the keys {', '.join(field_types)}" if field_types else "names, each with a colon and its value"
            raise self._make_error(node, f"{key} is a section, got {_describe_node(node)}. It takes {content}.")
        inherited: dict[str, Any] = {}
        values: dict[str, Any] = {}
        for name_node, value_node in node.value:
            if name_node.tag == MERGE_TAG:
                for parent in value_node.value if isinstance(value_node, SequenceNode) else [value_node]:
                    inherited = self._convert_mapping(parent, mapping_type, key) | inherited
                continue
            if not isinstance(name_node, ScalarNode):
                raise self._make_error(name_node, f"a key is {_describe_node(name_node)}. Put it in quotes.")
            name = name_node.value
            full_key = f"{key}.{name}" if key else name
            if name in values:
                raise self._make_error(name_node, f"{full_key} is a duplicate key. Set it once.")
            if field_types and name not in field_types:
                raise self._make_error(name_node, str(_make_unknown_key_error(key, name, list(field_types))))
            values[name] = self.convert(value_node, _get_member_type(mapping_type, name), full_key)
        return inherited | values

    def _convert_scalar(self, node: ScalarNode, value_type: Any, key: str) -> Any:
        """Convert a number. OmegaConf converts a bool and checks a Literal."""
        text = node.value
        if value_type in (int, float):
            return self._convert_number(node, value_type, key)
        if int in get_args(value_type) and not node.style and re.fullmatch(r"[+-]?\d[\d_]*", text):
            return self._convert_number(node, int, key)
        if get_origin(value_type) is Literal and text.lower() in get_args(value_type):
            return text.lower()
        if value_type in (str, Any):
            self._check_comment(node)
        return escape_text(text, keep_references=not self.is_saved)

    def _convert_number(self, node: ScalarNode, number_type: type[int] | type[float], key: str) -> float:
        with suppress(ValueError):
            # YAML writes infinity and NaN with a leading point.
            number = number_type(re.sub(r"(?i)\.(?=inf|nan)", "", node.value))
            is_in_range = abs(number) <= MAX_INTEGER if number_type is int else math.isfinite(number)
            if is_in_range or self.is_saved or (number == math.inf and key in KEYS_ALLOWING_INFINITY):
                return number
        expected = "a whole number below 2^63, such as 1500" if number_type is int else "a finite number, such as 0.25"
        raise self._make_error(node, f"{key} is not valid: got '{node.value}'. Give {expected}.")

    def _check_comment(self, node: ScalarNode) -> None:
        """In `dir: run #1`, YAML takes #1 for a comment, which is unlikely to be meant."""
        end = node.end_mark
        if node.style or not end or end.line >= len(self.lines):
            return
        if comment := re.match(r" #\d.*", self.lines[end.line][end.column :]):
            raise self._make_error(
                node,
                f"YAML would read '{node.value}{comment[0]}' as '{node.value}' and a comment. Put the name in quotes, "
                "or put a space after the # if it starts a comment.",
            )

    def _make_error(self, node: Node, problem: str) -> InputError:
        line = f", line {node.start_mark.line + 1}" if self.lines else ""
        return InputError(f"In {self.source}{line}: {problem}")


def _describe_node(node: Node) -> str:
    if isinstance(node, ScalarNode):
        return "empty" if node.tag == NULL_TAG else f"'{node.value}'"
    if isinstance(node, SequenceNode):
        return f"[{', '.join(item.value if isinstance(item, ScalarNode) else '[...]' for item in node.value)}]"
    return "a section"


def _make_unknown_key_error(parent_key: str, name: str, known_names: list[str]) -> InputError:
    prefix = f"{parent_key}." if parent_key else ""
    if "." in parent_key:
        return unknown(f"key of {parent_key}:", name, known_names)
    # The name may be right, but in the wrong section.
    sections = get_type_hints(Config).items()
    elsewhere = [f"{section}.{name}" for section, section_type in sections if name in _get_field_types(section_type)]
    return unknown("key", prefix + name, elsewhere or [prefix + known for known in known_names])


def _split_key(key: str) -> tuple[list[str], Any]:
    """Return a dotted key's parts and its type. The name in structure.alphabets.2024.10 keeps its dot."""
    parts = key.split(".")
    value_type: Any = Config
    for depth, part in enumerate(parts):
        if value_type in (dict[str, str], dict[str, float]):
            return [*parts[:depth], ".".join(parts[depth:])], get_args(value_type)[1]
        value_type = _strip_optional(_get_member_type(value_type, part))
    return parts, value_type


@cache
def _get_field_types(section_type: Any) -> dict[str, Any]:
    """Return the type of each key of a dataclass. Any other type has none."""
    if not is_dataclass(section_type):
        return {}
    return get_type_hints(section_type) | ({"extends": str | None} if section_type is Config else {})


def _get_member_type(mapping_type: Any, name: str) -> Any:
    """Return the type of the key `name` in a dataclass or dict, or None for an unknown key."""
    return get_args(mapping_type)[1] if get_origin(mapping_type) is dict else _get_field_types(mapping_type).get(name)


def _strip_optional(annotation: Any) -> Any:
    """Return T for `T | None`, and any other annotation unchanged."""
    options = [option for option in get_args(annotation) if option is not NoneType]
    return options[0] if get_origin(annotation) in (Union, UnionType) and len(options) == 1 else annotation
