// Runs a policy natively, for its unit tests. Link policy.c and the SDK's .c files with the test.
//
//     assert(!capstan_try(&capstan_priority, CAPSTAN_PARAMS("weight", "2")));
//     CAPSTAN_GIVE("slots", 1, 8);
//     const double *scores = capstan_try_scores();
//
// An answer lasts until the next try. After a failure the answer is NULL, and `capstan_error` says
// why.

#ifndef CAPSTAN_TESTING_H
#define CAPSTAN_TESTING_H

#include "capstan_policy.h"

/// The policies that CAPSTAN_PRIORITY and the other three macros define.
extern const capstan_policy capstan_priority, capstan_fair_share, capstan_preemption,
    capstan_host_order;

/// Makes a list of params from alternating keys and values.
#define CAPSTAN_PARAMS(...) ((const char *const[]){__VA_ARGS__, NULL})

/// Configures a policy as Capstan would, and forgets the values that were given before. `params`
/// may be NULL. Returns the policy's error message, or NULL.
const char *capstan_try(const capstan_policy *policy, const char *const *params);

/// Gives the values of a column or fact, in place of any given before.
#define CAPSTAN_GIVE(name, ...)                       \
    capstan_give(name, (const double[]){__VA_ARGS__}, \
                 sizeof((const double[]){__VA_ARGS__}) / sizeof(double))
void capstan_give(const char *name, const double *values, size_t length);

/// Returns the value that stands for `text` in a text column.
double capstan_symbol(const char *text);

const double *capstan_try_scores(void);
const double *capstan_try_factors(void);

/// Returns row numbers in the order in which Capstan would take them, as text: "2 0 1".
const char *capstan_try_victims(void);
const char *capstan_try_hosts(void);

/// Returns the terms that explain one row, as text: "age=3 size=0.5".
const char *capstan_try_explain(uint32_t row);

/// Returns why the last try failed, or NULL if it did not.
const char *capstan_error(void);

#endif
