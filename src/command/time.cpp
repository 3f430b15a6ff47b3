#include "time.hpp"

#include <iomanip>
#include <iostream>

namespace canon::detail::command {

void time(const TimeArguments& arguments) {
  check_weights_flag(arguments.weights, arguments.device);
  const bool on_cpu = arguments.device != "cuda";
  const Cpu cpu(
      {.threads = on_cpu ? arguments.threads : 1, .bf16_products = arguments.dtype == "bf16", .isa = arguments.isa});
  const Figures figures = on_cpu ? Timer<float, Cpu>(arguments, cpu).run() : time_on_cuda(arguments);
  nlohmann::ordered_json object;
  for (const auto& [name, value] : figures) {
    object[name] = name.ends_with("_ms") ? Json(std::round(value * 1e4) / 1e4) : Json(std::llround(value));
    if (!arguments.json) std::cout << std::left << std::setw(18) << name << object[name].dump() << '\n';
  }
  if (on_cpu && !arguments.json) std::cout << std::setw(18) << "isa" << to_string(cpu.isa()) << '\n';
  if (arguments.json) std::cout << object.dump() << '\n';
}

}  // namespace canon::detail::command
