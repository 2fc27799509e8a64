// Defines a component's exports, as the canonical ABI names and flattens them. capstan_policy.h
// includes this file, and component.c has the functions that the exports call.

#ifndef CAPSTAN_COMPONENT_H
#define CAPSTAN_COMPONENT_H

void *capstan_abi_configure(const capstan_policy *policy, const void *params, size_t count);
void *capstan_abi_priority(const capstan_table *jobs);
void *capstan_abi_fair_share(const capstan_table *tree);
void *capstan_abi_preemption(const capstan_table *running);
void *capstan_abi_host_order(const capstan_table *hosts);
void *capstan_abi_explain(capstan_row row);
void capstan_end_call(void);

#define CAPSTAN_ABI_NAME(interface, function) "capstan:policy/" interface "@1.0.0#" function

/// Begins the definition of an export. The macro first defines the export's post-return function,
/// which Capstan calls once it has read the answer.
#define CAPSTAN_EXPORT(symbol, name)                                                   \
    __attribute__((export_name("cabi_post_" name))) void symbol##_post(void *answer) { \
        (void)answer;                                                                  \
        capstan_end_call();                                                            \
    }                                                                                  \
    __attribute__((export_name(name))) void *symbol

#define CAPSTAN_FLAT_TABLE                                           \
    uint32_t rows, const capstan_list *columns, size_t column_count, \
        const capstan_list *facts, size_t fact_count

#define CAPSTAN_EXPORTS(kind, interface, decide)                                          \
    CAPSTAN_EXPORT(capstan_##kind##_configure, CAPSTAN_ABI_NAME(interface, "configure"))  \
    (const void *params, size_t count) {                                                  \
        return capstan_abi_configure(&capstan_##kind, params, count);                     \
    }                                                                                     \
    CAPSTAN_EXPORT(capstan_##kind##_decide, CAPSTAN_ABI_NAME(interface, decide))          \
    (CAPSTAN_FLAT_TABLE) {                                                                \
        (void)column_count, (void)fact_count;                                             \
        return capstan_abi_##kind(&(capstan_table){rows, columns, facts});                \
    }                                                                                     \
    CAPSTAN_EXPORT(capstan_##kind##_explain, CAPSTAN_ABI_NAME(interface, "explain"))      \
    (CAPSTAN_FLAT_TABLE, uint32_t row) {                                                  \
        (void)column_count, (void)fact_count;                                             \
        capstan_table table = {rows, columns, facts};                                     \
        return capstan_abi_explain((capstan_row){&table, row});                           \
    }

#endif
