keel_add_kernels(conformance SOURCE conformance.cl FORMATS bundle compressed code_objects ptx)
keel_add_kernels(other SOURCE other.cl)
