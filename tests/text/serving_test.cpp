// The example that serves several prompts at once.
#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "support/command.hpp"
#include "support/tokenizers.hpp"

// Builds with a sanitizer have no examples.
#ifndef CANON_SANITIZED

namespace {

/// A model that has learnt a little, so that its draws vary and depend on the prompt. Its token "1" ends an answer.
fs::path make_model(const TemporaryDirectory& directory) {
  std::string ids;
  for (int i = 0; i < 50; ++i) ids += "0 1 2 9 8 6 3 10 7 0 2 1 4 5 11 ";
  write_file(directory / "ids", ids);
  const Outcome training = run_canon(
      R"(train llama-canon --task tokens --settings '{"vocab": 14}' --width 16 --layers 2 --context 12 --batch 4)"
      R"( --rate 0.01 --steps 20 --training '{"validation_size": 2, "test_size": 2}' --file )" +
      quote(directory / "ids") + " --output " + quote(directory / "run"));
  REQUIRE(training.status == 0);
  const fs::path model = directory / "run" / "model";
  write_file(model / "tokenizer.json", byte_level_tokenizer);
  nlohmann::json config = nlohmann::json::parse(read_file(model / "config.json"));
  config["eos_token_id"] = 11;
  write_file(model / "config.json", config.dump());
  return model;
}

}  // namespace

TEST_CASE("example: serve_prompts gives each prompt what it gets alone") {
  const TemporaryDirectory directory;
  const std::string model = quote(make_model(directory));
  const std::vector<std::string> prompts{"a", "cb a", "aa bc abc ab a c b", "é", "b", "1a", " abc"};
  std::string command = quote(fs::path(CANON_COMMAND).replace_filename("serve_prompts")) + " " + model;
  for (const std::string& prompt : prompts) command += " " + quote(prompt);
  const Outcome served = run_shell(command);
  REQUIRE(served.status == 0);

  std::vector<std::string> streamed(prompts.size());
  std::set<std::size_t> unfinished;
  bool has_joined_midway = false;
  std::istringstream lines(served.output);
  for (std::string text; std::getline(lines, text);) {
    const nlohmann::json line = nlohmann::json::parse(text);
    const std::size_t number = line.at("prompt");
    const bool is_new = unfinished.insert(number).second;
    has_joined_midway = has_joined_midway || (is_new && number >= 3 && *unfinished.begin() < 3);
    streamed.at(number) += line.value("text", "");
    if (!line.contains("whole")) continue;
    CHECK(line["whole"] == streamed[number]);
    unfinished.erase(number);
  }
  CHECK(unfinished.empty());
  CHECK(has_joined_midway);
  for (std::size_t i = 0; i < prompts.size(); ++i) {
    const Outcome alone = run_canon(canon::detail::join("generate ", model, " --prompt ", quote(prompts[i]),
                                                        " --temperature 0.7 --top-p 0.9 --count 32 --seed ", i));
    CHECK(alone.output == streamed[i] + "\n");
  }
}

#endif
