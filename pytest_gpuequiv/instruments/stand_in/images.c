/* Chooses what the driver loads in place of the user's device code, so that the card's own source path runs. */
#include "stand_in.h"

#include <elf.h>

#define REGISTERS_LINE "// registers:" /* it starts PTX from translating.py and frameworks/cupy/compiling.py */
#define PORTED_LINE "\n// ported\n"    /* it follows that one, where CuPy's PTX is the card's own after all */
#define TRANSLATING "pytest_gpuequiv.instruments.stand_in.translating"

static const Treatment RAN = {"ran", "", .is_limited = 1};
static const Treatment UNTRIED = {"untried", "it was compiled or chosen for this GPU while the program ran"};

static char treatments; /* a table of handles, by the address of the `Code` */

const Treatment *treatment_of(const Code *code) { return recall(&treatments, (uintptr_t)code); }

static Treatment only_compiled(const char *format, const char *first, int second) {
    char *why;
    if (asprintf(&why, format, first, second) < 0) why = "";
    return (Treatment){"compiled", why, .is_limited = 1, .is_substituted = 1};
}

static Bytes bytes_of(const Image *image) { return (Bytes){(const char *)image, image->header_size + image->size}; }

/* The PTX that this image was compiled from, or the image itself. */
static Image *source_of(void *fatbin, Image *wanted) {
    for (Image *image = first_image(fatbin); image; image = next_image(fatbin, image))
        if (image->kind == PTX_IMAGE && image->arch == wanted->arch && arch_suffix(image) == arch_suffix(wanted))
            return image;
    return wanted;
}

static Rewritten translated(const char *action, Bytes image) {
    char argument[32];
    snprintf(argument, sizeof argument, "%s:%d", action, host_arch);
    return made_by_python(TRANSLATING, argument, image);
}

/* Loads the image's PTX, rewritten for this GPU. If it does not compile, `lacking` may name the instruction. */
static int load_ported(const Load *load, Bytes image, char **lacking) {
    enum { ERROR_LOG = 5, ERROR_LOG_SIZE = 6 }; /* CUjit_option */
    char log[4096] = "", *quoted;
    int options[] = {ERROR_LOG, ERROR_LOG_SIZE};
    void *values[] = {log, (void *)(sizeof log - 1)}, *module;
    Rewritten ported = translated("port", image);
    if (!ported.ptx) return 0;
    if (DRIVER(cuModuleLoadDataEx, (void **, const char *, unsigned, int *, void **), &module, ported.ptx, 2, options, values)) {
        if ((quoted = strchr(log, '\''))) *lacking = strndup(quoted + 1, strcspn(quoted + 1, "'"));
        return 0;
    }
    if (!is_capturing()) DRIVER(cuModuleUnload, (void *), module);
    load_instead(load, ported);
    return 1;
}

#define LACKING "it has the instruction %s, which this GPU lacks, in its code for sm_%d"

/* For the card's code where this GPU has none of its own. If it cannot run here, kernels that do nothing take its
 * place, so that their launches are still held to the card's limits. */
static Treatment port_or_stub(const Load *load, Bytes source, Bytes code, int arch) {
    char *lacking = NULL;
    if (load_ported(load, source, &lacking)) return RAN;
    Rewritten stubs = translated("stub", code);
    if (stubs.ptx) load_instead(load, stubs);
    if (lacking) return only_compiled(LACKING, lacking, arch);
    return only_compiled("%s for sm_%d holds no PTX that can run on this GPU; with -lineinfo, a cubin does", "its code", arch);
}

/* Makes the driver load, from a library's fatbin, the source path that the card would. */
static Treatment choose_image(const Load *load) {
    Image *wanted = best_image(load->fatbin, card.arch, 0);
    if (!wanted) return (Treatment){"fails", "it has no image for that card", .is_limited = 1, .lacks_image = 1};
    Image *twin = loads_on(wanted, host_arch) ? wanted : source_of(load->fatbin, wanted);
    if (!best_image(load->fatbin, host_arch, 0)) return port_or_stub(load, bytes_of(twin), bytes_of(wanted), wanted->arch);
    char *lacking = NULL;
    if (loads_on(twin, host_arch)) {
        if (twin == best_image(load->fatbin, host_arch, 0) || hide_all_but(load, twin)) return RAN;
    } else if (twin->kind == PTX_IMAGE && load_ported(load, bytes_of(twin), &lacking)) {
        return RAN;
    }
    if (lacking) return only_compiled(LACKING, lacking, wanted->arch);
    const char *format = twin->kind == PTX_IMAGE ? "the code that %s holds for sm_%d cannot run on this GPU"
                                                 : "%s holds no PTX for compute_%d to run in place of that arch's cubin";
    return only_compiled(format, basename(load->segment->path), wanted->arch);
}

/* A cubin or PTX text, described as a fatbin would describe it. Its arch is 0 if it does not say. */
static Image describe_loose(const char *code) {
    enum { NEW_ABI = 8 };
    if (STARTS(code, ELFMAG)) {
        const Elf64_Ehdr *elf = (const Elf64_Ehdr *)code;
        return (Image){CUBIN_IMAGE, .arch = elf->e_flags >> (elf->e_ident[EI_ABIVERSION] >= NEW_ABI ? 8 : 0) & 0xFF};
    }
    Image image = {PTX_IMAGE};
    char suffix = 0;
    const char *line = strstr(code, ".target");
    if (!line || sscanf(line, ".target sm_%u%c", &image.arch, &suffix) < 1) return (Image){0};
    image.flags = suffix == 'a' ? ONE_ARCH : suffix == 'f' ? ONE_FAMILY : 0;
    return image;
}

/* Code that the program built or chose as it ran. */
static Treatment treat_loose_code(const Load *load) {
    Bytes code = whole_image(load), source = code;
    if (card.arch == host_arch) return RAN;
    if (!code.size) return UNTRIED;
    Image loose, *wanted = &loose;
    if (load->fatbin) {
        wanted = best_image((void *)code.data, card.arch, 0);
        if (!wanted) return UNTRIED;
        if (wanted == best_image((void *)code.data, host_arch, 0)) return (int)wanted->arch == host_arch ? UNTRIED : RAN;
        source = bytes_of(source_of((void *)code.data, wanted));
        code = bytes_of(wanted);
    } else {
        loose = describe_loose(code.data);
        if (!loads_on(&loose, card.arch) || (int)loose.arch == host_arch) return UNTRIED;
        if (loads_on(&loose, host_arch)) return RAN;
    }
    return port_or_stub(load, source, code, wanted->arch);
}

static const char *text_in_tag(const Code *code, const char *name) { return copy_line(find_setting(code->tag, name)); }

/* Python has compiled it for the card, and says how that went. */
static Treatment read_tag(const Load *load) {
    const Code *code = load->code;
    if (STARTS(load->image, REGISTERS_LINE) && STARTS(strchr(load->image, '\n'), PORTED_LINE))
        return (Treatment){"ran", "", .is_limited = 1, .place = text_in_tag(code, "place")};
    return (Treatment){
        .reach = text_in_tag(code, "reach"),
        .why = text_in_tag(code, "why"),
        .is_limited = *text_in_tag(code, "limited"),
        .is_substituted = *text_in_tag(code, "substituted"),
        .place = text_in_tag(code, "place"),
        .shared = atoi(text_in_tag(code, "shared")),
        .registers = atoi(text_in_tag(code, "registers")),
    };
}

/* CuPy tags the code of its own kernels, so any other that it loads from memory or a file is the user's. */
static int is_users(const Load *load) {
    const Code *code = load->code;
    return code->is_users || (!load->segment && !code->tag && strstr(code->origin, "/cupy"));
}

void treat_code(const Load *load) {
    if (!is_users(load)) return;
    Treatment *treatment = malloc(sizeof *treatment);
    if (load->segment)
        *treatment = choose_image(load);
    else if (find_setting(load->code->tag, "reach"))
        *treatment = read_tag(load);
    else
        *treatment = treat_loose_code(load);
    if (STARTS(load->image, REGISTERS_LINE)) treatment->per_thread = copy_line(load->image);
    remember(&treatments, (uintptr_t)load->code, treatment);
}
