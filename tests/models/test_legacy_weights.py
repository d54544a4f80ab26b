import argparse
import pickle
from collections import Counter, OrderedDict, deque

import numpy as np
import pytest
import torch

from ostinato.models.legacy_weights import STORAGE_DTYPES, is_legacy_file, load_legacy_file


def save_legacy_file(content, path, **options):
    torch.save(content, path, _use_new_zipfile_serialization=False, **options)
    return path


@pytest.mark.parametrize("protocol", [2, 4])
def test_tensors_load_as_saved(tmp_path, protocol):
    matrix = torch.arange(24.0).reshape(4, 6)
    expected = OrderedDict({name: (matrix % 5).to(dtype) for name, dtype in STORAGE_DTYPES.items()})
    expected |= torch.nn.BatchNorm1d(3).state_dict()
    expected |= {"transposed": matrix.T, "slice": matrix[1:, 1::2], "empty": torch.zeros(0, 3)}
    expected["parameter"] = torch.nn.Parameter(matrix)
    path = save_legacy_file({"model": expected}, tmp_path / "old.pt", pickle_protocol=protocol)
    assert is_legacy_file(path)
    torch.testing.assert_close(load_legacy_file(path), {"model": expected}, rtol=0, atol=0)


def test_a_zip_file_is_not_legacy(tmp_path):
    torch.save({}, tmp_path / "new.pt")
    assert not is_legacy_file(tmp_path / "new.pt")


def test_other_objects_are_dropped_and_never_called(tmp_path, trap):
    objects = [trap[0], np.float64(0.5), np.ones(3), Counter([10]), deque([1]), argparse.Namespace(seed=1), {1}]
    content = {str(index): each for index, each in enumerate(objects)}
    loaded = load_legacy_file(save_legacy_file(content | {"weight": torch.ones(2)}, tmp_path / "old.pt"))
    assert loaded.pop("weight").tolist() == [1, 1]
    assert loaded == dict.fromkeys(content)
    assert not trap[1].exists()


def test_a_file_truncated_anywhere_is_refused(tmp_path):
    path = save_legacy_file({"weight": torch.ones(3), "bias": torch.ones(2)}, tmp_path / "old.pt")
    content = path.read_bytes()
    for byte_count in range(len(content)):
        path.write_bytes(content[:byte_count])
        with pytest.raises(pickle.UnpicklingError, match="damaged"):
            load_legacy_file(path)


def test_a_tensor_cannot_reach_outside_its_storage(tmp_path):
    path = save_legacy_file({"weight": torch.ones(7)}, tmp_path / "old.pt")
    # In a pickle, b"K\x07\x85" is the tuple (7,).
    path.write_bytes(path.read_bytes().replace(b"K\x07\x85", b"K\x08\x85"))
    with pytest.raises(pickle.UnpicklingError, match="out of bounds"):
        load_legacy_file(path)
