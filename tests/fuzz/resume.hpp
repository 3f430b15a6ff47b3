// A run's resume file, read on into the next step of training.
#pragma once

#include <canon/io/checksum.hpp>

#include "playground/history.hpp"
#include "playground/resume_file.hpp"
#include "playground/run.hpp"
#include "target.hpp"

namespace fuzz {

/// An input that starts with a brace is a run's state and then its lines of metrics. They go into a file with the right
/// checksum, whose other tensors are those of a real run, or as the state's key `tensors` changes them. Any other input
/// is a whole file.
struct Resume : Target {
  const canon::detail::playground::Experiment experiment = canon::detail::playground::parse_experiment(
      R"({"task": {"name": "copy-small", "N": 2}, "model": {"width": 4, "layers": 1, "mlp_width": 4},
          "variants": ["llama"], "training": {"steps": 3, "batch": 1, "context": 6, "evaluations": 1,
          "validation_size": 1, "test_size": 1}})");
  const canon::detail::playground::Run run{&experiment, experiment.variants.data(), 0.01, 0};
  const fs::path path = directory / canon::detail::resume_file_name;

  Resume() {
    for (const Index step : {0, 2, 3}) {
      train(run, directory.path(), {.keep_going = [step](Index done, double) { return done < step; }});
      const canon::Safetensors file(path);
      Json state = Json::parse(file["run"].bytes);
      const std::string metrics = state["metrics"];
      state.erase("metrics");
      for (const auto& [name, tensor] : file.tensors()) {
        if (step == 2 && tensor.dtype == "F32") tensors_[name] = {{"dtype", "F32"}, {"shape", tensor.shape}};
      }
      if (step == 2) state["tensors"][tensors_.begin().key()] = tensors_.front();
      seeds_.push_back(state.dump() + '\n' + metrics);
      if (step == 3) seeds_.push_back(read_file(path));
    }
  }

  std::vector<std::string> seeds() override { return seeds_; }

  void read(const std::string& input) override {
    write_file(path, input.starts_with('{') ? file_for(input) : input);
    const Index left = steps_left(run, directory.path(), {});
    const canon::detail::RunState state = canon::detail::ResumeFile(path).state();
    canon::detail::playground::History::parse(state.metrics, path.string());
    open_learner(directory.path(), canon::detail::playground::Machine{}, 6);
    const std::string metrics =
        train(run, directory.path(), {.keep_going = [&](Index done, double) { return done == state.step; }});
    ensure(surely([&] { return steps_left(run, directory.path(), {}); }) < std::max<Index>(left, 1),
           "no step was taken");
    canon::detail::playground::History::parse(metrics, path.string());
  }

 private:
  std::string file_for(const std::string& input) const {
    const auto [line, metrics] = split_line(input);
    Json state = canon::detail::parse_json(line, path.string());
    Json header = tensors_;
    if (state.contains("tensors") && state["tensors"].is_object()) header.merge_patch(state["tensors"]);
    if (!state.contains("metrics")) state["metrics"] = metrics;

    std::string data;
    std::uint64_t sum = 0;
    const auto append = [&](const std::string& name, const std::string& bytes) {
      if (header[name].is_object()) header[name]["data_offsets"] = {data.size(), data.size() + bytes.size()};
      data += bytes;
      sum += canon::detail::checksum(bytes, canon::detail::checksum(name));
    };
    const auto append_bytes = [&](const std::string& name, const std::string& bytes) {
      header[name] = {{"dtype", "U8"}, {"shape", {bytes.size()}}};
      append(name, bytes);
    };
    for (const auto& item : tensors_.items()) {
      const Index count = canon::detail::element_count(item.value()["shape"].get<canon::TensorShape>());
      if (header.contains(item.key())) append(item.key(), std::string(4 * count, '='));
    }
    append_bytes("run", canon::detail::python_text(state, -1));
    append_bytes("checksum", std::string(reinterpret_cast<const char*>(&sum), sizeof sum));
    return framed(header.dump(), data);
  }

  Json tensors_;
  std::vector<std::string> seeds_;
};

}  // namespace fuzz
