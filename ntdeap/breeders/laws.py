"""Laws: short sums of products of powers, bred on few rows in float64 by edits that jump far."""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

from ntdeap.breeders.base import LEAP, SPAN, Breeder, Edit, Edited, Trees
from ntdeap.breeders.survey import Survey
from ntdeap.core.limits import Limits
from ntdeap.engine.archive import Entry
from ntdeap.engine.batching import Batched
from ntdeap.engine.dataset import EXACT_ROWS
from ntdeap.engine.dispatch import Task
from ntdeap.engine.lineage import Lineage, Standing
from ntdeap.engine.sample import Sample
from ntdeap.laws.edits import EDIT_ODDS, Change, drop_part, edit_laws
from ntdeap.laws.fitting import fit_laws
from ntdeap.laws.pursuit import pursue
from ntdeap.laws.small_forms import MOST_VARIABLES
from ntdeap.laws.styles import compressed, style_of, with_outer_function
from ntdeap.operators import selection
from ntdeap.operators.control import Logbook, Phase
from ntdeap.operators.finishing import LAW_WEIGHTS, SHAPED_LAW_WEIGHTS, is_law
from ntdeap.trees import NeuralTree, Unit

LAW_ROWS = 128  # enough for an exact law; noise asks for more
DEPTH = 3  # trees of each number of parts
BROODS = 3  # its generations are this many times smaller, so that each builds on the last sooner
OPENING = 8  # generations that find the simple laws, after which the best go to the hall
NOISY_SPAN = 3  # under noise, so many generations without a gain call for more rows
# By the generations before each. Most laws are bred sooner, and a ratio comes multiplied out, so it is last.
SURVEYS = {3: Survey.first, 4: Survey.grouped, 6: Survey.ratios, 7: Survey.waves}
ALL_BUT_EXACT = 1e4  # times the error of an exact fit; a steep law magnifies the rounding of the rows
PROSPECTS = 0.15, 40.0  # the least and the most


class Laws(Breeder):
    """Exact laws: short sums of products of powers, with any of the activations."""

    finds_laws = True

    def __init__(self, toolbox: Any) -> None:
        super().__init__(toolbox)
        edits = {c: Edit(c.__name__, partial(self._edit, change=c), odds) for c, odds in EDIT_ODDS.items()}
        self.edits, self._pursuit = list(edits.values()), edits[pursue]

    def applies(self) -> bool:
        preset, dataset = self.preset, self.evaluator.dataset
        return (
            super().applies()
            and preset.exponents
            and "pi" in preset.kinds
            and preset.local_search == "levenberg-marquardt"
            and not (dataset.loss.classifies or dataset.loss.slope is None)
            and bool(dataset.law_inputs.usable)
        )

    @property
    def lineage(self) -> Lineage:
        """The run's, or outside its turn one for the target itself."""
        lineage = self.evaluator.lineage
        return lineage if self.toolbox.breeders.get(lineage.breeder) is self else self._lone_lineage

    @cached_property
    def _lone_lineage(self) -> Lineage:
        return Lineage(Sample(self.evaluator.dataset, EXACT_ROWS, True), self.new_lineage("").archive)

    def founders(self) -> list[NeuralTree]:
        """Power laws and linear sums."""
        return Survey(self.toolbox).founders(self.rng)

    def population(self, n: int) -> list[NeuralTree]:
        """None: random trees are no start for a law."""
        return []

    def select(self, individuals: Trees, k: int) -> list[NeuralTree]:
        """A third as many, of every number of parts."""
        return selection.select_by_parts(individuals, -(-k // BROODS), self.evaluator, self.rng)

    def rationed(self, size: int, phase: Phase) -> tuple[int, Phase]:
        """An exact law is bred only to lose spare parts, and a short one has few."""
        standing = self.lineage.standing
        if standing.is_exact and standing.leader:
            size = math.ceil(size * min((standing.leader.score.n_weights + 1) / LAW_WEIGHTS, 1))
        return size, phase

    def odds(self, edit: Edit) -> float:
        """Noise hides what pursuit would tell apart, and a short law that leaves only noise lacks no term."""
        if edit is not self._pursuit:
            return edit.odds
        standing, has_one_output = self.lineage.standing, self.evaluator.dataset.root.arity == 1
        is_long = standing.leader is not None and standing.leader.score.n_weights > SHAPED_LAW_WEIGHTS
        share = is_long / 4 if standing.noise else 1
        return edit.odds * share * (style_of(self.lineage.epoch).pursues and has_one_output)

    @Batched
    def _edit(self, individuals: Trees, change: Change, rng: Any = None) -> Edited:
        settings = change, Survey(self.toolbox).activations, style_of(self.lineage.epoch)
        return self._changed(individuals, edit_laws, rng, *settings)

    def _changed(self, individuals: Trees, task: Task, rng: Any, *settings: Any) -> Edited:
        """Each becomes the task's result for it, and the work that this took is booked."""
        survey, lineage = Survey(self.toolbox), self.lineage
        with self.evaluator.serving(lineage):
            survey.rework(individuals, task, *settings, rng=rng or self.rng)
        lineage.work += survey.work
        return [(individual,) for individual in individuals]

    @Batched
    def prune(self, individuals: Trees) -> Edited:
        """A random term, bracket or bias goes."""
        return self._edit.on_all(individuals, drop_part)

    @Batched
    def simplify(self, individuals: Trees) -> Edited:
        """Its edits tidy a law."""
        return [(individual,) for individual in individuals]

    @Batched
    def local_search(self, individuals: Trees, steps: int | None = None, rng: Any = None) -> Edited:
        """A full fit, unless `steps` is 0. A good law's exponents are freed, and rounded again."""
        lineage = self.lineage
        if not (self.preset.search_steps if steps is None else steps):
            return [(individual,) for individual in individuals]
        settings = lineage.archive.cutoffs(), self._noise(), style_of(lineage.epoch).rigid
        return self._changed(individuals, fit_laws, rng, *settings)

    def _noise(self) -> float:
        """The scaled error that no tree can remove, if that is known for these rows."""
        view, standing = self.lineage.sample.view, self.lineage.standing
        return 0.8 * standing.noise if view.power is None and view.loss == standing.loss else 0.0

    def renew(self, logbook: Logbook) -> str | None:
        """Without noise a better law gains much at once, on few rows. With it, a few nats count."""
        lineage, noisy = self.lineage, self._noise() > 0
        gain = 6 / lineage.sample.count if noisy else LEAP
        if lineage.standing.is_exact or not lineage.risks:
            return None
        if noisy and lineage.sample.size < min(EXACT_ROWS, self.evaluator.dataset.most_search_rows):
            return "rows" if lineage.gain_over(NOISY_SPAN) < gain else None
        return "restart" if lineage.gain_over(SPAN // 2 if noisy else SPAN) < gain else None

    def new_lineage(self, name: str) -> Lineage:
        limits = Limits(max_layers=self.toolbox.limits.max_layers)
        return Lineage(self._styled_sample(0), self.evaluator.new_archive(DEPTH, limits, "n_parts"), name)

    def _styled_sample(self, epoch: int, outliers: tuple[int, ...] = ()) -> Sample:
        """The rows, target and loss of one start, while an exact law may be found."""
        dataset, style = self.evaluator.dataset, style_of(epoch)
        allowed = dataset.target_signs and (style.power or "exponential" in self.preset.activations)
        power = style.power if allowed and not self.toolbox.has_own_objective else None
        knee = style.knee if power is None else power and 0.05  # a logarithm's errors are relative already
        loss = compressed(knee * dataset.median_size ** (power or 1)) if knee else None
        return Sample(dataset, LAW_ROWS, True, loss, outliers, power)

    def begin_epoch(self, renewal: str) -> None:
        """Once only noise is left, laws are bred on more rows, and under the loss that suits that noise."""
        lineage, dataset = self.lineage, self.evaluator.dataset
        standing, aside = lineage.standing, lineage.sample.view.outliers
        noisy = partial(Sample, dataset, exact=True, loss=standing.loss, outliers=aside)
        if renewal == "rows" or (standing.noise and not self._noise()):
            self.move(noisy(min(4 * lineage.sample.size, EXACT_ROWS)))
        else:
            super().begin_epoch(renewal)
            styled = self._styled_sample(lineage.epoch, aside)
            lineage.sample = noisy(2 * LAW_ROWS) if standing.noise else styled

    def nominees(self, entries: Sequence[Entry]) -> list[Entry]:
        """Snapping is dear, so a law waits for the end of its start, unless it is exact."""
        lineage = self.lineage
        is_exact = any(entry.score.error < ALL_BUT_EXACT * lineage.sample.exact_error for entry in entries)
        found = self._best(1) if is_exact else self._surveyed()
        if not lineage.epoch and len(lineage.risks) == OPENING - 1:
            return [*found, *self._best(4), *lineage.archive.leaders()[:2]]  # the smallest are for the front
        return found

    def _surveyed(self) -> list[Entry]:
        """What the turn's survey finds, if it has one. That also joins the lineage."""
        lineage, dataset, survey = self.lineage, self.evaluator.dataset, Survey(self.toolbox)
        standing, turn, sides = lineage.standing, len(lineage.risks), dataset.law_inputs.quantities
        if dataset.root.arity > 1 or lineage.sample.view.power is not None:
            return []
        if standing.is_exact and standing.leader:
            # Many curves may imitate a switch, and two may hide a polynomial, as in cos(6·asin(u)).
            _, score, tree = standing.leader
            n_curves = sum(isinstance(node, Unit) and node.activation != "identity" for node in tree)
            is_plain = n_curves < 2 and score.n_weights <= SHAPED_LAW_WEIGHTS
            return (
                []
                if is_plain or lineage.epoch or turn > min(SURVEYS) + 2
                else survey.ratios() + survey.first()
            )
        is_hopeful, found = self.prospect(standing) > PROSPECTS[0], []
        if not lineage.epoch:
            needless = {Survey.grouped: not is_hopeful, Survey.waves: standing.noise}  # these are dear
            if turn in SURVEYS and not needless.get(SURVEYS[turn]):
                found = SURVEYS[turn](survey)
        elif is_hopeful and sides and not standing.noise:
            # The second start tries every side, on alternate turns, and each later start one.
            due = sides if lineage.epoch == 1 else [sides[lineage.epoch % len(sides)]]
            if turn % 2 == 0 and turn // 2 < len(due):
                found = survey.from_side(due[turn // 2], self.rng)
        lineage.work += survey.work
        self.evaluator.offer(lineage.archive, [entry.tree for entry in found])
        return found

    def finalists(self) -> list[Entry]:
        """On few rows many laws are close, and only snapping tells which is the shortest."""
        lineage = self.lineage
        is_close = lineage.standing.n_rows <= LAW_ROWS
        others = sorted(lineage.archive, key=attrgetter("risk"))[:6] if is_close else []
        return [] if lineage.standing.is_exact else [*self._best(2), *others]

    def _best(self, count: int) -> list[Entry]:
        ranked = sorted(self.lineage.archive.leaders(), key=attrgetter("risk"))
        allowed = [entry for entry in ranked if self.toolbox.answer_limits.allow_score(entry.score)]
        return [*ranked[:count], *allowed[:1]]

    def as_answers(self, trees: Trees) -> list[NeuralTree]:
        """Trees that were bred for a power of the target, as trees for the target itself."""
        power, signs = self.lineage.sample.view.power, self.evaluator.dataset.target_signs
        if power is None or signs is None:
            return list(trees)
        codec = self.evaluator.codec
        return [NeuralTree(codec.decode(with_outer_function(codec.encode(t), power, signs))) for t in trees]

    def prospect(self, standing: Standing) -> float:
        """The more digits a formula explains, the likelier a law, above all if it is one itself."""
        lineage, dataset, leader = self.lineage, self.evaluator.dataset, standing.leader
        own = lineage.risks[-1] if lineage.risks and lineage.sample.view.power is None else math.inf
        own /= dataset.target_variance * dataset.error_unit or 1  # the hall has yet to see its newest laws
        digits = max(-math.log10(max(min(standing.unexplained, own), 1e-9)), 0)
        is_short = leader and leader.score.n_weights <= LAW_WEIGHTS and is_law(leader.tree)
        leads = bool(is_short or own < standing.unexplained)
        if not (standing.noise and leader):
            odds = digits**2 * max(digits, 1) if leads else 3 * (digits - 1.5)
        elif len(dataset.law_inputs.quantities) <= MOST_VARIABLES:  # the shorter forms have all been listed
            odds = super().prospect(standing) * 2 * min(digits, 1.5) * leads
        else:  # a close fit of several weights may be the series of a shorter law
            spare = min(leader.score.n_weights, SHAPED_LAW_WEIGHTS - 1) - 1
            odds = super().prospect(standing._replace(noise=0.0)) * digits**2 * spare / 2 * leads
        return min(max(odds, PROSPECTS[0]), PROSPECTS[1])
