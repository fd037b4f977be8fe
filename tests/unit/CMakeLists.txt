# Tests of single parts, which need no GPU and no stand-in.
keel_unit_test(unit_support SOURCES support.c)
keel_unit_test(unit_pool SOURCES pool_blocks.c pool_growth.c pool_log.c pool_threads.c INTERNAL)
keel_unit_test(unit_range_tree SOURCES range_tree.c INTERNAL)
keel_unit_test(unit_ipc_handle SOURCES ipc_handle.c INTERNAL)
keel_unit_test(unit_regcache SOURCES regcache.c LIBRARIES keel_test_registrar)
