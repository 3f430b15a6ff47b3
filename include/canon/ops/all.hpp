// The operations that a back end implements.
#pragma once

#include <canon/ops/activation.hpp>
#include <canon/ops/adamw.hpp>
#include <canon/ops/add.hpp>
#include <canon/ops/attention.hpp>
#include <canon/ops/blend.hpp>
#include <canon/ops/canon.hpp>
#include <canon/ops/canon_forms.hpp>
#include <canon/ops/channels_first.hpp>
#include <canon/ops/cross_entropy.hpp>
#include <canon/ops/decoding.hpp>
#include <canon/ops/embedding.hpp>
#include <canon/ops/fusions.hpp>
#include <canon/ops/gates.hpp>
#include <canon/ops/linear.hpp>
#include <canon/ops/memory.hpp>
#include <canon/ops/norm.hpp>
#include <canon/ops/rope.hpp>
#include <canon/ops/routing.hpp>
#include <canon/ops/scan.hpp>
#include <canon/ops/selective_scan.hpp>
#include <canon/ops/streams.hpp>

/// Calls X with the name of each operation that is templated on its scalar, for explicit instantiation.
#define CANON_FOR_EACH_OP(X) \
  X(ActivationForward)       \
  X(ActivationBackward)      \
  X(AdamWStep)               \
  X(Add)                     \
  X(AttentionForward)        \
  X(AttentionBackward)       \
  X(Blend)                   \
  X(CanonForward)            \
  X(CanonBackward)           \
  X(ChannelsFirstForward)    \
  X(ChannelsFirstBackward)   \
  X(Combine)                 \
  X(CrossEntropy)            \
  X(Dispatch)                \
  X(DynamicTapsForward)      \
  X(DynamicTapsBackward)     \
  X(EmbeddingForward)        \
  X(EmbeddingBackward)       \
  X(LinearForward)           \
  X(LinearBackward)          \
  X(MemoryGateForward)       \
  X(MemoryGateBackward)      \
  X(MixStreamsForward)       \
  X(MixStreamsBackward)      \
  X(NgramRows)               \
  X(NormForward)             \
  X(NormBackward)            \
  X(Rotate)                  \
  X(RouteForward)            \
  X(RouteBackward)           \
  X(ScaleHeadsForward)       \
  X(ScaleHeadsBackward)      \
  X(ScanForward)             \
  X(ScanBackward)            \
  X(ScatterRows)             \
  X(SelectiveScanForward)    \
  X(SelectiveScanBackward)   \
  X(ShareTapsForward)        \
  X(ShareTapsBackward)       \
  X(SoftplusForward)         \
  X(SoftplusBackward)        \
  X(StreamMapsForward)       \
  X(StreamMapsBackward)      \
  X(SumOfSquares)

/// The same for the fusions.
#define CANON_FOR_EACH_FUSION(X) \
  X(NormCanonForward)            \
  X(NormCanonBackward) X(CanonRotateForward) X(CanonRotateBackward) X(CanonGateForward) X(CanonGateBackward)
