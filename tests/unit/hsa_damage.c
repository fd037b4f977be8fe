/* Damaged code objects against the real loader, which crashes on what Keel's checks miss. */
#include "sample.h"

#include <elf.h>

/* The test's share; KEEL_TEST_DAMAGE_ROUNDS asks for more. */
#define ROUNDS 300

static uint64_t next_random(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return *state >> 33;
}

/* Somewhere in the headers or in a section that the loader interprets. */
static size_t choose_byte(struct sample image, uint64_t *state)
{
    const Elf64_Ehdr *header = (void *)image.bytes;
    const Elf64_Shdr *section =
        (Elf64_Shdr *)(image.bytes + header->e_shoff) + next_random(state) % header->e_shnum;
    if (section->sh_type == SHT_NULL)
        return next_random(state) % (header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr));
    if (section->sh_type == SHT_PROGBITS || section->sh_type == SHT_NOBITS ||
        next_random(state) % 2)
        return (size_t)((const uint8_t *)section - image.bytes) + next_random(state) % 64;
    return section->sh_offset + next_random(state) % section->sh_size;
}

TEST(a_damaged_code_object_loads_or_is_refused)
{
    const char *asked = getenv("KEEL_TEST_DAMAGE_ROUNDS");
    unsigned long rounds = asked ? strtoul(asked, NULL, 10) : ROUNDS, refused = 0;
    struct sample sound = sample("sample.v4.co"), image = sample("sample.v4.co");
    uint64_t state = 1;
    for (unsigned long round = 0; round < rounds; round++) {
        memcpy(image.bytes, sound.bytes, sound.size);
        for (uint64_t wounds = 1 + next_random(&state) % 3; wounds; wounds--)
            image.bytes[choose_byte(sound, &state)] =
                (uint8_t)(next_random(&state) % 256 >> round % 8);
        keel_module *module;
        keel_status status = keel_module_load(test_device(), image.bytes, image.size, &module);
        if (status == KEEL_OK)
            assert_ok(keel_module_unload(module));
        else
            assert_status(status, KEEL_ERR_BAD_MODULE);
        refused += status != KEEL_OK;
    }
    assert_in_range(refused, rounds / 10, rounds - rounds / 10);
}
