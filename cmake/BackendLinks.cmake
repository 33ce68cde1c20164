# Writes what links a back end's library to the copy of Ebb that loads it. Run with -P, given NM, OBJECTS and OUTPUT.
#
# The two must share one tracer, one set of descriptors and one allocator, so the library cannot have its own copy.
# But Ebb's private symbols are hidden, and to compile them otherwise would cost every CPU package size and speed. So
# whatever loads the library exports each under a second name, by the linker script OUTPUT.ld, and the library asks
# for those names, by the options in OUTPUT.options.
execute_process(COMMAND ${NM} --defined-only --extern-only --portability ${OBJECTS}
                OUTPUT_VARIABLE listing COMMAND_ERROR_IS_FATAL ANY)
# Functions and objects that are not inline, virtual tables and types.
string(REGEX MATCHALL "\n(_ZNK?3ebb[^ ]+ [TDRB]|_ZT[VI]N3ebb[^ ]+ V)" symbols "${listing}")
list(TRANSFORM symbols REPLACE "^\n| .$" "")
list(FILTER symbols EXCLUDE REGEX "3ebb7kernels")  # The CPU's inner loops.
list(REMOVE_DUPLICATES symbols)

set(script "")
set(options "")
foreach(symbol ${symbols})
  # A plain assignment would pass on the symbol's visibility too.
  string(APPEND script "EXTERN(${symbol}) __wrap_${symbol} = MAX(${symbol}, ${symbol});\n")
  string(APPEND options "--wrap=${symbol}\n")
endforeach()
file(CONFIGURE OUTPUT ${OUTPUT}.ld CONTENT "${script}")
file(CONFIGURE OUTPUT ${OUTPUT}.options CONTENT "${options}")
