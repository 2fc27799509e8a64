// Write a Capstan scheduling policy in C.
//
// In policy.c, use one or more of CAPSTAN_PRIORITY, CAPSTAN_FAIR_SHARE, CAPSTAN_PREEMPTION and
// CAPSTAN_HOST_ORDER. wit/1.0.0/policy.wit lists the columns and facts that each can read.
//
//     static capstan_handle slots;
//
//     static void configure(capstan_setup *setup) { slots = capstan_column(setup, "slots"); }
//     static double score(capstan_row job) { return capstan_get(job, slots); }
//
//     CAPSTAN_PRIORITY(.configure = configure, .score = score);
//
// An instance serves one queue and one interface, so what `configure` learns can be static. The
// same source compiles natively, where capstan_testing.h feeds it tables.

#ifndef CAPSTAN_POLICY_H
#define CAPSTAN_POLICY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CAPSTAN_PRINTF(at) __attribute__((format(printf, at, at + 1)))

/// Writes a line to the controller's log, or to standard error in a native test.
void capstan_log(const char *format, ...) CAPSTAN_PRINTF(1);

/// Makes the present call end in an error, with this file and line. It returns, and whatever the
/// policy then answers is dropped. The first failure of a call is the one reported.
#define capstan_fail(...) capstan_fail_at(__FILE__, __LINE__, __VA_ARGS__)
void capstan_fail_at(const char *file, int line, const char *format, ...) CAPSTAN_PRINTF(3);

// Configuration

/// What `configure` works with. A param that it never asks for is refused, so a misspelt one is
/// not lost in silence.
typedef struct capstan_setup capstan_setup;

/// Reads one column or fact from a row.
typedef struct {
    enum { CAPSTAN_UNSET, CAPSTAN_COLUMN, CAPSTAN_FACT } source;
    uint32_t index;
} capstan_handle;

/// Asks for a column, by its name in the contract: "run-limit", "label.deadline".
capstan_handle capstan_column(capstan_setup *setup, const char *name);

/// Asks for a fact: "now", "cluster.slots", "job.gpus".
capstan_handle capstan_fact(capstan_setup *setup, const char *name);

/// A param that is a number. With a fallback of NAN it must be given.
double capstan_param_number(capstan_setup *setup, const char *key, double fallback);

/// A param that is yes or no.
bool capstan_param_flag(capstan_setup *setup, const char *key, bool fallback);

/// A param as it was written, which lasts as long as the instance. With a fallback of NULL it must
/// be given.
const char *capstan_param_text(capstan_setup *setup, const char *key, const char *fallback);

/// Item `n`, from 0, of a param that is a list; NULL past its end.
const char *capstan_param_item(capstan_setup *setup, const char *key, size_t n);

// Input

typedef struct {
    const double *values;
    size_t length;
} capstan_list;

/// The input of one call. It lasts until the call returns.
typedef struct {
    uint32_t rows;
    const capstan_list *columns, *facts;
} capstan_table;

/// One job, host or node of a share tree.
typedef struct {
    const capstan_table *table;
    uint32_t number;
} capstan_row;

/// The number in a column or fact.
#define capstan_get(row, handle) capstan_get_at(row, handle, #handle, __FILE__, __LINE__)

/// The string in a text column or fact. It lasts as long as the instance.
#define capstan_text(row, handle) capstan_symbol_text((uint32_t)capstan_get(row, handle))

/// A whole column, or all the values of a fact that is a list.
#define capstan_values(table, handle) capstan_values_at(table, handle, #handle, __FILE__, __LINE__)

const char *capstan_symbol_text(uint32_t symbol);

static inline capstan_list capstan_values_at(const capstan_table *table, capstan_handle handle,
                                             const char *name, const char *file, int line) {
    if (handle.source == CAPSTAN_COLUMN) return table->columns[handle.index];
    if (handle.source == CAPSTAN_FACT) return table->facts[handle.index];
    capstan_fail_at(file, line, "`%s` was not asked for: set it in `configure`, %s", name,
                    "with capstan_column or capstan_fact");
    return (capstan_list){NULL, 0};
}

static inline double capstan_get_at(capstan_row row, capstan_handle handle, const char *name,
                                    const char *file, int line) {
    capstan_list list = capstan_values_at(row.table, handle, name, file, line);
    size_t at = handle.source == CAPSTAN_COLUMN ? row.number : 0;
    if (at < list.length) return list.values[at];
    capstan_fail_at(file, line, "`%s` has no value for row %u", name, (unsigned)row.number);
    return 0;
}

// Answers

#define CAPSTAN_MAX_KEYS 4

/// Sort keys, compared in turn, the smaller first: `(capstan_keys){.key = {a, b}}`. One that is
/// `excluded` spares its job, or vetoes its host.
typedef struct {
    double key[CAPSTAN_MAX_KEYS];
    bool excluded;
} capstan_keys;

/// Writes row numbers by ascending keys, without the excluded ones, and returns how many.
uint32_t capstan_sorted_by(const capstan_table *table, capstan_keys (*keys)(capstan_row),
                           uint32_t *numbers);

/// Adds one named part to an explanation. It is for `explain` to call.
void capstan_term(const char *name, double value);

/// A policy's functions. Each kind takes the one that answers for a row, or else the one that
/// answers for a whole batch; that writes to an array with room for every row.
typedef struct {
    /// CAPSTAN_PRIORITY and its like set this.
    enum {
        CAPSTAN_KIND_priority,
        CAPSTAN_KIND_fair_share,
        CAPSTAN_KIND_preemption,
        CAPSTAN_KIND_host_order,
    } kind;

    /// Reads the params and asks for columns and facts.
    void (*configure)(capstan_setup *setup);

    /// Priority: the highest score starts first, and ties go by id.
    double (*score)(capstan_row job);
    void (*scores)(const capstan_table *jobs, double *scores);

    /// Fair share: a factor for each node; the user with the largest has the next turn.
    void (*factors)(const capstan_table *tree, double *factors);

    /// Preemption and host order: the row with the smallest keys is taken first.
    capstan_keys (*keys)(capstan_row row);
    /// Preemption: writes row numbers, the first choice first, and returns how many.
    uint32_t (*victims)(const capstan_table *running, uint32_t *victims);
    /// Host order.
    void (*rank)(const capstan_table *hosts, capstan_keys *keys);

    /// Calls `capstan_term` for what makes up the answer about one row. It may be left out.
    void (*explain)(capstan_row row);
} capstan_policy;

/// Each of these defines the policy of one kind from fields of `capstan_policy`, and exports it.
#define CAPSTAN_PRIORITY(...) CAPSTAN_DEFINE(priority, "priority", "score", __VA_ARGS__)
#define CAPSTAN_FAIR_SHARE(...) CAPSTAN_DEFINE(fair_share, "fair-share", "factors", __VA_ARGS__)
#define CAPSTAN_PREEMPTION(...) CAPSTAN_DEFINE(preemption, "preemption", "victims", __VA_ARGS__)
#define CAPSTAN_HOST_ORDER(...) CAPSTAN_DEFINE(host_order, "host-order", "rank", __VA_ARGS__)

#define CAPSTAN_DEFINE(name, interface, decide, ...) \
    extern const capstan_policy capstan_##name;      \
    CAPSTAN_EXPORTS(name, interface, decide)         \
    const capstan_policy capstan_##name = {.kind = CAPSTAN_KIND_##name, __VA_ARGS__}

#ifdef __wasm__
#include "capstan_component.h"
#else
#define CAPSTAN_EXPORTS(kind, interface, decide)
#endif

#endif
