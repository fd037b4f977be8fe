/* The virtual GPU's settings, and its life inside a process. */
#include "rocr.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NOBODY      65534
#define PEER_MEMORY "/sys/kernel/mm/memory_peers/amdkfd/version"

static void run_a_barrier(void)
{
    run(new_queue(0), barrier_packet(SAFE, NO_SIGNAL));
}

static void expect_success_of(pid_t child)
{
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

TEST_ALONE_WITH(each_gpu_has_its_own_identity, VGPU_ENV_GPUS "=8")
{
    assert_int_equal(gpu_count(), 8);
    char previous[64] = "";
    for (unsigned i = 0; i < 8; i++) {
        char name[64], uuid[64];
        assert_hsa(
            hsa_agent_get_info(gpu(i), (hsa_agent_info_t)HSA_AMD_AGENT_INFO_PRODUCT_NAME, name));
        assert_string_equal(name, VGPU_PRODUCT_NAME);
        assert_hsa(hsa_agent_get_info(gpu(i), (hsa_agent_info_t)HSA_AMD_AGENT_INFO_UUID, uuid));
        assert_string_not_equal(uuid, previous);
        memcpy(previous, uuid, sizeof uuid);
        run(new_queue(i), barrier_packet(SAFE, NO_SIGNAL));
    }
}

TEST_ALONE_WITH(the_driver_can_be_denied, VGPU_ENV_DENY "=kfd")
{
    assert_int_equal(access("/dev/kfd", F_OK), 0);
    assert_int_equal(open("/dev/kfd", O_RDWR | O_CLOEXEC), -1);
    assert_int_equal(errno, EACCES);
    assert_int_equal(hsa_init(), HSA_STATUS_ERROR_OUT_OF_RESOURCES);
}

TEST_ALONE_WITH(render_nodes_can_be_denied, VGPU_ENV_DENY "=render")
{
    assert_int_equal(access("/dev/kfd", R_OK | W_OK), 0);
    assert_int_equal(access("/dev/dri/renderD128", R_OK | W_OK), -1);
    assert_int_equal(errno, EACCES);
    assert_int_not_equal(hsa_init(), HSA_STATUS_SUCCESS);
}

TEST_ALONE_WITH(peer_memory_can_be_hidden, VGPU_ENV_NO_PEER_MEMORY "=1")
{
    assert_int_equal(access(PEER_MEMORY, R_OK), -1);
}

TEST(peer_memory_is_announced)
{
    assert_string_equal(read_file(PEER_MEMORY, NULL), "1.0\n");
}

TEST(_start)
{
    gpu_count();
}

TEST(a_bad_setting_is_named)
{
    static const char *const settings[] = {
        VGPU_ENV_GPUS "=9",        VGPU_ENV_GPUS "=-1",
        VGPU_ENV_MEMORY "=1K",     VGPU_ENV_MEMORY "=4GiB",
        VGPU_ENV_SMALL_BAR "=yes", VGPU_ENV_STRICT "=x",
        VGPU_ENV_TARGET "=sm_90",  VGPU_ENV_KFD_VERSION "=2.0",
        VGPU_ENV_DENY "=all",      VGPU_ENV_MEMORY "=17179869185G",
    };
    for (size_t i = 0; i < COUNT_OF(settings); i++) {
        int status;
        const char *errors = run_and_capture("_start", ENVIRONMENT(settings[i]), &status);
        const char *value = strchr(settings[i], '=') + 1;
        assert_int_equal(status, VGPU_EXIT_BAD_SETTING);
        assert_contains(errors, "%.*s is \"%s\": expected", (int)(value - 1 - settings[i]),
                        settings[i], value);
    }
}

TEST_ALONE(rocr_can_stop_and_start_again)
{
    assert_hsa(hsa_init());
    assert_hsa(hsa_shut_down());
    run_a_barrier();
}

TEST_ALONE(a_child_that_exits_leaves_its_parent_alone)
{
    uint32_t *word = device_memory(0, 4);
    hsa_queue_t *queue = new_queue(0);
    run(queue, kernel_packet(0, "store", SAFE, word, 1));
    pid_t child = fork();
    if (!child)
        _exit(0);
    expect_success_of(child);
    run(queue, kernel_packet(0, "count", SAFE, word, 0));
    assert_int_equal(*word, 2);
}

/* Both processes finish the case. */
TEST_ALONE(a_child_can_start_rocr_after_its_parent_has_stopped_it)
{
    if (SANITIZED)
        skip_because("sanitizers do not follow a threaded process through fork");
    assert_hsa(hsa_init());
    assert_hsa(hsa_shut_down());
    pid_t child = fork();
    if (child)
        expect_success_of(child);
    run_a_barrier();
}

TEST_ALONE(a_process_can_exit_while_a_kernel_spins)
{
    uint32_t *flags = host_memory(FINE, 8);
    submit(new_queue(0), kernel_packet(0, "publish", SAFE, device_memory(0, 4), (uintptr_t)flags));
    assert_eventually(__atomic_load_n(&flags[0], __ATOMIC_ACQUIRE));
    exit(EXIT_SUCCESS);
}

TEST_ALONE(root_is_not_needed)
{
    kernel_packet(0, "count", SAFE, NULL, 0); /* reads the code while it still may */
    if (geteuid() == 0 && setuid(NOBODY) == 0)
        prctl(PR_SET_DUMPABLE, 1); /* as after exec; LeakSanitizer needs it */
    uint32_t *word = device_memory(0, 4 * MIB);
    run(new_queue(0), kernel_packet(0, "store", SAFE, word, 4));

    hsa_amd_ipc_memory_t handle;
    hsa_agent_t agent = gpu(0);
    uint32_t *alias = NULL;
    assert_hsa(hsa_amd_ipc_memory_create(word, 4 * MIB, &handle));
    assert_hsa(hsa_amd_ipc_memory_attach(&handle, 4 * MIB, 1, &agent, (void **)&alias));
    assert_int_equal(*alias, 4);
    assert_hsa(hsa_amd_ipc_memory_detach(alias));
}

TEST_ALONE(the_programs_descriptors_are_not_held_open)
{
    int ends[2];
    char byte;
    assert_int_equal(pipe2(ends, O_NONBLOCK), 0);
    run_a_barrier();
    close(ends[1]);
    assert_int_equal(read(ends[0], &byte, 1), 0);
    close(ends[0]);
}

static uint64_t process_cpu_ns(void)
{
    return (uint64_t)clock() * (SECOND / CLOCKS_PER_SEC);
}

TEST_ALONE(waiting_costs_little_processor_time)
{
    hsa_signal_t gate = new_signal(1);
    uint32_t *flag = host_memory(FINE, 4);
    hsa_signal_t spun = start(new_queue(0), kernel_packet(0, "wait_for", SAFE, flag, 0));
    hsa_signal_t done = start(new_queue(0), barrier_packet(SAFE, gate));

    uint64_t cpu_before = process_cpu_ns(), before = now_ns();
    hsa_signal_wait_scacquire(done, HSA_SIGNAL_CONDITION_EQ, 0, SECOND / 2, HSA_WAIT_STATE_BLOCKED);
    assert_true(process_cpu_ns() - cpu_before < (now_ns() - before) / 5);

    hsa_signal_store_screlease(gate, 0);
    __atomic_store_n(flag, 1, __ATOMIC_RELEASE);
    await(done);
    await(spun);
}

TEST_ALONE_WITH(ringing_a_doorbell_costs_the_caller_nothing, VGPU_ENV_STRICT)
{
    hsa_queue_t *queue = new_queue(0);
    union packet packet = barrier_packet(SAFE, NO_SIGNAL);
    run(queue, packet);
    costs_begin();
    for (unsigned i = 0; i < 32; i++)
        submit(queue, packet);
    assert_no_costs(costs_end());
}
