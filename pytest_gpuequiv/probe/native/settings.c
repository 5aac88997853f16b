/* Reads the settings that settings.py wrote: the process's from its environment, and the run's from the stream. */
#include "probe.h"

const char *find_setting(const char *lines, const char *name) {
    size_t size = strlen(name);
    const char *line = lines;
    while (line && *line) {
        if (!strncmp(line, name, size) && line[size] == '=') return line + size + 1;
        line = strchr(line, '\n');
        if (line) line++;
    }
    return NULL;
}

static const char *setting(const char *name) {
    const char *value = header ? find_setting(header->settings, name) : NULL;
    if (!value) value = find_setting(getenv("GPUEQUIV_SETTINGS"), name);
    return value ? value : "";
}

int64_t number_setting(const char *name) { return strtoll(setting(name), NULL, 10); }

char *copy_line(const char *text) { return text ? strndup(text, strcspn(text, "\n")) : strdup(""); }

char *text_setting(const char *name) { return copy_line(setting(name)); }
