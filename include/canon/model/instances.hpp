// What canon::compiled has built already, for float on the Cpu. A file that links it skips these, which takes most of
// the time out of compiling a model. src/instances.cpp includes this to define them.
#pragma once

#include <canon/cpu/device.hpp>
#include <canon/model/generate.hpp>
#include <canon/model/presets.hpp>
#include <canon/train/trainer.hpp>

#ifdef CANON_BUILDS_INSTANCES
#define CANON_INSTANCE template
#else
#define CANON_INSTANCE extern template
#endif

namespace canon {

CANON_INSTANCE class Parameters<float, Cpu>;
CANON_INSTANCE class Session<float, Cpu>;
CANON_INSTANCE class Backprop<float, Cpu>;
CANON_INSTANCE class Trainer<float, Cpu>;

namespace detail {
using CpuContext = Context<float, Cpu>;
}

CANON_INSTANCE Tensor<float> add(detail::CpuContext&, Tensor<float>, Tensor<float>, Tensor<float>);
CANON_INSTANCE Tensor<float> conv(detail::CpuContext&, Tensor<float>, Param, State, ConvOptions);
CANON_INSTANCE Tensor<float> rms_norm(detail::CpuContext&, Tensor<float>, Param, op::Norm, Tensor<float>);
CANON_INSTANCE Tensor<float> glu(detail::CpuContext&, Tensor<float>, Tensor<float>, Activation);
CANON_INSTANCE Tensor<float> softplus(detail::CpuContext&, Tensor<float>, Param, op::Softplus);
CANON_INSTANCE Tensor<float> scale_heads(detail::CpuContext&, Tensor<float>, Param, op::Factor);
CANON_INSTANCE void rotate(detail::CpuContext&, Tensor<float>, const op::Rotation&);
CANON_INSTANCE Tensor<float> attend(detail::CpuContext&, Tensor<float>, Tensor<float>, Tensor<float>, Index,
                                    op::DistanceRule, KeyValueCache);

namespace detail {

CANON_INSTANCE Tensor<float> linear(CpuContext&, Tensor<float>, Param, Param, View<Index>, Tensor<float>);
CANON_INSTANCE Tensor<float> add_branch(CpuContext&, Tensor<float>, Tensor<float>);
CANON_INSTANCE Tensor<float> fused_norm_canon(CpuContext&, const RmsNorm&, const Conv&, Tensor<float>);
CANON_INSTANCE Tensor<float> fused_canon_rotate(CpuContext&, const Conv&, Tensor<float>, const op::QkRotation&);
CANON_INSTANCE Tensor<float> fused_canon_gate(CpuContext&, const Conv&, Tensor<float>, Activation);
CANON_INSTANCE Tensor<float> update_stream(CpuContext&, const Tensor<float>&, Layer<float, Cpu>);

// The halves of the presets' blocks, with Canon and without. These are then optimised in any build type.
#define CANON_SUBLAYER(Mixer, Outer, Inner)                                                                       \
  CANON_INSTANCE Sublayer<Mixer, Outer, Inner, Residual>::Sublayer(                                               \
      const Scope&, const SublayerPlace&, const Mixer::Options&, const CanonSettings&, const Residual::Options&); \
  CANON_INSTANCE Tensor<float> Sublayer<Mixer, Outer, Inner, Residual>::run(const void*, CpuContext&,             \
                                                                            const Tensor<float>&)
#define CANON_SUBLAYERS(Mixer, Inner)       \
  CANON_SUBLAYER(Mixer, CanonLayer, Inner); \
  CANON_SUBLAYER(Mixer, EmptySite, EmptySite)
CANON_SUBLAYERS(Attention<Rope>, CanonLayer);
CANON_SUBLAYERS(SwiGlu, CanonLayer);
CANON_SUBLAYERS(Gla, EmptySite);
CANON_SUBLAYERS(GatedDeltaNet, EmptySite);
CANON_SUBLAYERS(Mamba2, EmptySite);
#undef CANON_SUBLAYERS
#undef CANON_SUBLAYER

}  // namespace detail
}  // namespace canon

#undef CANON_INSTANCE
