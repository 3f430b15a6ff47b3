#include <simt.hpp>

// These are declared in cuda/device_test.hpp.
void set_thread_order(int order) { simt::set_order(static_cast<simt::Order>(order % 3)); }
bool is_emulated() { return true; }
