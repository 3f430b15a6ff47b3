// The settings of the tasks text and tokens, and how a run knows its data again.
#include <canon/io/shards.hpp>

#include "playground/readers.hpp"
#include "small_run.hpp"
#include "support/test.hpp"

using namespace canon;
using namespace canon::detail::playground;

namespace {

/// Ids from 0 to 29 in three shards, which `whole` has in one file, and a file for validation.
struct Data : TemporaryDirectory {
  Data() {
    fs::create_directory(path() / "shards");
    std::string whole;
    for (Index shard = 0; shard < 3; ++shard) {
      std::string ids;
      for (Index id = 10 * shard; id < 10 * shard + 10; ++id) ids += detail::join(id, " ");
      write_file(path() / detail::join("shards/part_", shard + 9), ids);
      whole += ids;
    }
    write_file(path() / "whole", whole);
    write_file(path() / "other", "30 31 32 33 34 35 36 37");
  }

  detail::TaskSetup task(const Json& settings) const {
    const Json named = detail::changed({{"name", "tokens"}}, settings);
    return detail::read_task(detail::Fields(named, "task."), path());
  }
};

std::vector<Token> windows_of(const detail::TaskSetup& setup, tasks::Split split) {
  tasks::Instance all;
  for (Index number = 0; number < 100; ++number)
    all.add(setup.task->window({.seed = 3, .split = split, .context = 4}, number).tokens, true);
  return all.tokens;
}

Experiment on_text(const fs::path& file) {
  return tiny(R"(, "context": 4)", R"("llama")", Json{{"name", "text"}, {"file", file}}.dump());
}

}  // namespace

TEST_CASE("shards give the windows of the file that they were cut from") {
  const Data data;
  const detail::TaskSetup whole = data.task({{"file", "whole"}, {"held_out", 0.2}});
  for (const Json& file : {Json("shards/"), Json::array({"shards/part_9", "shards/part_10", "shards/part_11"})}) {
    const detail::TaskSetup shards = data.task({{"file", file}, {"held_out", 0.2}});
    CHECK(shards.files.size() == 3);
    for (const tasks::Split split : {tasks::Split::Train, tasks::Split::Validation, tasks::Split::Test})
      CHECK(windows_of(shards, split) == windows_of(whole, split));
  }
  CHECK(data.task({{"file", Json::array({"whole"})}, {"held_out", 0.2}}).description == whole.description);
}

TEST_CASE("validation files count for the vocabulary and the description, and replace held_out") {
  const Data data;
  const Json settings{{"file", "shards"}, {"validation", "other"}};
  const detail::TaskSetup setup = data.task(settings);
  CHECK(setup.task->vocab() == 38);
  CHECK(std::ranges::max(windows_of(setup, tasks::Split::Train)) == 29);
  CHECK(std::ranges::min(windows_of(setup, tasks::Split::Validation)) == 30);
  CHECK_ERROR("largest id, which is at least 37", data.task(detail::changed(settings, {{"vocab", 37}})));
  CHECK_ERROR("other is for validation", data.task(detail::changed(settings, {{"held_out", 0.2}})));
  CHECK_ERROR("task.validation is [3]", data.task({{"file", "shards"}, {"validation", Json::array({3})}}));
  CHECK_ERROR("task.file is []", data.task({{"file", Json::array()}}));

  const detail::Fields stored(setup.description, "");
  CHECK(data.task(detail::task_settings(stored, "shards", "other")).description == setup.description);
  CHECK_ERROR("give them with --validation", data.task(detail::task_settings(stored, "shards")));
  fs::rename(data / "other", data / "shards/val");
  CHECK(data.task(detail::task_settings(stored, "shards")).description == setup.description);
  write_file(data / "shards/part_10", "9 8 7 6 5 4 3 2 1 0");
  CHECK(data.task({{"file", "shards"}}).description["file"] != setup.description["file"]);
}

TEST_CASE("a run that stored the checksum of a whole file resumes, whatever the file's size") {
  const TemporaryDirectory directory;
  const fs::path text = directory / "text";
  for (const Index size : {Index{200}, detail::corpus_sample_bytes + 1}) {
    write_file(text, "some text");
    fs::resize_file(text, size);
    const fs::path run = directory / std::to_string(size);
    Experiment earlier = on_text(text);
    const std::string checksum = detail::fingerprint(detail::MappedFile(text).bytes());
    earlier.task_description =
        Json{{"name", "text"}, {"held_out", 0.05}, {"file", detail::join(size, " tokens with checksum ", checksum)}}
            .dump();
    train(run_of(earlier), run, stopping_at(2));
    CHECK(steps_left(run_of(on_text(text)), run, {}) == 5);
    std::fstream(text, std::ios::in | std::ios::out) << "more";
    CHECK_ERROR("task.file = ", steps_left(run_of(on_text(text)), run, {}));
  }
}
