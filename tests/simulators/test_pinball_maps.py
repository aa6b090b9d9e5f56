"""The reader of Pinball's maps."""

import pytest

from tests.readers.samples import SAMPLES, changed, read
from tfrl import InputError

MAP_REFUSALS = {
    "more than 10,000 edges": SAMPLES["map"] + "polygon" + " 0 1" * 10_000,
    "Did you mean 'ball'": changed("map", "ball", "bal"),
}


@pytest.mark.parametrize("words", MAP_REFUSALS)
def test_a_map_that_is_ambiguous_or_past_a_limit_is_refused_with_its_cause(words):
    with pytest.raises(InputError, match=words):
        read("map", MAP_REFUSALS[words])
