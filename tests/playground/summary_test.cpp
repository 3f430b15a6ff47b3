#include <canon/io/json.hpp>

#include "playground/report.hpp"
#include "playground/task_presets.hpp"
#include "support/command.hpp"

using namespace canon;
using namespace canon::detail::playground;

namespace {

std::string experiment_error(const std::string& keys) {
  return error_of([&] { Chance::of(parse_experiment("{" + keys + "}")); });
}

History finished(double validation, double test) {
  History run{History::Status::Finished, "", 10, {{5, 2.0}, {10, 1.0}}};
  for (const char* name : {"accuracy", "accuracy/hops=1", "accuracy/hops=2", "token_accuracy", "loss"})
    run.validation[10][name] = validation, run.test[name] = test;
  return run;
}

bool has(const std::string& text, const std::string& part) { return text.find(part) != std::string::npos; }

}  // namespace

TEST_CASE("Student's t matches the tables") {
  for (const auto& [freedom, t] :
       {std::pair{1, 12.7062}, {2, 4.3027}, {3, 3.1824}, {4, 2.7764}, {9, 2.2622}, {120, 1.9799}})
    CHECK(near(student_t(0.95, freedom), t, 5e-5));
}

TEST_CASE("a verdict needs the whole interval on one side of zero") {
  const auto verdict = [](const std::vector<double>& differences, double resolution = 0, bool more_is_better = true) {
    return verdict_of(interval_of(differences, resolution), more_is_better);
  };
  const Interval interval = interval_of(std::vector{9.0, 10.0, 11.0});
  CHECK((interval.mean == 10 && near(interval.high, 12.4841, 1e-4) && near(interval.low, 7.5159, 1e-4)));
  CHECK(verdict({9, 10, 11}) == Verdict::Better);
  CHECK(verdict({9, 10, 11}, 0, false) == Verdict::Worse);
  CHECK(verdict({-9, -10, -11}) == Verdict::Worse);
  CHECK(verdict({1, 2, 3}) == Verdict::Undecided);
  CHECK(verdict({0, 0, 0}) == Verdict::Undecided);
  CHECK(verdict({100}) == Verdict::Undecided);
  CHECK(verdict({0.01, 0.01, 0.01}, 0.01) == Verdict::Undecided);
}

TEST_CASE("a summary chooses on validation, scores on test, and counts a diverged run as chance") {
  const Experiment experiment = parse_experiment(R"({
    "title": "<i>t</i>", "task": {"name": "depo-small", "N": 5, "M": 1},
    "training": {"steps": 10, "validation_size": 20, "test_size": 100}, "rates": [0.1, 0.001, 0.01], "seeds": [4, 9],
    "variants": [{"name": "=1+1, \"a\"", "preset": "llama"}, {"name": "<script>&", "preset": "nope"}]})");
  const History diverged{History::Status::Diverged, "no reason", 3};
  const Summary summary(experiment, Chance::of(experiment),
                        std::vector{finished(0.3, 0.99), finished(0.3, 0.99), finished(0.5, 0.4), finished(0.5, 0.41),
                                    finished(0.7, 0.9), diverged, finished(0.1, 0.1), finished(0.1, 0.1), diverged,
                                    diverged, finished(0.9, 0.9), finished(0.9, 0.92)});
  CHECK(summary.variants[0].chosen().rate == 0.01);
  CHECK(summary.variants[0].settings[2].test == std::vector{0.9, 0.25});
  CHECK((summary.edge(0).empty() && summary.edge(1) == "highest"));
  REQUIRE(summary.differences.size() == 1);
  CHECK(near(summary.differences[0].interval.mean, 0.505, 1e-12));
  CHECK(summary.differences[0].verdict == Verdict::Undecided);  // Two seeds decide nothing.

  const std::string text = text_report(summary);
  for (const char* part :
       {"Chance is 25.0%", "40.0%", "41.0%", "0.1 (edge)", "+50.5", "undecided", "diverged at rate 0.1, seed 9"})
    CHECK(has(text, part));
  const std::string runs = runs_csv(summary);
  CHECK(std::ranges::count(runs, '\n') == 13);
  CHECK(has(runs, "\n\"'=1+1, \"\"a\"\"\","));
  CHECK(has(runs, ",0.1,9,diverged,0,,accuracy,0.25,0.25,0.25,,"));
  CHECK(has(verdicts_csv(summary), "\"'<script>&\",\"'=1+1, \"\"a\"\"\",accuracy,2,"));
  const std::string html = html_report(summary);
  for (const char* part : {"&#60;script&#62;&#38;", "Test accuracy by hops", "Training loss", "<polyline"})
    CHECK(has(html, part));
  for (const char* part : {"<script", "<i>", "http", "src=", "nan", "inf"}) CHECK(!has(html, part));
}

TEST_CASE("a variant is a preset with changes") {
  const Experiment experiment =
      parse_experiment(R"({"task": "mano-small", "model": {"width": 16, "heads": 4}, "variants": [
    "llama-canon",
    {"name": "same", "preset": "llama", "canon": {"sites": "ABCD"}},
    {"name": "bare", "preset": "mamba2", "mixer": {"conv": false, "heads": 1}, "layers": 5},
    {"name": "hybrid", "blocks": [{"mixer": {"type": "gla"}}, {"mixer": {"position": {"type": "alibi"}}}]}]})");
  CHECK(experiment.variants[1].description == experiment.variants[0].description);
  for (const char* part : {R"("conv":false)", R"("heads":1)", R"("layers":5)", R"("width":16)"})
    CHECK(has(experiment.variants[2].description, part));
  CHECK(has(experiment.variants[3].type,
            "Cycle<canon::Block<canon::Gla, canon::SwiGlu>, canon::Block<canon::Attention<canon::Alibi>"));
  CHECK((experiment.pairs.size() == 3 && experiment.seeds.size() == 3));
}

TEST_CASE("matching gives the published controls of the attention-only model") {
  // The task is here for its vocabulary, of 16,384.
  const Experiment experiment = parse_experiment(R"({
    "task": {"name": "ngram", "S": 16379, "compact": true}, "training": {"context": 2048},
    "model": {"width": 512, "layers": 20, "heads": 8, "mlp_width": 0},
    "variants": ["san", "san-iso-param", "san-iso-flop", "san-iso-depth",
      {"name": "a", "preset": "san-iso-depth", "match": {"variant": "san", "in": "parameters"}},
      {"name": "b", "preset": "san-iso-depth", "match": {"variant": "san", "in": "flops"}},
      {"name": "c", "preset": "san-iso-param", "match": {"variant": "b", "in": "depth"}},
      {"name": "d", "preset": "san-iso-param", "layers": 7}]})");
  std::vector<Index> layers;
  layers.reserve(experiment.variants.size());
  for (const Variant& variant : experiment.variants) layers.push_back(variant.size.layers);
  CHECK(layers == std::vector<Index>{20, 4, 9, 20, 4, 9, 9, 7});
  for (std::size_t i = 0;
       const auto& [parameters, gigaflops] :
       {std::pair{24'130'580, 0.396}, {24'122'376, 0.195}, {43'788'946, 0.376}, {87'055'400, 0.774}}) {
    CHECK(experiment.variants[i].size.parameters == parameters);
    CHECK(near(experiment.variants[i++].size.flops / 1e9, gigaflops, 5e-4));
  }
  const Table table = match_table(experiment);
  CHECK(table.at(1) ==
        Table::value_type{"san-iso-param", "san", "parameters", "layers 4", "-0.03%", "-50.79%", "4 to 20"});
  CHECK(table.at(2) == Table::value_type{"san-iso-flop", "san", "FLOPs", "layers 9", "+81.47%", "-5.16%", "9 to 20"});
}

TEST_CASE("san is the same model inside blocks, and its controls match the one that is listed") {
  const Experiment experiment = parse_experiment(R"({"task": "copy-small", "variants": [
    {"preset": "san", "layers": 12}, "san-iso-depth", {"name": "a", "layers": 12, "blocks": [{"preset": "san"}]},
    {"name": "b", "preset": "san", "layers": 12, "mixer": {"window": 64}}]})");
  CHECK(experiment.variants[1].size.layers == 12);
  CHECK(experiment.variants[2].description == experiment.variants[0].description);
  CHECK(experiment.variants[3].size.flops == experiment.variants[0].size.flops);  // That window is the whole context.
}

TEST_CASE("a decay that is asked for replaces a preset's constant rate") {
  const auto floor_with = [](const std::string& keys) {
    return parse_experiment(R"({"task": "ngram", "variants": ["nope"], "training": {)" + keys + "}}").training.floor;
  };
  CHECK(floor_with("") == 1);
  CHECK(floor_with(R"("decay": "wsd")") == 0.1);
  CHECK(floor_with(R"("decay": "wsd", "floor": 0.5)") == 0.5);
}

TEST_CASE("a variant may have a residual scheme and a memory") {
  const Experiment experiment = parse_experiment(R"({"task": "memory-small", "variants": [
    {"name": "short", "canon": "AB", "residual": "mhc", "memory": "engram"},
    {"name": "long", "canon": {"sites": "AB"}, "residual": {"type": "mhc", "streams": 4}, "memory": {"type": "engram"}},
    {"preset": "san", "residual": {"sandwich": true}, "scale_embedding": false}]})");
  CHECK(experiment.variants[0].description == experiment.variants[1].description);
  CHECK((has(experiment.variants[0].type, "Mhc") && has(experiment.variants[0].type, "Engram")));
  for (const char* part :
       {R"("sandwich":true)", R"("type":"gated")", R"("scale_embedding":false)", R"("zero_centered_norms":true)"})
    CHECK(has(experiment.variants[2].description, part));
}

TEST_CASE("a control can be sized by its MLP, and a hybrid's blocks can repeat") {
  const Experiment experiment = parse_experiment(R"({"task": "mano-small", "variants": ["llama-canon",
    {"name": "wider", "preset": "llama", "match": {"variant": "llama-canon", "in": "parameters", "by": "mlp_width"}},
    {"name": "local", "layers": 4, "blocks": [{}, {"mixer": {"window": 2}, "repeat": 2}]}]})");
  // Canon has 4 · (5 · 32 + 2 · 96) taps in a layer, and an MLP 3 · 32 weights for each channel: 14.67 channels.
  CHECK(has(experiment.variants[1].description, R"("width":111)"));
  CHECK(experiment.variants[1].size.parameters - experiment.variants[0].size.parameters == Index{2} * (1440 - 1408));
  CHECK(has(aligned(match_table(experiment)), "wider    llama-canon  parameters  mlp_width 111  +0.21%"));
  const Json blocks = Json::parse(experiment.variants[2].description)["blocks"];
  CHECK((blocks.size() == 3 && blocks[0]["mixer"]["window"] == 0 && blocks[2]["mixer"]["window"] == 2));
}

TEST_CASE("a control keeps the layers that its memory names") {
  const Experiment experiment = parse_experiment(R"({"task": "memory-small", "model": {"layers": 5}, "variants": [
    {"preset": "llama", "layers": 1},
    {"name": "a", "memory": {"type": "engram", "layers": [2]}, "match": {"variant": "llama", "in": "parameters"}}]})");
  CHECK(match_table(experiment).at(1).back() == "3 to 1");
}

TEST_CASE("the noise floor is taken at the chosen rate, and flags a verdict that lies within it") {
  const Experiment experiment = parse_experiment(R"({"task": "depo-small", "metric": "loss", "rates": [0.1, 0.2],
    "training": {"steps": 10, "validation_size": 2, "test_size": 2}, "seeds": 3, "variants": ["nope", "llama"],
    "noise_floor": "llama"})");
  std::vector<History> runs;
  for (const double loss :
       {3.0, 3.0, 3.0, 1.125, 1.125, 1.125, 2.0, 2.0, 2.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 1.25, 0.75, 1.25})
    runs.push_back(finished(loss, loss));
  const Summary summary(experiment, Chance::of(experiment), runs);
  CHECK(summary.noise == std::vector{0.25, -0.25, 0.25});
  for (const char* part : {"Noise floor: 0.25.", "by 0.25, -0.25, 0.25.", "llama from nope is within the noise floor"})
    CHECK((has(text_report(summary), part) && has(html_report(summary), part)));
  CHECK(verdicts_csv(summary).ends_with(",better,0.25,1,,\n"));
}

TEST_CASE("impossible settings and misspelt keys are refused by name") {
  const auto check = [](const std::string& keys, const char* expected) {
    const std::string message = experiment_error(keys);
    CAPTURE(keys, message);
    CHECK(has(message, expected));
  };
  const auto with_task = [](const char* task) { return detail::join(R"("variants": ["llama"], "task": )", task); };
  const std::string sound = with_task(R"("copy-small", )");
  const std::string task = R"("task": "copy-small", "variants": )";
  check(R"("task": "copy-small", "varients": [])", "varients is not a known key; the nearest is variants");
  check(sound + R"("learning_rates": [1])", "the nearest is rates");
  check(sound + R"("training": {"setps": 1})", "training.setps is not a known key; the nearest is steps");
  check(sound + R"("model": {"depth": 1, "widht": 2})", "model.depth is not a known key");
  check(sound + R"("training": {"context": 63})", "copy: an instance can take 64 tokens, but context is 63");
  check(sound + R"("training": {"steps": 5, "warmup": 6})", "training.warmup is 6");
  check(sound + R"("rates": [0.1, 0.1])", "rates is");
  check(sound + R"("seeds": [1, 1])", "seeds is");
  check(sound + R"("metric": "acuracy")", "the nearest is accuracy");
  check(sound + R"("pairs": [["llama", "lama"]])", "pairs has lama");
  check(sound + R"("format_version": 2)", "a later version");
  check(task + R"(["llama-cannon"])", "the nearest is llama-canon");
  check(task + R"(["llama", "llama"])", "variants[1] is also named llama");
  check(task + R"([{"preset": "gla", "mixer": {"cnv": false}}])",
        "variants[0].mixer.cnv is not a known key; the nearest is conv");
  check(task + R"([{"preset": "llama", "heads": 3}])", "3 heads do not divide 32");
  check(sound + R"("training": {"decay_steps": 5})", "unless decay is wsd");
  check(sound + R"("training": {"decay": "wsd", "decay_steps": 901})", "from 0 to 900");
  check(sound + R"("training": {"adamw_rate": 0.1})", "unless optimizer is muon");
  check(sound + R"("training": {"optimizer": "muon", "muon_momentum": 1})", "training.muon_momentum is 1");
  check(sound + R"("training": {"z_loss": -1})", "training.z_loss is -1");
  check(task + R"([{"name": "a", "residual": "mhd"}])", "variants[0].residual.type is \"mhd\"");
  check(sound + R"("solved": 90)", "solved is 90, but accuracy is a share");
  check(sound + R"("noise_floor": 2)", "noise_floor is 2");
  check(task + R"([{"preset": "gla", "match": {"variant": "llama", "in": "flops"}}, "llama"])", "listed before");
  check(task + R"(["llama", {"preset": "gla", "match": {"variant": "llama"}}])", "one of parameters, flops, depth");
  check(task + R"(["llama", {"preset": "gla", "layers": 2, "match": {"variant": "llama", "in": "depth"}}])",
        "since match sets it");
  check(task + R"(["llama", {"preset": "gla", "mlp": {"type": "none"},
                             "match": {"variant": "llama", "in": "flops", "by": "mlp_width"}}])",
        "changes nothing");
  check(with_task(R"("dpeo")"), "the nearest is depo");
  check(with_task(R"({"name": "depo", "k": 4})"), "task.k is not a known key; the nearest is K");
  check(with_task(R"({"name": "depo", "V": 3})"), "N is 225, but V = 3 and len = [1, 2] allow only 12 words");
  check(with_task(R"({"name": "brevo", "N": 337, "multi": true})"), "only 336 words");
  check(with_task(R"({"name": "brevo-small", "N": 20})"), "but context is");
  check(with_task(R"({"name": "mano", "ops": "+/", "modulus": 9})"), "must be prime");
  check(with_task(R"({"name": "capo-small", "N": 30000})"), "only 20000 names");
  check(with_task(R"("lano-cfg3f")"), "task.grammar is \"\", but must be the path");
  check(with_task(R"({"name": "mixture", "parts": [{"name": "mano", "wieght": 2}]})"), "the nearest is weight");
  check(with_task(R"({"name": "mixture", "parts": [{"name": "mano", "label": "a.b"}]})"), "label is \"a.b\"");
}

TEST_CASE("every preset and every experiment in the repository is sound") {
  for (const TaskPreset& preset : task_presets()) {
    const bool needs_more = has(preset.settings, "\"\"") || preset.kind == "mixture";
    const bool is_slow = preset.kind == "capo" && (preset.name.ends_with("00k") || preset.name.ends_with('m'));
    if (needs_more || is_slow) continue;
    CAPTURE(preset.name);
    CHECK(parse_experiment(R"({"variants": ["gla"], "task": ")" + preset.name + "\"}").training.steps >= 1000);
  }
  const TemporaryDirectory beside_a_corpus;
  write_file(beside_a_corpus / "gcide.txt", std::string(10000, 'a'));
  for (const auto& file : std::filesystem::directory_iterator(CANON_EXPERIMENTS_DIR)) {
    if (file.path().extension() != ".json") continue;
    std::filesystem::copy_file(file.path(), beside_a_corpus / "study.json",
                               std::filesystem::copy_options::overwrite_existing);
    CHECK(read_experiment(beside_a_corpus / "study.json").seeds.size() >= 3);
  }
}

TEST_CASE("diverging earns no verdict, although chance beats a barely trained model") {
  const Experiment experiment = parse_experiment(R"({"task": "depo-small", "metric": "loss", "rates": [0.1],
    "training": {"steps": 10, "validation_size": 20, "test_size": 20}, "variants": ["llama", "nope"],
    "pairs": [["nope", "llama"], ["llama", "nope"]]})");
  const History diverged{.status = History::Status::Diverged, .reason = "no reason", .steps = 3};
  const History poor = finished(9, 9);
  const History good = finished(0.1, 0.1);
  const Chance chance = Chance::of(experiment);
  const auto verdicts = [&](const std::vector<History>& runs) {
    const Summary summary(experiment, chance, runs);
    return std::pair(summary.differences.at(0).verdict, summary.differences.at(1).verdict);
  };
  const std::pair none(Verdict::None, Verdict::None);
  CHECK(verdicts({poor, poor, poor, diverged, diverged, diverged}) == none);
  CHECK(verdicts({good, good, good, diverged, diverged, diverged}) == none);
  CHECK(verdicts({poor, poor, poor, diverged, diverged, finished(2.5, 2.5)}) == none);
  CHECK(verdicts({good, good, good, diverged, diverged, finished(2.5, 2.5)}) ==
        std::pair(Verdict::Worse, Verdict::Better));

  const Summary summary(experiment, chance, std::vector{poor, poor, poor, diverged, diverged, diverged});
  CHECK(has(text_report(summary), "The difference of nope from llama rests on runs that diverged"));
  CHECK((has(verdicts_csv(summary), ",none,") && !has(verdicts_csv(summary), "better")));
}
