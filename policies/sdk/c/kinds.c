// Computes the answer of each kind of policy, and its explanation if the author gives none.

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/// Capstan shows no more terms than this.
#define MAX_TERMS 64

static capstan_named terms[MAX_TERMS];
static size_t term_count;

static void check_numbers(const char *what, const double *values, size_t count) {
    for (size_t at = 0; at < count; at++) {
        if (isnan(values[at])) capstan_refuse("a %s is NaN", what);
    }
}

static void fill_keys(const capstan_table *table, capstan_keys (*keys)(capstan_row),
                      capstan_keys *all) {
    for (uint32_t row = 0; row < table->rows; row++) all[row] = keys((capstan_row){table, row});
}

static void check_keys(const capstan_keys *keys, uint32_t rows) {
    for (uint32_t row = 0; row < rows; row++) {
        if (!keys[row].excluded) check_numbers("sort key", keys[row].key, CAPSTAN_MAX_KEYS);
    }
}

/// Compares pointers into one array, so that equal keys keep their order.
static int compare_keys(const void *left, const void *right) {
    const capstan_keys *a = *(const capstan_keys *const *)left;
    const capstan_keys *b = *(const capstan_keys *const *)right;
    for (int at = 0; at < CAPSTAN_MAX_KEYS; at++) {
        if (a->key[at] != b->key[at]) return a->key[at] < b->key[at] ? -1 : 1;
    }
    return (a > b) - (a < b);
}

uint32_t capstan_sort(const capstan_keys *keys, uint32_t rows, uint32_t *numbers) {
    check_keys(keys, rows);
    if (capstan_failure()) return 0;
    const capstan_keys **sorted = capstan_scratch(rows, sizeof *sorted);
    uint32_t count = 0;
    for (uint32_t row = 0; row < rows; row++) {
        if (!keys[row].excluded) sorted[count++] = &keys[row];
    }
    qsort(sorted, count, sizeof *sorted, compare_keys);
    for (uint32_t at = 0; at < count; at++) numbers[at] = (uint32_t)(sorted[at] - keys);
    return count;
}

uint32_t capstan_sorted_by(const capstan_table *table, capstan_keys (*keys)(capstan_row),
                           uint32_t *numbers) {
    capstan_keys *all = capstan_scratch(table->rows, sizeof *all);
    fill_keys(table, keys, all);
    return capstan_sort(all, table->rows, numbers);
}

double *capstan_scores(const capstan_table *jobs) {
    const capstan_policy *policy = capstan_configured;
    double *scores = capstan_scratch(jobs->rows, sizeof *scores);
    if (policy->scores) {
        policy->scores(jobs, scores);
    } else if (policy->score) {
        for (uint32_t row = 0; row < jobs->rows; row++) {
            scores[row] = policy->score((capstan_row){jobs, row});
        }
    } else {
        capstan_refuse("CAPSTAN_PRIORITY needs .score or .scores");
    }
    check_numbers("score", scores, jobs->rows);
    return scores;
}

double *capstan_factors(const capstan_table *tree) {
    double *factors = capstan_scratch(tree->rows, sizeof *factors);
    if (capstan_configured->factors) {
        capstan_configured->factors(tree, factors);
    } else {
        capstan_refuse("CAPSTAN_FAIR_SHARE needs .factors");
    }
    check_numbers("factor", factors, tree->rows);
    return factors;
}

uint32_t *capstan_victims(const capstan_table *running, uint32_t *count) {
    const capstan_policy *policy = capstan_configured;
    uint32_t *victims = capstan_scratch(running->rows, sizeof *victims);
    *count = 0;
    if (policy->victims) {
        *count = policy->victims(running, victims);
    } else if (policy->keys) {
        *count = capstan_sorted_by(running, policy->keys, victims);
    } else {
        capstan_refuse("CAPSTAN_PREEMPTION needs .keys or .victims");
    }
    if (*count > running->rows) {
        capstan_refuse("there are more victims than rows");
        *count = 0;
    }
    return victims;
}

capstan_keys *capstan_rank(const capstan_table *hosts) {
    const capstan_policy *policy = capstan_configured;
    capstan_keys *keys = capstan_scratch(hosts->rows, sizeof *keys);
    if (policy->rank) {
        policy->rank(hosts, keys);
    } else if (policy->keys) {
        fill_keys(hosts, policy->keys, keys);
    } else {
        capstan_refuse("CAPSTAN_HOST_ORDER needs .keys or .rank");
    }
    check_keys(keys, hosts->rows);
    return keys;
}

void capstan_term(const char *name, double value) {
    if (term_count == MAX_TERMS) return;
    char *copy = strcpy(capstan_scratch(strlen(name) + 1, 1), name);
    terms[term_count++] = (capstan_named){capstan_string_of(copy), value};
}

static void explain_priority(capstan_row job) {
    capstan_term("score", capstan_scores(job.table)[job.number]);
}

static void explain_fair_share(capstan_row node) {
    capstan_term("factor", capstan_factors(node.table)[node.number]);
}

static void explain_preemption(capstan_row job) {
    uint32_t count, at = 0;
    const uint32_t *victims = capstan_victims(job.table, &count);
    while (at < count && victims[at] != job.number) at++;
    if (at < count) {
        capstan_term("place", at + 1);
    } else {
        capstan_term("spared", 1);
    }
}

static void explain_host_order(capstan_row host) {
    static const char *const names[CAPSTAN_MAX_KEYS] = {"key 1", "key 2", "key 3", "key 4"};
    capstan_keys keys = capstan_rank(host.table)[host.number];
    if (keys.excluded) {
        capstan_term("vetoed", 1);
        return;
    }
    for (int at = 0; at < CAPSTAN_MAX_KEYS; at++) capstan_term(names[at], keys.key[at]);
}

capstan_terms capstan_explain(capstan_row row) {
    static void (*const default_explain[])(capstan_row) = {
        [CAPSTAN_KIND_priority] = explain_priority,
        [CAPSTAN_KIND_fair_share] = explain_fair_share,
        [CAPSTAN_KIND_preemption] = explain_preemption,
        [CAPSTAN_KIND_host_order] = explain_host_order,
    };
    const capstan_policy *policy = capstan_configured;
    term_count = 0;
    (policy->explain ? policy->explain : default_explain[policy->kind])(row);
    return (capstan_terms){terms, term_count};
}
