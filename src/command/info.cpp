// `canon info` and `canon variants`.
#include <canon/model/type_name.hpp>
#include <cmath>
#include <iomanip>
#include <iostream>

#include "named_models.hpp"
#include "preset_names.hpp"

namespace canon::detail::command {

void info(const InfoArguments& arguments) {
  const Config config = open_model(arguments.model);
  const ModelSpec& spec = config.spec;
  const DynamicModel model(spec);
  const Layout& layout = model.layout();
  const auto flops = std::llround(layout.flops_per_token(arguments.tokens));
  const nlohmann::ordered_json facts{
      {"type", type_name(spec)},
      {"model_type", config.json["model_type"].get<std::string>()},
      {"vocab", spec.vocab},
      {"width", spec.width},
      {"layers", spec.layers},
      {"parameters", config.stored_parameter_count(layout)},
      {"canon_parameters", layout.canon_parameter_count()},
      {"conv_b_parameters", config.conv_parameter_count(layout)},
      {"tensors", stored_tensors(layout, config.names).size()},
      {"tokens", arguments.tokens},
      {"flops_per_token", flops},
      {"train_flops_per_token", 3 * flops},
      {"state_bytes", std::llround(layout.state_values(arguments.tokens) * sizeof(float))},
  };
  if (arguments.json) {
    std::cout << facts.dump() << '\n';
    return;
  }
  for (const auto& fact : facts.items()) {
    const auto& value = fact.value();
    std::cout << std::left << std::setw(23) << fact.key()
              << (value.is_string() ? value.get<std::string>() : value.dump()) << '\n';
  }
}

void variants(bool json) {
  Json list = Json::array();
  for (const std::string& name : preset_names()) {
    ModelArguments preset;
    preset.name = name;
    const std::string type = type_name(open_model(preset).spec);
    list.push_back({{"name", name}, {"type", type}});
    if (!json) std::cout << std::left << std::setw(15) << name << type << '\n';
  }
  if (json) std::cout << list.dump() << '\n';
}

}  // namespace canon::detail::command
