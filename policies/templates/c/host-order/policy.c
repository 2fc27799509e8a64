// Takes preferred hosts first, then the fullest, to keep whole hosts free for wide jobs.

#include <capstan_policy.h>

static capstan_handle preference, free_slots;

static void configure(capstan_setup *setup) {
    preference = capstan_column(setup, "preference");
    free_slots = capstan_column(setup, "free-slots");
}

// Returns up to four keys. The smallest keys go first, and `.excluded = true` vetoes the host.
static capstan_keys keys(capstan_row host) {
    return (capstan_keys){.key = {-capstan_get(host, preference), capstan_get(host, free_slots)}};
}

CAPSTAN_HOST_ORDER(.configure = configure, .keys = keys);
