// Files of taps, and saving a model that was fine-tuned.
#include <canon/io.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

TEST_CASE("stored: the taps of version 1 apply to their base, and can be saved again") {
  const fs::path stored = fs::path(CANON_STORED_DIR) / "v1";
  const Checkpoint base(stored / "taps-base");
  const Checkpoint tuned = base.with_taps(stored / "taps.safetensors");
  CHECK(tuned.spec() == with_canon(base.spec(), At::ABCD));
  CHECK_THROWS_AS(Checkpoint(stored / "llama-canon").with_taps(stored / "taps.safetensors"), Error);

  const DynamicModel model(tuned.spec());
  const auto is_embedding = [](const ParamEntry& entry) { return entry.role == Role::Embedding; };
  Parameters<float> weights = tuned.load(Cpu{}, model, LoadOptions{.map = true, .copied = is_embedding});
  CHECK_NOTHROW(weights.writable("model.embed_tokens.weight"));
  const char* name = "model.layers.0.canonA.weight";
  const std::vector<float> taps = Safetensors(stored / "taps.safetensors")[name].floats<float>();
  CHECK((taps[1] != 0 && weights.writable(name)(1, 0) == taps[1]));

  const TemporaryDirectory directory;
  tuned.save_taps(directory / "taps.safetensors", model, weights);
  CHECK(base.with_taps(directory / "taps.safetensors").spec() == tuned.spec());
  tuned.save_tuned(directory / "whole", model, weights);
  CHECK(Checkpoint(directory / "whole").spec() == tuned.spec());
}
