/* Decides which image of a fatbin the driver loads, by hiding the others from it in memory.
 *
 * hardware/binaries/fatbin.py reads the same layout from files, and hardware/archs.py has the same load rules.
 */
#include "probe.h"

enum { TOO_OLD = 30, TOO_NEW = 990 }; /* archs at which a cubin, and PTX, load on no GPU */

typedef struct {
    uint32_t magic;
    uint16_t version, header_size;
    uint64_t size;
} Fatbin;

static char *end_of(Fatbin *fatbin) { return (char *)fatbin + fatbin->header_size + fatbin->size; }

size_t fatbin_size(void *fatbin) { return end_of(fatbin) - (char *)fatbin; }

Image *first_image(void *start) {
    Fatbin *fatbin = start;
    return fatbin->size ? (Image *)((char *)fatbin + fatbin->header_size) : NULL;
}

Image *next_image(void *fatbin, Image *image) {
    char *after = (char *)image + image->header_size + image->size;
    return image->header_size && after + sizeof *image <= end_of(fatbin) ? (Image *)after : NULL;
}

int arch_suffix(const Image *image) { return image->flags & (ONE_ARCH | ONE_FAMILY); }

int loads_on(const Image *image, int gpu) {
    int arch = image->arch;
    if (image->kind != PTX_IMAGE && image->kind != CUBIN_IMAGE) return 0;
    if (arch_suffix(image) & ONE_ARCH) return arch == gpu;
    if (image->kind == CUBIN_IMAGE || arch_suffix(image)) return arch / 10 == gpu / 10 && arch <= gpu;
    return arch <= gpu;
}

/* The driver prefers a cubin, then the newest arch, then code tied to that arch. */
static int preference(const Image *image) {
    return (image->kind == CUBIN_IMAGE) * 10000 + image->arch * 2 + !!arch_suffix(image);
}

Image *best_image(void *fatbin, int gpu, int only_ptx) {
    Image *best = NULL;
    for (Image *image = first_image(fatbin); image; image = next_image(fatbin, image)) {
        if (!loads_on(image, gpu) || (only_ptx && image->kind != PTX_IMAGE)) continue;
        if (!best || preference(image) > preference(best)) best = image;
    }
    return best;
}

/* Whether it could be done. The fatbin must lie in a library or a program. */
int hide_all_but(const Load *load, const Image *kept) {
    char *start = (char *)((uintptr_t)load->fatbin / getpagesize() * getpagesize());
    size_t size = end_of(load->fatbin) - start;
    if (mprotect(start, size, load->segment->protection | PROT_WRITE)) return 0;
    for (Image *image = first_image(load->fatbin); image; image = next_image(load->fatbin, image))
        if (image != kept && loads_on(image, host_arch)) image->arch = image->kind == CUBIN_IMAGE ? TOO_OLD : TOO_NEW;
    mprotect(start, size, load->segment->protection);
    return 1;
}
