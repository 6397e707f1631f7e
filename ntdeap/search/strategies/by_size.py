"""The default strategy: lineages of networks and of laws, each the few least risky trees of each size."""

from collections.abc import Sequence
from operator import attrgetter
from typing import TYPE_CHECKING, Any

from ntdeap.core.limits import Limits
from ntdeap.core.score import WORST, safe_fitness
from ntdeap.engine.archive import Archive, Entry
from ntdeap.engine.dataset import EXACT_ROWS
from ntdeap.engine.evaluation import Evaluator
from ntdeap.engine.lineage import Lineage
from ntdeap.engine.precompile import start_second_compiler
from ntdeap.engine.sample import Sample
from ntdeap.errors import NtdeapError
from ntdeap.laws.styles import compressed, style_of, with_outer_function
from ntdeap.operators import initialisation, selection, structure
from ntdeap.operators.local_search import polished
from ntdeap.search import settings
from ntdeap.search.strategies import screening
from ntdeap.search.strategies.base import Choice, Strategy
from ntdeap.search.strategies.hall import Hall, front_trees, polish_work
from ntdeap.search.strategies.pacing import OPENING, Standing, is_laws_turn, pace
from ntdeap.trees import NeuralTree

if TYPE_CHECKING:
    from ntdeap.search.presets import Preset
    from ntdeap.search.run import Run
    from ntdeap.search.toolbox import Toolbox

NETWORK_DEPTH, LAW_DEPTH = 2, 3  # trees of each size
NODES_A_WEIGHT = 2  # plain links cost no weight, so without this a formula could grow unreadable
SPARE_WEIGHTS = 3  # the search may pass `max_weights` by this much, to prune back to a better tree
MOST_LAYERS = 100
RIVALS = 4  # networks that a generation offers the hall, until one passes its checks
LAW_ROWS = 128  # enough for an exact law; noise asks for more
SCREENING = 8  # generations from one look for outliers to the next


class BySize(Strategy):
    reads = (settings.Risk, settings.Prior, settings.Walks)
    bounds_formulas = True

    def __init__(self, preset: "Preset", evaluator: Evaluator) -> None:
        super().__init__(preset, evaluator)
        self.most_weights, loss = preset.max_weights or 100, evaluator.dataset.loss
        room = NODES_A_WEIGHT * self.most_weights + 6 + 2 * evaluator.dataset.root.arity
        self.widest_unit, layers = min(preset.max_nodes, room), min(preset.max_layers, MOST_LAYERS)
        self.limits = Limits(self.limits.max_weights + SPARE_WEIGHTS, self.widest_unit, layers)
        self.activations = tuple(dict.fromkeys(("identity", *preset.activations)))
        self.hall = Hall(preset, evaluator, self.answer_limits._replace(max_layers=layers))
        self.seeks_laws = (
            preset.exponents
            and "pi" in preset.kinds
            and preset.local_search == "levenberg-marquardt"
            and not (loss.classifies or loss.slope is None)
            and bool(evaluator.dataset.law_inputs.usable)
        )
        if "sine" in preset.activations:  # a sine is written as a cosine where that is shorter
            names = (*evaluator.dispatcher.activations, "cosine")
            evaluator.dispatcher.activations = tuple(dict.fromkeys(names))

    def wire(self, toolbox: "Toolbox") -> None:
        evaluator, decay, rng = self.evaluator, self.preset.weight_decay, toolbox.rng
        toolbox.register(
            "founders", initialisation.founders, evaluator, self.most_weights, decay, self.activations, rng
        )
        toolbox.register("population", initialisation.unless_laws, toolbox.population, evaluator)
        toolbox.register("select", selection.select_by_size, evaluator=evaluator, rng=rng)
        toolbox.register("prune", structure.prune_by_saliency, evaluator=evaluator, decay=decay, rng=rng)
        toolbox.register("survive", selection.keep_archive, evaluator=evaluator)
        start_second_compiler(evaluator.dispatcher.activations)

    def new_archive(self, limits: Limits, depth: int = 1, size: str = "n_weights") -> Archive:
        criterion = self.hall.criterion
        return Archive(depth, limits, criterion.risks, criterion.could_beat, attrgetter(size))

    def new_lineages(self) -> list[Lineage]:
        """The networks, the laws, and then the wings of the hall."""
        dataset, rows = self.evaluator.dataset, self.preset.sample_rows
        networks = Lineage(Sample(dataset, rows), self.new_archive(self.limits, NETWORK_DEPTH))
        by_parts = self.new_archive(Limits(max_layers=self.limits.max_layers), LAW_DEPTH, "n_parts")
        laws = Lineage(self._law_sample(0), by_parts, laws=True)
        return [networks, laws, *self.hall.new_wings(rows)]

    def _law_sample(self, epoch: int, outliers: tuple[int, ...] = ()) -> Sample:
        """The rows, target and loss of one start of the laws, while an exact one may be found."""
        dataset, style = self.evaluator.dataset, style_of(epoch)
        allowed = dataset.target_signs and (style.power or "exponential" in self.activations)
        power = style.power if allowed else None
        knee = style.knee if power is None else power and 0.05  # a logarithm's errors are relative already
        loss = compressed(knee * dataset.median_size ** (power or 1)) if knee else None
        return Sample(dataset, LAW_ROWS, True, loss, outliers, power)

    def restored_sample(self, state: Any) -> Sample:
        return Sample.from_state(self.evaluator.dataset, state, [*self.hall.losses, compressed(1.0)])

    def next_lineage(self, run: "Run") -> Lineage:
        if len(run.logbook) % SCREENING == 1 and len(run.logbook) > 1:
            self._screen(run)
        laws_turn = self.seeks_laws and run.logbook and is_laws_turn(run.logbook, self.preset.patience)
        lineage = run.lineages[1 if laws_turn else 0]
        self._note_noise(lineage, run.lineages[2:])
        return lineage

    def _screen(self, run: "Run") -> None:
        """Set aside the rows that the best tree shows to be gross errors, and take back those it explains."""
        networks, laws, *wings = run.lineages
        before = networks.sample.view.outliers
        outliers = screening.outliers(self.hall, wings) if self.preset.screen_outliers else ()
        if outliers == before:
            return
        for lineage in run.lineages:
            _, exact, loss, _, power = lineage.sample.view
            lineage.epoch += not lineage.laws
            self._move(
                lineage,
                Sample(self.evaluator.dataset, lineage.sample.size, exact, loss, outliers, power),
                True,
            )
        if not set(before) & set(outliers):  # its forms were bred to suit other rows
            laws.archive, laws.population = laws.archive.emptied(), []
        run.hall = self.hall.leading(wings).archive

    def _note_noise(self, lineage: Lineage, wings: Sequence[Lineage]) -> None:
        view, leading = lineage.sample.view, self.hall.leading(wings).sample.view
        is_comparable = lineage.laws and view.power is None and view.loss == leading.loss
        lineage.noise = 0.8 * self.hall.noise(wings) if is_comparable else 0.0

    def admit(self, run: "Run", trees: Sequence[NeuralTree]) -> None:
        lineage, wings = run.lineage, run.lineages[2:]
        if lineage in wings:  # the trees of other islands
            self.hall.offer(lineage, trees)
            return
        entries = lineage.archive.update(trees, self.evaluator.score_all(trees))
        if not lineage.laws:
            self._offer_rivals(run, [*entries, *self._tidied(lineage, entries)])
        elif run.logbook[-1].get("law_generations") == OPENING - 1:
            self._promote(run, 4)
        elif any(entry.score.error < lineage.sample.exact_error for entry in entries):
            self._promote(run, 1)
        run.hall = self.hall.leading(wings).archive

    def _offer_rivals(self, run: "Run", entries: Sequence[Entry]) -> None:
        """Only a network that could be the answer goes to the hall at once; the front follows at the end."""
        wing = run.lineages[2]
        if not wing.archive.niches:  # a version 1 checkpoint has only the run's hall
            self.hall.offer_networks(wing, [entry.tree for entry in run.hall])
        to_beat = min((entry.risk for entry in wing.archive), default=WORST)
        rivals = [e for e in entries if e.risk < to_beat and self.answer_limits.allow_score(e.score)]
        for entry in sorted(rivals, key=attrgetter("risk"))[:RIVALS]:
            self.hall.offer_networks(wing, [entry.tree])
            if any(kept.risk < to_beat for kept in wing.archive):
                break

    def _tidied(self, networks: Lineage, entries: Sequence[Entry]) -> list[Entry]:
        """Near `max_weights`, a leader that holds a redundant weight gives it up for a better use."""
        leaders, many = {id(entry) for entry in networks.archive.front()}, self.most_weights - SPARE_WEIGHTS
        full = [entry.tree for entry in entries if id(entry) in leaders and entry.score.n_weights >= many]
        trees = self.hall.as_shown(networks.sample, full)
        return networks.archive.update(trees, self.evaluator.score_all(trees))

    def _promote(self, run: "Run", count: int) -> None:
        """The best laws go to the hall, and from there to the networks."""
        networks, laws, *wings = run.lineages
        ranked = sorted(laws.archive.leaders(), key=attrgetter("risk"))
        allowed = [entry for entry in ranked if self.answer_limits.allow_score(entry.score)]
        smallest = laws.archive.leaders()[: count // 2] if count > 2 else []  # for the front
        best = {id(entry): entry for entry in (*ranked[:count], *allowed[:1], *smallest)}.values()
        known = {id(entry.tree) for entry in wings[0].archive}
        self.hall.offer_laws(wings, self._for_target(laws, [entry.tree for entry in best]))
        arrivals = [entry.tree for entry in wings[0].archive if id(entry.tree) not in known]
        with self.evaluator.serving(networks):
            networks.archive.update(arrivals, self.evaluator.score_all(arrivals))

    def _for_target(self, laws: Lineage, trees: list[NeuralTree]) -> list[NeuralTree]:
        """Trees that were bred for a power of the target, as trees for the target itself."""
        codec, power, signs = (
            self.evaluator.codec,
            laws.sample.view.power,
            self.evaluator.dataset.target_signs,
        )
        if power is None or signs is None:
            return trees
        return [
            NeuralTree(codec.decode(with_outer_function(codec.encode(tree), power, signs))) for tree in trees
        ]

    def renew(self, run: "Run", renewal: str) -> None:
        lineage, dataset, wings = run.lineage, self.evaluator.dataset, run.lineages[2:]
        outliers = lineage.sample.view.outliers
        if lineage.laws:
            self._renew_laws(run, lineage, renewal)
        elif renewal != "rows":
            self.hall.offer_networks(wings[0], front_trees(lineage.archive))
            super().renew(run, renewal)
        else:
            size = min(2 * lineage.sample.size, dataset.most_search_rows)
            self._move(lineage, Sample(dataset, size, outliers=outliers))
            for wing, larger in zip(wings, self.hall.new_wings(size, outliers), strict=True):
                self._move(wing, larger.sample)

    def _renew_laws(self, run: "Run", laws: Lineage, renewal: str) -> None:
        """Once only noise is left, laws are bred on more rows, and under the loss that suits that noise."""
        dataset, wings, outliers = self.evaluator.dataset, run.lineages[2:], laws.sample.view.outliers
        self._promote(run, 2)
        loss, is_noisy = self.hall.leading(wings).sample.view.loss, self.hall.noise(wings) > 0
        if renewal == "rows" or (is_noisy and not laws.noise):
            self._move(
                laws, Sample(dataset, min(4 * laws.sample.size, EXACT_ROWS), True, loss, outliers), True
            )
        else:
            super().renew(run, renewal)
            laws.sample = self._law_sample(laws.epoch, outliers)
            if is_noisy:
                laws.sample = Sample(dataset, 2 * LAW_ROWS, True, loss, outliers)
        self._note_noise(laws, wings)

    def _move(self, lineage: Lineage, sample: Sample, refits: bool = False) -> None:
        """Rank a lineage's trees on other rows."""
        trees = [entry.tree for entry in lineage.archive]
        if sample.view.power is None:
            trees = self._for_target(lineage, trees)
        lineage.sample, lineage.archive = sample, lineage.archive.emptied()
        with self.evaluator.serving(lineage):
            if refits:
                trees = polished(trees, self.evaluator, 15, 0.0 if lineage.laws else self.preset.weight_decay)
                lineage.population = trees if lineage.population else []
            if lineage.archive.depth == 1:  # a wing of the hall
                self.hall.offer(lineage, trees)
            else:
                lineage.archive.update(trees, self.evaluator.score_all(trees))

    def best_so_far(self, run: "Run") -> NeuralTree:
        """Fitness alone would overfit."""
        preferred = run.hall.preferred(self.evaluator.fitness)
        return preferred.tree if preferred else max(run.with_best(), key=selection.fitness_of)

    def notes(self, run: "Run") -> dict[str, Any]:
        dataset, wings = self.evaluator.dataset, run.lineages[2:]
        wing = self.hall.leading(wings)
        with self.evaluator.serving(wings[0]):
            (score,) = self.evaluator.score_all([run.best])
        ranked = sorted(wing.archive, key=attrgetter("risk"))
        error = ranked[0].score.error if ranked else WORST
        standing = Standing(
            ranked,
            n_rows=wing.sample.n_rows,
            is_exact=error < 2 * wing.sample.exact_error,
            variance=dataset.target_variance * dataset.error_unit or 1,
            is_noise=run.lineage.laws and self.hall.noise(wings) > 0,
        )
        return {"error": score.error} | pace(run.logbook, standing, run.lineage.laws, self.seeks_laws)

    def choose(self, run: "Run", hurried: bool) -> Choice:
        networks, _, *wings = run.lineages
        self._offer_rivals(run, [])
        self.hall.offer_networks(wings[0], front_trees(networks.archive))
        if not (hurried or run.logbook[-1].get("exact")):
            self._promote(run, 2)
            self._screen(run)
        with self.evaluator.serving(networks):  # float32 may have dropped a line that it could not resolve
            lines = [] if hurried or run.logbook[-1].get("exact") else run.toolbox.founders()
        wing = self.hall.final(wings, lines, hurried)
        chosen = wing.archive.preferred(self.evaluator.fitness)
        if chosen is None:
            raise NtdeapError(f"the run found no tree with a finite error within the {self.answer_limits}")
        if safe_fitness(self.evaluator.fitness, chosen.score) >= WORST:
            raise NtdeapError("the fitness variant gave no finite value for any tree")
        variance = self.evaluator.dataset.target_variance * self.evaluator.dataset.error_unit
        leaders = [  # a formula with nothing fitted has no place in the front if it is worse than the mean
            entry
            for entry in wing.archive.leaders()
            if entry is chosen or entry.score.n_weights or entry.score.error < variance
        ]
        with self.evaluator.serving(wing):
            expected = self.hall.criterion.expected_errors([entry.tree for entry in leaders])
        unit = wing.sample.error_unit if wing.sample.view.loss else 1.0
        shown = [self.hall.published(wing, entry, entry is chosen and not hurried) for entry in leaders]
        place = next(place for place, entry in enumerate(leaders) if entry is chosen)
        return Choice(shown, shown[place], [error / unit for error in expected], wing.sample)

    def seconds_to_choose(self, run: "Run") -> float:
        dataset = self.evaluator.dataset
        sizes = [tree.n_weights for tree in front_trees(run.lineages[0].archive)]
        fitting = 4 * polish_work(sizes, dataset.most_search_rows, dataset.values_a_row) / 2e10
        return (fitting + 6e-5 * sum(sizes) + 0.02 * self.seeks_laws) * (1 + dataset.may_be_relative / 2)
