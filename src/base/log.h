/* Messages for people. Each is one write of "gpuslice: ...\n", so lines from many processes do not mix.
 * Control characters and invalid UTF-8 are escaped, errno is kept, and SIGPIPE is never raised. */
#pragma once

/* Writes to standard error. */
void log_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

void log_line_to(int fd, const char *format, ...) __attribute__((format(printf, 2, 3)));
