#include <assert.h>
#include <capstan_testing.h>
#include <stdio.h>

static void usage_lowers_a_factor_and_a_member_stands_with_its_group(void) {
    assert(!capstan_try(&capstan_fair_share, NULL));
    // The root, an idle user, a busy group, and a member of that group.
    CAPSTAN_GIVE("parent", -1, 0, 0, 2);
    CAPSTAN_GIVE("inherits", 0, 0, 0, 1);
    CAPSTAN_GIVE("shares", 1, 2, 2, 0);
    CAPSTAN_GIVE("usage", 10800, 0, 10800, 10800);
    const double *factors = capstan_try_factors();
    assert(factors && factors[1] == 2 && factors[2] == 0.5 && factors[3] == 0.5);
}

int main(void) {
    usage_lowers_a_factor_and_a_member_stands_with_its_group();
    puts("ok");
}
