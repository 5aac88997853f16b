/* Shows the user's code another card, and holds its kernels and its memory to that card's limits. */
#include "stand_in.h"

struct Card card;

static void start(void) {
    card.arch = number_setting("stand_in.number");
    card.sms = number_setting("stand_in.sms");
    card.shared = number_setting("stand_in.shared_memory");
    card.shared_per_sm = number_setting("stand_in.shared_memory_per_sm");
    card.threads_per_sm = number_setting("stand_in.threads_per_sm");
    card.blocks_per_sm = number_setting("stand_in.blocks_per_sm");
    card.memory = number_setting("stand_in.memory");
    snprintf(card.title, sizeof card.title, "%s", text_setting("stand_in.title"));
    pose_in_nvml();
}

static void finish_launch(const Launch *launch, int result) {
    follow_grid(launch, result);
    check_launch(launch, result);
}

static void finish_call(const ApiCall *call) {
    if (STARTS(call->function, "cuMem")) count_memory(call);
    limit_kernel_call(call);
    answer_as_card(call);
}

INSTRUMENT(stand_in, .start = start, .on_load = treat_code, .on_load_failure = record_failed_load,
           .before_memory_call = limit_allocation, .on_free = count_free, .before_launch = start_grid,
           .after_launch = finish_launch, .after_call = finish_call)
