# Tests of single parts, which need no GPU and no stand-in.
keel_unit_test(unit_support SOURCES support.c)
keel_unit_test(unit_pool SOURCES pool_blocks.c pool_growth.c INTERNAL)
