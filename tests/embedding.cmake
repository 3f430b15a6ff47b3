# Tests of canon inside another program that need a target of their own. tests/CMakeLists.txt includes this file in
# every build; with CANON_SANITIZED set, most examples are not built.
