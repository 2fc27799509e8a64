// Takes victims from the lowest queue first, and within it the jobs that have run least.

#include <capstan_policy.h>

static capstan_handle tier, run_time;

static void configure(capstan_setup *setup) {
    tier = capstan_column(setup, "tier");
    run_time = capstan_column(setup, "run-time");
}

// The job with the smallest keys is the first victim. `.excluded = true` spares the job.
static capstan_keys keys(capstan_row job) {
    return (capstan_keys){.key = {capstan_get(job, tier), capstan_get(job, run_time)}};
}

CAPSTAN_PREEMPTION(.configure = configure, .keys = keys);
