/* The kernel's side of the simulated driver. One thread runs all of it. */
#pragma once

#include "rm/machine.h"

#include <sys/queue.h>
#include <sys/types.h>

/* Faults strike GPU allocations of one exact size, so a test chooses the moment. 0 is none. */
struct faults {
    uint64_t refused_size, failing_size, stalled_size;
};

extern struct machine machine;
extern struct faults faults;

/* Lives until its last handle and its last exporting descriptor are gone. */
struct memory {
    unsigned references, gpu;
    uint64_t gpu_bytes;
};

struct object {
    uint32_t client, handle, class;
    unsigned gpu;
    bool shared;
    struct memory *memory;
    struct open_file *file;
    LIST_HEAD(, object) children;
    LIST_ENTRY(object) siblings;
};

struct open_file {
    uint64_t serial;
    pid_t opener;
    struct object root; /* its children are the clients */
    struct memory *exported;
    uint64_t allocated[MOST_GPUS];
    LIST_ENTRY(open_file) link;
};

struct caller {
    pid_t thread;
    struct open_file *file;
};

/* objects.c */
struct open_file *file_open(pid_t opener);
void file_release(struct open_file *file);
struct open_file *file_find(uint64_t serial);
struct object *object_find(uint32_t client, uint32_t handle);
uint32_t object_add(struct object *parent, uint32_t class, uint32_t *handle, struct object **added);
void object_hold_memory(struct object *object, struct memory *memory);
void object_remove(struct object *object);
struct memory *memory_new(unsigned gpu, uint64_t gpu_bytes);
uint64_t gpu_free_bytes(unsigned gpu);
void list_processes(struct process_list *list);

/* caller.c */
bool caller_read(const struct caller *caller, const void *remote, void *local, size_t size);
bool caller_write(const struct caller *caller, void *remote, void *local, size_t size);
struct open_file *caller_file(const struct caller *caller, int fd);
struct object *caller_object(const struct caller *caller, uint32_t client, uint32_t handle);
pid_t process_of_thread(pid_t thread);

/* Each returns 0, an errno value, or CALL_STALLS for a call that is not to be answered. */
enum { CALL_STALLS = -1 };
int serve_rm_call(const struct caller *caller, unsigned request, void *argument);
int serve_uvm_call(const struct caller *caller, unsigned request, void *remote);

/* controls.c */
uint32_t serve_control(const struct caller *caller, const struct rm_control *call);

/* Instances run against PCI order, to catch code that takes one number for the other. */
static inline unsigned flip_instance(unsigned gpu_or_instance)
{
    return machine.gpu_count - 1 - gpu_or_instance;
}
