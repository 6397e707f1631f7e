"""A model as boxes and weighted links, for Graphviz and for Matplotlib."""

from typing import NamedTuple

from ntdeap.export.text import guard_lines, printable
from ntdeap.export.walk import Exportable, as_model
from ntdeap.model.fitted import Model
from ntdeap.trees import Input, Node, Unit, fold

COLOURS = {"input": "#f2f2f2", "sigma": "#cfe3f7", "pi": "#fde0bd", "output": "#d3ecd0"}
LINK_COLOURS = {True: "#2b6cb0", False: "#c0392b"}  # by whether the weight is positive


class Box(NamedTuple):
    kind: str  # a key of COLOURS
    lines: tuple[str, ...]
    weight: float  # of the link to its parent
    link_label: str
    children: tuple[int, ...]  # positions in the list of boxes


def boxes(model: Model) -> list[Box]:
    """Every input, unit and output, from the last to the first and each after its children."""
    found: list[Box] = []

    def visit(node: Node, children: list[int]) -> int:
        if isinstance(node, Input | Unit):
            kind, lines = _caption(node, model)
            weight = f"{node.weight:.3g}" if node.free_weight or node.weight != 1 else ""
            found.append(Box(kind, lines, node.weight, f"{weight} {_power(node)}".strip(), tuple(children)))
        else:
            for k, name in reversed(list(enumerate(node.names))):
                found.append(Box("output", (printable(name),), 1.0, "", tuple(children[k : k + 1])))
        return len(found) - 1

    fold(model.tree, visit)
    return found


def notes(model: Model) -> list[str]:
    """What the boxes do not show: that the weights are not in the user's units, and the guards."""
    root = model.tree[0]
    scalings = [(node.centre, node.scale) for node in model.tree if isinstance(node, Input)]
    scalings += zip(root.centres, root.scales, strict=True)
    scaled = [] if set(scalings) == {(0, 1)} else ["Weights apply to centred and scaled inputs and outputs."]
    powers = ["u is the value that enters a link."] if any(map(_power, model.tree[1:])) else []
    return [*powers, *scaled, *(f"{line}." for line in guard_lines(model))]


def to_dot(source: Exportable) -> str:
    """The tree with its weights, in Graphviz's language.

    Args:
        source: A model, a front member or a tree.

    Example:
        >>> ntdeap.export.to_dot(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5))).split()[0]
        'digraph'
    """
    model = as_model(source)
    lines = [
        f"graph [rankdir=LR, fontname=Helvetica, fontsize=10, label={_quoted(*notes(model))}]",
        'node [shape=box, style="rounded,filled", fontname=Helvetica]',
        "edge [fontname=Helvetica, fontsize=11]",
    ]
    drawn = boxes(model)
    for position, box in reversed(list(enumerate(drawn))):  # Graphviz draws the first named on top
        lines.append(f'n{position} [label={_quoted(*box.lines)}, fillcolor="{COLOURS[box.kind]}"]')
        for child in box.children:
            label, colour = _quoted(drawn[child].link_label), LINK_COLOURS[drawn[child].weight >= 0]
            lines.append(f'n{child} -> n{position} [label={label}, color="{colour}"]')
    return "digraph neural_tree {\n" + "".join(f"    {line};\n" for line in lines) + "}\n"


def _caption(node: Input | Unit, model: Model) -> tuple[str, tuple[str, ...]]:
    if isinstance(node, Input):
        return "input", (printable(model.input_names[node.index]),)
    sign = "Σ" if node.kind == "sigma" else "Π"
    title = sign if node.activation == "identity" else f"{node.activation} {sign}"
    return node.kind, (title, f"{node.bias:+.3g}") if node.free_bias or node.bias else (title,)


def _power(node: Input | Unit) -> str:
    """What a link does to the value `u` that enters it, beside weighting it."""
    base = {"plain": "u", "drop": "|u|", "keep": "sign(u) |u|"}[node.sign]
    if node.exponent != 1 or node.free_exponent:
        return f"{base}^{node.exponent:.3g}"
    return base if node.sign == "drop" else ""


def _quoted(*lines: str) -> str:
    # Graphviz reads backslash codes and HTML entities in a label.
    escapes = str.maketrans({"\\": r"\\", '"': r"\"", "&": "&amp;"})
    return '"' + r"\n".join(line.translate(escapes) for line in lines) + '"'
