// These are declared in cuda/device_test.hpp.
void set_thread_order(int /*order*/) {}
bool is_emulated() { return false; }
