// Stands in for Capstan in a native build.

#include "internal.h"

#ifndef __wasm__

#include <stdio.h>
#include <string.h>

#include "capstan_testing.h"

/// Enough room for any number that `%g` or `%u` writes, with its separators.
#define NUMBER_BYTES 32

typedef struct given {
    struct given *earlier;
    const char *name;
    capstan_list list;
} given;

static given *latest;
static capstan_needs needs;
static capstan_string *symbols;
static size_t symbol_count;

capstan_string capstan_host_text(uint32_t symbol) {
    if (symbol > symbol_count) capstan_refuse("%u is not a symbol", (unsigned)symbol);
    return symbol == 0 || symbol > symbol_count ? capstan_string_of("") : symbols[symbol - 1];
}

void capstan_host_log(capstan_string line) { fprintf(stderr, "%s\n", line.bytes); }

double capstan_symbol(const char *text) {
    if (*text == '\0') return 0;
    for (size_t at = 0; at < symbol_count; at++) {
        if (strcmp(symbols[at].bytes, text) == 0) return (double)at + 1;
    }
    symbols = capstan_resize(symbols, symbol_count + 1, sizeof *symbols);
    symbols[symbol_count++] = capstan_keep(capstan_string_of(text));
    return (double)symbol_count;
}

const char *capstan_error(void) { return capstan_failure(); }

const char *capstan_try(const capstan_policy *policy, const char *const *params) {
    capstan_end_call();
    latest = NULL;
    size_t count = 0;
    while (params && params[2 * count] && params[2 * count + 1]) count++;
    capstan_param *pairs = capstan_scratch(count, sizeof *pairs);
    for (size_t at = 0; at < count; at++) {
        pairs[at].key = capstan_string_of(params[2 * at]);
        pairs[at].value = capstan_string_of(params[2 * at + 1]);
    }
    needs = capstan_configure(policy, pairs, count);
    return capstan_failure();
}

void capstan_give(const char *name, const double *values, size_t length) {
    double *copy = capstan_resize(NULL, length, sizeof *copy);
    for (size_t at = 0; at < length; at++) copy[at] = values[at];
    given *fresh = capstan_resize(NULL, 1, sizeof *fresh);
    *fresh = (given){latest, capstan_keep(capstan_string_of(name)).bytes, {copy, length}};
    latest = fresh;
}

static const capstan_list *find(capstan_names asked) {
    capstan_list *lists = capstan_scratch(asked.length, sizeof *lists);
    for (size_t at = 0; at < asked.length; at++) {
        const char *name = asked.names[at].bytes;
        const given *found = latest;
        while (found && strcmp(found->name, name) != 0) found = found->earlier;
        if (found) {
            lists[at] = found->list;
        } else {
            capstan_refuse("the policy reads `%s`, which the test does not give", name);
        }
    }
    return lists;
}

/// Begins a call. If the given values do not make a table, the call fails and the table is empty.
static const capstan_table *begin(void) {
    capstan_end_call();
    capstan_table *table = capstan_scratch(1, sizeof *table);
    table->columns = find(needs.columns);
    table->facts = find(needs.facts);
    size_t rows = needs.columns.length ? table->columns[0].length : 0;
    for (size_t at = 0; at < needs.columns.length; at++) {
        if (table->columns[at].length != rows) capstan_refuse("the columns differ in length");
    }
    table->rows = capstan_failure() ? 0 : (uint32_t)rows;
    return table;
}

static const void *unless_failed(const void *answer) { return capstan_failure() ? NULL : answer; }

static const char *row_list(const uint32_t *numbers, uint32_t count) {
    char *text = capstan_scratch((size_t)count + 1, NUMBER_BYTES), *end = text;
    for (uint32_t at = 0; at < count; at++) {
        end += snprintf(end, NUMBER_BYTES, at ? " %u" : "%u", (unsigned)numbers[at]);
    }
    return unless_failed(text);
}

const double *capstan_try_scores(void) { return unless_failed(capstan_scores(begin())); }

const double *capstan_try_factors(void) { return unless_failed(capstan_factors(begin())); }

const char *capstan_try_victims(void) {
    uint32_t count;
    const uint32_t *victims = capstan_victims(begin(), &count);
    return row_list(victims, count);
}

const char *capstan_try_hosts(void) {
    const capstan_table *hosts = begin();
    uint32_t *numbers = capstan_scratch(hosts->rows, sizeof *numbers);
    return row_list(numbers, capstan_sort(capstan_rank(hosts), hosts->rows, numbers));
}

const char *capstan_try_explain(uint32_t row) {
    const capstan_table *table = begin();
    if (row >= table->rows) capstan_refuse("there is no row %u", (unsigned)row);
    if (capstan_failure()) return NULL;
    capstan_terms terms = capstan_explain((capstan_row){table, row});
    size_t bytes = 1;
    for (size_t at = 0; at < terms.length; at++) {
        bytes += terms.terms[at].name.length + NUMBER_BYTES;
    }
    char *text = capstan_scratch(bytes, 1);
    for (size_t at = 0, used = 0; at < terms.length; at++) {
        capstan_named term = terms.terms[at];
        used += (size_t)snprintf(text + used, bytes - used, "%s%s=%g", at ? " " : "",
                                 term.name.bytes, term.value);
    }
    return unless_failed(text);
}

#endif
