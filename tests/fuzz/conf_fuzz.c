/* The reader visits only known keys, in order, and every refusal names the file. */
#include "base/conf.h"
#include "base/text.h"
#include "fuzz.h"

static const struct conf_section schema[] = {
    {"", (const char *const[]){"name", NULL}},
    {"gpu", (const char *const[]){"memory", "compute", NULL}},
    {0},
};

static int check_entry(const struct conf_entry *entry, void *context, struct error *error)
{
    unsigned *previous_line = context;
    require(entry->line > *previous_line);
    *previous_line = entry->line;

    if (strcmp(entry->section, "gpu") == 0)
        require(strcmp(entry->key, "memory") == 0 || strcmp(entry->key, "compute") == 0);
    else
        require(!entry->section[0] && !entry->argument[0] && strcmp(entry->key, "name") == 0);
    require(!strchr(entry->value, '\n') && !strchr(entry->argument, '\n'));
    return entry->value[0] ? 0 : error_set(error, 0, "empty");
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    unsigned previous_line = 0;
    struct error error;
    if (conf_parse("file", (const char *)data, size, schema, check_entry, &previous_line, &error) == 0)
        return 0;
    require(strncmp(error.text, "file:", strlen("file:")) == 0);

    char printable[256], valid[sizeof printable];
    text_printable(printable, sizeof printable, error.text);
    text_valid_utf8(valid, sizeof valid, printable);
    require(strcmp(printable, valid) == 0 && !strpbrk(printable, "\033\r\n"));
    return 0;
}
