// Arguments that users often give by mistake. A deleted overload takes each, so that the compiler shows one line, with
// advice in its comment, in place of every overload that does not fit.
#pragma once

#include <canon/core/view.hpp>
#include <concepts>
#include <iterator>
#include <span>

namespace canon::detail {

template <class List>
using ElementOf = std::iter_value_t<decltype(std::begin(std::declval<List&>()))>;

/// Ids of another type than Token, such as the int64_t of PyTorch.
template <class List>
concept WrongTokens = std::integral<ElementOf<List>> && !std::convertible_to<List, std::span<const Token>>;

/// A list of numbers where a View<T> belongs.
template <class List, class T>
concept NotAView = std::floating_point<ElementOf<List>> && !std::convertible_to<List, View<T>>;

/// Takes any argument, even one in braces.
struct Anything {
  Anything(const auto&... /*values*/) {}
};

}  // namespace canon::detail
