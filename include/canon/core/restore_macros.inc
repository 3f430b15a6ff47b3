// Gives back the macros that hide_macros.inc hid.

#pragma pop_macro("slots")
#pragma pop_macro("signals")
#pragma pop_macro("emit")
#pragma pop_macro("None")
#pragma pop_macro("Status")
#pragma pop_macro("Success")
#pragma pop_macro("check")
#pragma pop_macro("require")
#pragma pop_macro("min")
#pragma pop_macro("max")
