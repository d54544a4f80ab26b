import numpy as np
import pytest
import torch
from torch import nn

from ostinato import audio
from ostinato.errors import InputError
from ostinato.models.submodules import Submodules


class Network(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.relu = nn.Conv1d(1, 4, 400, 160), nn.ReLU(inplace=True)
        self.gru, self.head, self.spare = nn.GRU(4, 3, batch_first=True), nn.Linear(3, 6), nn.Identity()

    def forward(self, waveforms):
        hidden, _ = self.gru(self.relu(self.conv(waveforms[:, None])).mT)
        return self.relu(self.head(hidden[:, -1]))


def test_stages_are_time_averaged_before_any_in_place_change(noises):
    network, (sound,) = Network().requires_grad_(False), noises(0.2)
    ours = Submodules(network, ["conv", "gru", "head"], time_axis={"conv": 2, "gru": 1, "head": 1}).activations([sound])
    conv = network.conv(torch.from_numpy(audio.read(sound))[None, None])
    hidden, _ = network.gru(conv.relu().mT)
    for units, expected in zip(ours.values(), [conv.mean(2), hidden.mean(1), network.head(hidden[:, -1])], strict=True):
        np.testing.assert_allclose(units, expected, atol=1e-6)
    assert not network.conv._forward_hooks


def test_the_fingerprint_follows_the_users_code():
    def fingerprint(gain):
        return Submodules(Network(), ["conv"], time_axis=-1, front_end=lambda sounds: gain * sounds).fingerprint

    assert fingerprint(1) == fingerprint(1) != fingerprint(2)


@pytest.mark.parametrize(
    ("name", "axis", "message"),
    [
        ("cnv", -1, "Did you mean 'conv'"),
        ("relu", -1, "more than once"),
        ("spare", -1, "didn't run"),
        ("conv", 0, "can't be its time_axis"),
        ("conv", 1, "depends on the sound's length"),
    ],
)
def test_a_stage_that_cannot_be_read_is_refused(name, axis, message, noises):
    with pytest.raises(InputError, match=message):
        Submodules(Network(), [name], time_axis=axis).activations(noises(0.2, 0.3))
