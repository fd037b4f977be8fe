target_sources(keel_objects PRIVATE alloc.c chunks.c claim.c default.c heap.c lanes.c latch.c log.c
               miss.c pool.c remap.c window.c)
