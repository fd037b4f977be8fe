/* A shader engine that refuses every kernel, for a tree without the interpreter. */
#include "shader.h"

struct shader_dispatch *shader_start(const struct shader_launch *launch,
                                     const struct shader_bus *bus, struct shader_fault *fault)
{
    (void)launch, (void)bus;
    *fault = (struct shader_fault){SHADER_FAULT_INSTRUCTION, .message = "there is no interpreter"};
    return NULL;
}

enum shader_status shader_run(struct shader_dispatch *dispatch, unsigned budget,
                              struct shader_fault *fault)
{
    (void)dispatch, (void)budget, (void)fault;
    return SHADER_FAULT;
}

void shader_destroy(struct shader_dispatch *dispatch)
{
    (void)dispatch;
}
