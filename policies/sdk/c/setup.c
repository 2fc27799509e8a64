// Lets a policy read its params, and ask for the columns and facts that it needs.

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "internal.h"

struct capstan_setup {
    const capstan_param *params;
    size_t count;
    capstan_names asked;
    capstan_needs needs;
};

const capstan_policy *capstan_configured;

static size_t position(capstan_names known, const char *name) {
    size_t at = 0;
    while (at < known.length && strcmp(known.names[at].bytes, name) != 0) at++;
    return at;
}

static uint32_t position_or_push(capstan_names *known, const char *name) {
    size_t at = position(*known, name);
    if (at == known->length) {
        capstan_string *names = capstan_resize((void *)known->names, at + 1, sizeof *names);
        names[at] = capstan_keep(capstan_string_of(name));
        *known = (capstan_names){names, at + 1};
    }
    return (uint32_t)at;
}

capstan_handle capstan_column(capstan_setup *setup, const char *name) {
    return (capstan_handle){CAPSTAN_COLUMN, position_or_push(&setup->needs.columns, name)};
}

capstan_handle capstan_fact(capstan_setup *setup, const char *name) {
    return (capstan_handle){CAPSTAN_FACT, position_or_push(&setup->needs.facts, name)};
}

const char *capstan_param_item(capstan_setup *setup, const char *key, size_t n) {
    position_or_push(&setup->asked, key);
    for (size_t at = 0; at < setup->count; at++) {
        const capstan_param *param = &setup->params[at];
        if (strcmp(param->key.bytes, key) == 0 && n-- == 0) return param->value.bytes;
    }
    return NULL;
}

static const char *single_value(capstan_setup *setup, const char *key, bool is_required) {
    const char *text = capstan_param_item(setup, key, 0);
    if (!text && is_required) capstan_refuse("param `%s` is missing", key);
    if (capstan_param_item(setup, key, 1)) {
        capstan_refuse("param `%s` takes one value, not a list", key);
    }
    return text;
}

const char *capstan_param_text(capstan_setup *setup, const char *key, const char *fallback) {
    const char *text = single_value(setup, key, !fallback);
    if (text) return text;
    // `configure` runs on after a failure, and should not meet a null pointer.
    return fallback ? fallback : "";
}

double capstan_param_number(capstan_setup *setup, const char *key, double fallback) {
    const char *text = single_value(setup, key, isnan(fallback));
    if (!text) return fallback;
    char *end;
    double number = strtod(text, &end);
    if (end != text && *end == '\0' && !isnan(number)) return number;
    capstan_refuse("param `%s` is `%s`: expected a number", key, text);
    return fallback;
}

static bool is_any(const char *text, const char *a, const char *b, const char *c) {
    return !strcasecmp(text, a) || !strcasecmp(text, b) || !strcasecmp(text, c);
}

bool capstan_param_flag(capstan_setup *setup, const char *key, bool fallback) {
    const char *text = single_value(setup, key, false);
    if (!text) return fallback;
    if (is_any(text, "yes", "y", "true")) return true;
    if (is_any(text, "no", "n", "false")) return false;
    capstan_refuse("param `%s` is `%s`: expected yes or no", key, text);
    return fallback;
}

static void refuse_unknown(capstan_names asked, const char *key) {
    size_t bytes = 1;
    for (size_t at = 0; at < asked.length; at++) bytes += asked.names[at].length + strlen(", ");
    char *known = capstan_scratch(bytes, 1);
    for (size_t at = 0; at < asked.length; at++) {
        strcat(strcat(known, at ? ", " : ""), asked.names[at].bytes);
    }
    capstan_refuse("unknown param `%s`; this policy takes %s", key, *known ? known : "none");
}

capstan_needs capstan_configure(const capstan_policy *policy, const capstan_param *params,
                                size_t count) {
    capstan_param *kept = capstan_resize(NULL, count, sizeof *kept);
    for (size_t at = 0; at < count; at++) {
        kept[at] = (capstan_param){capstan_keep(params[at].key), capstan_keep(params[at].value)};
    }
    capstan_setup setup = {.params = kept, .count = count};
    capstan_configured = policy;
    if (policy->configure) policy->configure(&setup);
    for (size_t at = 0; at < count; at++) {
        const char *key = kept[at].key.bytes;
        if (position(setup.asked, key) == setup.asked.length) refuse_unknown(setup.asked, key);
    }
    return setup.needs;
}
