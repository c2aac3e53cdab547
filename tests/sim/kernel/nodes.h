/* The device nodes: FUSE files, mounted in a private copy of /dev. Failures end the program. */
#pragma once

#include <stddef.h>

enum { CONTROL_NODE, UVM_NODE, FIRST_GPU_NODE };

/* server.c */
unsigned node_count(void);
void node_name(unsigned node, char *name, size_t size);
void server_start(int fuse_fd);
void server_answer_one(void);

/* mounts.c. Binding looks the nodes up, so another process must be serving them by then. */
int mount_private_dev(void);
void bind_nodes(void);
