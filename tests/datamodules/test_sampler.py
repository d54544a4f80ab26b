from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ostinato.datamodules.index import CLIP, hours
from ostinato.datamodules.sampler import Sampler, share
from ostinato.datamodules.selection import sample_hours, split
from ostinato.datamodules.settings import DataSettings, groups_per_rank
from ostinato.errors import InputError


def spread(clips, seed=0):
    """Simulated lengths of 2 to 20 s: a harder case than any of the corpora, whose clips are mostly alike."""
    return np.random.default_rng(seed).integers(32_000, 320_001, clips).astype(np.uint32)


def drawn(draws):
    return [(draw.corpus, clip) for draw in draws for clip in draw.clips.tolist()]


def plain(draws):
    return [(draw.position, draw.corpus, draw.clips.tolist(), draw.starts.tolist(), draw.samples) for draw in draws]


def test_64_ranks_get_disjoint_clips_and_like_amounts_of_audio():
    lengths = spread(20_000)
    ranks = [Sampler([lengths], 256, 4, seed=3) for _ in range(64)]
    seen, read, kept, imbalances = [], 0, 0, []
    for number in range(0, 78, 6):
        shares = [share(sampler.batch(number), rank, 64) for rank, sampler in enumerate(ranks)]
        assert sorted(draw.position for [draw] in shares) == list(range(64))
        for [draw] in shares:
            seen += drawn([draw])
            read += int(lengths[draw.clips].sum())
            kept += 4 * draw.samples
        amounts = [draw.samples for [draw] in shares]
        imbalances.append(max(amounts) / np.mean(amounts))
    assert len(set(seen)) == len(seen) == 13 * 256
    assert kept / read > 0.99
    assert np.mean(imbalances) < 1.05


@pytest.mark.parametrize("clips", [300, 3_000])
def test_cropping_wastes_under_5_percent(clips):
    lengths = [spread(clips, seed) for seed in range(3)]
    sampler = Sampler(lengths, 256, 4, 0)
    draws = [draw for number in range(40) for draw in sampler.batch(number)]
    read = sum(int(lengths[draw.corpus][draw.clips].sum()) for draw in draws)
    assert sum(4 * draw.samples for draw in draws) / read > 0.95


def test_every_batch_holds_the_corpora_in_proportion_and_ranks_are_level():
    lengths = [spread(8_000), np.full(7_200, 240_000), np.full(10_800, 160_000)]
    sampler = Sampler(lengths, 256, 4, 0)
    for number in range(sampler.epoch_batches):
        draws = sampler.batch(number)
        counts = Counter(draw.corpus for draw in draws)
        assert all(abs(counts[corpus] - 64 * len(lengths[corpus]) / 26_000) < 1.5 for corpus in range(3))
        amounts = [sum(draw.samples for draw in share(draws, rank, 8)) for rank in range(8)]
        assert max(amounts) < 1.15 * np.mean(amounts)


def test_passes_differ_and_leave_no_clip_out_for_good():
    sampler = Sampler([spread(1_000), spread(2)], 64, 4, 0)
    batches = [frozenset(drawn(sampler.batch(number))) for number in range(8 * sampler.epoch_batches)]
    assert len(set(batches)) == len(batches)
    assert len(frozenset().union(*batches)) == 1_002


def test_a_late_batch_plans_only_its_own_epoch(monkeypatch):
    sampler, planned = Sampler([spread(100)], 8, 4, 0), []
    plan = sampler._plan_epoch
    monkeypatch.setattr(sampler, "_plan_epoch", lambda number: planned.append(number) or plan(number))
    sampler.batch(90_000), sampler.batch(90_001)
    assert planned == [7_500]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(
    sizes=st.lists(st.integers(1, 90), min_size=1, max_size=3),
    group_clips=st.integers(1, 5),
    world_size=st.integers(1, 4),
    rank_groups=st.integers(1, 3),
    seed=st.integers(0, 2**40),
)
def test_any_layout(sizes, group_clips, world_size, rank_groups, seed):
    lengths, groups = [spread(size, size) for size in sizes], world_size * rank_groups
    sampler = Sampler(lengths, groups * group_clips, group_clips, seed)
    batches = [sampler.batch(number) for number in range(2 * sampler.epoch_batches)]
    assert plain(Sampler(lengths, groups * group_clips, group_clips, seed).batch(len(batches) - 1)) == plain(
        batches[-1]
    )
    for draws in batches:
        shares = [share(draws, rank, world_size) for rank in range(world_size)]
        assert {len(part) for part in shares} == {rank_groups}
        assert sorted(draw.position for part in shares for draw in part) == list(range(groups))
        for draw in draws:
            assert len(draw.clips) == group_clips
            assert draw.samples >= 32_000
            assert (draw.starts >= 0).all()
            assert (draw.starts + draw.samples <= lengths[draw.corpus][draw.clips]).all()
    if min(sizes) >= group_clips and sum(size // group_clips for size in sizes) >= groups:
        one_pass = [clip for draws in batches[sampler.epoch_batches :] for clip in drawn(draws)]
        assert len(set(one_pass)) == len(one_pass)


@settings(derandomize=True)
@given(st.lists(st.integers(1, 40), min_size=1, max_size=60))
def test_held_out_clips_share_no_recording(counts):
    clips = np.zeros(sum(counts), CLIP)
    clips["recording"] = np.repeat(np.arange(len(counts)), counts)
    training, held_out = split(clips["recording"])
    assert sorted([*training, *held_out]) == list(range(len(clips)))
    assert not set(clips["recording"][training]) & set(clips["recording"][held_out])
    assert len(training) >= len(held_out) >= (len(counts) > 1)


def test_300_hours_of_1000():
    clips = np.zeros(330_000, CLIP)
    clips["samples"], clips["recording"] = spread(len(clips)), np.arange(len(clips)) // 50
    training, held_out = split(clips["recording"])
    assert len(held_out) == 3_300
    rows = sample_hours(clips, training, 300, np.random.default_rng(0))
    assert 300 <= hours(clips["samples"][rows]) < 300.01
    assert np.isin(rows, training).all()


@pytest.mark.parametrize("ranks", range(1, 65))
def test_any_number_of_ranks_up_to_the_groups_shares_the_whole_batch(ranks):
    draws = Sampler([spread(3_000)], 256, 4, 0).batch(0)
    shares = [share(draws, rank, ranks) for rank in range(ranks)]
    assert sorted(draw.position for own in shares for draw in own) == list(range(64))
    assert (min(map(len, shares)), max(map(len, shares))) == groups_per_rank(DataSettings(), ranks)


def test_more_ranks_than_groups_are_refused():
    with pytest.raises(InputError, match="at most 64 devices"):
        groups_per_rank(DataSettings(), 65)


def test_crops_are_at_most_so_long_start_anywhere_and_mix_the_longer_clips():
    lengths = spread(3_000)
    sampler = Sampler([lengths], 256, 4, 0, longest_crop=48_100)
    draws = [draw for number in range(sampler.epoch_batches) for draw in sampler.batch(number)]
    assert all(draw.samples == min(lengths[draw.clips].min(), 48_100) // 320 * 320 for draw in draws)
    cropped = [draw for draw in draws if lengths[draw.clips].min() > 60_000]
    places = np.concatenate([draw.starts / (lengths[draw.clips] - draw.samples) for draw in cropped])
    assert np.quantile(places, [0, 0.25, 0.5, 0.75, 1]) == pytest.approx([0, 0.25, 0.5, 0.75, 1], abs=0.03)
    # Clips of one recording are equally long, and must not therefore stay together.
    assert np.median([np.ptp(lengths[draw.clips]) for draw in cropped]) > 100_000
