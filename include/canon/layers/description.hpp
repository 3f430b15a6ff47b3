// How a policy says what it is called and which options it has, so that a config can hold it.
#pragma once

#include <array>
#include <canon/ops/activation.hpp>
#include <canon/ops/rope.hpp>
#include <concepts>
#include <string_view>
#include <type_traits>

namespace canon {

/// What a policy is called. Declare it as `static constexpr PolicyName name`.
struct PolicyName {
  /// In a config. It becomes stored data. Yours must contain a dot, as in "mylab.dilated", and the library's never do.
  const char* stored = "";
  const char* type = "";  ///< In C++ source, for type_name().
};

/// How a config spells the values of an enum, in their order from 0. Specialise it for an enum among your options.
template <class Enum>
inline constexpr std::array<const char*, 0> stored_names{};
/// The spellings of Activation.
template <>
inline constexpr std::array stored_names<Activation>{"silu", "gelu",      "squared_relu", "sigmoid",
                                                     "relu", "gelu_tanh", "identity"};
/// The spellings of RopePairs.
template <>
inline constexpr std::array stored_names<RopePairs>{"halves", "adjacent"};
/// The spellings of RopeBlend.
template <>
inline constexpr std::array stored_names<RopeBlend>{"llama3", "yarn", "unrounded_yarn"};

namespace detail {

template <class Enum>
const char* stored_name(Enum value) {
  static_assert(!stored_names<Enum>.empty(), "canon: to store an enum, specialise canon::stored_names for it");
  return stored_names<Enum>.at(static_cast<std::size_t>(value));
}

/// A policy of the user's that a config can name. One that only inherits a name of the library's is not.
template <class P>
concept Added = std::same_as<decltype(P::name), const PolicyName> &&
                (std::string_view(P::name.stored).find('.') != std::string_view::npos);

/// Calls f(key, member) for each member of a struct of options, which may be const.
template <class Options>
void visit_fields(Options& options, auto&& f) {
  constexpr bool has_fields = requires { Options::fields(options, f); };
  static_assert(has_fields || std::is_empty_v<Options>,
                "canon: options that a config holds need `static void fields(auto& options, auto& f)`");
  if constexpr (has_fields) Options::fields(options, f);
}

}  // namespace detail

}  // namespace canon
