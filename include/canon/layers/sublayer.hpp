// The parts of a block. Each half is a norm, an outer Canon site, a mixer with its inner site, and a last site,
// inside a residual scheme.
#pragma once

#include <canon/layers/decoding.hpp>
#include <canon/layers/key_value_sites.hpp>
#include <canon/layers/memory/requests.hpp>
#include <canon/layers/policy.hpp>
#include <canon/layers/residuals/residual.hpp>
#include <canon/layers/stream.hpp>

namespace canon::detail {

struct SublayerPlace {
  const char* norm;
  const char* mixer;
  At outer;
  At inner;
  At last;
};

/// Tensors are named as in a Hugging Face Llama. Files of other families are renamed as they are read and written.
inline constexpr SublayerPlace token_sublayer{
    .norm = "input_layernorm", .mixer = "self_attn", .outer = At::A, .inner = At::B, .last = At::O};
inline constexpr SublayerPlace channel_sublayer{
    .norm = "post_attention_layernorm", .mixer = "mlp", .outer = At::C, .inner = At::D, .last = At::M};

/// Whether a scheme is x + branch(x) and no more. One that derives from Residual may do anything.
template <class Scheme>
bool is_plain_sum(const Scheme& /*scheme*/) {
  return std::same_as<Scheme, Residual>;
}

template <class M, class Outer, class Inner, class Scheme, class CanonOptions = CanonSettings, class Last = EmptySite>
class Sublayer {
 public:
  Sublayer(const Scope& scope, const SublayerPlace& place, const typename M::Options& options,
           const CanonOptions& canon, const typename Scheme::Options& residual);

  const M& mixer() const { return mixer_; }
  const Scheme& scheme() const { return scheme_; }

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, const Tensor<T>& stream) const {
    if constexpr (has_decoding_fusions<D>) {
      if (is_plain_sum(scheme_) && !last_ && may_fuse<op::LinearForward, op::Add>(ctx))
        return add_in_place(ctx, stream);
    }
    return update_stream(ctx, stream, Layer<T, D>{this, &run<T, D>});
  }

 private:
  template <class T, class D>
  Tensor<T> mixer_input(Context<T, D>& ctx, Tensor<T> x) const {
    ctx.mixer_input = norm_then_site(ctx, norm_, outer_, x);
    return ctx.mixer_input;
  }

  /// What update_stream does for a plain sum, with the sum inside the mixer's last product.
  template <class T, class D>
  Tensor<T> add_in_place(Context<T, D>& ctx, const Tensor<T>& stream) const {
    const Index mark = ctx.arena.used();
    detail::open_branch_of(mixer_, ctx, mixer_input(ctx, stream), inner_).add_to(ctx, stream);
    ctx.arena.rewind(mark);
    return stream;
  }

  template <class T, class D>
  static Tensor<T> run(const void* erased, Context<T, D>& ctx, const Tensor<T>& stream);

  Sublayer(const Scope& scope, const Scope& inside, const SublayerPlace& place, const typename M::Options& options,
           const CanonOptions& canon, const typename Scheme::Options& residual)
      : norm_(scope, place.norm, scope.width), outer_(scope, place.outer, scope.width, canon), mixer_(inside, options),
        inner_(inside, place.inner, widths_for<Inner>(mixer_), canon), last_(scope, place.last, scope.width, canon),
        scheme_(inside, residual) {}

  RmsNorm norm_;
  [[no_unique_address]] Outer outer_;
  M mixer_;
  [[no_unique_address]] Inner inner_;
  [[no_unique_address]] Last last_;
  [[no_unique_address]] Scheme scheme_;
};

// These are not inline, so a file that links canon::compiled need not compile those of the usual blocks.

template <class M, class Outer, class Inner, class Scheme, class CanonOptions, class Last>
[[gnu::noinline]] Sublayer<M, Outer, Inner, Scheme, CanonOptions, Last>::Sublayer(
    const Scope& scope, const SublayerPlace& place, const typename M::Options& options, const CanonOptions& canon,
    const typename Scheme::Options& residual)
    : Sublayer(scope, scope / place.mixer, place, options, canon, residual) {}

template <class M, class Outer, class Inner, class Scheme, class CanonOptions, class Last>
template <class T, class D>
Tensor<T> Sublayer<M, Outer, Inner, Scheme, CanonOptions, Last>::run(const void* erased, Context<T, D>& ctx,
                                                                     const Tensor<T>& stream) {
  const Sublayer& self = *static_cast<const Sublayer*>(erased);
  return self.scheme_(ctx, stream, [&](Tensor<T> x) {
    return self.last_(ctx, self.mixer_(ctx, self.mixer_input(ctx, x), self.inner_));
  });
}

/// What comes before the two halves. A memory returns the whole stream, and may say that a layer has none.
template <class M>
class MemorySublayer {
 public:
  [[gnu::noinline]] MemorySublayer(const Scope& scope, Index streams, const typename M::Options& options)
      : memory_(inside(scope, streams), options) {}

  const M& memory() const { return memory_; }

  template <class T, class D>
  Tensor<T> operator()(Context<T, D>& ctx, const Tensor<T>& stream) const {
    if (!is_active(memory_)) return stream;
    return update_stream(ctx, stream, Layer<T, D>{&memory_, &run<T, D>});
  }

 private:
  static Scope inside(const Scope& scope, Index streams) {
    Scope inner = scope / "memory";
    inner.streams = streams;
    return inner;
  }

  template <class T, class D>
  static Tensor<T> run(const void* memory, Context<T, D>& ctx, const Tensor<T>& stream) {
    return (*static_cast<const M*>(memory))(ctx, stream);
  }

  [[no_unique_address]] M memory_;
};

}  // namespace canon::detail
