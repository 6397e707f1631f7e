"""A model as one C99 file that needs only the standard library.

Users' text goes only into escaped string literals, never into a name or a comment.
"""

import math
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from string import Template

from ntdeap.errors import NtdeapError
from ntdeap.export.program import Program, words_in
from ntdeap.export.walk import Exportable, as_model, bounds_of
from ntdeap.model.fitted import Model
from ntdeap.tables.columns import NO_BREAK_SPACES, SPACES, InputRule, capitals_in, naming_only

_REFERENCE = -2  # the code of a level that has no input. Others have their input's position.

_HEADER = """\
/* A neural tree exported by ntdeap. C99; link with -lm, and do not use -ffast-math.
 * A row is one double for each of ${name}_columns, in that order and unscaled. NAN is a blank. */

#include <math.h>
#include <string.h>

enum { ${NAME}_COLUMNS = $n_columns, ${NAME}_OUTPUTS = $n_outputs };

const char *const ${name}_columns[] = {
    $columns
};
"""

_LEVELS = """\
static const struct { int column, match_case; const char *text; double code; } ${name}_levels[] = {
    $levels
};
static const char *const ${name}_spaces[] = {$spaces};
/* Pairs of a character and the one that it stands for: capitals, and last the no-break spaces. */
static const char *const ${name}_twins[] = {$twins};

static int ${name}_starts(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *${name}_skip_spaces(const char *text)
{
    for (const char *const *space = ${name}_spaces; *space;) {
        const int is_there = ${name}_starts(text, *space);
        if (is_there) text += strlen(*space);
        space = is_there ? ${name}_spaces : space + 1;
    }
    return text;
}

/* Whether text spells level, whatever its outer spaces and, unless match_case, its letter case. */
static int ${name}_spells(const char *text, const char *level, int match_case)
{
    text = ${name}_skip_spaces(text);
    while (*level) {
        const char *const *pair = ${name}_twins + (match_case ? 2 * $n_capitals : 0);
        while (*pair && !(${name}_starts(text, pair[0]) && ${name}_starts(level, pair[1]))) pair += 2;
        if (!*pair && *text != *level) return 0;
        text += *pair ? strlen(pair[0]) : 1;
        level += *pair ? strlen(pair[1]) : 1;
    }
    return !*${name}_skip_spaces(text);
}

/* The value to put in row[column] for a cell of a text column, given in UTF-8. NULL is a blank. */
double ${name}_level(int column, const char *text)
{
    if (!text || !*${name}_skip_spaces(text)) return NAN;
    for (size_t k = 0; k < sizeof ${name}_levels / sizeof *${name}_levels; k++)
        if (${name}_levels[k].column == column
            && ${name}_spells(text, ${name}_levels[k].text, ${name}_levels[k].match_case))
            return ${name}_levels[k].code;
    return -1; /* a level that the formula does not name */
}
"""

_OUTPUTS = """\
enum {
    ${NAME}_BLANK = 1,        /* a reading was NAN */
    ${NAME}_OUT_OF_RANGE = 2, /* a reading lay outside the training range, or was an unseen level */
    ${NAME}_REFUSED = 4,      /* a reading was infinite, or a blank that the model cannot fill */
    ${NAME}_UNDEFINED = 8     /* an output has no finite value, and is NAN */
};

/* Fills outputs, and returns 0 or the sum of the flags that apply. A refused row's outputs are NAN. */
int ${name}_checked(const double *row, double *outputs)
{
    int status = 0;
    (void)row;
    $body
    for (int k = 0; k < ${NAME}_OUTPUTS; k++) {
        if (!(status & ${NAME}_REFUSED) && !isfinite(outputs[k])) status |= ${NAME}_UNDEFINED;
        if ((status & ${NAME}_REFUSED) || !isfinite(outputs[k])) outputs[k] = NAN;
    }
    return status;
}

/* Fills outputs and returns 0, or returns -1 for a row that is refused or has an undefined output. */
int ${name}_outputs(const double *row, double *outputs)
{
    return ${name}_checked(row, outputs) & (${NAME}_REFUSED | ${NAME}_UNDEFINED) ? -1 : 0;
}
"""

_PREDICT = """\
/* The predicted value, or NAN where there is none. */
double $name(const double *row)
{
    double output;
    return ${name}_outputs(row, &output) ? NAN : output;
}
"""

_CLASSIFY = """\
enum { ${NAME}_CLASSES = $n_classes };

const char *const ${name}_classes[] = {$classes};

/* Fills each class's probability and returns the position of the likeliest, or -1 where there is none. */
int ${name}_proba(const double *row, double *probabilities)
{
    double logits[${NAME}_CLASSES] = {0}, total = 0;
    int best = 0;
    if (${name}_outputs(row, logits + $first_logit)) return -1;
    for (int k = 1; k < ${NAME}_CLASSES; k++)
        if (logits[k] > logits[best]) best = k;
    for (int k = 0; k < ${NAME}_CLASSES; k++) total += probabilities[k] = exp(logits[k] - logits[best]);
    for (int k = 0; k < ${NAME}_CLASSES; k++) probabilities[k] /= total;
    return best;
}

/* The likeliest class's label, or NULL where there is none. */
const char *$name(const double *row)
{
    double probabilities[${NAME}_CLASSES];
    const int best = ${name}_proba(row, probabilities);
    return best < 0 ? NULL : ${name}_classes[best];
}
"""

_KEYWORDS = """
alignas alignof asm auto bool break case char const constexpr continue default do double else enum extern
false float for goto if inline int long main nullptr register restrict return short signed sizeof static
static_assert struct switch thread_local true typedef typeof typeof_unqual union unsigned void volatile while
i386 linux unix
"""
# Of math.h, complex.h and their common extensions. Each also comes with a suffix for other widths.
_MATHS = """
acos acosh asin asinh atan atan2 atanh cabs cacos cacosh carg casin casinh catan catanh cbrt ccos ccosh ceil
cexp cimag clog clog10 conj copysign cos cosh cpow cproj creal csin csinh csqrt ctan ctanh drem erf erfc exp
exp10 exp2 expm1 fabs fdim finite floor fma fmax fmin fmod frexp gamma hypot ilogb isinf isnan j0 j1 jn ldexp
lgamma llrint llround log log10 log1p log2 logb lrint lround modf nan nearbyint nextafter nexttoward pow pow10
remainder remquo rint round roundeven scalb scalbln scalbn signbit significand sin sincos sinh sqrt tan tanh
tgamma trunc y0 y1 yn
"""
_LIBRARY = """
INFINITY MAXFLOAT NAN NULL double_t float_t fpclassify isfinite isgreater isgreaterequal isless islessequal
islessgreater isnormal isunordered lgamma_r lgammaf_r lgammal_r locale_t math_errhandling signgam size_t
bcmp bcopy bzero explicit_bzero ffs ffsl ffsll index memccpy memchr memcmp memcpy memmem memmove mempcpy
memset rindex stpcpy stpncpy strcasecmp strcasecmp_l strcat strchr strcmp strcoll strcoll_l strcpy strcspn
strdup strerror strerror_l strerror_r strlcat strlcpy strlen strncasecmp strncasecmp_l strncat strncmp
strncpy strndup strnlen strpbrk strrchr strsep strsignal strspn strstr strtok strtok_r strxfrm strxfrm_l
strchrnul strcasestr abort abs alloca assert atexit atof atoi atol bsearch calloc clock div errno exit
fclose fflush fgets fopen fork fprintf fputc fputs fread free fscanf fwrite getc getchar getenv gets isalnum
isalpha isascii isblank iscntrl isdigit isgraph islower isprint ispunct isspace isupper isxdigit labs llabs
malloc printf putc putchar puts qsort raise rand realloc remove rename scanf signal snprintf sprintf srand
sscanf stderr stdin stdout strftime strtod strtol system time tolower toupper
"""
_TAKEN = {*_LIBRARY.split(), *(name + width for name in _MATHS.split() for width in ("", "f", "l"))}
_MACROS = re.compile(r"(FP|MATH)_[A-Z0-9]+|HUGE_VAL[FL]?|M_(E|PI(_\d)?|\d_(SQRT)?PI|(LN|LOG|SQRT)\d\w*)")


def to_c(source: Exportable, name: str = "predict") -> str:
    """One C99 file that needs only the standard library.

    Args:
        source: A model, a front member or a tree.
        name: The function that predicts. Everything else in the file has it as a prefix.

    Example:
        >>> code = ntdeap.export.to_c(ntdeap.NeuralTree.of(ntdeap.Input(0, 2.5)), name="furnace")
        >>> "int furnace_checked(" in code
        True
    """
    check_name(name)
    model = as_model(source)
    model = replace(model, rules=naming_only(model.rules, model.used_inputs))
    places = {column: place for place, column in enumerate(model.columns)}
    levels = list(dict.fromkeys(_levels(model, places)))
    capitals = capitals_in("".join(text for _, _, text, _ in levels))
    twins = [*capitals, *((space, " ") for space in NO_BREAK_SPACES)]
    entries = [f"{{{place}, {case:d}, {_literal(text)}, {code}}}" for place, case, text, code in levels]
    parts = [_HEADER, *[_LEVELS] * any(rule.level is not None for rule in model.rules), _OUTPUTS]
    parts += [_CLASSIFY] if model.classes else [_PREDICT] * (len(model.output_names) == 1)
    return Template("\n".join(parts)).substitute(
        name=name,
        NAME=name.upper(),
        n_columns=len(model.columns),
        n_outputs=len(model.output_names),
        n_classes=len(model.classes),
        n_capitals=len(capitals),
        first_logit=len(model.classes) - len(model.output_names),
        columns=_strings({rule.column: rule.title for rule in model.rules}.values(), "\n    "),
        classes=_strings(map(str, model.classes)),
        spaces=_strings(SPACES),
        twins=_strings(character for pair in twins for character in pair),
        levels=",\n    ".join(entries) or '{-1, 0, "", 0}',  # C has no empty arrays
        body="\n    ".join(_body(model, places, name.upper())),
    )


def check_name(name: str) -> None:
    """Refuse a name that would not compile, or that would replace part of the C library."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        fault = "must be a letter followed by letters, digits and underscores"
    elif name in _KEYWORDS.split():
        fault = "must not be a word that C reserves"
    elif name in _TAKEN or _MACROS.fullmatch(name):
        fault = "must not be one that the C library uses"
    else:
        return
    raise NtdeapError(f"a C function's name {fault}, so it cannot be {name!r}")


class _C(Program):
    nan = "NAN"

    def function(self, name: str) -> str:
        return "fabs" if name == "Abs" else name

    def conditional(self, condition: str, then: str, otherwise: str) -> str:
        return f"({condition} ? {then} : {otherwise})"


def _levels(model: Model, places: dict[str, int]) -> Iterator[tuple[int, bool, str, object]]:
    """Each spelling of each level: its column, whether its case counts, its text, and the level's code."""
    for index, rule in enumerate(model.rules):
        place = places[rule.column], rule.match_case
        if rule.level is not None and index in model.used_inputs:
            yield from ((*place, text, index if rule.level else "NAN") for text in rule.stored_spellings)
        for level in rule.reference:
            spellings = InputRule(rule.column, level, match_case=rule.match_case).stored_spellings
            yield from ((*place, text, _REFERENCE) for text in spellings if level)


def _body(model: Model, places: dict[str, int], prefix: str) -> list[str]:
    """Statements that flag the readings which the model uses, and then compute its outputs."""
    program, inputs, checks = _C(model), [], []
    read = set(words_in(" ".join([*dict(program.steps).values(), *program.outputs])))
    ranges = model.input_bounds if model.input_ranges is None else model.input_ranges  # old models lack them
    all_named = {rule.column for rule in model.rules if rule.reference}
    for index in model.used_inputs:
        rule, ends = model.rules[index], zip("<>", bounds_of(ranges, index), strict=True)
        value = cell = f"row[{places[rule.column]}]"
        if marks := [f"{cell} == {mark!r}" for mark in rule.blank_numbers]:
            value = cell = f"({' || '.join(marks)} ? NAN : {cell})"
        checks.append((f"isnan({cell})", "BLANK"))
        if rule.level is not None:
            checks += [(f"{cell} == -1", "OUT_OF_RANGE")] * (rule.column in all_named)
            value = f"({f'{cell} == {index}' if rule.level else f'isnan({cell})'} ? 1.0 : 0.0)"
        else:
            beyond = " || ".join(f"{cell} {test} {end!r}" for test, end in ends if math.isfinite(end))
            checks += [(beyond, "OUT_OF_RANGE")] if beyond and not rule.flags_blank else []
            checks.append((f"!isfinite({cell})" if rule.fill is None else f"isinf({cell})", "REFUSED"))
            if rule.fill is not None:
                value = f"(isnan({cell}) ? {float(rule.fill)!r} : {'0.0' if rule.flags_blank else cell})"
        inputs += [(f"x{index}", value)] if f"x{index}" in read else []  # compilers warn of an unused one
    return [
        *(f"if ({test}) status |= {prefix}_{flag};" for test, flag in dict.fromkeys(checks)),
        *(f"const double {name} = {code};" for name, code in inputs + program.steps),
        *(f"outputs[{k}] = {output};" for k, output in enumerate(program.outputs)),
    ]


def _strings(texts: Iterable[str], gap: str = " ") -> str:
    """The items of an array of strings that ends with NULL."""
    return f",{gap}".join([*map(_literal, texts), "NULL"])


def _literal(text: str) -> str:
    # `?` can start a trigraph.
    data = text.encode("utf-8", "surrogatepass")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\?' else f"\\{b:03o}" for b in data) + '"'
