"""Joining agents' spaces and values along an agent axis, and taking them apart again, by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.specs import spaces
from tfrl.specs.contract import NEXT_STATE, STATE, VALID, Contract, PolicyFunction
from tfrl.specs.env import ALIVE, EnvSpec, zeros
from tfrl.specs.spaces import Arrays, Leaf, Space
from tfrl.support.errors import InputError, unknown


def corner(shape: tuple[int, ...]) -> tuple[Any, ...]:
    """The index of a member's own values within the team's padded ones."""
    return tuple(slice(size) for size in shape)


def _stack_leaves(name: str, leaves: list[Leaf]) -> Leaf:
    first = leaves[0]
    alike = all((leaf.discrete, len(leaf.shape)) == (first.discrete, len(first.shape)) for leaf in leaves)
    if not alike or (first.discrete and any(leaf.shape != first.shape for leaf in leaves)):
        raise InputError(f"The agents' {name} spaces are of different kinds or shapes. Wrap them to be alike.")
    shape = (len(leaves), *map(max, zip(*(leaf.shape for leaf in leaves), strict=True)))
    low, high = np.zeros(shape), np.zeros(shape)
    for index, leaf in enumerate(leaves):
        own = (index, *corner(leaf.shape))
        low[own], high[own] = leaf.low, leaf.high
    return Leaf(low, high, np.result_type(*(leaf.dtype for leaf in leaves)), first.discrete)


def _stack(members: list[Space], prefix: str) -> Space:
    named = [spaces.named_leaves(space, prefix) for space in members]
    if any(leaves.keys() != named[0].keys() for leaves in named):
        raise InputError(f"The agents' {prefix} spaces have different entries. Wrap them so that only sizes differ.")
    return spaces.rebuild(members[0], prefix, lambda name, _: _stack_leaves(name, [one[name][1] for one in named]))


def team_spec(members: Mapping[str, EnvSpec], global_state_size: int = 0) -> EnvSpec:
    specs = list(members.values())
    if len({spec.masked for spec in specs}) > 1:
        raise InputError("Only some agents have an action mask. Give every agent one, all ones if need be.")
    observation = _stack([spec.observation for spec in specs], "observation")
    team = EnvSpec(
        observation, _stack([spec.action for spec in specs], "action"), specs[0].masked, members, global_state_size
    )
    if team.masked and any(spec.choices[:-1] != team.choices[:-1] for spec in specs):
        raise InputError("Masked agents with several discrete decisions each must have the same action space.")
    return team


def member_index(team: EnvSpec, name: str) -> int:
    if not team.members:
        raise InputError(f"There is no agent {name!r}: this policy is not a team's. Leave the agent out.")
    if name not in team.members:
        raise unknown("agent", name, team.members)
    return list(team.members).index(name)


def any_member(spec: EnvSpec) -> EnvSpec:
    """One agent's spaces: a lone agent's, or the first member's of a team."""
    return next(iter(spec.members.values()), spec)


def has_unlike_shapes(team: EnvSpec) -> bool:
    tensors = [(member.policy_inputs, member.action_outputs) for member in team.members.values()]
    return any(own != tensors[0] for own in tensors)


def team_of_one(team: EnvSpec, name: str) -> EnvSpec:
    """The team's spec with only this member left, still padded."""
    row = [member_index(team, name)]

    def keep(_: str, leaf: Leaf) -> Leaf:
        counts = tuple(team.counts(leaf)) if leaf.discrete else ()
        return Leaf(leaf.low[row], leaf.high[row], leaf.dtype, leaf.discrete, counts)

    observation, action = spaces.rebuild(team.observation, "", keep), spaces.rebuild(team.action, "", keep)
    return EnvSpec(observation, action, team.masked, {name: team.members[name]}, frames=team.frames)


def join_inputs(team: EnvSpec, inputs: Mapping[str, Arrays], batch: tuple[int, ...] = ()) -> Arrays:
    """Members' named arrays as the team's. Members that are left out get zeros, and 0 in `ALIVE`."""
    joined = zeros(team.policy_inputs, batch) | {ALIVE: np.zeros((*batch, *team.team_shape), np.float32)}
    rows = corner(batch)
    for agent, arrays in inputs.items():
        index = member_index(team, agent)
        joined[ALIVE][(*rows, index)] = 1
        for name, array in arrays.items():
            joined[name][(*rows, index, *corner(array.shape[len(batch) :]))] = array
    return joined


def member_inputs(team: EnvSpec, inputs: Arrays, agent: str) -> Arrays:
    """One member's share of a batch of the team's inputs, in its own sizes."""
    row: tuple[Any, ...] = (slice(None), member_index(team, agent))
    own = {name: inputs[name][(*row, *corner(info.shape))] for name, info in team.members[agent].policy_inputs.items()}
    return own | ({STATE: inputs[STATE][row]} if STATE in inputs else {})


def member_action(team: EnvSpec, outputs: Mapping[str, np.ndarray], agent: str, batch: tuple[int, ...] = ()) -> Any:
    """One member's action, in its own structure and size, from the team's named arrays."""
    member, row = team.members[agent], (*corner(batch), member_index(team, agent))
    own = {name: outputs[name][(*row, *corner(leaf.shape))] for name, leaf in member.action_leaves.items()}
    return member.to_action(own)


def substitute(
    team: PolicyFunction, contract: Contract, agent: str, member: PolicyFunction, member_contract: Contract
) -> tuple[PolicyFunction, Contract]:
    """A team in which `agent` is played by its own policy. That policy's state follows the team's in `state`."""
    row: tuple[Any, ...] = (slice(None), member_index(contract.spec, agent))
    width = contract.state_size
    joint = Contract(contract.spec, {"team": width, "member": member_contract.state_size})

    def play(inputs: Arrays) -> Arrays:
        own = member_inputs(contract.spec, inputs, agent)
        if joint.state_size:
            own[STATE], inputs = inputs[STATE][row][:, width:], inputs | {STATE: inputs[STATE][..., :width]}
        outputs = {name: np.array(value) for name, value in team(inputs).items()}
        own_outputs = member({name: own[name] for name in member_contract.inputs})
        for name, leaf in member_contract.spec.action_leaves.items():
            outputs[name][(*row, *corner(leaf.shape))] = own_outputs[name]
        state = np.zeros((len(outputs[VALID]), *contract.spec.team_shape, joint.state_size), np.float32)
        state[..., :width], state[row][:, width:] = outputs.get(NEXT_STATE, 0), own_outputs.get(NEXT_STATE, 0)
        return outputs | {NEXT_STATE: state}

    return play, joint


def copy_for_each(team: EnvSpec, member: PolicyFunction, contract: Contract) -> tuple[PolicyFunction, Contract]:
    """A team whose members all have the spaces of one member's policy, and are each played by it."""

    def play(inputs: Arrays) -> Arrays:
        outputs = member({name: inputs[name].reshape(-1, *info.shape) for name, info in contract.inputs.items()})
        return {
            name: outputs[name].reshape(-1, *team.team_shape, *info.shape) for name, info in contract.outputs.items()
        }

    return play, Contract(team, contract.state_layout)
