// A policy that derives from one of the library's inherits its describe(). That is right for one that only fixes
// options, and wrong for one that replaces a function. This file tells the two apart.
#pragma once

#include <canon/layers/positions/alibi.hpp>
#include <canon/model/block.hpp>
#include <concepts>
#include <type_traits>

namespace canon::detail {

/// The first of the candidates that P derives from, or else P.
template <class P, class... Candidates>
struct FirstBase : std::type_identity<P> {};
template <class P, class First, class... Rest>
struct FirstBase<P, First, Rest...>
    : std::conditional_t<std::derived_from<P, First>, std::type_identity<First>, FirstBase<P, Rest...>> {};

template <class Result, class Owner>
Owner declaring_class(Result (Owner::*)() const);

/// The class that P's describe() speaks for. A static function does not show its class, so those classes are listed.
template <class P>
struct Describer : FirstBase<P, Nope, Alibi, Residual, GatedResidual, ReZero, NoResidual, NoMemory> {};
template <class P>
  requires requires { detail::declaring_class(&P::describe); }
struct Describer<P> : std::type_identity<decltype(detail::declaring_class(&P::describe))> {};

struct AnyBranch {
  Activations operator()(Activations x) const { return x; }
};

/// For functions that are not templates.
template <class A, class B>
bool is_same_function(A a, B b) {
  if constexpr (std::same_as<A, B>) return a == b;
  return false;
}

template <class P, class Base = typename Describer<P>::type>
bool position_is_as_described() {
  return Added<P> || (is_same_function(&P::rule, &Base::rule) && is_same_function(&P::rotation, &Base::rotation));
}

template <class M>
bool has_described_position(std::type_identity<M>) {
  return true;
}
template <class P>
bool has_described_position(std::type_identity<Attention<P>>) {
  return position_is_as_described<P>();
}

template <class M, class Base = typename Describer<M>::type>
bool mixer_is_as_described() {
  if constexpr (Added<M>) {
    return true;
  } else {
    return InheritsCall<M, Base, Activations, const EmptySite&> && has_described_position(std::type_identity<Base>{});
  }
}

/// True if a residual scheme has the `expand` and `collapse` of its base, which may be static or not.
template <class S, class Base>
bool inherits_ends() {
  using Function = Activations (*)(Context<float, Cpu>&, Activations);
  if constexpr (std::same_as<S, Base>) {
    return true;
  } else if constexpr (requires(Function end) {
                         end = &S::expand, end = &S::collapse, end = &Base::expand, end = &Base::collapse;
                       }) {
    return Function{&S::expand} == Function{&Base::expand} && Function{&S::collapse} == Function{&Base::collapse};
  } else {
    return requires(Method<Base, Activations> end) { end = &S::expand, end = &S::collapse; };
  }
}

template <class S, class Base = typename Describer<S>::type>
bool scheme_is_as_described();

template <class S>
bool has_described_inner_scheme(std::type_identity<S>) {
  return true;
}
template <class Inner>
bool has_described_inner_scheme(std::type_identity<Sandwich<Inner>>) {
  return scheme_is_as_described<Inner>();
}

template <class S, class Base>
bool scheme_is_as_described() {
  return InheritsCall<S, Base, Activations, const AnyBranch&> && inherits_ends<S, Base>() &&
         has_described_inner_scheme(std::type_identity<Base>{});
}

template <class M, class Base = typename Describer<M>::type>
bool memory_is_as_described(const M& memory) {
  // A memory may say whether its layer has one.
  if constexpr (std::is_constructible_v<bool, const Base&>) {
    if (static_cast<bool>(memory) != static_cast<bool>(static_cast<const Base&>(memory))) return false;
  }
  return InheritsCall<M, Base, Activations>;
}

/// The part of a block of type B that computes something other than its description, or null if there is none.
template <class B, class Token, class Channel, class Sites, class Scheme, class Memory>
const char* changed_part(const BasicBlock<Token, Channel, Sites, Scheme, Memory>& block) {
  if (!InheritsCall<B, BasicBlock<Token, Channel, Sites, Scheme, Memory>, const Activations&>) return "block";
  if (!mixer_is_as_described<Token>()) return "token mixer";
  if (!mixer_is_as_described<Channel>()) return "channel mixer";
  if constexpr (HoldsVariant<Sites>) {
    constexpr bool is_named = Added<typename Sites::Variant>;
    static_assert(is_named, "canon: for a config to hold your variant of Canon, give it a PolicyName with a dot");
  } else if (!has_library_canon<Sites, At::A, At::B, At::C, At::D>) {
    return "Canon policy";
  }
  if (!scheme_is_as_described<Scheme>()) return "residual scheme";
  if constexpr (!Added<Memory>) {
    if (!memory_is_as_described(block.memory())) return "memory";
  }
  return nullptr;
}

}  // namespace canon::detail
