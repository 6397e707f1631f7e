"""The peers' side of `laws.py`. Run it with a Python that has the peer, on the same results file.

    PYTHON benchmarks/law_peers.py {PySR,eggp,psrn} LAWS --out runs.jsonl [--part 0::3] [--seconds 10]

A peer gets 200 rows, which makes it faster than 1,000, one thread, and those of its functions that occur in
Feynman's laws. Any member of its front may be the law, and to a looser tolerance than ours. All fits share
one process, whose first fit, which may compile, is not counted. Only PySR stops at an exact fit, so
the others' seconds say nothing. psrn is made for a GPU: its usual three layers take too long on a CPU, and it
has no arcsine. Seconds are those of the clock, so run nothing else meanwhile.
"""

import argparse
import contextlib
import io
import json
import os
import time
from importlib.metadata import version
from pathlib import Path

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import numpy as np
import sympy
from law_checks import draw, matches, passes_srbench, read_laws, values_of

N_ROWS = 200


def pysr_front(X, y, seconds, seed):
    from pysr import PySRRegressor

    model = PySRRegressor(
        binary_operators=["+", "-", "*", "/"],
        unary_operators=[
            "sin",
            "cos",
            "exp",
            "log",
            "sqrt",
            "square",
            "tanh",
            "arcsine(x) = abs(x) <= 1 ? asin(x) : oftype(x, NaN)",
        ],
        extra_sympy_mappings={"arcsine": sympy.asin},
        maxsize=30,
        niterations=10**6,
        timeout_in_seconds=seconds,
        early_stop_condition=1e-18 * float(np.var(y)),
        precision=64,
        procs=0,
        multithreading=False,
        update=False,
        random_state=seed,
        deterministic=True,
        progress=False,
        verbosity=0,
        temp_equation_file=True,
    )
    return list(model.fit(X, y).equations_.sympy_format)


def eggp_front(X, y, seconds, seed):
    from eggp import EGGP

    functions = "add,sub,mul,div,sin,cos,exp,log,sqrt,square,tanh,asin"
    limit = round(seconds) + 5  # it stops 5 s early
    model = EGGP(10**4, 100, 30, nonterminals=functions, optIter=30, optRepeat=1, max_time=limit)
    own = {"square": lambda x: x**2, "recip": lambda x: 1 / x, "cube": lambda x: x**3, "abs": sympy.Abs}
    return [sympy.sympify(text.lower(), own) for text in model.fit(X, y).results.Expression]


def psrn_front(X, y, seconds, seed):
    import torch
    from psrn import PSRN_Regressor

    torch.set_num_threads(1)
    np.random.seed(seed)
    operators = [
        "Add",
        "Mul",
        "SemiSub",
        "SemiDiv",
        "Identity",
        "Sin",
        "Cos",
        "Exp",
        "Log",
        "Sqrt",
        "Pow2",
        "Tanh",
    ]
    stage = {"operators": operators, "time_limit": seconds, "n_psrn_inputs": 8, "n_sample_variables": 3}
    model = PSRN_Regressor(
        variables=[f"x{k}" for k in range(X.shape[1])],
        use_const=True,
        n_symbol_layers=2,
        device=torch.device("cpu"),
        token_generator_config={"base": {"has_const": True, "tokens": operators}},
        stage_config={"default": stage, "stages": [{}]},
    )
    model.fit(
        X, y[:, None], n_down_sample=20, threshold=1e-18 * float(np.var(y)), real_time_display=False, top_k=10
    )
    return [member[0] for member in model.display_expr_table(sort_by="complexity")]


PEERS = {"PySR": pysr_front, "eggp": eggp_front, "psrn": psrn_front}


def search(tool, law, seconds, seed):
    X, y = draw(law, N_ROWS, np.random.default_rng(seed))
    started = time.process_time()
    with contextlib.redirect_stdout(io.StringIO()):
        front = PEERS[tool](X, y, seconds, seed)
    spent = time.process_time() - started
    names = {sympy.Symbol(f"x{k}"): sympy.Symbol(name) for k, name in enumerate(law["ranges"])}
    front = [sympy.sympify(formula).xreplace(names) for formula in front]
    right = [f for f in front if matches(lambda X, f=f: values_of(f, law, X), law, 1e-6, 1e-5)]
    best = (right or front[-1:] or [sympy.S.Zero])[0]
    record = {"name": law["name"], "tool": tool, "version": version(tool), "found": bool(right)}
    return record | {"seconds": spent, "srbench": passes_srbench(best, law), "formula": str(best)}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tool", choices=PEERS)
    parser.add_argument("laws", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--part", default="::", help="a slice of the laws, such as 0::3")
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    laws = read_laws(args.laws)[slice(*(int(part) if part else None for part in args.part.split(":")))]
    runs = map(json.loads, args.out.read_text().splitlines() if args.out.exists() else [])
    done = {run["name"] for run in runs if run["tool"] == args.tool}
    search(args.tool, laws[0], 1, 0)
    for law in (law for law in laws if law["name"] not in done):
        record = search(args.tool, law, args.seconds, args.seed)
        with args.out.open("a") as file:
            print(json.dumps(record), file=file)


if __name__ == "__main__":
    main()
