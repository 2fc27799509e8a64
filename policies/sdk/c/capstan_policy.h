// Write a Capstan scheduling policy in C.
//
// In policy.c, use one or more of CAPSTAN_PRIORITY, CAPSTAN_FAIR_SHARE, CAPSTAN_PREEMPTION and
// CAPSTAN_HOST_ORDER. wit/1.0.0/policy.wit lists the columns and facts that each kind can read.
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

/// Makes the present call end in an error that names this file and line. The macro does return,
/// but whatever the policy then answers is dropped. Only a call's first failure is reported.
#define capstan_fail(...) capstan_fail_at(__FILE__, __LINE__, __VA_ARGS__)
void capstan_fail_at(const char *file, int line, const char *format, ...) CAPSTAN_PRINTF(3);

// Configuration

/// The argument of `configure`. A param that `configure` never asks for is refused, so that a
/// misspelt param does not go unnoticed.
typedef struct capstan_setup capstan_setup;

/// The handle with which one column or fact is read from a row.
typedef struct {
    enum { CAPSTAN_UNSET, CAPSTAN_COLUMN, CAPSTAN_FACT } source;
    uint32_t index;
} capstan_handle;

/// Asks for a column, by its name in the contract: "run-limit", "label.deadline".
capstan_handle capstan_column(capstan_setup *setup, const char *name);

/// Asks for a fact: "now", "cluster.slots", "job.gpus".
capstan_handle capstan_fact(capstan_setup *setup, const char *name);

/// Reads a param that is a number. With a fallback of NAN, the param must be given.
double capstan_param_number(capstan_setup *setup, const char *key, double fallback);

/// Reads a param that is yes or no.
bool capstan_param_flag(capstan_setup *setup, const char *key, bool fallback);

/// Reads a param as it was written. The text lasts as long as the instance. With a fallback of
/// NULL, the param must be given.
const char *capstan_param_text(capstan_setup *setup, const char *key, const char *fallback);

/// Reads item `n`, counting from 0, of a param that is a list. Returns NULL past the end.
const char *capstan_param_item(capstan_setup *setup, const char *key, size_t n);

// Input

typedef struct {
    const double *values;
    size_t length;
} capstan_list;

/// The input of one call, which lasts until the call returns.
typedef struct {
    uint32_t rows;
    const capstan_list *columns, *facts;
} capstan_table;

/// One job, host or node of a share tree.
typedef struct {
    const capstan_table *table;
    uint32_t number;
} capstan_row;

/// Returns the number in a column or fact.
#define capstan_get(row, handle) capstan_get_at(row, handle, #handle, __FILE__, __LINE__)

/// Returns the string in a text column or fact. The string lasts as long as the instance.
#define capstan_text(row, handle) capstan_symbol_text((uint32_t)capstan_get(row, handle))

/// Returns a whole column, or all the values of a fact that is a list.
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

/// Sort keys, such as `(capstan_keys){.key = {a, b}}`. They are compared in turn, and the smaller
/// key sorts first. Setting `excluded` spares the job, or vetoes the host.
typedef struct {
    double key[CAPSTAN_MAX_KEYS];
    bool excluded;
} capstan_keys;

/// Writes the row numbers in order of their keys, without the excluded rows. Returns their count.
uint32_t capstan_sorted_by(const capstan_table *table, capstan_keys (*keys)(capstan_row),
                           uint32_t *numbers);

/// Adds one named part to an explanation. Only `explain` should call this function.
void capstan_term(const char *name, double value);

/// A policy's functions. Each kind needs either its function for one row or its function for a
/// whole batch. A batch function writes its answer to an array that has room for every row.
typedef struct {
    /// CAPSTAN_PRIORITY and the other three macros set the kind.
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

    /// Fair share: writes a factor for each node. The user with the largest has the next turn.
    void (*factors)(const capstan_table *tree, double *factors);

    /// Preemption and host order: the row with the smallest keys is taken first.
    capstan_keys (*keys)(capstan_row row);
    /// Preemption: writes row numbers, the first choice first, and returns how many.
    uint32_t (*victims)(const capstan_table *running, uint32_t *victims);
    /// Host order: writes the keys of every host.
    void (*rank)(const capstan_table *hosts, capstan_keys *keys);

    /// Calls `capstan_term` for each term of the answer about one row. This function is optional.
    void (*explain)(capstan_row row);
} capstan_policy;

/// Each macro defines the policy of one kind from fields of `capstan_policy`, and exports it.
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
