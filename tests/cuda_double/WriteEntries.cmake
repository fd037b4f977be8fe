# cmake -DLISTING=... -DSOURCE=... -DPTX=... -DOUTPUT=... -P WriteEntries.cmake
#
# Writes the C file that is compiled for the CPU: the kernel source, its PTX, and for each kernel an
# entry that unpacks the arguments. LISTING is the preprocessed source, with each kernel marked. A
# struct of the parameters has the layout that PTX gives them.

file(READ "${LISTING}" listing)
string(REGEX REPLACE "[ \t\n]+" " " listing "${listing}")
set(signature "KERNEL_MARK void ([A-Za-z0-9_]+) ?\\(([^)]*)\\) ?{")
string(REGEX MATCHALL "${signature}" kernels "${listing}")

set(entries "")
set(table "")
foreach(kernel IN LISTS kernels)
  string(REGEX MATCH "${signature}" ignored "${kernel}")
  set(name "${CMAKE_MATCH_1}")
  string(REPLACE "," ";" parameters "${CMAKE_MATCH_2}")
  list(REMOVE_ITEM parameters void)
  set(fields "")
  set(arguments "")
  foreach(parameter IN LISTS parameters)
    string(REGEX MATCH "([A-Za-z0-9_]+) ?$" ignored "${parameter}")
    string(APPEND fields "${parameter}; ")
    list(APPEND arguments "a->${CMAKE_MATCH_1}")
  endforeach()
  list(JOIN arguments ", " arguments)
  string(APPEND entries "static void enter_${name}(const void *packed)\n{\n"
                        "    const struct { ${fields}} *a = packed;\n    ${name}(${arguments});\n}\n")
  string(APPEND table "{\"${name}\", enter_${name}}, ")
endforeach()

file(WRITE "${OUTPUT}"
  "#include \"${SOURCE}\"\n${entries}"
  "const struct cpu_kernel keel_cpu_kernels[] = {${table}{0}};\n"
  "__asm__(\".pushsection .rodata\\n.globl keel_cpu_ptx\\nkeel_cpu_ptx: .incbin \\\"${PTX}\\\"\\n"
  ".byte 0\\n.popsection\");\n")
