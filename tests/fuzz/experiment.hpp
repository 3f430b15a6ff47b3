// Experiment files, with the corpora and the grammar that they can name.
#pragma once

#include <canon/io/grammar_file.hpp>

#include "playground/experiment.hpp"
#include "playground/task_presets.hpp"
#include "target.hpp"

namespace fuzz {

/// The first line of an input is the experiment, and the rest is the file `data`. The directory `shards` has it
/// twice, with a file for validation.
struct Experiment : Target {
  Experiment() {
    write_file(directory / "grammar.json", canon::grammar_json(canon::tasks::Grammar::standard()).dump());
    fs::create_directory(directory / "shards");
    write_file(directory / "shards" / "val.bin", "2 7 1 8 2 8 1 8");
    for (const char* name : {"train_1.bin", "train_2.bin"}) fs::create_symlink("../data", directory / "shards" / name);
  }

  std::vector<std::string> seeds() override {
    const std::string ids = "\n3 1 4 1 5 9 2 6 5 3 5 8 9 7 9 3 2 3 8 4 6 2 6 4 3 3 8 3 2 7 9 5 ";
    const auto with_task = [](const Json& task, const Json& training = Json::object()) {
      return Json{{"task", task}, {"training", training}, {"variants", {"llama-canon"}}}.dump();
    };
    const std::string every_key =
        R"({"format_version":1,"title":"a","task":"copy-small","metric":"loss","rates":[0.01,1],"seeds":[4,7],)"
        R"("model":{"width":16,"layers":2,"heads":2,"mlp_width":8,"tied":true,"norm_eps":1e-6,"init_deviation":0.1},)"
        R"("training":{"steps":9,"batch":2,"accumulate":2,"context":64,"warmup":1,"decay":"linear","floor":0,"beta1":0.8,)"
        R"("beta2":0.9,"eps":1e-8,"weight_decay":0,"clip":1,"log_every":2,"evaluations":3,"validation_size":1,)"
        R"("test_size":1,"recompute":true},"variants":["gla","mamba2"],"pairs":[["gla","mamba2"]]})";
    const std::string blocks =
        R"({"task":"mano-small","seeds":2,"variants":[{"name":"a","preset":"nope","canon":{"sites":"AC","taps":2},)"
        R"("mixer":{"window":4,"position":{"type":"alibi"}},"mlp":{"type":"experts","count":2,"top_k":1}},)"
        R"({"name":"b","width":16,"blocks":[{"preset":"gdn-canon"},{"mixer":{"type":"mamba1"},"mlp":{"type":"none"}}]}]})";
    const std::string controls =
        R"({"task":"copy-small","noise_floor":"gla","variants":["gla",)"
        R"({"name":"a","preset":"llama","match":{"variant":"gla","in":"flops","by":"mlp_width"}},)"
        R"({"name":"b","blocks":[{"preset":"llama","repeat":2}],"match":{"variant":"a","in":"parameters"}}]})";
    std::vector<std::string> seeds{
        every_key,
        blocks,
        controls,
        with_task({{"name", "lano"}, {"grammar", "grammar.json"}}),
        with_task(
            Json::parse(R"({"name":"mixture","parts":[{"name":"copy-small","weight":2},{"name":"lano-small"}]})")),
        with_task({{"name", "text"}, {"file", "data"}, {"held_out", 0.3}}, {{"context", 3}}) + ids,
        with_task({{"name", "text"}, {"file", Json::array({"data", "data"})}, {"validation", "grammar.json"}},
                  {{"context", 3}}) +
            ids,
        with_task({{"name", "tokens"}, {"file", "shards"}}, {{"context", 3}}) + ids};
    std::string bare;
    for (const char letter : ids) bare += {static_cast<char>(letter % 16), '\0'};
    const std::string header =
        "{'descr': '<u2', 'fortran_order': False, 'shape': (" + std::to_string(ids.size()) + ",)}";
    const std::string npy = std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' + header + bare;
    for (const auto& [format, data] : {std::pair{"decimal", ids}, {"u16", '\n' + bare}, {"u16", '\n' + npy}}) {
      const Json task{{"name", "tokens"}, {"file", "data"}, {"held_out", 0.3}, {"format", format}, {"vocab", 65536}};
      seeds.push_back(with_task(task, {{"context", 3}}) + data);
    }
    for (const canon::detail::playground::TaskPreset& preset : canon::detail::playground::task_presets()) {
      if (!preset.name.ends_with("-small")) continue;
      Json task = Json::parse(preset.settings);
      for (const canon::detail::playground::TaskPreset& kind : canon::detail::playground::task_presets()) {
        const Json defaults = Json::parse(kind.name == preset.kind ? kind.settings : "{}");
        task.insert(defaults.begin(), defaults.end());
      }
      task["name"] = preset.name;
      seeds.push_back(with_task(task));
    }
    return seeds;
  }

  void read(const std::string& input) override {
    const auto [text, data] = split_line(input);
    if (could_leave_directory(text)) return;
    write_file(directory / "experiment.json", text);
    write_file(directory / "data", data);
    const canon::detail::playground::Experiment experiment =
        canon::detail::playground::read_experiment(directory / "experiment.json");
    if (experiment.training.context > 256) return;
    surely([&] {
      for (const auto split : {canon::tasks::Split::Train, canon::tasks::Split::Test}) {
        const canon::tasks::Window window = experiment.task->window({0, split, experiment.training.context}, 0);
        ensure(window.size() > 0 && window.size() <= experiment.training.context, "a window does not fit");
        for (const canon::Token token : window.tokens)
          ensure(token >= 0 && token < experiment.task->vocab(), "a token is outside the vocabulary");
      }
    });
  }

 private:
  /// Keeps the fuzzer to its own files. A slash after an operator is Mano's division.
  static bool could_leave_directory(const std::string& text) {
    for (std::size_t at = text.find('/'); at != std::string::npos; at = text.find('/', at + 1)) {
      if (at == 0 || text[at - 1] != '*') return true;
    }
    return text.find("u002") != std::string::npos || text.find("..") != std::string::npos;
  }
};

}  // namespace fuzz
