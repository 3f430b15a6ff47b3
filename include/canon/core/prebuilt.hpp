// Marks the functions that canon::compiled has built already, so that a file which links it need not compile them.
//
// Such a function is declared as usual, and defined under `#if CANON_DEFINES_PREBUILT` with CANON_PREBUILT before it.
// A file without exceptions compiles its own copies, since its errors must go to on_error.
#pragma once

#if defined(CANON_BUILDS_INSTANCES)  // Only src/instances.cpp.
#define CANON_DEFINES_PREBUILT 1
#define CANON_PREBUILT
#elif defined(CANON_COMPILED_KERNELS) && defined(__cpp_exceptions)
#define CANON_DEFINES_PREBUILT 0
#else
#define CANON_DEFINES_PREBUILT 1
#define CANON_PREBUILT inline
#endif

// The same for DynamicModel, configs and checkpoints. Only this project's own programs link those prebuilt, from
// src/io_instances.cpp.
#if defined(CANON_BUILDS_IO_INSTANCES)
#define CANON_DEFINES_PREBUILT_IO 1
#define CANON_PREBUILT_IO
#elif defined(CANON_COMPILED_IO) && defined(__cpp_exceptions)
#define CANON_DEFINES_PREBUILT_IO 0
#else
#define CANON_DEFINES_PREBUILT_IO 1
#define CANON_PREBUILT_IO inline
#endif
