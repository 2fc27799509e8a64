#include <assert.h>
#include <capstan_testing.h>
#include <math.h>
#include <stdio.h>

static void short_beats_long_and_long_beats_unlimited(void) {
    assert(!capstan_try(&capstan_priority, NULL));
    CAPSTAN_GIVE("run-limit", 60, 7200, INFINITY);
    const double *scores = capstan_try_scores();
    assert(scores && scores[0] > scores[1] && scores[1] > scores[2]);
}

static void jobs_past_the_horizon_tie(void) {
    assert(!capstan_try(&capstan_priority, CAPSTAN_PARAMS("horizon_s", "3600")));
    CAPSTAN_GIVE("run-limit", 7200, INFINITY);
    const double *scores = capstan_try_scores();
    assert(scores && scores[0] == scores[1]);
}

int main(void) {
    short_beats_long_and_long_beats_unlimited();
    jobs_past_the_horizon_tie();
    puts("ok");
}
