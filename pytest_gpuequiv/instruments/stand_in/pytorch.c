/* Takes the place of some functions of PyTorch's C++. A process that loads the probe globally comes here first. */
#include "stand_in.h"

static __thread int pytorch_is_posed_to;

/* While this is above 0, PyTorch's own C++ sees the card too. See frameworks/torch/refusals.py. */
EXPORT int gpuequiv_pose_to_pytorch(int change) { return pytorch_is_posed_to += change; }

static void *in_pytorch(const char *symbol) { return dlsym(dlopen("libtorch_cuda.so", RTLD_LAZY | RTLD_NOLOAD), symbol); }

/* Attention takes a kernel only if PyTorch would allow it on the card, and allows it here. */
#define ON_BOTH_GPUS(check)                                \
    EXPORT _Bool check(const void *params, _Bool debug) {  \
        static _Bool (*real)(const void *, _Bool);         \
        if (!real) real = in_pytorch(#check);              \
        if (!card.arch) return real(params, debug);        \
        pytorch_is_posed_to++;                             \
        _Bool on_card = real(params, debug);               \
        pytorch_is_posed_to--;                             \
        return on_card && real(params, debug);             \
    }
ON_BOTH_GPUS(_ZN3sdp23can_use_flash_attentionERKNS_10sdp_paramsEb)
ON_BOTH_GPUS(_ZN3sdp23can_use_cudnn_attentionERKNS_10sdp_paramsEb)
ON_BOTH_GPUS(_ZN3sdp31can_use_mem_efficient_attentionERKNS_10sdp_paramsEb)

/* An extension may ask PyTorch, which keeps a copy. */
static char *pytorch_properties(int8_t device, const void *return_address) {
    static char *(*real)(int8_t);
    static __thread uint64_t posed[256];
    if (!real) real = in_pytorch("_ZN2at4cuda19getDevicePropertiesEa");
    char *properties = real(device);
    const Segment *segment = card.arch ? segment_at(return_address) : NULL;
    if (!segment || !(segment->is_users || pytorch_is_posed_to)) return properties;
    pose_properties(memcpy(posed, properties, properties_size(properties)), 0);
    if (segment->is_users) note_asked("at::cuda");
    return (char *)posed;
}

/* at::cuda::getDeviceProperties(device) and at::cuda::getCurrentDeviceProperties() */
EXPORT char *_ZN2at4cuda19getDevicePropertiesEa(int8_t device) {
    return pytorch_properties(device, __builtin_return_address(0));
}
EXPORT char *_ZN2at4cuda26getCurrentDevicePropertiesEv(void) {
    return pytorch_properties(-1, __builtin_return_address(0));
}
