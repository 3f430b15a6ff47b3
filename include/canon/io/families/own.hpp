// The library's own config, of type "canon", for models that no published family describes. Its keys are the fields of
// the Options structs. They are stored data: add to them, but never rename one.
#pragma once

#include <canon/io/families/common.hpp>

namespace canon::detail {

inline constexpr Index own_format_version = 1;

// Each overload calls f(key, field) for the fields of one struct, which serves for reading and for writing.
void for_fields(auto& f, RopeScaling& o) {
  f("factor", o.factor), f("original_context", o.original_context), f("low_frequency", o.low_frequency),
      f("high_frequency", o.high_frequency);
}
void for_fields(auto& f, RopeOptions& o) {
  f("theta", o.theta), f("channels", o.channels), f("heads", o.heads), f("pairs", o.pairs), f("scaling", o.scaling);
}
void for_fields(auto& f, HardAlibi::Options& o) { f("masked_heads", o.masked_heads); }
void for_fields(auto& f, AttentionSpec& o) {
  f("heads", o.heads), f("kv_heads", o.kv_heads), f("head_dim", o.head_dim), f("window", o.window);
  f("bias", o.bias), f("qk_norm", o.qk_norm), f("position", o.position);
}
void for_fields(auto& f, GlaOptions& o) {
  f("heads", o.heads), f("kv_heads", o.kv_heads), f("expand_k", o.expand_k), f("expand_v", o.expand_v),
      f("conv", o.conv);
  f("conv_taps", o.conv_taps), f("output_gate", o.output_gate), f("gate_rank", o.gate_rank),
      f("min_log_decay", o.min_log_decay);
}
void for_fields(auto& f, GatedDeltaNetOptions& o) {
  f("heads", o.heads), f("head_dim", o.head_dim), f("expand_v", o.expand_v), f("conv", o.conv),
      f("conv_taps", o.conv_taps);
  f("output_gate", o.output_gate), f("gate_rank", o.gate_rank);
}
void for_fields(auto& f, Mamba2Options& o) {
  f("expand", o.expand), f("heads", o.heads), f("head_dim", o.head_dim), f("state_size", o.state_size),
      f("groups", o.groups);
  f("conv", o.conv), f("conv_taps", o.conv_taps), f("conv_bias", o.conv_bias), f("bias", o.bias);
  f("min_step", o.min_step), f("max_step", o.max_step);
}
void for_fields(auto& f, Mamba1Options& o) {
  f("inner", o.inner), f("state_size", o.state_size), f("step_rank", o.step_rank), f("conv", o.conv),
      f("conv_taps", o.conv_taps);
  f("conv_bias", o.conv_bias), f("bias", o.bias);
}
void for_fields(auto& f, MlpSpec& o) {
  f("gated", o.form.gated), f("activation", o.form.activation), f("width", o.options.width), f("bias", o.options.bias);
}
void for_fields(auto& f, ExpertsSpec& o) {
  f("gated", o.form.gated), f("activation", o.form.activation), f("count", o.options.count),
      f("top_k", o.options.top_k);
  f("width", o.options.width), f("capacity", o.options.capacity), f("balance", o.options.balance),
      f("z_loss", o.options.z_loss);
  f("always_renormalize", o.options.always_renormalize);
}
void for_fields(auto& f, CanonSettings& o) {
  f("sites", o.sites), f("taps", o.taps), f("residual", o.residual), f("silu", o.silu), f("bias", o.bias),
      f("frozen", o.frozen);
}
void for_fields(auto& f, ResidualSpec& o) { f("type", o.kind), f("sandwich", o.sandwich), f("streams", o.streams); }
void for_memory_fields(auto& f, auto& o) {
  f("layers", o.layers), f("rows", o.rows), f("row_width", o.row_width), f("context_tokens", o.context_tokens);
  f("context_reset", o.context_reset), f("rejecting", o.rejecting);
}
void for_fields(auto& f, EngramOptions& o) {
  for_memory_fields(f, o);
  f("order", o.order), f("heads", o.heads), f("padding", o.padding), f("seed", o.seed);
}
template <bool Gated>
void for_fields(auto& f, BasicBigramOptions<Gated>& o) {
  for_memory_fields(f, o);
  f("first_token", o.first_token), f("symbols", o.symbols), f("multiplier", o.multiplier),
      f("skips_zero", o.skips_zero);
}
void for_fields(auto& f, BlockSpec& o) {
  f("mixer", o.mixer), f("mlp", o.mlp), f("canon", o.canon), f("residual", o.residual), f("memory", o.memory);
}
void for_fields(auto& f, ModelSpec& o) {
  f("vocab", o.vocab), f("width", o.width), f("layers", o.layers), f("tied", o.tied), f("norm_eps", o.norm_eps);
  f("init_deviation", o.init_deviation), f("padding_token", o.padding_token), f("blocks", o.block);
  f("zero_centered_norms", o.zero_centered_norms), f("scale_output_init", o.scale_output_init);
  f("scale_embedding", o.scale_embedding);
}
template <class Empty>
  requires std::is_empty_v<Empty>
void for_fields(auto& /*f*/, Empty& /*options*/) {}

// The stored names of an enum's values, or of a variant's types, in their order.
constexpr auto stored_names(const RopePairs&) { return std::array{"halves", "adjacent"}; }
constexpr auto stored_names(const Activation&) { return activation_names; }
constexpr auto stored_names(const At&) {
  return std::array{"", "A", "B", "AB", "C", "AC", "BC", "ABC", "D", "AD", "BD", "ABD", "CD", "ACD", "BCD", "ABCD"};
}
constexpr auto stored_names(const QkNorm&) { return std::array{"none", "whole", "per_head"}; }
constexpr auto stored_names(const ResidualSpec::Kind&) { return residual_names; }
constexpr auto stored_names(const MemorySpec&) { return std::array{"none", "engram", "bigram", "ple_ngrammer"}; }
constexpr auto stored_names(const PositionSpec&) { return std::array{"rope", "nope", "alibi", "hard_alibi"}; }
constexpr auto stored_names(const TokenMixerSpec&) {
  return std::array{"attention", "gla", "gated_delta_net", "mamba2", "mamba1"};
}
constexpr auto stored_names(const ChannelMixerSpec&) { return std::array{"mlp", "experts", "none"}; }

struct FieldWriter {
  Json object = Json::object();

  template <class Value>
  void operator()(const char* key, Value& value) {
    object[key] = json(value);
  }

  template <class Value>
  static Json json(Value& value) {
    if constexpr (std::floating_point<Value>) {
      return json_number(value);
    } else if constexpr (std::integral<Value> || std::same_as<Value, std::vector<Index>>) {
      return value;
    } else if constexpr (std::is_enum_v<Value>) {
      return stored_names(value)[static_cast<std::size_t>(value)];
    } else {
      FieldWriter writer;
      for_fields(writer, value);
      return writer.object;
    }
  }
  template <class... Kinds>
  static Json json(std::variant<Kinds...>& value) {
    Json object = std::visit([](auto& kind) { return json(kind); }, value);
    object["type"] = stored_names(value)[value.index()];
    return object;
  }
  static Json json(std::vector<BlockSpec>& blocks) {
    Json list = Json::array();
    for (BlockSpec& block : blocks) list.push_back(json(block));
    return list;
  }
};

/// A missing key leaves its field at the default.
struct FieldReader {
  Fields fields;

  template <class Value>
  void operator()(const char* key, Value& value) const {
    if constexpr (std::same_as<Value, bool>) {
      value = fields.flag(key, value);
    } else if constexpr (std::floating_point<Value>) {
      value = fields.real(key, value);
    } else if constexpr (std::integral<Value>) {
      value = static_cast<Value>(
          fields.integer(key, value, -1, std::same_as<Value, Token> ? max_dimension : Index{1} << 48));
    } else if constexpr (std::is_enum_v<Value>) {
      const auto names = stored_names(value);
      value = static_cast<Value>(fields.choice(key, names, names[static_cast<std::size_t>(value)]));
    } else if (fields.has(key)) {
      FieldReader{fields.object(key)}.read(value);
    }
  }
  void operator()(const char* key, std::vector<Index>& list) const {
    if (fields.has(key)) list = fields.integers(key, 0, max_repeats);
  }
  void operator()(const char* key, std::vector<BlockSpec>& blocks) const {
    for (const Fields& block : fields.objects(key)) FieldReader{block}.read(blocks.emplace_back());
  }

  template <class Value>
  void read(Value& value) const {
    for_fields(*this, value);
    fields.finish();
  }
  template <class... Kinds>
  void read(std::variant<Kinds...>& value) const {
    value = std::array{std::variant<Kinds...>(Kinds{})...}[fields.choice("type", stored_names(value), "")];
    std::visit([this](auto& kind) { this->read(kind); }, value);
  }
};

inline Described read_own(const Fields& config) {
  config.expect(config.size("format_version", own_format_version) <= own_format_version, "format_version", "at most ",
                own_format_version, ": a later version of the library wrote this file");
  ModelSpec spec;
  FieldReader{config.object("model")}.read(spec);
  return {spec, {}};
}

inline Json write_own(ModelSpec spec) {
  return {{"model_type", "canon"}, {"format_version", own_format_version}, {"model", FieldWriter::json(spec)}};
}

}  // namespace canon::detail
