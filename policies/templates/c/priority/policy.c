// Starts the shortest run limit first. Jobs over the param `horizon_s` go last, by arrival.

#include <capstan_policy.h>
#include <math.h>

static capstan_handle run_limit;
static double horizon_s;

static void configure(capstan_setup *setup) {
    run_limit = capstan_column(setup, "run-limit");
    horizon_s = capstan_param_number(setup, "horizon_s", 7 * 86400);
}

// Scores a job. The job with the highest score starts first, and ties go by id.
static double score(capstan_row job) { return -fmin(capstan_get(job, run_limit), horizon_s); }

CAPSTAN_PRIORITY(.configure = configure, .score = score);
