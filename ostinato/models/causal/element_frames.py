"""The frames that count towards the elements of a batch of stimuli."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from ostinato.models.causal.front_end import GEOMETRY
from ostinato.models.stimulus import Stimulus


class ElementFrames(NamedTuple):
    """A table with a row for each frame of each wanted element, in order of the frames."""

    frame: NDArray[np.int64]
    sound: NDArray[np.int64]
    """The stimulus's place in the batch."""
    element: NDArray[np.int64]
    """Counted through all the elements of the batch, wanted or not."""
    source: NDArray[np.int64]
    """The frame from which `frame` is predicted, or -1 for the prior."""

    @classmethod
    def within(cls, batch: Sequence[Stimulus], horizon: int) -> Self:
        """Return the frames that lie wholly inside the elements.

        An element's first source is the last frame that ends by its onset. It predicts the next `horizon` frames, the
        last of which is the source of the following `horizon` frames, and so on to the element's end.
        """
        rows, earlier_elements = [], 0
        for sound, stimulus in enumerate(batch):
            for element in np.flatnonzero(stimulus.wanted).tolist():
                onset, offset = stimulus.spans[element]
                first_predicted = GEOMETRY.count(onset)
                rows += [
                    (frame, sound, earlier_elements + element, frame - 1 - (frame - first_predicted) % horizon)
                    for frame in GEOMETRY.inside(onset, offset)
                ]
            earlier_elements += len(stimulus.spans)
        table = np.array(rows, np.int64).reshape(-1, len(cls._fields))
        return cls(*table[table[:, 0].argsort(kind="stable")].T.copy())

    def during(self, frames: range) -> Self:
        first, stop = np.searchsorted(self.frame, [frames.start, frames.stop])
        return type(self)(*(column[first:stop] for column in self))
