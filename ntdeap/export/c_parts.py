"""The fixed text of the C export, as `string.Template` sources."""

HEADER = """\
/* A neural tree exported by ntdeap. C99; link with -lm, and do not use -ffast-math.
 * A row is one double for each of ${name}_columns, in that order and unscaled. NAN is a blank. */

#include <math.h>
#include <string.h>

enum { ${NAME}_COLUMNS = $n_columns, ${NAME}_OUTPUTS = $n_outputs };

const char *const ${name}_columns[] = {
    $columns
};
"""

LEVELS = """\
static const struct { int column, match_case; const char *text; double code; } ${name}_levels[] = {
    $levels
};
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

/* Whether text spells level, whatever its outer spaces and, unless match_case, its letter case. */
static int ${name}_spells(const char *text, const char *level, int match_case)
{
    text = ${name}_skip_spaces(text);
    while (*level) {
        const char *const *pair = ${name}_capitals;
        const int is_capital = !match_case && *text >= 'A' && *text <= 'Z';
        while (*pair && !(${name}_starts(text, pair[0]) && ${name}_starts(level, pair[1]))) pair += 2;
        if (*pair && !match_case) {
            text += strlen(pair[0]);
            level += strlen(pair[1]);
        } else if (*level == ' '
                   && (${name}_starts(text, "\\302\\240") || ${name}_starts(text, "\\342\\200\\257"))) {
            text += *text == '\\302' ? 2 : 3; /* a no-break space */
            level++;
        } else if (*level++ == (is_capital ? *text - 'A' + 'a' : *text)) {
            text++;
        } else {
            return 0;
        }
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

OUTPUTS = """\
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

PREDICT = """\
/* The predicted value, or NAN where there is none. */
double $name(const double *row)
{
    double output;
    return ${name}_outputs(row, &output) ? NAN : output;
}
"""

CLASSIFY = """\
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
