target_sources(keel_objects PRIVATE hold.c range_tree.c source.c)
