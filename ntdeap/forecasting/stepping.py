"""A forecaster as C or Python that takes one step at a time and keeps its own state.

Both add to the model's ordinary export, which gives the equations. The state is the last few rows of every
column, newest first: the targets, the outside inputs and the hidden states.
"""

from string import Template
from typing import Any

from ntdeap.errors import NtdeapError, unknown_name
from ntdeap.export import to_c, to_python
from ntdeap.forecasting.fitted import Fitted
from ntdeap.forecasting.history import reach_of

_C = """
/* To run the equations freely, call ${name}_start once and then ${name}_step at each time. */

enum { ${NAME}_TARGETS = $n_targets, ${NAME}_INPUTS = $n_inputs };
enum { ${NAME}_STATES = $n_states, ${NAME}_REACH = $reach };

typedef struct {
    double past[${NAME}_REACH + 1][${NAME}_TARGETS + ${NAME}_INPUTS + ${NAME}_STATES];
    double size[${NAME}_TARGETS], least[${NAME}_TARGETS];
} ${name}_state;

/* Moves on one row. Values that are not given keep those of the row before. */
static void ${name}_push(${name}_state *state, const double *targets, const double *inputs)
{
    memmove(state->past + 1, state->past, ${NAME}_REACH * sizeof state->past[0]);
    for (int k = 0; targets && k < ${NAME}_TARGETS; k++)
        state->past[0][k] = state->size[k] > 0 ? targets[k] / state->size[k] : targets[k];
    for (int k = 0; k < ${NAME}_INPUTS; k++) state->past[0][${NAME}_TARGETS + k] = inputs[k];
}

/* Computes the equations from the last down to the given one, as each may read those after it. */
static void ${name}_compute(${name}_state *state, int first)
{
    double row[${NAME}_COLUMNS] = {0}, values[${NAME}_OUTPUTS];
    for (int k = ${NAME}_OUTPUTS - 1; k >= first; k--) {
        if (k >= ${NAME}_TARGETS - 1) {
            $reads
            ${name}_outputs(row, values);
        }
        state->past[0][k < ${NAME}_TARGETS ? k : k + ${NAME}_INPUTS] = values[k];
    }
}

/* history has n_rows rows, oldest first, each of the targets and then the inputs. The last $window count.
 * Returns 0, or -1 if there are fewer than $fewest. */
int ${name}_start(${name}_state *state, const double *history, int n_rows)
{
    const int width = ${NAME}_TARGETS + ${NAME}_INPUTS, scaled = $scaled;
    const double floors[] = {$floors};
    if (n_rows < $fewest) return -1;
    memset(state, 0, sizeof *state);
    for (int k = 0; k < ${NAME}_TARGETS; k++) {
        state->size[k] = !scaled;
        state->least[k] = floors[k];
        for (int t = 0; t < n_rows; t++) {
            if (scaled) state->size[k] += fabs(history[t * width + k]) / n_rows;
            if (history[t * width + k] < floors[k]) state->least[k] = -INFINITY;
        }
    }
    for (int t = n_rows - $window; t < n_rows; t++) {
        const double *row = history + (t < 0 ? 0 : t) * width;
        ${name}_push(state, row, row + ${NAME}_TARGETS);
        if (t >= n_rows - $warm_up) ${name}_compute(state, ${NAME}_TARGETS);
    }
    return 0;
}

/* Takes this time's inputs, if there are any, and fills its targets. Returns 0, or -1 if one is NAN. */
int ${name}_step(${name}_state *state, const double *inputs, double *targets)
{
    int status = 0;
    ${name}_push(state, NULL, inputs);
    ${name}_compute(state, 0);
    for (int k = 0; k < ${NAME}_TARGETS; k++) {
        targets[k] = state->past[0][k] * state->size[k];
        if (targets[k] < state->least[k]) targets[k] = state->least[k];
        if (isnan(targets[k])) status = -1;
    }
    return status;
}
"""

_PYTHON = '''

TARGETS, INPUTS = $targets, $inputs
READS = $reads  # the column and the lag of each of COLUMNS
FLOORS, SCALED = [$floors], $scaled


class State:
    """A free run. `history` has rows of TARGETS and then INPUTS, oldest first. The last $window count."""

    def __init__(self, history):
        history = [list(map(float, row)) for row in history]
        if len(history) < $fewest or any(len(row) != len(TARGETS) + len(INPUTS) for row in history):
            raise ValueError(f"the history needs $fewest or more rows of {TARGETS + INPUTS}")
        columns = list(zip(*history))[: len(TARGETS)]
        self.sizes = [sum(map(abs, column)) / len(column) if SCALED else 1.0 for column in columns]
        self.floors = [low if min(column) >= low else -math.inf for low, column in zip(FLOORS, columns)]
        self.past = [[0.0] * (len(OUTPUTS) + len(INPUTS))] * ($reach + 1)
        for time in range(len(history) - $window, len(history)):
            row = history[max(time, 0)]
            self._push([x / (size or 1.0) for x, size in zip(row, self.sizes)], row[len(TARGETS) :])
            if time >= len(history) - $warm_up:
                self._compute(len(TARGETS))

    def step(self, *inputs):
        """Take this time's INPUTS, and return its target, or a list of several."""
        if len(inputs) != len(INPUTS):
            raise ValueError(f"a step needs a value for each of {INPUTS}")
        self._push(self.past[0][: len(TARGETS)], inputs)
        self._compute(0)
        values = [max(x * size, low) for x, size, low in zip(self.past[0], self.sizes, self.floors)]
        return values if len(values) > 1 else values[0]

    def _push(self, targets, inputs):
        self.past = [[*targets, *inputs, *self.past[0][len(TARGETS) + len(INPUTS) :]], *self.past[:-1]]

    def _compute(self, first):
        """The equations from the last down to the given one, as each may read those after it."""
        for k in range(len(OUTPUTS) - 1, first - 1, -1):
            if k >= len(TARGETS) - 1:
                values = outputs({name: self.past[lag][at] for name, (at, lag) in zip(COLUMNS, READS)})
            self.past[0][k if k < len(TARGETS) else k + len(INPUTS)] = values[k]
'''


def to_step(fitted: Fitted, language: str, name: str = "model") -> str:
    """One C99 file with `NAME_state`, `NAME_start` and `NAME_step`, or a Python module with a `State`."""
    if language not in ("c", "python"):
        raise unknown_name("language", language, ("c", "python"))
    if fitted.preprocessing.effects:
        raise NtdeapError("the step knows no calendar, but this model reads one; fit with lags (--lags)")
    model, terms, warm_up = fitted.recursion.model, fitted.recursion.used_terms, fitted.recursion.warm_up
    reach, fewest = max(reach_of(terms), 1), max(reach_of(fitted.used_terms), 1)
    parts: Any = {"reach": reach, "warm_up": warm_up, "window": reach + warm_up, "fewest": fewest}
    floors, scaled = ", ".join(map(repr, fitted.floors)), fitted.preprocessing.scaled
    if language == "python":
        parts |= {"targets": ascii(fitted.targets), "inputs": ascii(fitted.inputs), "scaled": scaled}
        parts |= {"reads": list(map(tuple, terms)), "floors": floors.replace("inf", "math.inf")}
        return to_python(model) + Template(_PYTHON).substitute(parts)
    reads = zip(model.used_inputs, terms, strict=True)
    parts["reads"] = "\n            ".join(f"row[{k}] = state->past[{lag}][{at}];" for k, (at, lag) in reads)
    parts |= {"n_targets": len(fitted.targets), "n_inputs": len(fitted.inputs), "scaled": int(scaled)}
    parts |= {"n_states": fitted.recursion.n_states, "floors": floors.replace("inf", "INFINITY")}
    return to_c(model, name) + Template(_C).substitute(parts, name=name, NAME=name.upper())
