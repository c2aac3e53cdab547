/* Replays driver calls recorded on a real card (an H200, driver 580.178.04) through the meter, and compares
 * the ledger with what NVML said at the time, to the byte. tests/gpu/record.py makes the recordings.
 *
 * A trace has one event a line:
 *
 *   ioctl PID FD REQUEST ARGUMENT PARAMETERS ARGUMENT PARAMETERS   the bytes before the call, then after it
 *   map PID FD START LENGTH FLAGS                                  a mapping of /dev/nvidia-uvm
 *   unmap PID START LENGTH HOW
 *   nvml PID BYTES MANAGED LABEL    NVML's figure for the process, and the managed memory that it leaves out
 *
 * PID, FD, BYTES and MANAGED are decimal and the rest hexadecimal. PARAMETERS are what the argument points
 * to. Bytes lose their trailing zeros, and "-" is all zeros. Calls that neither make nor free an object, ask
 * for memory sizes or pass memory through a descriptor have been trimmed from traces/. */
#include "base/text.h"
#include "support/slices.h"

#include <stdio.h>

enum { MOST_PROCESSES = 2, MOST_BYTES = 4096, POINTER_OFFSET = 16, RECORDED_EXPORT_FD = 45 };
#define QUOTA (64 * GIB)

/* Where the slice rightly holds more than NVML's figures add up to. */
static const struct {
    const char *label;
    uint64_t bytes;
} unseen_by_nvml[] = {
    {"released", 64 * MIB},   /* only an exported descriptor keeps it */
    {"ipc-freed", 128 * MIB}, /* only the importer keeps it, whose figure is read at the next mark */
};

struct snapshot {
    _Alignas(uint64_t) uint8_t argument[MOST_BYTES];
    _Alignas(uint64_t) uint8_t parameters[MOST_BYTES];
};

struct process {
    struct caller caller;
    struct meter meter;
    uint64_t nvml_bytes;
};

static struct {
    struct scratch_path slice;
    struct account account;
    struct process processes[MOST_PROCESSES];
    unsigned process_count, marks, views;
    unsigned long request;
    struct snapshot before, after;
} replay;

static int read_memory(struct caller *caller, uint64_t address, void *into, size_t size)
{
    (void)caller;
    memcpy(into, (const void *)(uintptr_t)address, size);
    return 0;
}

static int write_memory(struct caller *caller, uint64_t address, const void *from, size_t size)
{
    (void)caller;
    memcpy((void *)(uintptr_t)address, from, size);
    return 0;
}

static bool has_parameters(unsigned long request)
{
    return _IOC_TYPE(request) == RM_IOCTL_TYPE &&
           (_IOC_NR(request) == RM_ALLOC || _IOC_NR(request) == RM_CONTROL);
}

/* Gives the recorded reply. The meter's own question, for the UUID, is not in the recording. */
static int drive(struct caller *caller, unsigned long request, void *argument)
{
    struct rm_control *control = argument;
    void *parameters = NULL;
    (void)caller;
    if (has_parameters(request))
        memcpy((void *)&parameters, (uint8_t *)argument + POINTER_OFFSET, sizeof parameters);
    if (parameters && _IOC_NR(request) == RM_CONTROL && control->command == CONTROL_GET_UUID) {
        struct rm_uuid_parameters *reply = parameters;
        struct gpu_uuid uuid = test_gpu(0);
        memcpy(reply->data, uuid.bytes, sizeof uuid.bytes);
        reply->length = sizeof uuid.bytes;
        return 0;
    }

    assert_int_equal(request, replay.request);
    memcpy(argument, replay.after.argument, _IOC_SIZE(request));
    if (parameters) {
        memcpy((uint8_t *)argument + POINTER_OFFSET, (void *)&parameters, sizeof parameters);
        memcpy(parameters, replay.after.parameters,
               _IOC_NR(request) == RM_ALLOC ? sizeof(struct rm_memory_parameters) : control->parameters_size);
    }
    return 0;
}

static const char *next_word(char **line)
{
    const char *word = strsep(line, " \n");
    assert_non_null(word);
    return word ? word : "";
}

static uint64_t next_number(char **line, unsigned base)
{
    uint64_t number = 0;
    assert_true(text_to_u64(next_word(line), base, &number, NULL));
    return number;
}

static void next_bytes(char **line, uint8_t bytes[MOST_BYTES])
{
    const char *digits = next_word(line);
    memset(bytes, 0, MOST_BYTES);
    assert_in_range(strlen(digits), 1, 2 * MOST_BYTES);
    for (size_t i = 0; i < strlen(digits) / 2; i++)
        bytes[i] = (uint8_t)next_number(&(char *){(char[]){digits[2 * i], digits[2 * i + 1], 0}}, 16);
}

static struct process *next_process(char **line)
{
    pid_t pid = (pid_t)next_number(line, 10);
    for (unsigned i = 0; i < replay.process_count; i++)
        if (replay.processes[i].meter.pid == pid)
            return &replay.processes[i];

    assert_in_range(replay.process_count, 0, MOST_PROCESSES - 1);
    struct process *process = &replay.processes[replay.process_count++];
    process->caller =
        (struct caller){.read = read_memory, .write = write_memory, .drive = drive, .anchor = fake_anchor};
    meter_init(&process->meter, &replay.account, METER_IN_PROCESS, pid);
    return process;
}

static void check_view(void)
{
    const struct rm_control *control = (const void *)replay.before.argument;
    const uint32_t *count = (const void *)replay.before.parameters;
    const struct rm_memory_fact *facts = (const void *)(count + 1);
    if (_IOC_NR(replay.request) != RM_CONTROL || control->command != CONTROL_MEMORY_INFO)
        return;
    for (uint32_t i = 0; i < *count; i++) {
        if (facts[i].index == FACT_HEAP_SIZE || facts[i].index == FACT_RAM_SIZE) {
            assert_int_equal(facts[i].kibibytes, QUOTA / KIB);
            replay.views++;
        }
    }
}

static void replay_ioctl(struct process *process, char *line)
{
    struct outcome outcome = {0};
    process->caller.fd = (int)next_number(&line, 10);
    replay.request = next_number(&line, 16);
    next_bytes(&line, replay.before.argument);
    next_bytes(&line, replay.before.parameters);
    next_bytes(&line, replay.after.argument);
    next_bytes(&line, replay.after.parameters);
    if (has_parameters(replay.request))
        memcpy(replay.before.argument + POINTER_OFFSET, &(uint64_t){(uintptr_t)replay.before.parameters},
               sizeof(uint64_t));

    uint64_t argument = (uintptr_t)replay.before.argument;
    if (is_metered_rm_request(replay.request))
        meter_rm_call(&process->meter, &process->caller, replay.request, argument, &outcome);
    else if (is_metered_uvm_request(replay.request))
        meter_uvm_call(&process->meter, &process->caller, replay.request, argument, &outcome);
    assert_int_equal(outcome.error, 0);
    check_view();
}

static void replay_mapping(struct process *process, char *line, bool mapped)
{
    struct outcome outcome = {0};
    if (mapped)
        process->caller.fd = (int)next_number(&line, 10);
    uint64_t start = next_number(&line, 16);
    uint64_t length = next_number(&line, 16);
    if (mapped)
        meter_map(&process->meter, &process->caller, start, length, &outcome);
    else
        meter_unmapped(&process->meter, start, length);
    assert_int_equal(outcome.error, 0);
}

static void check_mark(struct process *process, char *line)
{
    process->nvml_bytes = next_number(&line, 10);
    uint64_t expected = next_number(&line, 10);
    const char *label = next_word(&line);
    for (unsigned i = 0; i < replay.process_count; i++)
        expected += replay.processes[i].nvml_bytes;
    for (size_t i = 0; i < COUNT_OF(unseen_by_nvml); i++)
        expected += strcmp(label, unseen_by_nvml[i].label) == 0 ? unseen_by_nvml[i].bytes : 0;

    /* The recorder does not see close, which the scenario calls on its exported descriptor just here. */
    if (strcmp(label, "imported") == 0)
        fake_close(replay.account.ledgers[0], RECORDED_EXPORT_FD);

    struct gpu_uuid gpu = test_gpu(0);
    uint64_t charged = swept_usage(replay.slice.text, &gpu);
    if (charged != expected)
        fail_msg("at '%s' the ledger has %ju bytes instead of %ju", label, (uintmax_t)charged,
                 (uintmax_t)expected);
    replay.marks++;
}

static void replay_trace(const char *path, unsigned marks)
{
    struct error error;
    memset(&replay, 0, sizeof replay);
    replay.slice = slice_make(QUOTA, NULL);
    assert_succeeds(account_open(&replay.account, replay.slice.text, &error), error);

    FILE *trace = fopen(path, "re");
    assert_non_null(trace);
    static char text[8 * MOST_BYTES];
    for (char *line; trace && (line = fgets(text, sizeof text, trace));) {
        const char *event = next_word(&line);
        struct process *process = next_process(&line);
        if (strcmp(event, "ioctl") == 0)
            replay_ioctl(process, line);
        else if (strcmp(event, "nvml") == 0)
            check_mark(process, line);
        else
            replay_mapping(process, line, strcmp(event, "map") == 0);
    }
    fclose(trace);
    assert_int_equal(replay.marks, marks);
    assert_int_not_equal(replay.views, 0);

    for (unsigned i = 0; i < replay.process_count; i++)
        meter_destroy(&replay.processes[i].meter);
    account_close(&replay.account);
}

UNIT_TEST(each_way_to_allocate_matches_nvml)
{
    replay_trace(UNIT_SOURCE_DIR "/traces/routes.trace", 15);
}

UNIT_TEST(exported_and_ipc_memory_is_charged_once_while_it_lives)
{
    replay_trace(UNIT_SOURCE_DIR "/traces/sharing.trace", 12);
}

UNIT_TEST(resnet_training_matches_nvml)
{
    replay_trace(UNIT_SOURCE_DIR "/traces/training.trace", 5);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_way_to_allocate_matches_nvml),
        cmocka_unit_test(exported_and_ipc_memory_is_charged_once_while_it_lives),
        cmocka_unit_test(resnet_training_matches_nvml),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
