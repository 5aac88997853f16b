/* Finds the pointers among a launch's arguments. */
#include "probe.h"

enum { MOST_ARGUMENTS = 256 };

typedef struct { int count; size_t sizes[]; } Signature;
static char signatures; /* a table of handles, by the address of the `Kernel` */

/* A launch names its kernel by a CUfunction or by a CUkernel. Drivers before CUDA 12.4 know no arguments. */
static const Signature *signature_of(const Launch *launch) {
    const Signature *known = recall(&signatures, (uintptr_t)launch->kernel);
    if (known) return known;
    size_t offset, sizes[MOST_ARGUMENTS], count = 0;
    void *handle = launch->function;
    while (count < MOST_ARGUMENTS &&
           !DRIVER(cuFuncGetParamInfo, (void *, size_t, size_t *, size_t *), handle, count, &offset, &sizes[count]))
        count++;
    int is_function = count > 0;
    while (!is_function && count < MOST_ARGUMENTS &&
           !DRIVER(cuKernelGetParamInfo, (void *, size_t, size_t *, size_t *), handle, count, &offset, &sizes[count]))
        count++;
    Signature *signature = malloc(sizeof *signature + count * sizeof *sizes);
    signature->count = count;
    memcpy(signature->sizes, sizes, count * sizeof *sizes);
    remember(&signatures, (uintptr_t)launch->kernel, signature);
    return signature;
}

/* Every word of an argument is tried, since a struct may hold pointers. */
int each_pointer_in(const Launch *launch, PointerVisitor visit, void *data) {
    if (!launch->kernel || !launch->arguments) return 0;
    const Signature *signature = signature_of(launch);
    for (int i = 0; i < signature->count; i++) {
        for (size_t at = 0; at + sizeof(uint64_t) <= signature->sizes[i]; at += sizeof(uint64_t)) {
            uint64_t word;
            memcpy(&word, (const char *)launch->arguments[i] + at, sizeof word);
            visit(word, i, data);
        }
    }
    return signature->count > 0;
}
