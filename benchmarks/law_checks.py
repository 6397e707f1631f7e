"""Reading a list of laws, drawing rows from one, and telling whether a formula is that law."""

import json
import signal

import numpy as np
import sympy

SYMPY_SECONDS, MOST_OPERATIONS, LARGEST_POWER = 5, 60, 12


def read_laws(path):
    if path.suffix == ".json":
        return json.loads(path.read_text())
    laws = []
    for line in path.read_text().splitlines():
        if not line.startswith("#"):
            name, formula, inputs = line.split(" | ")
            spans = dict(part.split() for part in inputs.split(", "))
            ranges = {key: list(map(float, span.replace("~", ":").split(":"))) for key, span in spans.items()}
            logarithmic = [key for key, span in spans.items() if "~" in span]
            laws.append({"name": name, "formula": formula, "ranges": ranges, "logarithmic": logarithmic})
    return laws


def expression_of(law):
    names = {name: sympy.Symbol(name) for name in law["ranges"]}
    return sympy.sympify(
        law["formula"], {"arcsin": sympy.asin, "arccos": sympy.acos, "ln": sympy.log} | names
    )


def values_of(expression, law, X):
    function = sympy.lambdify(list(map(sympy.Symbol, law["ranges"])), expression, "numpy")
    with np.errstate(all="ignore"):
        return function(*X.T) + np.zeros(len(X))


def draw(law, n_rows, random, widened=False):
    """Rows on which the law is defined. Widened ranges reach a fifth lower and three tenths higher."""
    columns = []
    for name, (low, high) in law["ranges"].items():
        if widened:
            low, high = low - 0.2 * abs(low), high + 0.3 * abs(high)
        if name in law.get("logarithmic", ()):
            columns.append(np.exp(random.uniform(np.log(low), np.log(high), n_rows)))
        else:
            columns.append(random.uniform(low, high, n_rows))
    X = np.column_stack(columns)
    y = values_of(expression_of(law), law, X)
    return X[np.isfinite(y)], y[np.isfinite(y)]


def matches(predict, law, fresh=1e-9, beyond=1e-6):
    """Whether it is the law to rounding on fresh rows, and nearly so on widened ranges."""
    random = np.random.default_rng(12345)
    for widened, tolerance in (False, fresh), (True, beyond):
        X, y = draw(law, 500, random, widened)
        with np.errstate(all="ignore"):
            misses = np.abs(predict(X) - y) / (np.abs(y) + np.median(np.abs(y)))
        if not np.quantile(np.nan_to_num(misses, nan=1), 0.99) < tolerance:
            return False
    return True


def is_the_law(tree, law, noisy, n_useless=0):
    """Under noise the constants are first refitted on clean rows, and only the law's own odd exponents may
    be left to that. A constant that can then be set to 0 without harm is a spare term."""
    import ntdeap

    def padded(X):
        return np.hstack([X, np.ones((len(X), n_useless))])

    def holds(tree):
        function = ntdeap.TreeFunction(tree, len(law["ranges"]) + n_useless)
        return matches(lambda X: function(*padded(X).T), law)

    if any(getattr(node, "index", -1) >= len(law["ranges"]) for node in tree):
        return False
    if noisy:
        powers = [power.exp for power in expression_of(law).atoms(sympy.Pow) if power.exp.is_number]
        if sum(getattr(node, "free_exponent", 0) for node in tree) > sum(p % 0.5 != 0 for p in powers):
            return False
        X, y = draw(law, 1000, np.random.default_rng(54321))
        tree = ntdeap.refit(tree, ntdeap.Problem(padded(X), y))
    zeroed = (
        [*tree[:place], node.replace(**{field: 0.0}), *tree[place + 1 :]]
        for place, node in enumerate(tree)
        for field in ("weight", "bias", "exponent")
        if getattr(node, field, 0)
    )
    return holds(tree) and not any(map(holds, zeroed))


def passes_srbench(found, law):
    """With numbers rounded to three decimals, sympy simplifies the difference or the ratio to a constant."""

    def rounded(expression):
        expression = expression.evalf()
        numbers = expression.atoms(sympy.Float)
        return expression.xreplace({x: sympy.nsimplify(round(float(x), 3), rational=True) for x in numbers})

    def is_level(expression):
        """What plainly varies is spared the simplification."""
        X, y = draw(law, 20, np.random.default_rng(0))
        values = values_of(expression.xreplace({new: old for old, new in positive.items()}), law, X)
        return not np.ptp(values) > 1e-4 * (np.abs(values).max() + np.abs(y).max())

    def too_slow(*_):
        raise TimeoutError

    positive = {
        sympy.Symbol(k): sympy.Symbol(k, positive=True) for k, span in law["ranges"].items() if span[0] > 0
    }
    # Expanding a huge power takes all the memory, inside one call that no alarm interrupts.
    powers = [power.exp for power in found.atoms(sympy.Pow) if power.exp.is_number]
    if sympy.count_ops(found) > MOST_OPERATIONS or any(abs(power) > LARGEST_POWER for power in powers):
        return False
    signal.signal(signal.SIGVTALRM, too_slow)
    signal.setitimer(signal.ITIMER_VIRTUAL, SYMPY_SECONDS)
    try:
        found, truth = (rounded(side.xreplace(positive)) for side in (found, expression_of(law)))
        if found.is_number or found.free_symbols != truth.free_symbols:
            return False
        return any(
            is_level(test) and sympy.simplify(test).is_number for test in (found / truth, found - truth)
        )
    except (TimeoutError, TypeError, ValueError, NameError, KeyError, RecursionError):
        return False
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
