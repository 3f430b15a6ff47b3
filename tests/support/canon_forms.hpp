// A model that has every newer form of Canon.
#pragma once

#include <canon/model/spec.hpp>

/// Each layer has another form and other mixers.
inline canon::ModelSpec every_canon_form() {
  using namespace canon;
  const AttentionSpec grouped{.heads = 4, .kv_heads = 2, .qk_norm = QkNorm::PerHead};
  const MlpSpec mlp{.options = {.width = 8}};
  const TapsStarts start = TapsStarts{}.with(At::K, TapsStart::Identity).with(At::M, TapsStart::Zero);
  return {.vocab = 11,
          .width = 16,
          .layers = 3,
          .block = {{.mixer = grouped,
                     .mlp = ExpertsSpec{.options = {.count = 3, .width = 6}},
                     .canon = {.sites = At::A | At::KVOM, .taps = 3, .start = start, .dynamic_head_size = 4}},
                    {.mixer = GlaOptions{.heads = 2},
                     .mlp = mlp,
                     .canon = {.sites = At::BD | At::O, .layers = {.first = 1}, .shared_head_size = 4}},
                    {.mixer = grouped, .mlp = mlp, .canon = {.sites = At::BCD | At::M, .dynamic_rank = 2}}}};
}
