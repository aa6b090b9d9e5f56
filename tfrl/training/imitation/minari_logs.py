"""A Minari dataset's spaces and episodes, for imitation."""

from tfrl.logs.minari_logs import dataset_spaces as open_dataset
from tfrl.logs.minari_logs import read_minari

__all__ = ["open_dataset", "read_minari"]
