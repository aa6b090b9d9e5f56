"""A bonus for observations unlike the recent ones, for tasks whose reward says nothing until a goal is found."""

import tensorflow as tf

from tfrl.learning import losses
from tfrl.tensors.variables import State

_KEPT, _ADDED = 512, 16  # observations in all, and from each rollout


class Novelty:
    """The distance to the nearest of some earlier observations, which estimates entropy (Seo et al. 2021)."""

    def __init__(self, size: int) -> None:
        self._kept = tf.Variable(tf.zeros([_KEPT, size]), trainable=False)  # the newest first

    def named_variables(self) -> State:
        return {"kept": self._kept}

    def bonus(self, features: tf.Tensor) -> tf.Tensor:
        """With a mean of zero, so that ending an episode is neither sought nor avoided for it. [B, n] -> [B]."""
        kept = tf.convert_to_tensor(self._kept)
        beyond_own = tf.reduce_sum(tf.square(kept), 1) - 2 * tf.matmul(features, kept, transpose_b=True)
        squared = tf.reduce_sum(tf.square(features), 1) + tf.reduce_min(beyond_own, 1)
        return losses.standardize(tf.math.log1p(tf.sqrt(tf.maximum(squared, 0.0))))

    def remember(self, features: tf.Tensor) -> None:
        """Keeps a few steps of a rollout, from different times and copies. [time, envs, n]."""
        steps, copies = features.shape[:2]
        places = [(index * steps // _ADDED, index % copies) for index in range(_ADDED)]
        self._kept.assign(tf.concat([tf.gather_nd(features, places), self._kept[:-_ADDED]], 0))
