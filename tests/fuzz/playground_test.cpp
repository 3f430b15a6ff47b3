// The playground's files: as people save them, damaged, and changed at random.
#include "fuzz/experiment.hpp"
#include "fuzz/property.hpp"
#include "fuzz/resume.hpp"
#include "support/damaged.hpp"

using namespace canon;

TEST_CASE("a changed experiment loads or is refused") { fuzz::check_property(fuzz::Experiment{}, 300); }
TEST_CASE("a changed resume file resumes or is refused") { fuzz::check_property(fuzz::Resume{}, 100); }

TEST_CASE("an experiment loads as people save it") {
  const TemporaryDirectory directory;
  write_file(directory / "blob", grammar_json(tasks::Grammar::standard()).dump());
  fs::create_symlink("blob", directory / "règles de base.json");
  write_file(directory / "première étude.json",
             "\xef\xbb\xbf{\r\n\"task\": {\"name\": \"lano-small\", \"grammar\": \"règles de base.json\"},\r\n"
             "\"variants\": [\"llama\"], \"rates\": [1], \"training\": {\"steps\": 2e2, \"floor\": 1,"
             "\"clip\": Infinity}}\r\n");
  fs::create_symlink("première étude.json", directory / "link.json");
  const detail::playground::Experiment experiment = detail::playground::read_experiment(directory / "link.json");
  CHECK(Json::parse(experiment.task_description)["grammar"] == Json(tasks::Grammar::standard().levels()));
  CHECK(experiment.rates == std::vector{1.0});
  CHECK(experiment.training.steps == 200);
  CHECK(experiment.training.floor == 1);
  CHECK(experiment.training.clip == 0);
}

TEST_CASE("a damaged experiment is refused with its cause") {
  check_damaged_json("a.json", [](const fs::path& path) { detail::playground::read_experiment(path); });
}

TEST_CASE("a damaged resume file is refused with its cause") {
  fuzz::Resume finished;
  check_damaged_safetensors(read_file(finished.path), detail::resume_file_name,
                            [&](const fs::path& path) { steps_left(finished.run, path.parent_path(), {}); });
}
