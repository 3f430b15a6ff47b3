// The families that the library reads and writes, listed once.
#pragma once

#include <canon/io/families/gated_delta_net.hpp>
#include <canon/io/families/gla.hpp>
#include <canon/io/families/lfm2.hpp>
#include <canon/io/families/llama.hpp>
#include <canon/io/families/llama_canon.hpp>
#include <canon/io/families/mamba1.hpp>
#include <canon/io/families/mamba2.hpp>
#include <canon/io/families/mistral.hpp>
#include <canon/io/families/mixtral.hpp>
#include <canon/io/families/own.hpp>
#include <canon/io/families/qwen.hpp>
#include <canon/io/families/qwen3_5.hpp>
#include <canon/io/families/stock_with_canon.hpp>

namespace canon::detail {

/// In the order that saving tries them: the library's, then the user's, and last the one that takes any model.
inline std::vector<Family> all_families(const Registry& registry) {
  std::vector<Family> families{
      llama_family(),           llama_canon_family(),  mixtral_family(),     gla_family(),
      gated_delta_net_family(), mamba2_canon_family(), mamba1_family(),      mistral_family(),
      ministral_family(),       qwen2_family(),        qwen3_family(),       lfm2_family(),
      qwen3_5_text_family(),    qwen3_5_family(),      mamba2_family(),      mistral_canon_family(),
      ministral_canon_family(), qwen2_canon_family(),  qwen3_canon_family(),
  };
  for (const auto& family : RegistryAccess::families(registry)) families.push_back(*family);
  families.push_back(own_family(registry));
  return families;
}

}  // namespace canon::detail

inline void canon::Registry::add(const Family& family) {
  require(!family.model_type.empty() && family.read, "a Family needs a model_type and a function to read it");
  require(std::ranges::count(detail::all_families(*this), family.model_type, &Family::model_type) == 0,
          "there is a family with the model_type ", family.model_type, " already");
  families_.push_back(std::make_shared<const Family>(family));
}
