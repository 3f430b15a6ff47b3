// Which block each layer has. A schedule is a block, a Repeat or a Cycle, and it starts again when it runs out.
#pragma once

#include <canon/core/scope.hpp>
#include <memory>
#include <tuple>
#include <utility>
#include <vector>

namespace canon {

/// Count turns of a schedule, all with the same options.
template <Index Count, class Inner>
struct Repeat {};

/// The schedules one after another. Its options are a tuple of theirs.
template <class... Parts>
struct Cycle {};

namespace detail {

template <class B>
concept IsBlock = requires { typename B::ResidualScheme; };

template <class S>
inline constexpr bool is_schedule = IsBlock<S>;
template <Index Count, class Inner>
inline constexpr bool is_schedule<Repeat<Count, Inner>> = Count >= 1 && is_schedule<Inner>;
template <class... Parts>
inline constexpr bool is_schedule<Cycle<Parts...>> = sizeof...(Parts) >= 1 && (is_schedule<Parts> && ...);

/// A constraint that fails with advice.
template <bool IsSchedule>
consteval bool expect_schedule() {
  static_assert(IsSchedule, "canon: a model is made of blocks: Block<...>, or Cycle and Repeat of at least one");
  return true;
}

/// The blocks of a schedule. Layers are appended in order, and `i` counts those that this schedule holds.
template <class B>
class Blocks {
 public:
  using Options = typename B::Options;
  using ResidualScheme = typename B::ResidualScheme;
  static constexpr Index period = 1;

  static Recipe recipe(const Options& options) { return B::recipe(options); }

  void append(Index /*i*/, const Scope& scope, const Options& options) {
    blocks_.push_back(std::make_shared<const B>(scope.following(recipe(options)), options));
  }
  void visit(Index i, const auto& f) const { f(*static_cast<const B*>(blocks_[i].get())); }
  /// Calls f with the options of a layer, and with a null pointer that says which block they are for.
  static void visit_options(Index /*i*/, Options& options, const auto& f) {
    f(options, static_cast<const B*>(nullptr));
  }

 private:
  std::vector<std::shared_ptr<const void>> blocks_;  // Untyped, so that all block types share one vector's code.
};

template <Index Count, class Inner>
class Blocks<Repeat<Count, Inner>> : public Blocks<Inner> {
 public:
  static constexpr Index period = Count * Blocks<Inner>::period;
};

template <class First, class... Rest>
class Blocks<Cycle<First, Rest...>> {
 public:
  using Options = std::tuple<typename Blocks<First>::Options, typename Blocks<Rest>::Options...>;
  using ResidualScheme = typename Blocks<First>::ResidualScheme;
  static constexpr Index period = (Blocks<First>::period + ... + Blocks<Rest>::period);

  static_assert((std::same_as<ResidualScheme, typename Blocks<Rest>::ResidualScheme> && ...),
                "canon: all blocks of a model must have the same residual scheme");

  static Recipe recipe(const Options& options) { return Blocks<First>::recipe(std::get<0>(options)); }

  void append(Index i, const Scope& scope, const Options& options) {
    locate(i, [&](auto part, Index j) { std::get<part>(parts_).append(j, scope, std::get<part>(options)); });
  }
  void visit(Index i, const auto& f) const {
    locate(i, [&](auto part, Index j) { std::get<part>(parts_).visit(j, f); });
  }
  static void visit_options(Index i, Options& options, const auto& f) {
    locate(i, [&](auto part, Index j) {
      std::tuple_element_t<part, Parts>::visit_options(j, std::get<part>(options), f);
    });
  }

 private:
  using Parts = std::tuple<Blocks<First>, Blocks<Rest>...>;

  /// Calls f with the part that holds layer i, and that layer's index among the part's.
  template <std::size_t Part = 0>
  static void locate(Index i, const auto& f, Index start = 0) {
    constexpr Index length = std::tuple_element_t<Part, Parts>::period;
    if constexpr (Part < sizeof...(Rest)) {
      if (i % period >= start + length) return locate<Part + 1>(i, f, start + length);
    }
    f(std::integral_constant<std::size_t, Part>{}, i / period * length + i % period - start);
  }

  Parts parts_;
};

}  // namespace detail

/// Says which block each layer has: a Block, or a Repeat or Cycle of schedules. It starts again when it runs out.
template <class S>
concept Schedule = detail::is_schedule<S>;

}  // namespace canon
