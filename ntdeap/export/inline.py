"""A model as one expression of a table's cells, for languages that have no variables."""

from collections.abc import Sequence
from dataclasses import replace

from ntdeap.errors import NtdeapError
from ntdeap.export.infix import Infix, Text
from ntdeap.export.walk import class_logits, expressions, guarded
from ntdeap.model.fitted import Model


class TooLong(NtdeapError):
    """The expression has outgrown its language."""


class Inline(Infix):
    """Whatever is used twice is written twice, so `longest` is checked as the text grows."""

    longest: int
    too_long = ""

    def __init__(self, model: Model) -> None:
        self.model = model
        self.rules = [model.rules[index] for index in model.used_inputs]

    def label(self, logits: Sequence[Text]) -> Text:
        """The class of the first largest logit."""
        raise NotImplementedError

    def keep(self, value: Text) -> Text:
        if len(value.text) > self.longest:
            raise TooLong(self.too_long)
        return value

    def results(self, probabilities: bool) -> list[tuple[str, Text]]:
        """The name and the expression of each output, of the class, or of each class's probability."""
        model = self.model
        if not model.classes:
            if probabilities:
                raise NtdeapError("a regression model gives no class probabilities")
            return list(zip(model.output_names, guarded(model, self, expressions(model, self)), strict=True))
        if probabilities:
            logits = class_logits(model, self)
            return [(f"P({label})", self._probability(logits, k)) for k, label in enumerate(model.classes)]
        # A guard that holds 0 changes no winner, and would be written many times over.
        bounds = model.output_bounds
        harmless = bounds is None or ((bounds[0] < 0) & (bounds[1] > 0)).all()
        judged = replace(model, output_bounds=None) if harmless else model
        return [("class", self.label(class_logits(judged, self)))]

    def _probability(self, logits: Sequence[Text], k: int) -> Text:
        """The softmax, as 1 / Σ exp(other - own), with each exponent held short of overflow."""
        leads = (self.subtract(other, logits[k]) for other in [*logits[:k], *logits[k + 1 :]])
        odds = (self.call("exp", self.call("Min", lead, self.number(700.0))) for lead in leads)
        return self.operate("/", self.number(1.0), self.sum([self.number(1.0), *odds]))
