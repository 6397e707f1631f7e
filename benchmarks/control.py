"""Controllers for gymnasium's environments at equal episodes, beside CMA-ES on a linear policy and NEAT.

python benchmarks/control.py [--environments Pendulum-v1,...] [--episodes 1000,3000,10000] [--seeds 5]

One run gives the figures at all the budgets, since no method plans by the budget that is still to come. Each
finished run is stored in `--out`, and is done again only if its method's code has changed.

A cell is the median over the seeds of the mean return from starts that no search saw. All methods compare
the members of a generation on one episode, and draw a new one for the next. ntdeap's budget includes the
random episodes that set its scales; the others see the observations as they come.
"""

import hashlib
import json
import tempfile
import warnings
from importlib.metadata import version
from itertools import product
from operator import mul
from pathlib import Path

import numpy as np
from contests import options
from peers import in_processes, markdown

import ntdeap
from ntdeap.files.atomic import write_atomically
from ntdeap_problems import environments

ENVIRONMENTS = "MountainCarContinuous-v0,Acrobot-v1,Pendulum-v1,LunarLanderContinuous-v3"
TEST_SEED = 2**31 + 1  # searches draw theirs below 2**31
NEAT_SIZE = 50
GENE = {"init_mean": 0, "init_stdev": 1, "max_value": 30, "min_value": -30, "mutate_power": 0.5}
GENE |= {"mutate_rate": 0.8, "replace_rate": 0.1, "init_type": "gaussian"}
FIXED = GENE | {"init_mean": 1, "init_stdev": 0, "mutate_power": 0, "mutate_rate": 0, "replace_rate": 0}
NEAT_CONFIG = """
[NEAT]
fitness_criterion = max
fitness_threshold = 1e9
no_fitness_termination = True
pop_size = {size}
reset_on_extinction = True
seed = {seed}
[DefaultGenome]
num_inputs = {n_inputs}
num_outputs = {n_outputs}
num_hidden = 0
feed_forward = True
initial_connection = full_direct
activation_default = tanh
activation_options = tanh
activation_mutate_rate = 0
aggregation_default = sum
aggregation_options = sum
aggregation_mutate_rate = 0
compatibility_disjoint_coefficient = 1
compatibility_weight_coefficient = 0.5
conn_add_prob = 0.5
conn_delete_prob = 0.5
node_add_prob = 0.2
node_delete_prob = 0.2
single_structural_mutation = False
structural_mutation_surer = default
enabled_default = True
enabled_mutate_rate = 0.01
enabled_rate_to_true_add = 0
enabled_rate_to_false_add = 0
{genes}
[DefaultSpeciesSet]
compatibility_threshold = 3
[DefaultStagnation]
species_fitness_func = max
max_stagnation = 20
species_elitism = 2
[DefaultReproduction]
elitism = 2
survival_threshold = 0.2
min_species_size = 2
"""


def with_ntdeap(problem, seed, budgets):
    """Yield a policy and its number of weights for each budget. One run is resumed with more."""
    with tempfile.TemporaryDirectory() as folder:
        for budget in budgets:
            toolbox, file = ntdeap.make_toolbox(problem, seed=seed), Path(folder) / "run.json"
            left = budget - environments.SCOUTING_EPISODES
            best = ntdeap.evolve(toolbox, max_evaluations=left, checkpoint=file).best
            yield toolbox.compile(best), best.n_weights


def with_cma(problem, seed, budgets):
    """The `cma` package with its defaults, from weights of 0 and a step of 1. The answer is its mean."""
    warnings.filterwarnings("ignore", module="cma")
    import cma

    def policy(weights):
        rows = np.reshape(weights, (problem.n_outputs, -1)).tolist()
        return lambda *inputs: tuple(sum(map(mul, row, inputs)) + row[-1] for row in rows)

    n_weights, generator = (problem.n_inputs + 1) * problem.n_outputs, np.random.default_rng(seed)
    strategy = cma.CMAEvolutionStrategy(np.zeros(n_weights), 1.0, {"seed": seed + 1, "verbose": -9})
    for budget in budgets:
        while strategy.countevals + strategy.popsize <= budget:
            samples, episode = strategy.ask(), int(generator.integers(2**31))
            strategy.tell(samples, [problem.score(policy(sample), episode) for sample in samples])
        yield policy(strategy.mean.copy()), n_weights


def with_neat(problem, seed, budgets):
    """The answer is the best of the last generation. Its tanh outputs span the actions."""
    import neat

    kinds = {"weight": GENE, "bias": GENE, "response": FIXED}
    genes = "\n".join(f"{kind}_{key} = {value}" for kind in kinds for key, value in kinds[kind].items())
    sizes = {"size": NEAT_SIZE, "n_inputs": problem.n_inputs, "n_outputs": problem.n_outputs}
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "neat.cfg").write_text(NEAT_CONFIG.format(seed=seed, genes=genes, **sizes))
        parts = neat.DefaultGenome, neat.DefaultReproduction, neat.DefaultSpeciesSet, neat.DefaultStagnation
        config = neat.Config(*parts, str(file))
    population, generator, bests, spent = neat.Population(config), np.random.default_rng(seed), [], [0]
    reach = float(np.max(getattr(problem.cost.env.action_space, "high", 1.0)))

    def policy(genome):
        network = neat.nn.FeedForwardNetwork.create(genome, config)
        return lambda *inputs: tuple(reach * output for output in network.activate(inputs))

    def evaluate(genomes, config):
        episode = int(generator.integers(2**31))
        for _, genome in genomes:
            genome.fitness = -problem.score(policy(genome), episode)
        best = max((genome for _, genome in genomes), key=lambda genome: genome.fitness)
        bests.append((policy(best), sum(best.size())))
        spent[0] += len(genomes)

    for budget in budgets:
        while spent[0] + len(population.population) <= budget:
            population.run(evaluate, 1)
        yield bests[-1]


METHODS = {"ntdeap": with_ntdeap, "CMA-ES": with_cma, "NEAT": with_neat}
PACKAGES = {"ntdeap": "numpy", "CMA-ES": "cma", "NEAT": "neat-python"}


def code_digest(method):
    """Of this script, the environments and the method's own code."""
    files = [Path(__file__), Path(environments.__file__)]
    if method == "ntdeap":
        files += sorted(Path(ntdeap.__file__).parent.rglob("*.py"))
    versions = " ".join(map(version, ["gymnasium", PACKAGES[method]]))
    return hashlib.sha256(versions.encode() + b"".join(map(Path.read_bytes, files))).hexdigest()[:12]


def measure(job):
    """The mean return and the number of weights at each budget."""
    name, method, seed, budgets, n_tests, folder = job
    file = folder / f"{name.replace('/', '-')}-{method}-{seed}-{n_tests}-{code_digest(method)}.json"
    found = json.loads(file.read_text()) if file.exists() else {}
    if missing := [budget for budget in budgets if str(budget) not in found]:
        problem = ntdeap.load_problem("gymnasium", id=name, test_episodes=n_tests)
        for budget, (policy, n_weights) in zip(missing, METHODS[method](problem, seed, missing), strict=True):
            found[str(budget)] = -problem.score(policy, TEST_SEED, True), n_weights
            write_atomically(file, json.dumps(found))
    figures = [found[str(budget)] for budget in budgets]
    print(name, method, f"seed {seed}:", *(f"{mean:.1f} ({n})" for mean, n in figures), flush=True)
    return figures


def main():
    parser = options(__doc__, seeds=5)
    parser.add_argument("--environments", default=ENVIRONMENTS)
    parser.add_argument("--episodes", default="1000,3000,10000")
    parser.add_argument("--methods", default=",".join(METHODS))
    parser.add_argument("--tests", type=int, default=100, help="unseen episodes for each answer")
    parser.add_argument("--out", type=Path, default=Path("build/control"), help="a folder for finished runs")
    args, rows = parser.parse_args(), []
    budgets, methods = sorted(map(int, args.episodes.split(","))), args.methods.split(",")
    args.out.mkdir(parents=True, exist_ok=True)
    for name in args.environments.split(","):
        runs = product(methods, range(args.seeds))
        jobs = [(name, method, seed, budgets, args.tests, args.out) for method, seed in runs]
        found = list(in_processes(measure, jobs, args.jobs))
        medians = np.median(np.reshape(found, (len(methods), args.seeds, -1, 2)), axis=1)
        for k, budget in enumerate(budgets):
            rows.append([name, budget, *(f"{mean:.1f} ({n:.0f})" for mean, n in medians[:, k])])
    print(markdown(["environment", "episodes", *(f"{method} (weights)" for method in methods)], rows))


if __name__ == "__main__":
    main()
