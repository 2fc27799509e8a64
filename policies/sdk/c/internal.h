// Declares what the SDK's files share. Types that cross to Capstan have the canonical ABI's layout.

#ifndef CAPSTAN_INTERNAL_H
#define CAPSTAN_INTERNAL_H

#include "capstan_policy.h"

typedef struct {
    const char *bytes;
    size_t length;
} capstan_string;

typedef struct {
    capstan_string key, value;
} capstan_param;

typedef struct {
    const capstan_string *names;
    size_t length;
} capstan_names;

typedef struct {
    capstan_names columns, facts;
} capstan_needs;

typedef struct {
    capstan_string name;
    double value;
} capstan_named;

typedef struct {
    const capstan_named *terms;
    size_t length;
} capstan_terms;

// component.c, or testing.c in a native build

/// Returns a symbol's string, which may last only until the present call ends.
capstan_string capstan_host_text(uint32_t symbol);
void capstan_host_log(capstan_string line);

// call.c

/// Works as `realloc` does, but aborts instead of failing.
void *capstan_resize(void *memory, size_t count, size_t size);
/// Returns a copy that ends in NUL and is never freed.
capstan_string capstan_keep(capstan_string text);
capstan_string capstan_string_of(const char *text);
/// Returns zeroed memory that lasts until the present call ends.
void *capstan_scratch(size_t count, size_t size);
/// Returns the first failure of the present call, or NULL.
const char *capstan_failure(void);
void capstan_end_call(void);
/// Fails the present call without naming a line of the author's code.
#define capstan_refuse(...) capstan_fail_at(NULL, 0, __VA_ARGS__)

// setup.c

/// The policy that was configured last.
extern const capstan_policy *capstan_configured;
capstan_needs capstan_configure(const capstan_policy *policy, const capstan_param *params,
                                size_t count);

// kinds.c. Each answer is scratch memory.

double *capstan_scores(const capstan_table *jobs);
double *capstan_factors(const capstan_table *tree);
uint32_t *capstan_victims(const capstan_table *running, uint32_t *count);
capstan_keys *capstan_rank(const capstan_table *hosts);
uint32_t capstan_sort(const capstan_keys *keys, uint32_t rows, uint32_t *numbers);
capstan_terms capstan_explain(capstan_row row);

#endif
