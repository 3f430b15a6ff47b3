// Data-parallel training, apart from how the processes talk.
#pragma once

#include <canon/core/scalar.hpp>
#include <span>
#include <vector>

namespace canon {

/// Processes that train one model together. All of them make the same calls in the same order.
class Peers {
 public:
  virtual ~Peers() = default;
  /// Replaces each value, in host memory, with its sum over the processes.
  virtual void sum(std::span<float> values) const = 0;
  /// The same in double.
  virtual void sum(std::span<double> values) const = 0;
  /// Every process's list, end to end. They may differ in length.
  virtual std::vector<Token> gather(std::span<const Token> values) const = 0;
};

}  // namespace canon
