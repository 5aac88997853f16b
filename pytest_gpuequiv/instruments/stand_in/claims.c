/* Knows the user's kernels that a framework builds and loads among its own, as JAX does. Only their names tell. */
#include "stand_in.h"

static char claims; /* a table of handles, by name */

/* XLA adds a number to a name that it has used. */
static uint64_t key_of(const char *name) {
    size_t length = strlen(name);
    while (length && strchr("_0123456789", name[length - 1])) length--;
    return hash(name, length);
}

EXPORT void gpuequiv_claim(const char *name, const char *place, const char *reach, const char *why, int shared) {
    const Treatment *known = recall(&claims, key_of(name));
    if (known && !strcmp(known->reach, "untried")) return; /* a launch may be of any kernel of that name */
    Treatment *claim = malloc(sizeof *claim);
    *claim = (Treatment){strdup(reach), strdup(why), .place = strdup(place), .shared = shared};
    remember(&claims, key_of(name), claim);
}

const Treatment *claim_of(const char *name) {
    static const Treatment MOSAIC = {"untried", "XLA builds it for this GPU alone", .place = "Mosaic GPU"};
    static const Treatment MOSAIC_RAN = {"ran", "", .place = "Mosaic GPU"};
    if (strstr(name, "mosaic_gpu")) return card.arch == host_arch ? &MOSAIC_RAN : &MOSAIC;
    return recall(&claims, key_of(name));
}
