"""`policy_reset`, which starts an episode, and may take over from another controller."""

import numpy as np

from tfrl.export.c.program import indented
from tfrl.export.c.values import literal
from tfrl.specs.contract import STATE, Contract
from tfrl.specs.safeguards import action_bounds
from tfrl.specs.takeover import takeover_terms


def reset_declaration(contract: Contract, prefix: str) -> str:
    low, _ = action_bounds(contract.spec)
    order = f"in the order of {prefix}_outputs" + (", agent by agent" if contract.spec.members else "")
    return (
        "/* Starts an episode. `action` is NULL, or where another controller has left the actuator. The policy then\n"
        f" * goes on from there, without a bump. It is float[{low.size}], {order}. */\n"
        f"void {prefix}_reset({prefix}_inputs *in, const float *action);"
    )


def reset_text(contract: Contract, prefix: str) -> str:
    """A NaN passes the comparisons and reaches the state, so that the next call gives the fallback."""
    place, *terms = takeover_terms(contract)
    factor, constant, low, high = (np.atleast_2d(part) for part in (*terms, *action_bounds(contract.spec)))
    lines = [f"memset(in->{STATE}, 0, sizeof in->{STATE});", "if (!action) return;", f"float at[{low.size}];"]
    for index, (least, most) in enumerate(zip(low.ravel().clip(-3e38), high.ravel().clip(max=3e38), strict=True)):
        given, ends = f"action[{index}]", (literal(np.float32(least)), literal(np.float32(most)))
        lines.append(f"at[{index}] = {given} < {ends[0]} ? {ends[0]} : {given} > {ends[1]} ? {ends[1]} : {given};")
    for agent, index in np.argwhere((factor != 0) | (constant != 0)):
        product = (
            f"at[{agent * low.shape[1] + place[index]}] * {literal(factor[agent, index])} + "
            if factor[agent, index]
            else ""
        )
        lines.append(
            f"in->{STATE}[{agent * contract.state_size + index}] = {product}{literal(constant[agent, index])};"
        )
    return "\n".join([f"\nvoid {prefix}_reset({prefix}_inputs *in, const float *action) {{", *indented(lines), "}\n"])
