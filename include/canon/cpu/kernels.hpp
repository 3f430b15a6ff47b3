// Every CPU kernel. A kernel is compiled only for the operations and scalars that a file runs.
#pragma once

#include <canon/cpu/activation.hpp>
#include <canon/cpu/adamw.hpp>
#include <canon/cpu/add.hpp>
#include <canon/cpu/attention.hpp>
#include <canon/cpu/blend.hpp>
#include <canon/cpu/canon.hpp>
#include <canon/cpu/cross_entropy.hpp>
#include <canon/cpu/embedding.hpp>
#include <canon/cpu/fusions.hpp>
#include <canon/cpu/gates.hpp>
#include <canon/cpu/linear.hpp>
#include <canon/cpu/memory.hpp>
#include <canon/cpu/norm.hpp>
#include <canon/cpu/rope.hpp>
#include <canon/cpu/routing.hpp>
#include <canon/cpu/scan.hpp>
#include <canon/cpu/selective_scan.hpp>
#include <canon/cpu/streams.hpp>

template <class Op>
[[gnu::noinline]] void canon::detail::run_on_cpu(const Cpu& cpu, const Op& op, Arena& scratch) {
  const FloatMode mode;
  if constexpr (detail::Fusion<Op>) {
    op.unfused([](const auto& part) { part.check(); });
  } else {
    op.check();
  }
  kernel(Launch(cpu, scratch), op);
}
