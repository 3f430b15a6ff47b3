// Hides the macros of other libraries that have the names of ours, of Eigen's or of nlohmann/json's. Every header that
// users include starts with this file and ends with restore_macros.inc. The pairs nest, so neither has a guard.

// Qt
#pragma push_macro("slots")
#undef slots
#pragma push_macro("signals")
#undef signals
#pragma push_macro("emit")
#undef emit

// Xlib
#pragma push_macro("None")
#undef None
#pragma push_macro("Status")
#undef Status
#pragma push_macro("Success")
#undef Success

// Apple's AssertMacros.h and game engines
#pragma push_macro("check")
#undef check
#pragma push_macro("require")
#undef require

// windows.h
#pragma push_macro("min")
#undef min
#pragma push_macro("max")
#undef max
