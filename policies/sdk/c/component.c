// Connects a policy to Capstan through the Component Model's canonical ABI.

#include <string.h>

#include "internal.h"

#ifdef __wasm__

#define FROM_HOST(name) \
    __attribute__((import_module("capstan:policy/host@1.0.0"), import_name(name)))

FROM_HOST("text") void capstan_abi_text(uint32_t symbol, capstan_string *text);
FROM_HOST("log") void capstan_abi_log(const char *bytes, size_t length);

capstan_string capstan_host_text(uint32_t symbol) {
    capstan_string text;
    capstan_abi_text(symbol, &text);
    return text;
}

void capstan_host_log(capstan_string line) { capstan_abi_log(line.bytes, line.length); }

/// Capstan allocates a call's arguments with this function, so they are freed when the call ends.
__attribute__((export_name("cabi_realloc")))
void *capstan_abi_realloc(void *old, size_t old_size, size_t align, size_t size) {
    (void)align;
    void *fresh = capstan_scratch(size, 1);
    return old_size ? memcpy(fresh, old, old_size < size ? old_size : size) : fresh;
}

typedef struct {
    const void *items;
    size_t length;
} list;

/// Every export returns a `result` of one or two lists, or of a string, which is a list too.
static void *answer(list first, list second) {
    static struct {
        uint8_t is_error;
        list first, second;
    } result;
    const char *failure = capstan_failure();
    result.is_error = failure != NULL;
    result.first = failure ? (list){failure, strlen(failure)} : first;
    result.second = second;
    return &result;
}

static void *answer_list(const void *items, size_t length) {
    return answer((list){items, length}, (list){NULL, 0});
}

void *capstan_abi_configure(const capstan_policy *policy, const void *params, size_t count) {
    capstan_needs needs = capstan_configure(policy, params, count);
    return answer((list){needs.columns.names, needs.columns.length},
                  (list){needs.facts.names, needs.facts.length});
}

void *capstan_abi_priority(const capstan_table *jobs) {
    return answer_list(capstan_scores(jobs), jobs->rows);
}

void *capstan_abi_fair_share(const capstan_table *tree) {
    return answer_list(capstan_factors(tree), tree->rows);
}

void *capstan_abi_preemption(const capstan_table *running) {
    uint32_t count;
    const uint32_t *victims = capstan_victims(running, &count);
    return answer_list(victims, count);
}

void *capstan_abi_host_order(const capstan_table *hosts) {
    const capstan_keys *keys = capstan_rank(hosts);
    list *columns = capstan_scratch(CAPSTAN_MAX_KEYS, sizeof *columns);
    for (int at = 0; at < CAPSTAN_MAX_KEYS; at++) {
        double *column = capstan_scratch(hosts->rows, sizeof *column);
        for (uint32_t row = 0; row < hosts->rows; row++) {
            if (!keys[row].excluded) column[row] = keys[row].key[at];
        }
        columns[at] = (list){column, hosts->rows};
    }
    uint32_t *vetoed = capstan_scratch(hosts->rows, sizeof *vetoed), count = 0;
    for (uint32_t row = 0; row < hosts->rows; row++) {
        if (keys[row].excluded) vetoed[count++] = row;
    }
    return answer((list){columns, CAPSTAN_MAX_KEYS}, (list){vetoed, count});
}

void *capstan_abi_explain(capstan_row row) {
    capstan_terms terms = capstan_explain(row);
    return answer_list(terms.terms, terms.length);
}

#endif
