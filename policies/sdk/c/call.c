// Keeps the scratch memory and the failure of the present call, and wraps calls to Capstan.

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "internal.h"

/// The size of a message buffer, which is longer than any line that Capstan shows whole.
#define LINE_BYTES 1024

typedef struct block {
    struct block *next;
    max_align_t memory[];
} block;

static block *scratch;
static char failure[LINE_BYTES];
static bool has_failed;

void *capstan_resize(void *memory, size_t count, size_t size) {
    size_t bytes;
    if (__builtin_mul_overflow(count, size, &bytes)) abort();
    memory = realloc(memory, bytes ? bytes : 1);
    if (!memory) abort();
    return memory;
}

capstan_string capstan_keep(capstan_string text) {
    char *bytes = capstan_resize(NULL, text.length + 1, 1);
    memcpy(bytes, text.bytes, text.length);
    bytes[text.length] = '\0';
    return (capstan_string){bytes, text.length};
}

capstan_string capstan_string_of(const char *text) { return (capstan_string){text, strlen(text)}; }

void *capstan_scratch(size_t count, size_t size) {
    if (count > (SIZE_MAX - sizeof(block)) / size) abort();
    block *fresh = calloc(1, sizeof(block) + count * size);
    if (!fresh) abort();
    fresh->next = scratch;
    scratch = fresh;
    return fresh->memory;
}

void capstan_end_call(void) {
    while (scratch) {
        block *next = scratch->next;
        free(scratch);
        scratch = next;
    }
    has_failed = false;
}

/// Appends formatted text to `line`. Text that is too long is cut between characters, because
/// half of a UTF-8 character would trap.
static void append(char line[LINE_BYTES], const char *format, va_list arguments) {
    size_t used = strlen(line);
    int wanted = vsnprintf(line + used, LINE_BYTES - used, format, arguments);
    if (wanted < 0 || used + (size_t)wanted < LINE_BYTES) return;
    size_t end = LINE_BYTES - 2;
    while (end > 0 && (line[end] & 0xc0) == 0x80) end--;
    line[end] = '\0';
}

void capstan_fail_at(const char *file, int line, const char *format, ...) {
    if (has_failed) return;
    has_failed = true;
    failure[0] = '\0';
    if (file) snprintf(failure, sizeof failure, "%s:%d: ", file, line);
    va_list arguments;
    va_start(arguments, format);
    append(failure, format, arguments);
    va_end(arguments);
}

const char *capstan_failure(void) { return has_failed ? failure : NULL; }

void capstan_log(const char *format, ...) {
    char line[LINE_BYTES] = "";
    va_list arguments;
    va_start(arguments, format);
    append(line, format, arguments);
    va_end(arguments);
    capstan_host_log(capstan_string_of(line));
}

/// Capstan is asked only once for each symbol. Symbols are numbered densely, so the cache is an
/// array.
const char *capstan_symbol_text(uint32_t symbol) {
    static const char **texts;
    static size_t capacity;
    if (symbol < capacity && texts[symbol]) return texts[symbol];
    const char *text = capstan_keep(capstan_host_text(symbol)).bytes;
    if (symbol >= capacity) {
        texts = capstan_resize(texts, (size_t)symbol + 1, 2 * sizeof *texts);
        while (capacity < 2 * ((size_t)symbol + 1)) texts[capacity++] = NULL;
    }
    return texts[symbol] = text;
}
