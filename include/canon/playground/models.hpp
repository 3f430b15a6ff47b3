// Block types of your own, by the names that `train` and `compare` will know them by.
#pragma once

#include <canon/model/model_ref.hpp>
#include <functional>
#include <map>
#include <memory>
#include <string>

namespace canon::detail {

/// What an experiment may set in a block of any type. Zero leaves the block's own value.
struct BlockSizes {
  Index heads = 0;
  Index mlp_width = 0;
};

}  // namespace canon::detail

namespace canon::playground {

class Models {
 public:
  struct Built {
    std::shared_ptr<const void> owner;
    ModelRef<float> model;
  };
  using Build = std::function<Built(const ModelOptions<detail::BlockSizes>&)>;

  /// `S` is a Block or a Cycle, and `block` its options. The experiment gives the vocabulary, width and depth. It also
  /// gives `heads` and `mlp_width` to mixers that have such options.
  template <Schedule S>
  void add(const std::string& name, const typename detail::Blocks<S>::Options& block = {}) {
    const auto build = [block](const ModelOptions<detail::BlockSizes>& sizes) {
      auto options = sizes.with_block(block);
      for (Index i = 0; i < detail::Blocks<S>::period; ++i)
        detail::Blocks<S>::visit_options(i, options.block, [&](auto& own) { resize(own, sizes.block); });
      const auto model = std::make_shared<const LanguageModel<S>>(options);
      return Built{model, *model};
    };
    require(builders_.emplace(name, build).second, "the block type ", name, " is added twice");
  }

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
