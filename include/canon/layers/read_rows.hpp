// A prompt needs only its last token's logits. The last block's MLP then need not run on the earlier tokens.
#pragma once

#include <canon/layers/decoding.hpp>

namespace canon::detail {

/// Which rows of a result the caller reads. Last is only for one sequence, outside training.
enum class ReadRows : std::uint8_t { All, Last };

/// True for the types of block that have `run(ctx, stream, ReadRows)`. It is false for a type that derives from one,
/// which may mix tokens again afterwards.
template <class B>
inline constexpr bool skips_unread_rows = false;

/// Applies the second half of a block to as many of the stream's last rows as are needed. ReadRows::Last is only for
/// the library's MLP and Canon in a plain residual. Canon-C, D and M each reach taps - 1 tokens back, so after that
/// many for each, their histories and the last row are as if no row had been skipped.
template <class T, class D>
Tensor<T> run_mlp_half(const auto& sublayer, Context<T, D> ctx, const Tensor<T>& stream, const CanonSettings& canon,
                       ReadRows read) {
  const Index sites = (overlap(canon.sites, At::CD) ? 2 : 0) + (overlap(canon.sites, At::M) ? 1 : 0);
  const Index needed = 1 + sites * (canon.taps - 1);
  const bool skips = read == ReadRows::Last && needed < stream.rows() &&
                     may_fuse<op::NormForward, op::CanonForward, op::LinearForward, op::ActivationForward, op::Add,
                              op::NormCanonForward, op::CanonGateForward>(ctx);
  if (!skips) return sublayer(ctx, stream);
  ctx.sequences.offsets = {};
  sublayer(ctx, Tensor<T>{.view = stream.view.row_range(stream.rows() - needed, needed)});
  return stream;
}

}  // namespace canon::detail
