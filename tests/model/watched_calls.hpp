// Counts the calls that a real-time program cannot afford, from any thread. It replaces functions of the C library, so
// only one file of a program may include it. A sanitizer has replaced them already, and reports only allocations.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <stdlib.h>

#include <atomic>
#include <cerrno>

namespace watched {

inline std::atomic<long> allocations = 0, locks = 0, threads = 0;

/// The C library's own function of this name.
template <class Function>
Function* original(Function& /*replacement*/, const char* name) {
  return reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name));
}

}  // namespace watched

// NOLINTBEGIN(misc-definitions-in-headers)
extern "C" {

#ifdef CANON_SANITIZED
void __sanitizer_malloc_hook(const volatile void* /*memory*/, size_t /*bytes*/) { ++watched::allocations; }
#else
// Every form of operator new ends in one of these.
void* __libc_malloc(size_t);
void* __libc_calloc(size_t, size_t);
void* __libc_realloc(void*, size_t);
void* __libc_memalign(size_t, size_t);

void* malloc(size_t bytes) noexcept {
  ++watched::allocations;
  return __libc_malloc(bytes);
}
void* calloc(size_t count, size_t bytes) noexcept {
  ++watched::allocations;
  return __libc_calloc(count, bytes);
}
void* realloc(void* memory, size_t bytes) noexcept {
  ++watched::allocations;
  return __libc_realloc(memory, bytes);
}
void* aligned_alloc(size_t alignment, size_t bytes) noexcept {
  ++watched::allocations;
  return __libc_memalign(alignment, bytes);
}
int posix_memalign(void** memory, size_t alignment, size_t bytes) noexcept {
  *memory = aligned_alloc(alignment, bytes);
  return *memory != nullptr ? 0 : ENOMEM;
}

int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*work)(void*), void* argument) noexcept {
  ++watched::threads;
  return watched::original(pthread_create, "pthread_create")(thread, attributes, work, argument);
}
int pthread_mutex_lock(pthread_mutex_t* mutex) noexcept {
  ++watched::locks;
  return watched::original(pthread_mutex_lock, "pthread_mutex_lock")(mutex);
}
/// The lock around the first use of a function's static variable.
int __cxa_guard_acquire(long long* guard) {
  ++watched::locks;
  return watched::original(__cxa_guard_acquire, "__cxa_guard_acquire")(guard);
}
#endif
}
// NOLINTEND(misc-definitions-in-headers)
