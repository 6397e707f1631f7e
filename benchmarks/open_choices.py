"""Does a choice that the 1997 paper leaves open explain where our Mackey-Glass results differ from its own?

Run it as a script, or with `ntdeap study benchmarks/open_choices.py --out results`.
"""

from ntdeap.studies import Evolution, Study, run_study

POPULATIONS = {"mackey-glass": 200, "mackey-glass-85": 100}
CHOICES = {
    "the preset": {},
    "standardised data, tanh units": {"scaling": "standard", "activations": ["tanh", "identity"]},
    "a step range of 2": {"step_range": 2},
    "five times the trials": {"search_steps": 100, "intense_steps": 5000},
    "crossover at uniform points": {"crossover_choice": "uniform"},
}


def methods(problem):
    budget = {"population_size": POPULATIONS[problem.name], "generations": 80, "intense_generation": 53}
    return {name: Evolution("paper", **budget, **settings) for name, settings in CHOICES.items()}


study = Study(
    "open-choices",
    problems={name: name for name in POPULATIONS},
    methods=methods,
    measures=("test_error", "test_nrmse", "n_weights"),
    runs=10,
)

if __name__ == "__main__":
    table = run_study(study, "results", n_jobs=-1)
    print(table.groupby(["problem", "method"], sort=False)[["test_error", "test_nrmse"]].median())
