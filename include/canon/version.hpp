// The library's version, which every front door defines. CMake reads it from here.
#pragma once

/// The 1 of version 1.2.3.
#define CANON_VERSION_MAJOR 0
/// The 2 of version 1.2.3.
#define CANON_VERSION_MINOR 2
/// The 3 of version 1.2.3.
#define CANON_VERSION_PATCH 0

/// The version as one number for `#if`: 1.2.3 is 10203.
#define CANON_VERSION (CANON_VERSION_MAJOR * 10000 + CANON_VERSION_MINOR * 100 + CANON_VERSION_PATCH)
