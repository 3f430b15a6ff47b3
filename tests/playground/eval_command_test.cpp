#include <canon/io/json.hpp>

#include "playground/history.hpp"
#include "small_run.hpp"
#include "support/command.hpp"

using namespace canon;
using namespace canon::detail::playground;

TEST_CASE("canon eval repeats a run's test, and scores larger instances, longer contexts and other tasks") {
  const TemporaryDirectory directory;
  const Experiment experiment = tiny();
  Run seeded = run_of(experiment);
  seeded.seed = 5;
  const History history = History::parse(train(seeded, directory / "run"), "");
  const std::string run = "eval " + quote(directory / "run");
  const std::string checkpoint = "eval " + quote(directory / "run" / "model");
  const auto loss = [](const std::string& command) {
    return Json::parse(run_canon(command + " --json").output).at("loss").get<double>();
  };

  const Json own = Json::parse(run_canon(run + " --json").output);
  CHECK(own.size() == history.test.size());
  for (const auto& [measure, value] : history.test) CHECK(near(own.at(measure).get<double>(), value, 1e-6));
  const double tested = history.test.at("loss");
  CHECK(near(loss(checkpoint + R"( --task depo-small --settings '{"N": 4}' --count 2 --seed 5)"), tested, 1e-6));
  for (const char* flags : {" --seed 6", " --count 3", " --context 100"}) CHECK(!near(loss(run + flags), tested, 1e-6));

  // A start token, 16 edges of two tokens, and four queries of four.
  const Outcome larger = run_canon(run + R"( --settings '{"N": 16}')");
  CHECK((larger.output.find("with a context of 49 and seed 5") != std::string::npos && larger.errors.empty()));
  for (const char* task : {"lano-small", R"(copy --settings '{"N": 4}')"}) {
    const Outcome other = run_canon(run + " --task " + task);
    CHECK(other.output.find("accuracy") != std::string::npos);
    CHECK(other.errors.find("may not mean what it did in training") != std::string::npos);
  }

  check_refused(run_canon(run + R"( --settings '{"K": 3}')"), "the task has a vocabulary of 21, but");
  check_refused(run_canon(run + " --context 5"), "but context is 5");
  check_refused(run_canon(run + R"( --settings '{"n": 3}')"), "the nearest is N");
  check_refused(run_canon(checkpoint), "give --task");
  check_refused(run_canon("eval " + quote(directory / "none")), "no such directory");
  write_file(directory / "run" / "model" / "tokenizer.json", std::string(4000, ' '));
  check_refused(run_canon(checkpoint + " --task text --file " + quote(directory / "run" / "model" / "tokenizer.json")),
                "use `canon perplexity`");
}
