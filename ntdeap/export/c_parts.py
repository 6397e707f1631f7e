"""The fixed text of the C export, as `string.Template` sources."""

HEADER = """\
/* A neural tree exported by ntdeap. C99; link with -lm, and do not use -ffast-math.
 * A row is one double for each of ${name}_columns, in that order and in raw units. NAN is a blank. */

#include <math.h>
#include <string.h>

enum { ${NAME}_COLUMNS = $n_columns, ${NAME}_OUTPUTS = $n_outputs };

const char *const ${name}_columns[] = {
    $columns
};
"""

LEVELS = """\
static const char *const ${name}_levels[] = {
    $levels
};
static const int ${name}_level_columns[] = {$level_columns};
static const char *const ${name}_blanks[] = {$blanks};
static const char *const ${name}_spaces[] = {$spaces};
static const char *const ${name}_capitals[] = {$capitals}; /* each followed by its small letter */

static int ${name}_starts(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static const char *${name}_skip_spaces(const char *text)
{
    const char *const *space = ${name}_spaces;
    while (*space) {
        if (${name}_starts(text, *space)) {
            text += strlen(*space);
            space = ${name}_spaces;
        } else {
            space++;
        }
    }
    return text;
}

/* Whether text spells level, whatever its letter case and outer spaces, less one final ".0". */
static int ${name}_spells(const char *text, const char *level)
{
    const int had_suffix = strlen(level) > 1 && strcmp(level + strlen(level) - 2, ".0") == 0;
    text = ${name}_skip_spaces(text);
    while (*level) {
        const char *const *pair = ${name}_capitals;
        while (*pair && !(${name}_starts(text, pair[0]) && ${name}_starts(level, pair[1]))) pair += 2;
        if (*pair) {
            text += strlen(pair[0]);
            level += strlen(pair[1]);
        } else if (*level++ == (*text >= 'A' && *text <= 'Z' ? *text - 'A' + 'a' : *text)) {
            text++;
        } else {
            return 0;
        }
    }
    if (${name}_starts(text, ".0")) return !*${name}_skip_spaces(text + 2);
    return !had_suffix && !*${name}_skip_spaces(text);
}

/* The value to put in row[column] for a cell of a text column, given in UTF-8. NULL is a blank. */
double ${name}_level(int column, const char *text)
{
    for (int k = 0; ${name}_blanks[k]; k++)
        if (!text || ${name}_spells(text, ${name}_blanks[k])) return NAN;
    for (int k = 0; ${name}_levels[k]; k++)
        if (${name}_level_columns[k] == column && ${name}_spells(text, ${name}_levels[k])) return k;
    return -1; /* unseen in training */
}
"""

OUTPUTS = """\
/* Fills outputs and returns 0, or returns -1 for an infinite cell or a blank that the model cannot fill. */
int ${name}_outputs(const double *row, double *outputs)
{
    (void)row;
    $body
    return 0;
}
"""

PREDICT = """\
/* The predicted value, or NAN for a refused row. */
double $name(const double *row)
{
    double output;
    return ${name}_outputs(row, &output) ? NAN : output;
}
"""

CLASSIFY = """\
enum { ${NAME}_CLASSES = $n_classes };

const char *const ${name}_classes[] = {$classes};

/* Fills each class's probability and returns the position of the likeliest, or -1 for a refused row. */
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

/* The likeliest class's label, or NULL for a refused row. */
const char *$name(const double *row)
{
    double probabilities[${NAME}_CLASSES];
    const int best = ${name}_proba(row, probabilities);
    return best < 0 ? NULL : ${name}_classes[best];
}
"""
