#include <assert.h>
#include <capstan_testing.h>
#include <stdio.h>
#include <string.h>

static void preference_comes_before_fullness(void) {
    assert(!capstan_try(&capstan_host_order, NULL));
    CAPSTAN_GIVE("preference", 0, 0, 1);
    CAPSTAN_GIVE("free-slots", 8, 2, 64);
    const char *hosts = capstan_try_hosts();
    assert(hosts && strcmp(hosts, "2 1 0") == 0);
}

int main(void) {
    preference_comes_before_fullness();
    puts("ok");
}
