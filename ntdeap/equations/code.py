"""Differential equations as a right-hand side for scipy."""

from ntdeap.equations.model import RateModel
from ntdeap.export import Program

_SPELLINGS = {"Abs": "np.abs", "pow": "np.power", "erf": "special.erf", "erfc": "special.erfc"}


class _Numpy(Program):
    nan = "np.nan"

    def function(self, name: str) -> str:
        return _SPELLINGS.get(name) or "np." + ("arc" + name[1:] if name.startswith("a") else name)

    def conditional(self, condition: str, then: str, otherwise: str) -> str:
        return f"np.where({condition}, {then}, {otherwise})"


def to_scipy(rates: RateModel) -> str:
    """A Python module with `rates(t, states)`, which `scipy.integrate.solve_ivp` takes.

    With outside inputs it is `rates(t, states, inputs)`, where `inputs(t)` gives their values.
    """
    program, columns = _Numpy(rates.model), rates.columns
    driving = tuple(name for name in columns.inputs if name != columns.time)
    cells = [f"states[{k}]" for k in range(len(rates.states))]
    cells += ["t" if name == columns.time else f"driving[{driving.index(name)}]" for name in columns.inputs]
    steps = [("driving", "np.atleast_1d(inputs(t))")] * bool(driving)
    steps += [(f"x{k}", f"np.float64({cells[k]})") for k in rates.model.used_inputs] + program.steps
    lines = [*(f"{name} = {code}" for name, code in steps), f"return [{', '.join(program.outputs)}]"]
    body, signature = "\n    ".join(lines), "t, states" + ", inputs" * bool(driving)
    remark = " `inputs(t)` gives the INPUTS; pass it as `args=(inputs,)`." * bool(driving)
    imports = "from scipy import special\n" * ("special." in body)
    return f'''"""Differential equations exported by ntdeap, for `scipy.integrate.solve_ivp`."""

import numpy as np
{imports}
STATES = {rates.states!a}
INPUTS = {driving!a}


def rates({signature}):
    """The rate of each of STATES.{remark}"""
    {body}
'''
