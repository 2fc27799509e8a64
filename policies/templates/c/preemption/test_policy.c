#include <assert.h>
#include <capstan_testing.h>
#include <stdio.h>
#include <string.h>

static void the_tier_comes_before_the_run_time(void) {
    assert(!capstan_try(&capstan_preemption, NULL));
    CAPSTAN_GIVE("tier", 5, 1, 1);
    CAPSTAN_GIVE("run-time", 10, 900, 60);
    const char *victims = capstan_try_victims();
    assert(victims && strcmp(victims, "2 1 0") == 0);
}

int main(void) {
    the_tier_comes_before_the_run_time();
    puts("ok");
}
