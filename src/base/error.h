/* A failure's cause, recorded where it happens and given context on the way up. */
#pragma once

struct error {
    int code; /* an errno value, or 0 */
    char text[512];
};

/* Each returns -1, so that a caller can `return error_set(...)`, and leaves errno as it was. */

int error_set(struct error *error, int code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Records errno as the code and appends its description. */
int error_errno(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Puts "context: " before the text. */
int error_wrap(struct error *error, const char *format, ...) __attribute__((format(printf, 2, 3)));
