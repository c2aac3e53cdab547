/* Open files, the tree of objects under each, and the memory that they keep alive. */
#include "kernel/kernel.h"

#include <err.h>
#include <search.h>
#include <stdlib.h>

static LIST_HEAD(, open_file) files;
static void *objects_by_name;
static uint64_t used_bytes[MOST_GPUS];

static void *allocate_zeroed(size_t size)
{
    void *block = calloc(1, size);
    if (!block)
        err(125, "cannot allocate");
    return block;
}

static int compare_names(const void *left, const void *right)
{
    const struct object *a = left;
    const struct object *b = right;
    if (a->client != b->client)
        return a->client < b->client ? -1 : 1;
    return (a->handle > b->handle) - (a->handle < b->handle);
}

struct memory *memory_new(unsigned gpu, uint64_t gpu_bytes)
{
    struct memory *memory = allocate_zeroed(sizeof *memory);
    memory->gpu = gpu;
    memory->gpu_bytes = gpu_bytes;
    used_bytes[gpu] += gpu_bytes;
    return memory;
}

static void memory_drop(struct memory *memory)
{
    if (--memory->references > 0)
        return;
    used_bytes[memory->gpu] -= memory->gpu_bytes;
    free(memory);
}

uint64_t gpu_free_bytes(unsigned gpu)
{
    return GPU_HEAP_BYTES - used_bytes[gpu];
}

struct object *object_find(uint32_t client, uint32_t handle)
{
    struct object name = {.client = client, .handle = handle};
    struct object *const *found = (struct object **)tfind(&name, &objects_by_name, compare_names);
    return found ? *found : NULL;
}

uint32_t object_add(struct object *parent, uint32_t class, uint32_t *handle, struct object **added)
{
    static uint32_t last_client = 0xc1d00000;
    static uint32_t last_generated = 0xcaf00000;
    if (class == CLASS_CLIENT)
        *handle = ++last_client;
    else if (*handle == 0)
        *handle = ++last_generated;
    else if (object_find(parent->client, *handle))
        return RM_DUPLICATE_HANDLE;

    struct object *object = allocate_zeroed(sizeof *object);
    object->client = class == CLASS_CLIENT ? *handle : parent->client;
    object->handle = *handle;
    object->class = class;
    object->gpu = parent->gpu;
    object->file = parent->file;
    LIST_INSERT_HEAD(&parent->children, object, siblings);
    if (!tsearch(object, &objects_by_name, compare_names))
        err(125, "cannot allocate");
    *added = object;
    return RM_OK;
}

void object_hold_memory(struct object *object, struct memory *memory)
{
    object->memory = memory;
    memory->references++;
    object->file->allocated[memory->gpu] += memory->gpu_bytes;
}

static void remove_children(struct object *parent)
{
    struct object *next = NULL;
    for (struct object *child = LIST_FIRST(&parent->children); child; child = next) {
        next = LIST_NEXT(child, siblings);
        object_remove(child);
    }
}

void object_remove(struct object *object)
{
    remove_children(object);
    if (object->memory) {
        object->file->allocated[object->memory->gpu] -= object->memory->gpu_bytes;
        memory_drop(object->memory);
    }
    LIST_REMOVE(object, siblings);
    tdelete(object, &objects_by_name, compare_names);
    free(object);
}

struct open_file *file_open(pid_t opener)
{
    static uint64_t last_serial;
    struct open_file *file = allocate_zeroed(sizeof *file);
    file->serial = ++last_serial;
    file->opener = opener;
    file->root.file = file;
    LIST_INSERT_HEAD(&files, file, link);
    return file;
}

void file_release(struct open_file *file)
{
    remove_children(&file->root);
    if (file->exported)
        memory_drop(file->exported);
    LIST_REMOVE(file, link);
    free(file);
}

struct open_file *file_find(uint64_t serial)
{
    struct open_file *file = LIST_FIRST(&files);
    while (file && file->serial != serial)
        file = LIST_NEXT(file, link);
    return file;
}

void list_processes(struct process_list *list)
{
    list->count = 0;
    for (struct open_file *file = LIST_FIRST(&files); file; file = LIST_NEXT(file, link)) {
        if (file->allocated[list->gpu] == 0)
            continue;
        uint32_t i = 0;
        while (i < list->count && list->processes[i].pid != (uint32_t)file->opener)
            i++;
        if (i == MOST_LISTED_PROCESSES)
            continue;
        if (i == list->count) {
            list->processes[list->count++].pid = (uint32_t)file->opener;
            list->processes[i].bytes = 0;
        }
        list->processes[i].bytes += file->allocated[list->gpu];
    }
}
