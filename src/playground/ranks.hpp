// The processes that an MPI launcher started. Without a launcher there is one, and MPI is never touched.
#pragma once

#include <canon/train/peers.hpp>
#include <string>

namespace canon::detail::playground {

/// A process that fails should exit without calling finish(), so that the launcher stops the others.
class Ranks final : public Peers {
 public:
  /// This process alone.
  Ranks() = default;
  /// Starts MPI if there is a launcher, and refuses that of another MPI. Call it at most once, and use the result from
  /// that thread only.
  static Ranks launched();
  void finish() const;

  Index rank() const { return rank_; }
  Index count() const { return count_; }
  bool leads() const { return rank_ == 0; }
  /// The same, among the processes on this machine.
  Index local_rank() const { return local_rank_; }
  Index local_count() const { return local_count_; }

  void sum(std::span<float> values) const override;
  void sum(std::span<double> values) const override;
  std::vector<Token> gather(std::span<const Token> values) const override;
  /// Gives every process the bytes that the one ranked `from` has.
  void broadcast(std::string& bytes, Index from = 0) const;

 private:
  int rank_ = 0, count_ = 1, local_rank_ = 0, local_count_ = 1;
  bool started_ = false;
};

}  // namespace canon::detail::playground
