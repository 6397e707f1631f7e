"""What each part of the default search is worth, on the tables that `regression.py` marks for tuning.

    python benchmarks/ablation.py FOLDER --out results.csv [--seeds 3] [--jobs 1] [--seconds 1]

A ratio is test error ÷ that of the default preset on the same table and split, with the same time and at most
25 weights. A variant wins where its error is lower. The first should not matter, and so shows chance.
`regression.py` says where the tables can be had.
"""

from itertools import product

import peers
from contests import SUMMARY, summary
from regression import SMALL, Job, parser_for, run_all, tables_in

from ntdeap import PRESETS

VARIANTS = {
    "default": {},
    "one more tree in the population": {"population_size": PRESETS["default"].population_size + 1},
    "BGA trials and blind edits only": {
        "local_search": "bga",
        "search_steps": 100,
        "search_share": 1,
        "growth_rate": 0,
        "pruning_rate": 0,
        "crossover_rate": 0.5,
        "mutation_rate": 0.5,
    },
    "no exponents": {"exponents": False},
    "no laws": {"breeders": ["networks"]},
    "unguided growth (1 candidate)": {"growth_candidates": 1},
    "no pruning": {"pruning_rate": 0},
    "no substitution": {"substitution_rate": 0},
    "no crossover, mutation or injection": {"crossover_rate": 0, "mutation_rate": 0, "injection_rate": 0},
    "each of those at 0.25": {"crossover_rate": 0.25, "mutation_rate": 0.25, "injection_rate": 0.25},
    "no pi units": {"kinds": ["sigma"]},
    "no activations": {"activations": ["identity"]},
    "tanh alone": {"activations": ["tanh"]},
    "no charge for choices": {"choice_cost": 0},
    "no weight decay": {"weight_decay": 0},
}


def main():
    parser = parser_for(__doc__)
    parser.add_argument("--seconds", type=float, default=1)
    args = parser.parse_args()
    sizes = {"whole tables": (args.seconds, {}), f"{SMALL} rows": (args.seconds / 3, {"n_rows": SMALL})}
    jobs = []
    for seed, table, size in product(range(args.seeds), tables_in(args.folder)[0], sizes):
        seconds, sample = sizes[size]
        shared = {"max_weights": 25, "max_time": seconds} | sample
        jobs += [Job(table, f"{name}|{size}", seed, "ntdeap", shared | own) for name, own in VARIANTS.items()]
        jobs.append(Job(table, f"a linear model|{size}", seed, "linear", sample))
    errors = run_all(jobs, args.out, args.jobs).pivot_table("error", ["table", "seed"], "method")
    for size in sizes:
        ratios = errors.div(errors[f"default|{size}"], axis=0).groupby("table").agg(peers.geometric_mean)
        rows = [[name, *summary(ratios[f"{name}|{size}"])] for name in [*VARIANTS, "a linear model"][1:]]
        print(peers.markdown([f"Variant, on {size}", *SUMMARY], rows), end="\n\n")


if __name__ == "__main__":
    main()
