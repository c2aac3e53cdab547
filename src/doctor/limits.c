/* Which limits were asked for, and by whom. */
#include "base/size.h"
#include "base/text.h"
#include "doctor/checks.h"
#include "slice/admin_slice.h"

#include <stdio.h>

#define MEMORY_VARIABLE "CUDA_DEVICE_MEMORY_LIMIT"
#define COMPUTE_VARIABLE "CUDA_DEVICE_SM_LIMIT"

enum { HAMI_DEVICES = 16 };

static bool is_among(const char *word, const char *const *list)
{
    while (*list && strcmp(*list, word) != 0)
        list++;
    return *list != NULL;
}

void check_disable_control(struct examination *exam, struct finding *finding)
{
    /* What Go's ParseBool takes, as HAMi's plugin reads it. */
    static const char *const truths[] = {"1", "t", "T", "true", "True", "TRUE", NULL};
    static const char *const untruths[] = {"", "0", "f", "F", "false", "False", "FALSE", NULL};
    static const char fix[] = "remove CUDA_DISABLE_CONTROL from the pod's spec and start the pod again";
    const struct subject *subject = exam->subject;
    const char *value = subject_variable(subject, "CUDA_DISABLE_CONTROL");
    if (!value)
        note(finding, OK, NULL, "CUDA_DISABLE_CONTROL is not set");
    else if (is_among(value, untruths))
        note(finding, OK, NULL, "CUDA_DISABLE_CONTROL is '%s'", value);
    else if (!is_among(value, truths))
        note(finding, WARN, fix,
             "CUDA_DISABLE_CONTROL is '%s', which HAMi ignores and Volcano takes for true", value);
    else if (subject->library || subject->supervised)
        note(finding, WARN, fix,
             "CUDA_DISABLE_CONTROL is '%s', which has no effect on this process but drops the library from a "
             "pod",
             value);
    else
        note(finding, FAIL, fix, "CUDA_DISABLE_CONTROL is '%s', so the device plugin leaves the library out",
             value);
}

static void add_quota(struct examination *exam, const char *gpu, uint64_t bytes)
{
    if (bytes == LEDGER_NO_LIMIT || exam->quota_count == MOST_QUOTAS)
        return;
    struct quota *quota = &exam->quotas[exam->quota_count++];
    snprintf(quota->gpu, sizeof quota->gpu, "%s", gpu);
    quota->bytes = bytes;
}

static void take_limit(struct examination *exam, struct finding *finding, const char *source, const char *gpu,
                       uint64_t memory, uint32_t compute)
{
    char share[32] = "";
    if (compute)
        snprintf(share, sizeof share, " and %u%% compute", compute);
    note(finding, OK, NULL, "%s asks for %s%s on %.12s", source,
         memory == LEDGER_NO_LIMIT ? "no quota" : size_format(memory).text, share, gpu);
    add_quota(exam, gpu, memory);
    exam->paced |= compute != 0;
}

static void take_slice(struct examination *exam, struct finding *finding, struct ledger *slice)
{
    const struct ledger_header *header = slice->header;
    char source[LEDGER_NAME_SIZE + 32] = ADMIN_SLICE_FOLDER;
    if (header->origin == ORIGIN_RUN)
        snprintf(source, sizeof source, "gpuslice run (slice '%s')", header->name);
    exam->limited = true;
    /* Under [gpu all], a GPU is listed from its first use. This lists the others in the copy. */
    for (unsigned i = 0; header->covers_any_gpu && i < exam->inventory.count; i++)
        ledger_gpu(slice, &exam->inventory.cards[i].memory.uuid);
    FOR_EACH_GPU (gpu, header)
        take_limit(exam, finding, source, gpu_uuid_format(&gpu->uuid).text, gpu->memory_limit,
                   gpu->compute_percent);
}

/* HAMi-core reads a number as strtoul does, and takes the unit from the last character alone. */
static uint64_t as_hami_core_reads(const char *text)
{
    static const char units[] = "kKmMgG";
    const char *unit = *text ? strchr(units, text[strlen(text) - 1]) : NULL;
    uint64_t scale = unit ? KIB << 10 * ((unit - units) / 2) : 1;
    uint64_t bytes;
    return __builtin_mul_overflow(strtoull(text, NULL, 0), scale, &bytes) ? 0 : bytes;
}

/* Returns 0 where the variable sets no limit. */
static uint64_t read_variable(struct examination *exam, struct finding *finding, const char *name,
                              bool is_memory)
{
    const char *text = subject_variable(exam->subject, name);
    const char *fix =
        is_memory ? "write a whole number of MiB, such as 3000m" : "write a whole number from 1 to 100";
    const char *rest;
    uint64_t meant = 0;
    struct error error;
    struct size size = {0};
    uint32_t percent = 0;
    if (!text || !*text || (text_to_u64(text, 10, &meant, &rest) && meant == 0 && strlen(rest) <= 1))
        return 0;
    /* A cluster that oversubscribes its cores hands out more than 100. */
    if (!is_memory && text_to_u64(text, 10, &meant, NULL) && meant >= 100)
        return 100;
    if (!is_memory || !text_to_u64(text, 10, &meant, NULL)) {
        if ((is_memory ? size_parse(text, &size, &error) : percent_parse(text, &percent, &error)) < 0 ||
            size.millionths) {
            note(finding, FAIL, fix, "%s='%s' does not parse", name, text);
            return 0;
        }
        meant = is_memory ? size.bytes : percent;
    }
    uint64_t read = as_hami_core_reads(text);
    if (exam->subject->library == HAMI_CORE && read != meant)
        note(finding, FAIL, fix, "HAMi-core reads %s='%s' as %s", name, text,
             read ? size_format(read).text : "no limit");
    return meant;
}

static void take_variables(struct examination *exam, struct finding *finding)
{
    uint64_t plain_memory = read_variable(exam, finding, MEMORY_VARIABLE, true);
    uint64_t plain_compute = read_variable(exam, finding, COMPUTE_VARIABLE, false);
    if (plain_memory)
        note(finding, OK, NULL, MEMORY_VARIABLE " asks for %s on each GPU without a variable of its own",
             size_format(plain_memory).text);
    if (plain_compute)
        note(finding, OK, NULL, COMPUTE_VARIABLE " asks for %u%% compute", (unsigned)plain_compute);
    unsigned quotas_before = exam->quota_count;
    uint32_t without_quota = 0;
    bool paced = plain_compute % 100;
    for (unsigned index = 0; index < HAMI_DEVICES; index++) {
        char name[48], gpu[32];
        snprintf(name, sizeof name, COMPUTE_VARIABLE "_%u", index);
        uint64_t compute = read_variable(exam, finding, name, false);
        if (compute)
            note(finding, OK, NULL, "%s asks for %u%% compute", name, (unsigned)compute);
        paced |= compute % 100 != 0;
        snprintf(name, sizeof name, MEMORY_VARIABLE "_%u", index);
        uint64_t memory = read_variable(exam, finding, name, true);
        if (memory)
            note(finding, OK, NULL, "%s asks for %s", name, size_format(memory).text);
        snprintf(gpu, sizeof gpu, "%u", index);
        add_quota(exam, gpu, memory ?: plain_memory ?: LEDGER_NO_LIMIT);
        without_quota |= (uint32_t)(!memory && !plain_memory) << index;
    }
    exam->paced |= paced;
    exam->by_variables = paced || exam->quota_count > quotas_before;
    /* Indices count the container's GPUs, and a container has a node for each of them. */
    unsigned index = 0;
    for (unsigned minor = 0;
         !exam->limited && exam->quota_count && minor < MOST_CARDS && index < HAMI_DEVICES; minor++) {
        char node[32];
        snprintf(node, sizeof node, "/dev/nvidia%u", minor);
        if (access(node, F_OK) == 0 && (without_quota >> index++ & 1))
            note(finding, WARN, "set " MEMORY_VARIABLE ", or a variable for every index",
                 "device %u has no quota: " MEMORY_VARIABLE "_%u is not set", index - 1, index - 1);
    }
    exam->limited |= exam->by_variables;
}

static unsigned take_administrators_files(struct examination *exam, struct finding *finding)
{
    struct error error;
    int found = admin_slice_find(ADMIN_SLICE_FOLDER, exam->admin_folder, &error);
    scoped_ledger struct ledger *slice = found > 0 ? ledger_copy(exam->admin_folder, false, &error) : NULL;
    exam->limited |= found != 0;
    if (slice)
        take_slice(exam, finding, slice);
    else if (found)
        note(finding, FAIL, "correct " ADMIN_SLICE_FOLDER ", and give its ledger a writable folder", "%s",
             error.text);
    if (found && exam->subject->library == HAMI_CORE)
        note(finding, FAIL, "preload gpuslice's library in its place",
             "HAMi-core does not read " ADMIN_SLICE_FOLDER);
    return found != 0;
}

void check_limits(struct examination *exam, struct finding *finding)
{
    const struct subject *subject = exam->subject;
    unsigned sources = take_administrators_files(exam, finding);
    for (unsigned level = subject->slices.depth; level-- > 0;) {
        struct ledger *slice = subject->slices.ledgers[level];
        if (slice->header->origin == ORIGIN_RUN) {
            take_slice(exam, finding, slice);
            sources++;
        }
    }
    exam->limited |= subject->slice_error.text[0] != 0;
    take_variables(exam, finding);
    if (sources + exam->by_variables > 1)
        note(finding, OK, NULL,
             "on each GPU the smallest wins, as a later source can only narrow an earlier one");

    if (subject->supervisor_killed)
        note(finding, FAIL, "start the job again",
             "the slice's supervisor has been killed, so GPU calls fail");
    else if (subject->slices.depth && !subject->supervised && !subject_variable(subject, SLICE_VARIABLE))
        note(finding, FAIL, "keep the environment (sudo -E), or use --enforce supervisor",
             "the process descends from slice '%s' but has lost " SLICE_VARIABLE,
             subject->slices.ledgers[0]->header->name);
    else if (subject->slice_error.text[0])
        note(finding, SKIPPED, NULL, "the slice that the process names cannot be read");
    else if (!exam->limited && (subject->library || !subject->is_self))
        note(finding, FAIL,
             "start it with gpuslice run, or set the limit in " ADMIN_SLICE_FOLDER
             ", which ssh, su and sudo cannot drop",
             "no limit reaches this process: it has no slice, no file in " ADMIN_SLICE_FOLDER
             " and no " MEMORY_VARIABLE);
    else if (!exam->limited)
        note(finding, SKIPPED, NULL, "no limit is asked for here");
}
