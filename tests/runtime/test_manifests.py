"""The reader of manifests."""

import pytest

from tests.readers.samples import changed, read
from tfrl import InputError

MANIFEST_REFUSALS = {
    "a space has the size": changed("manifest", '"shape": []', '"shape": [100000, 100000]'),
    "the action has the size": changed("manifest", '"shape": []', '"shape": [5000, 5000]'),
    "action_mask has the size": changed("manifest", '"high": 2.0', '"high": 1e12'),
    "state memory has the size": changed("manifest", '"stop": 4', '"stop": -4'),
    "batch_size has the size": changed("manifest", '"batch_size": null', '"batch_size": 1000000000'),
}


@pytest.mark.parametrize("words", MANIFEST_REFUSALS)
def test_a_manifest_that_is_ambiguous_or_past_a_limit_is_refused_with_its_cause(words):
    with pytest.raises(InputError, match=words):
        read("manifest", MANIFEST_REFUSALS[words])
