// Block types of your own, by the names that `train` and `compare` will know them by.
#pragma once

#include <canon/model/model_ref.hpp>
#include <functional>
#include <map>
#include <memory>
#include <string>

#ifdef CANON_PLAYGROUND_CUDA
#include <canon/cuda.cuh>
#endif

namespace canon {
class Cuda;
}

namespace canon::detail {

/// A model in the two scalars that the playground trains in on a card.
struct CudaModelRefs {
  ModelRef<float, Cuda> f32;
  ModelRef<Bf16, Cuda> bf16;
};

/// What an experiment may set in a block of any type. Zero leaves the block's own value.
struct BlockSizes {
  Index heads = 0;
  Index mlp_width = 0;
};

}  // namespace canon::detail

namespace canon::playground {

/// The block types that a playground knows beside the presets.
class Models {
 public:
  /// A model of an added type.
  struct Built {
    std::shared_ptr<const void> owner;  ///< Keeps the model alive.
    ModelRef<float> model;              ///< The model on the CPU.
    /// Null unless canon_add_playground was given CUDA.
    std::shared_ptr<const detail::CudaModelRefs> on_cuda{};
  };
  /// Makes a model of one added type, at an experiment's sizes.
  using Build = std::function<Built(const ModelOptions<detail::BlockSizes>&)>;

  /// `S` is a Block or a Cycle, and `block` its options. The experiment gives the vocabulary, width and depth. It also
  /// gives `heads` and `mlp_width` to mixers that have such options.
  template <Schedule S>
  void add(const std::string& name, const typename detail::Blocks<S>::Options& block = {}) {
    const auto build = [block](const ModelOptions<detail::BlockSizes>& sizes) {
      auto options = sizes.with_block(block);
      for (Index i = 0; i < detail::Blocks<S>::period; ++i)
        detail::Blocks<S>::visit_options(i, options.block,
                                         [&](auto& part, const auto* /*type*/) { resize(part, sizes.block); });
      const auto model = std::make_shared<const LanguageModel<S>>(options);
      Built built{.owner = model, .model = *model};
#ifdef CANON_PLAYGROUND_CUDA
      built.on_cuda = std::make_shared<detail::CudaModelRefs>(detail::CudaModelRefs{.f32 = *model, .bf16 = *model});
#endif
      return built;
    };
    require(builders_.emplace(name, build).second, "the block type ", name, " is added twice");
  }

  /// All that have been added, by name.
  const std::map<std::string, Build>& builders() const { return builders_; }

 private:
  static void resize(auto& block, const detail::BlockSizes& sizes) {
    if constexpr (requires { block.mixer.heads; }) {
      if (sizes.heads > 0) block.mixer.heads = sizes.heads;
    }
    if constexpr (requires { block.mlp.width; }) {
      if (sizes.mlp_width > 0) block.mlp.width = sizes.mlp_width;
    }
  }

  std::map<std::string, Build> builders_;
};

}  // namespace canon::playground
