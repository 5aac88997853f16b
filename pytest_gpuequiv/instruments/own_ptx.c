/* Leaves the driver only PTX to load from the user's own libraries. */
#include "probe.h"

/* With no PTX nothing is left, and the load fails as it does under CUDA_FORCE_PTX_JIT. */
static void keep_only_ptx(const Load *load) {
    if (!load->segment || !load->code->is_users) return;
    if (hide_all_but(load, best_image(load->fatbin, host_arch, 1))) load->code->form = PTX_FORM;
}

INSTRUMENT(own_ptx, .on_load = keep_only_ptx)
