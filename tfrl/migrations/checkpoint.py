"""The names of the arrays in checkpoints. Format 1 numbered them within each group.

This records how release 0.1 ordered its variables, so an entry changes only if a variable is renamed.
"""

import itertools
from collections.abc import Callable, Collection
from typing import TypeAlias

Table: TypeAlias = dict[str, list[str]]  # for each group, its arrays' names in the order of their numbers
_Order: TypeAlias = Callable[[str], list[str]]  # the names under a path, in order


def upgrade(keys: Collection[str], version: int, algo: str, names: Collection[str]) -> dict[str, str]:
    """The stored `keys`, each under its name of today."""
    table = table_for(algo, names) if version == 1 else {}
    renamed = {f"{group}/{index}": name for group in table for index, name in enumerate(table[group])}
    return {renamed.get(key, key): key for key in keys}


def table_for(algo: str, names: Collection[str]) -> Table:
    """`names` are those that the agent and its driver have now, which say how many layers each network has."""
    order = _Orders(names)
    episodes = order.each("driver", "env_state", "inputs", "elapsed", "agent_state")
    return _TABLES[algo](order) | {"driver": episodes} if algo in _TABLES else {}


class _Orders:
    def __init__(self, names: Collection[str]) -> None:
        self._names = names

    def each(self, path: str, *parts: str) -> list[str]:
        """Those of the parts that exist. A part that is a dict of tensors has them in the order of their keys."""
        paths = [f"{path}/{part}" for part in parts] or [path]
        return [name for one in paths for name in self._names if name == one or name.startswith(f"{one}/")]

    def numbered(self, pattern: str, order: _Order) -> list[str]:
        return _join(*itertools.takewhile(bool, (order(pattern.format(number)) for number in itertools.count())))

    def moments(self, path: str) -> list[str]:
        return self.each(path, "count", "exact_mean", "variance", "mean", "inverse_spread")

    def ring(self, path: str) -> list[str]:
        return self.each(path, "added", "storage")

    def dense(self, path: str) -> list[str]:
        return self.numbered(f"{path}/dense_{{}}", lambda layer: self.each(layer, "kernel", "bias"))

    def convolutions(self, path: str) -> list[str]:
        def of_image(image: str) -> list[str]:
            return self.numbered(f"{image}_conv_{{}}", lambda at: self.each(f"{at}_kernel") + self.each(f"{at}_bias"))

        return self.numbered(f"{path}/trunk/image_{{}}", of_image)

    def network(self, path: str) -> list[str]:
        return self.dense(path) + self.convolutions(path)

    def networks(self, path: str, *parts: str) -> list[str]:
        return _join(*(self.network(f"{path}/{part}") for part in parts))

    def critics(self, path: str) -> list[str]:
        return self.networks(path, "0", "1")

    def optimizer(self, path: str, weights: _Order) -> list[str]:
        return self.each(path, "steps") + weights(f"{path}/momentum") + weights(f"{path}/velocity")


def _join(*lists: list[str]) -> list[str]:
    return list(itertools.chain(*lists))


def _ppo(order: _Orders) -> Table:
    def network(path: str) -> list[str]:
        return order.convolutions(path) + order.dense(path)

    def actor(path: str) -> list[str]:
        return network(f"{path}/network") + order.each(path, "log_std")

    return {
        "actor": actor("actor"),
        "critic": network("critic"),
        "normalizer": order.moments("normalizer"),
        "reward_scale": order.moments("reward_scale"),
        "actor_optimizer": order.optimizer("actor_optimizer", actor),
        "critic_optimizer": order.optimizer("critic_optimizer", network),
        "running_return": ["running_return"],
    }


def _off_policy(order: _Orders) -> Table:
    return {
        "normalizer": order.moments("normalizer"),
        "reward_scale": order.moments("reward_scale"),
        "replay": order.ring("replay"),
        "counters": order.each("counters", "progress", "updates"),
    }


def _dqn(order: _Orders) -> Table:
    networks = {group: order.network(group) for group in ("network", "target")}
    return _off_policy(order) | networks | {"optimizer": order.optimizer("optimizer", order.network)}


def _ddpg(order: _Orders) -> Table:
    return _off_policy(order) | {
        "actor": order.network("actor"),
        "critic": order.critics("critic"),
        "target": order.network("target/actor") + order.critics("target/critic"),
        "actor_optimizer": order.optimizer("actor_optimizer", order.network),
        "critic_optimizer": order.optimizer("critic_optimizer", order.critics),
        "actor_loss": ["actor_loss"],
    }


def _options(order: _Orders) -> Table:
    def weights(level: str) -> list[str]:
        networks = "network", "target", "actor", "critic/0", "target/actor", "target/critic/0"
        return order.each(level, "values") + order.networks(level, *networks)

    def optimizers(level: str) -> list[str]:
        return _join(
            order.optimizer(f"optimizers/{level}/optimizer", order.network),
            order.each(f"optimizers/{level}/actor_loss"),
            order.optimizer(f"optimizers/{level}/actor_optimizer", order.network),
            order.optimizer(f"optimizers/{level}/critic_optimizer", order.critics),
        )

    levels = "high", "primitive", "options"
    rules = "centre", "scale", "end", "start_above", "start_up_to", "max_duration", "discovery", "reversed"
    held = order.each("memory", "open", "episode_starts", "runs", "steps_run", "offline_counts")
    return {level: weights(level) for level in levels} | {
        "scale": order.each("scale", "low", "span", "settled") + order.moments("scale/seen"),
        "reward_scale": order.moments("reward_scale"),
        "slots": [*order.each("slots", *rules), *order.numbered("slots/function_{}", order.each), "slots/frozen"],
        "optimizers": _join(*map(optimizers, levels)),
        "memory": order.ring("memory/steps") + order.ring("memory/decisions") + held,
    }


def _qmix(order: _Orders) -> Table:
    def network(path: str) -> list[str]:
        return order.networks(path, "embed", "from_input", "from_hidden", "value")

    def mixer(path: str) -> list[str]:
        return order.networks(path, "first_kernel", "first_bias", "second_kernel", "state_value")

    def both(path: str) -> list[str]:
        return network(f"{path}/network") + mixer(f"{path}/mixer")

    return {
        "network": network("network"),
        "mixer": mixer("mixer"),
        "targets": both("targets"),
        "normalizer": order.moments("normalizer/observations") + order.moments("normalizer/global_state"),
        "reward_scale": [*order.moments("reward_scale/moments"), "reward_scale/has_seen_ending"],
        "optimizer": order.optimizer("optimizer", both),
        "replay": order.ring("replay/steps") + order.ring("replay/episodes") + order.each("replay/open"),
        "counters": order.each("counters", "updates", "latest_metrics"),
    }


def _frap(order: _Orders) -> Table:
    meta = order.each("global", "pending", "loss") + order.ring("global/trail")
    return {
        "network": ["network/parameters"],
        "learners": order.each("learners", "individual", "target") + order.optimizer("learners/optimizer", order.each),
        "replay": order.ring("replay"),
        "counters": order.each("counters", "updates", "episodes", "loss"),
        "global": order.optimizer("global/optimizer", order.each) + meta,
    }


_TABLES: dict[str, Callable[[_Orders], Table]] = {
    **{"ppo": _ppo, "dqn": _dqn, "ddpg": _ddpg, "td3": _ddpg, "options": _options},
    **{"qmix": _qmix, "vdn": _qmix, "frap": _frap, "metalight": _frap},
}
