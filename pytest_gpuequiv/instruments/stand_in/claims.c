/* Knows the user's kernels that XLA builds and loads among its own. Only their names tell them apart. */
#include "stand_in.h"

#define FOR_THIS_GPU "XLA builds it for this GPU alone"

static char claims; /* a table of handles, by name */

/* XLA adds a number to a name that it has used. */
static uint64_t key_of(const char *name) {
    size_t length = strlen(name);
    while (length && strchr("_0123456789", name[length - 1])) length--;
    return hash(name, length);
}

/* See frameworks/jax/kernels.py. */
EXPORT void gpuequiv_claim(const char *name) { remember(&claims, key_of(name), ""); }

const Treatment *claim_of(const char *name) {
    static const Treatment RAN = {"ran", "", .place = "JAX"}, TRITON = {"untried", FOR_THIS_GPU, .place = "JAX"};
    static const Treatment MOSAIC = {"untried", FOR_THIS_GPU, .is_substituted = 1, .place = "JAX"};
    int is_mosaic = strstr(name, "mosaic_gpu") != NULL;
    if (!is_mosaic && !recall(&claims, key_of(name))) return NULL;
    if (card.arch == host_arch) return &RAN;
    return is_mosaic ? &MOSAIC : &TRITON;
}
