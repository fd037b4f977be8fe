#include "rules.h"

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

void assert_breaks(const char *rule, void (*body)(void))
{
    char said[1024] = "";
    int status, log = memfd_create("log", 0);
    assert_true(log >= 0);
    pid_t child = fork();
    if (child == 0) {
        dup2(log, STDERR_FILENO);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        driver_start();
        body();
        _exit(0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(pread(log, said, sizeof(said) - 1, 0) >= 0);
    close(log);
    assert_contains(said, "broken rule \"%s\"", rule);
    assert_true(WIFEXITED(status) && WEXITSTATUS(status) == DOUBLE_EXIT_VIOLATION);
}

const char *own_ptx(void)
{
    size_t size;
    const char *ptx = read_file(build_path("kernels/double.ptx"), &size);
    if (!ptx)
        skip_because("no kernels were built");
    return ptx;
}

CUfunction own_kernel(const char *name, CUmodule *module)
{
    return load_function(own_ptx(), name, module);
}

uint32_t read_word(CUdeviceptr address, CUstream stream)
{
    uint32_t word = 0;
    MUST(MemcpyAsync, address_of(&word), address, sizeof(word), stream);
    return word;
}
