// Tests the C SDK natively.

#include <assert.h>
#include <capstan_testing.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

static capstan_handle user, slots, needed, forgotten;
static double weight;
static const char *favourite;

static bool same(const char *text, const char *expected) { return text && !strcmp(text, expected); }

static void configure_priority(capstan_setup *setup) {
    user = capstan_column(setup, "user");
    weight = capstan_param_number(setup, "weight", NAN);
    favourite = capstan_param_text(setup, "user", "ann");
    if (capstan_param_flag(setup, "negate", false)) weight = -weight;
}

static double score(capstan_row job) {
    if (same(capstan_text(job, user), "root")) return capstan_get(job, forgotten);
    return weight * same(capstan_text(job, user), favourite);
}

static void configure_slots(capstan_setup *setup) {
    slots = capstan_column(setup, "slots");
    needed = capstan_fact(setup, "job.slots");
}

static capstan_keys best_fit(capstan_row row) {
    double spare = capstan_get(row, slots) - capstan_get(row, needed);
    return (capstan_keys){.key = {0, spare}, .excluded = spare < 0};
}

static void factors(const capstan_table *tree, double *factors) {
    capstan_list list = capstan_values(tree, slots);
    memcpy(factors, list.values, list.length * sizeof *factors);
}

static void explain(capstan_row node) { capstan_term("slots", capstan_get(node, slots)); }

CAPSTAN_PRIORITY(.configure = configure_priority, .score = score);
CAPSTAN_FAIR_SHARE(.configure = configure_slots, .factors = factors, .explain = explain);
CAPSTAN_PREEMPTION(.configure = configure_slots, .keys = best_fit);
CAPSTAN_HOST_ORDER(.configure = configure_slots, .keys = best_fit);

#define REFUSAL(...) capstan_try(&capstan_priority, CAPSTAN_PARAMS(__VA_ARGS__))

static void params_are_refused_by_name(void) {
    assert(same(capstan_try(&capstan_priority, NULL), "param `weight` is missing"));
    assert(same(REFUSAL("weight", "1x"), "param `weight` is `1x`: expected a number"));
    assert(strstr(REFUSAL("weight", "1", "weight", "2"), "takes one value"));
    assert(strstr(REFUSAL("weight", "1", "negate", "2"), "expected yes or no"));
    assert(same(REFUSAL("weight", "1", "wieght", "2"),
                "unknown param `wieght`; this policy takes weight, user, negate"));
}

static void params_and_text_reach_the_score(void) {
    assert(!REFUSAL("weight", "2.5", "user", "bo", "negate", "Yes"));
    CAPSTAN_GIVE("user", capstan_symbol("ann"), capstan_symbol("bo"), capstan_symbol(""));
    const double *scores = capstan_try_scores();
    assert(scores && scores[0] == 0 && scores[1] == -2.5 && scores[2] == 0);
    assert(same(capstan_try_explain(1), "score=-2.5"));
}

static void mistakes_are_the_errors_of_their_call(void) {
    assert(!REFUSAL("weight", "inf"));
    assert(!capstan_try_scores() && strstr(capstan_error(), "the test does not give"));
    CAPSTAN_GIVE("user", capstan_symbol("root"));
    assert(!capstan_try_scores() && strstr(capstan_error(), "`forgotten` was not asked for"));
    assert(strstr(capstan_error(), "sdk.c:"));
    CAPSTAN_GIVE("user", capstan_symbol("bo"));
    assert(!capstan_try_scores() && same(capstan_error(), "a score is NaN"));
    CAPSTAN_GIVE("user", capstan_symbol("ann"));
    assert(capstan_try_scores() && !capstan_error());
}

static void a_long_message_is_cut_between_characters(void) {
    char text[3001] = "";
    while (strlen(text) < 3000) strcat(text, "€");
    const char *message = strstr(REFUSAL("weight", text), "€");
    assert(strlen(message) < 3000 && strlen(message) % strlen("€") == 0);
}

static void try_slots(const capstan_policy *policy) {
    assert(!capstan_try(policy, NULL));
    CAPSTAN_GIVE("slots", 8, 1, 4, 8);
    CAPSTAN_GIVE("job.slots", 2);
}

static void each_kind_decides_and_explains(void) {
    try_slots(&capstan_fair_share);
    assert(capstan_try_factors()[2] == 4 && same(capstan_try_explain(2), "slots=4"));
    try_slots(&capstan_preemption);
    assert(same(capstan_try_victims(), "2 0 3"));
    assert(same(capstan_try_explain(0), "place=2") && same(capstan_try_explain(1), "spared=1"));
    try_slots(&capstan_host_order);
    assert(same(capstan_try_hosts(), "2 0 3"));
    assert(same(capstan_try_explain(0), "key 1=0 key 2=6 key 3=0 key 4=0"));
    assert(same(capstan_try_explain(1), "vetoed=1"));
    capstan_give("slots", NULL, 0);
    assert(same(capstan_try_hosts(), ""));
}

int main(void) {
    params_are_refused_by_name();
    params_and_text_reach_the_score();
    mistakes_are_the_errors_of_their_call();
    a_long_message_is_cut_between_characters();
    each_kind_decides_and_explains();
    puts("ok");
}
