// A node's factor is its parent's, times its shares / (1 + its decayed slot-hours).

#include <capstan_policy.h>

static capstan_handle parent, inherits, shares, usage;

static void configure(capstan_setup *setup) {
    parent = capstan_column(setup, "parent");
    inherits = capstan_column(setup, "inherits");
    shares = capstan_column(setup, "shares");
    usage = capstan_column(setup, "usage");
}

static double own_factor(capstan_row node) {
    if (capstan_get(node, inherits)) return 1;
    return capstan_get(node, shares) / (1 + capstan_get(node, usage) / 3600);
}

// The user with the largest factor has the next turn. Parents come before children.
static void factors(const capstan_table *tree, double *out) {
    for (capstan_row node = {tree, 0}; node.number < tree->rows; node.number++) {
        int above = (int)capstan_get(node, parent);
        out[node.number] = above < 0 ? 1 : out[above] * own_factor(node);
    }
}

CAPSTAN_FAIR_SHARE(.configure = configure, .factors = factors);
