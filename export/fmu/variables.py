"""An FMU's variables: one for each number that the policy takes, keeps or gives."""

import math
from collections import Counter
from typing import Literal, NamedTuple

import numpy as np

from tfrl.specs.contract import NEXT_STATE, SCORES, STATE, VALID, Contract
from tfrl.specs.elements import about_elements
from tfrl.specs.env import MASK
from tfrl.support.errors import InputError

FMU = "model.fmu"
_MOST_VARIABLES = 10_000


class Variable(NamedTuple):
    """Its value reference is its place in the list."""

    name: str
    unit: str
    tensor: str
    place: int  # in the flattened tensor
    dtype: str
    causality: Literal["input", "output", "local"]

    @property
    def fmi_type(self) -> str:
        return "Boolean" if self.tensor == VALID else "Real" if self.dtype == "float32" else "Integer"

    @property
    def start(self) -> int:
        return int(self.tensor == MASK)


def variables_of(contract: Contract) -> list[Variable]:
    """Refuses a policy that cannot be an FMU."""
    if not contract.spec.step_seconds:
        raise InputError("An FMU must know how long its step is. Give the environment an attribute step_seconds.")
    tensors = {name: info for name, info in (contract.inputs | contract.outputs).items() if name != NEXT_STATE}
    if sum(math.prod(info.shape) for info in tensors.values()) > _MOST_VARIABLES:
        raise InputError(f"An FMU has a variable for each number, and at most {_MOST_VARIABLES:,}. Use --format c.")
    about, variables = about_elements(contract.spec), []
    for tensor, (shape, dtype) in tensors.items():
        side: Literal["input", "output"] = "input" if tensor in contract.inputs else "output"
        for place, index in enumerate(np.ndindex(shape)):
            element = "_".join([tensor, *map(str, index)])
            name, unit = about.name(element), about.units.get(element, "")
            variables.append(Variable(name, unit, tensor, place, dtype, "local" if tensor in (STATE, SCORES) else side))
    name, count = Counter(one.name for one in variables).most_common(1)[0]
    if count > 1:
        raise InputError(f"An FMU has a variable {name} of its own. Give the environment's element another name.")
    return variables
