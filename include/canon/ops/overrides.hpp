// Kernels of your own, in place of the library's.
#pragma once

#include <canon/core/device.hpp>
#include <canon/ops/all.hpp>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace canon {

namespace detail {

enum class OpKind : std::uint8_t {
#define CANON_LIST(Op) Op,
  CANON_FOR_EACH_OP(CANON_LIST) CANON_FOR_EACH_FUSION(CANON_LIST)
#undef CANON_LIST
};

/// Stands for one of the library's operations on one scalar, and is -1 for any other type. Unlike an address, it is the
/// same in every shared library, and unlike typeid it needs no RTTI.
template <class Op>
inline constexpr int op_number = -1;
#define CANON_NUMBER(Op) \
  template <class T>     \
  inline constexpr int op_number<op::Op<T>> = 256 * static_cast<int>(OpKind::Op) + static_cast<int>(dtype_of<T>);
CANON_FOR_EACH_OP(CANON_NUMBER)
CANON_FOR_EACH_FUSION(CANON_NUMBER)
#undef CANON_NUMBER

template <class Op, class Device>
bool run_override(const Device& device, const Op& op, Arena& scratch);

/// Whether the device has a user's kernel for `Op`.
template <class Op, class Device>
bool replaces(const Device& device);

}  // namespace detail

/// Your kernels for some of the library's operations. Give them to a device, and every model on that device calls
/// them. A fusion with a replaced part runs as its parts, so a kernel for op::CanonForward gets all four sites.
template <class Device = Cpu>
class KernelOverrides {
 public:
  /// Replaces the kernel of `Op`, such as `op::CanonForward<float>`. `kernel` is called in one of two ways:
  ///
  /// - `kernel(op, device)`, if it needs no scratch memory.
  /// - `kernel(op, device, scratch)`, with an Arena. It is then also called in dry runs, where `scratch.is_measuring()`
  ///   and it must take its scratch but touch no memory.
  ///
  /// `op` has passed its checks. `device` has no overrides, so the kernel can run the library's operations on it. The
  /// kernel returns nothing, or a bool that is false to leave the call to the library. Threads that share a device
  /// may call it at once. Devices that were given these overrides earlier do not change.
  template <class Op, class Kernel>
  void set(Kernel kernel) {
    constexpr bool is_known = detail::op_number<Op> >= 0;
    constexpr bool takes_scratch = std::invocable<const Kernel&, const Op&, const Device&, Arena&>;
    constexpr bool is_callable = takes_scratch || std::invocable<const Kernel&, const Op&, const Device&>;
    static_assert(is_known, "canon: only the library's operations can be replaced; give your own a member run_on");
    static_assert(is_callable, "canon: a kernel is called as kernel(op, device) or kernel(op, device, scratch)");
    if constexpr (is_known && is_callable) {
      store(detail::op_number<Op>, [kernel](const void* erased, const Device& device, Arena& scratch) {
        const Op& op = *static_cast<const Op*>(erased);
        if constexpr (takes_scratch) {
          return took_call(kernel, op, device, scratch);
        } else {
          return !scratch.is_measuring() && took_call(kernel, op, device);
        }
      });
    }
  }

 private:
  template <class Op, class D>
  friend bool detail::run_override(const D& device, const Op& op, Arena& scratch);
  template <class Op, class D>
  friend bool detail::replaces(const D& device);

  using Erased = std::function<bool(const void* op, const Device&, Arena&)>;
  using List = std::vector<std::pair<int, Erased>>;

  static bool took_call(const auto& kernel, auto&... arguments) {
    if constexpr (std::is_void_v<decltype(kernel(arguments...))>) {
      kernel(arguments...);
      return true;
    } else {
      return kernel(arguments...);
    }
  }

  void store(int number, Erased kernel) {
    List list = kernels_ ? *kernels_ : List();
    std::erase_if(list, [number](const auto& item) { return item.first == number; });
    list.emplace_back(number, std::move(kernel));
    kernels_ = std::make_shared<const List>(std::move(list));
  }

  const Erased* find(int number) const {
    for (const auto& item : *kernels_) {
      if (item.first == number) return &item.second;
    }
    return nullptr;
  }

  /// False if the library's kernel must run too. In a dry run it always must, so that the workspace fits either.
  [[gnu::noinline]] bool call(int number, const void* op, const Device& device, Arena& scratch) const {
    const Erased* kernel = find(number);
    if (kernel == nullptr) return false;
    struct Release {
      Arena& arena;
      Index mark;
      ~Release() { arena.rewind(mark); }
    } const release{.arena = scratch, .mark = scratch.used()};
    return (*kernel)(op, device.with_kernels({}), scratch) && !scratch.is_measuring();
  }

  std::shared_ptr<const List> kernels_;  // Never changed in place, so that copying a device stays cheap.
};

namespace detail {

template <class Op, class Device>
bool replaces(const Device& device) {
  return device.kernels().kernels_ && device.kernels().find(op_number<Op>) != nullptr;
}

/// Checks an operation, and offers it to the device's overrides. Returns true if nothing is left for the library's
/// kernel to do.
template <class Op, class Device>
bool run_override(const Device& device, const Op& op, Arena& scratch) {
  if constexpr (Fusion<Op>) {
    op.unfused([](const auto& part) { part.check(); });
  } else {
    op.check();
  }
  const KernelOverrides<Device>& overrides = device.kernels();
  if (!overrides.kernels_) return false;
  if (overrides.call(op_number<Op>, &op, device, scratch)) return true;
  bool has_replaced_part = false;
  if constexpr (Fusion<Op>) {
    op.unfused([&]<class Part>(const Part&) { has_replaced_part |= replaces<Part>(device); });
    if (has_replaced_part) op.unfused([&](const auto& part) { device.run(part, scratch); });
  }
  return has_replaced_part;
}

/// An operation of the user's own, which runs itself.
template <class Op, class Device>
concept RunsItself = requires(const Op& op, const Device& device) { op.run_on(device); } ||
                     requires(const Op& op, const Device& device, Arena& scratch) { op.run_on(device, scratch); };

template <class Device, RunsItself<Device> Op>
void run_itself(const Device& device, const Op& op, Arena& scratch) {
  if constexpr (requires { op.run_on(device); }) {
    if (!scratch.is_measuring()) op.run_on(device);
  } else {
    const Index mark = scratch.used();
    op.run_on(device, scratch);
    scratch.rewind(mark);
  }
}

}  // namespace detail
}  // namespace canon
