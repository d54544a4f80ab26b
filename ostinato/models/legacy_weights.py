"""Reads the format that `torch.save` wrote before torch 1.6, without running anything that the file names.

torch 2.16 refuses this format under `weights_only`. A file is five pickles (a magic number, a version, the machine's
properties, the object, the keys of its storages) and then each storage: an element count and the little-endian data.
"""

import pickle
import sys
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import torch
from torch import Tensor

# As it appears in the first pickle, after a header of at most 13 bytes.
MAGIC_NUMBER = 0x1950A86A20F9469CFC6C.to_bytes(10, "little")
FORMAT_VERSION = 1001
STORAGE_DTYPES = {
    "DoubleStorage": torch.float64,
    "FloatStorage": torch.float32,
    "HalfStorage": torch.float16,
    "BFloat16Storage": torch.bfloat16,
    "ComplexDoubleStorage": torch.complex128,
    "ComplexFloatStorage": torch.complex64,
    "LongStorage": torch.int64,
    "IntStorage": torch.int32,
    "ShortStorage": torch.int16,
    "CharStorage": torch.int8,
    "ByteStorage": torch.uint8,
    "BoolStorage": torch.bool,
}


def is_legacy_file(path: Path) -> bool:
    with path.open("rb") as file:
        return MAGIC_NUMBER in file.read(24)


def load_legacy_file(path: Path) -> Any:
    """The file's tensors on the CPU, in its nested dictionaries. Any other value becomes None.

    Raises `pickle.UnpicklingError` if the file is damaged.
    """
    with path.open("rb") as file:
        try:
            _, version, _ = (_Unpickler(file).load() for _ in range(3))
            if version != FORMAT_VERSION or sys.byteorder != "little":
                raise ValueError(f"format version {version} can't be read on a {sys.byteorder}-endian machine")
            unpickler = _Unpickler(file)
            content = unpickler.load()
            file_size = path.stat().st_size
            storages = {key: _read_storage(file, file_size, unpickler.storages[key]) for key in _Unpickler(file).load()}
            return _build_tensors(content, storages, {})
        except Exception as error:  # A damaged pickle can raise anything.
            raise pickle.UnpicklingError(f"{path} is damaged ({error!r})") from None


class _Storage(NamedTuple):
    key: str
    dtype: torch.dtype
    element_count: int


class _Call(dict[Any, Any]):
    """Replaces every class and function that the pickle names, and records its arguments and the items set on it."""

    module = name = ""
    arguments: tuple[Any, ...]

    def __new__(cls, *arguments: Any) -> Self:
        call = super().__new__(cls)
        call.arguments = arguments
        return call

    def __init__(self, *arguments: Any) -> None:
        """Keep the arguments from `dict`."""

    def __call__(self, *arguments: Any) -> "_Call":
        """dill gets some classes from a function call, and then calls them."""
        return _Call(*arguments)

    def __setstate__(self, state: Any) -> None:
        """Discard an object's attributes."""

    def extend(self, items: Any) -> None:
        """Discard the items of a list's subclass."""


class _Unpickler(pickle.Unpickler):
    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file, encoding="latin1")  # Python 2 wrote bytes as strings.
        self.storages: dict[str, _Storage] = {}

    def find_class(self, module: str, name: str) -> type[_Call]:
        return type("Call", (_Call,), {"module": module, "name": name})

    def persistent_load(self, saved_id: Any) -> _Storage:
        match saved_id:
            case "storage", storage_class, str(key), _, int(element_count), None:
                storage = _Storage(key, STORAGE_DTYPES[storage_class.name], element_count)
                if self.storages.setdefault(key, storage) == storage:
                    return storage
        raise pickle.UnpicklingError(f"unsupported persistent id {saved_id!r:.80}")


def _read_storage(file: IO[bytes], file_size: int, storage: _Storage) -> Tensor:
    element_count = int.from_bytes(file.read(8), "little")
    byte_count = element_count * storage.dtype.itemsize
    if element_count != storage.element_count or byte_count > file_size - file.tell():
        raise EOFError(f"storage {storage.key} does not have its {storage.element_count} elements")
    values = torch.zeros(element_count, dtype=storage.dtype, device="cpu")
    if byte_count:
        file.readinto(values.view(torch.uint8).numpy())  # type: ignore[attr-defined]
    return values


def _build_tensors(item: Any, storages: dict[str, Tensor], built: dict[int, Any]) -> Any:
    """A copy of `item` with its tensors and dictionaries only.

    `built` holds the copies by id. Without it, a small file that refers to one object many times could fill the memory.
    """
    if id(item) in built:
        return built[id(item)]
    result: Any = None
    match item:
        case _Call(module="torch._utils", name="_rebuild_tensor" | "_rebuild_tensor_v2"):
            storage, offset, size, stride, *flags = item.arguments
            # After requires_grad and the hooks come the conjugate and negative bits, which would change the values.
            if any(flags[2:]):
                raise pickle.UnpicklingError(f"unsupported tensor metadata {flags[2]!r:.80}")
            result = storages[storage.key].as_strided(size, stride, offset)
        case _Call(module="torch._utils", name="_rebuild_parameter"):
            result = _build_tensors(item.arguments[0], storages, built)
        case _Call() if (item.module, item.name) != ("collections", "OrderedDict"):
            pass
        case dict():
            # Python 2 passed an OrderedDict's items as an argument.
            entries = dict(*getattr(item, "arguments", ())) | item
            result = {key: _build_tensors(value, storages, built) for key, value in entries.items() if type(key) is str}
    built[id(item)] = result
    return result
