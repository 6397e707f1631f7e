"""Made-up laws for `laws.py`: sums of one to three products of everyday curves, with random constants.

    python benchmarks/composed_laws.py FIRST_SEED COUNT > laws.json

The search's dictionary holds curves of the same kinds, so these show how well it combines them.
"""

import json
import random
import sys

CURVES = [
    *["{u}"] * 3,
    *("sqrt({x})", "{x}**{k}", "({x}-{k})**2", "1/({k}+{u})", "sqrt({x}**2+{k}*{y}**2)"),
    *("exp(-{k}*{u})", "(1-exp(-{k}*{x}))", "exp(-({x}-{k})**2)", "tanh({k}*{x})"),
    *("log({x})", "log(1+{k}*{u})", "sin({k}*{x})", "sin({k}*{x}+{c})", "cos({k}*{x}*{y})"),
]


def composed(seed):
    chance = random.Random(seed)
    names = "abcd"[: chance.choice([1, 2, 2, 3, 3, 4])]

    def constant():
        return round(chance.uniform(0.3, 2.5), 2)

    def curve():
        x, y = chance.sample(names, 2) if len(names) > 1 else (names, "1")
        u = x + chance.choice(["", "", "", "**2"]) + chance.choice(["", "", f"*{y}", f"*{y}**2", f"/{y}"])
        return chance.choice(CURVES).format(x=x, y=y, u=u, k=constant(), c=constant())

    n_terms = chance.choice([1, 2, 2, 2, 3])
    lengths = [chance.choice([2, 3] if n_terms == 1 else [1, 1, 2]) for _ in range(n_terms)]
    terms = [f"{chance.choice('++-')}{constant()}*" + "*".join(curve() for _ in range(n)) for n in lengths]
    formula = "".join(terms).lstrip("+") + chance.choice(["", "", f"+{constant()}"])
    return {"name": f"composed {seed}", "formula": formula, "ranges": dict.fromkeys(names, (0.5, 3))}


if __name__ == "__main__":
    first, count = map(int, sys.argv[1:])
    print(json.dumps([composed(seed) for seed in range(first, first + count)], indent=1))
