// The CPU back end of canon::compiled. It checks each operation, and calls the table of the device's instruction set.
// Every processor runs this file, so it is built with no flags of its own.
#include <array>
#include <canon/cpu/processor.hpp>
#include <utility>

#include "processor.hpp"
#include "table.hpp"

namespace canon::detail {

// The build defines these two macros as lists of the tables' names, from the oldest set to the best.
extern "C" const KernelTable<float> CANON_FLOAT_TABLES;
extern "C" const KernelTable<double> CANON_DOUBLE_TABLES;

namespace {

/// The tables that this processor can run. It has no destructor, so a static object's destructor may still run kernels.
class Tables {
 public:
  static const Tables& get() {
    static const Tables tables;
    return tables;
  }

  std::span<const Isa> sets() const {
    require(count_ > 0, "this processor has none of the instruction sets that CANON_ISAS named for canon::compiled");
    return std::span(sets_).first(count_);
  }

  /// A kernel from the table of `isa`, or else from that of its nearest parent.
  template <class T, class Pointer>
  Pointer find(Isa isa, Pointer KernelTable<T>::* member) const {
    const KernelTable<T>* table = std::get<ByIsa<T>>(tables_)[static_cast<std::size_t>(isa)];
    return table != nullptr && table->*member != nullptr ? table->*member : find(parent_of(isa), member);
  }

 private:
  template <class T>
  using ByIsa = std::array<const KernelTable<T>*, isa_names.size()>;

  Tables() {
    const auto add_each = [this](const auto&... tables) { (this->add(tables), ...); };
    add_each(CANON_FLOAT_TABLES, CANON_DOUBLE_TABLES);
  }

  template <class T>
  void add(const KernelTable<T>& table) {
    if (!processor_has(table.isa)) return;
    std::get<ByIsa<T>>(tables_)[static_cast<std::size_t>(table.isa)] = &table;
    if (std::same_as<T, float>) sets_[count_++] = table.isa;
  }

  std::pair<ByIsa<float>, ByIsa<double>> tables_{};
  std::array<Isa, isa_names.size()> sets_{};
  std::size_t count_ = 0;
};

/// Where a table has the kernel of an operation.
template <class Op>
constexpr auto member_for = &KernelTable<float>::Advance;
#define CANON_MEMBER_FOR(Op) \
  template <class T>         \
  constexpr auto member_for<op::Op<T>> = &KernelTable<T>::Op;
CANON_FOR_EACH_OP(CANON_MEMBER_FOR)
CANON_FOR_EACH_FUSION(CANON_MEMBER_FOR)
#define CANON_SIXTEEN_BIT_MEMBERS_FOR(Op)                                  \
  template <>                                                              \
  constexpr auto member_for<op::Op<Bf16>> = &KernelTable<float>::Op##Bf16; \
  template <>                                                              \
  constexpr auto member_for<op::Op<F16>> = &KernelTable<float>::Op##F16;
CANON_FOR_EACH_SIXTEEN_BIT_OP(CANON_SIXTEEN_BIT_MEMBERS_FOR)

}  // namespace

template <class>
IsaSupport isa_support() {
  return {.sets = Tables::get().sets(), .remedy = "; the processor lacks it, or CANON_ISAS left it out of the build"};
}
template IsaSupport isa_support();

template <class>
ProductKernels product_kernels(const Cpu& cpu) {
  return Tables::get().find(cpu.isa(), &KernelTable<float>::products)(bf16_unit_suits(cpu.isa()));
}
template ProductKernels product_kernels(const Cpu&);

template <class Op>
void run_on_cpu(const Cpu& cpu, const Op& op, Arena& scratch) {
  if (!run_override(cpu, op, scratch)) Tables::get().find(cpu.isa(), member_for<Op>)(cpu, op, scratch);
}

#define CANON_INSTANTIATE(Op)                                         \
  template void run_on_cpu(const Cpu&, const op::Op<float>&, Arena&); \
  template void run_on_cpu(const Cpu&, const op::Op<double>&, Arena&);
CANON_FOR_EACH_OP(CANON_INSTANTIATE)
CANON_FOR_EACH_FUSION(CANON_INSTANTIATE)
#define CANON_INSTANTIATE_SIXTEEN_BITS(Op)                           \
  template void run_on_cpu(const Cpu&, const op::Op<Bf16>&, Arena&); \
  template void run_on_cpu(const Cpu&, const op::Op<F16>&, Arena&);
CANON_FOR_EACH_SIXTEEN_BIT_OP(CANON_INSTANTIATE_SIXTEEN_BITS)
template void run_on_cpu(const Cpu&, const op::Advance&, Arena&);

double run_peak_loop(const Cpu& cpu) { return Tables::get().find(cpu.isa(), &KernelTable<float>::peak_loop)(); }

}  // namespace canon::detail
