/* Assertions that say what went wrong. Any thread may use them. */
#include "support.h"

void check_status(keel_status got, keel_status expected, const char *call, const char *file,
                  int line)
{
    if (got == expected)
        return;
    print_error("%s:%d: %s\n    gave %s, not %s\n", file, line, call, keel_status_name(got),
                keel_status_name(expected));
    if (got < 0)
        print_error("    %s\n", keel_last_error());
    _fail(file, line);
}

void check_text(const char *text, const char *file, int line, const char *format, ...)
{
    char wanted[256];
    va_list args;
    va_start(args, format);
    vsnprintf(wanted, sizeof wanted, format, args);
    va_end(args);
    if (strstr(text, wanted))
        return;
    print_error("%s:%d: \"%s\" is not in \"%s\"\n", file, line, wanted, text);
    _fail(file, line);
}

void check_bytes(const void *bytes, uint8_t value, size_t size, const char *file, int line)
{
    const uint8_t *byte = bytes;
    if (!size || (byte[0] == value && !memcmp(byte, byte + 1, size - 1)))
        return;
    size_t i = 0;
    while (i < size - 1 && byte[i] == value)
        i++;
    print_error("%s:%d: byte %zu of %zu is %#x, not %#x\n", file, line, i, size, byte[i], value);
    _fail(file, line);
}

void check_patience(uint64_t since, const char *condition, const char *file, int line)
{
    if (now_ns() - since > PATIENCE) {
        print_error("%s:%d: %s never came true\n", file, line, condition);
        _fail(file, line);
    }
    sleep_ns(MILLISECOND / 10);
}
