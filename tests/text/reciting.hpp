// Tiny models whose continuations are known.
#pragma once

#include "support/command.hpp"

/// Trains a model to repeat `ids`, which end in a space. Returns its directory.
inline fs::path train_to_repeat(const std::string& ids, const TemporaryDirectory& directory) {
  std::string repeats;
  while (repeats.size() < 1200) repeats += ids;
  write_file(directory / "ids", repeats);
  const Outcome training = run_canon(
      "train llama-canon --task tokens --width 16 --layers 1 --context 12 --batch 4 --rate 0.03 --steps 80"
      R"( --training '{"validation_size": 2, "test_size": 2}' --file )" +
      quote(directory / "ids") + " --output " + quote(directory / "run"));
  REQUIRE(training.status == 0);
  return directory / "run" / "model";
}
