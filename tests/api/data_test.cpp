// Files and tasks.
#include <canon/canon.hpp>
#include <canon/io.hpp>
#include <canon/io/corpus_file.hpp>
#include <canon/io/grammar_file.hpp>
#include <canon/tasks/brevo.hpp>
#include <canon/tasks/capo.hpp>
#include <canon/tasks/copy.hpp>
#include <canon/tasks/mano.hpp>
#include <canon/tasks/mixture.hpp>
#include <canon/tasks/ngram.hpp>
#include <canon/tasks/structured.hpp>

#include "support/files.hpp"
#include "support/test.hpp"

using namespace canon;

namespace {

/// Finds every token equally likely.
struct Uniform : tasks::Predictor {
  Index vocab;
  std::vector<float> zeros;

  explicit Uniform(Index size) : vocab(size), zeros(size) {}
  View<const float> read(std::span<const Token> tokens) override {
    zeros.resize(tokens.size() * vocab);
    return {zeros.data(), std::ssize(tokens), vocab};
  }
  std::span<const float> prompt(std::span<const Token> /*tokens*/) override { return std::span(zeros).first(vocab); }
  std::span<const float> append(Token /*token*/) override { return prompt({}); }
  Index parameters(Index /*unused_tokens*/) const override { return 1; }
};

void check_task(const tasks::Task& task) {
  const tasks::Stream stream{.seed = 1, .split = tasks::Split::Validation, .context = 512};
  task.check_context(stream.context);
  Random random;
  const tasks::Instance instance = task.draw(random, tasks::Split::Train);
  const tasks::Window window = task.window(stream, 0);
  CHECK((instance.mask.size() == instance.tokens.size() && window.size() <= 512));
  CHECK((task.windows(stream, 0, 2).offsets.size() == 3 && task.batch(2, random).offsets.size() == 3));
  Uniform model(task.vocab());
  tasks::Tally tally;
  task.score(model, stream, 1, tally);
  std::map<std::string, tasks::Score> scores;
  for (const tasks::Score& score : tally.scores()) scores[score.measure.name()] = score;
  CHECK(scores.contains(task.headline()));
  CHECK(near(scores.at("loss").value, std::log(task.vocab()), 1e-6));
  CHECK(scores.at("loss").measure ==
        tasks::Measure{.metric = "loss", .unit = tasks::Unit::Nats, .axis = "", .level = 0});
}

}  // namespace

TEST_CASE("api: checkpoints and weights") {
  const TemporaryDirectory directory;
  const Config config = Config::parse(Json{{"model_type", "llama"},
                                           {"vocab_size", 5},
                                           {"hidden_size", 8},
                                           {"intermediate_size", 8},
                                           {"num_attention_heads", 2},
                                           {"num_hidden_layers", 1}},
                                      "a name");
  const DynamicModel model(config.spec);
  const Parameters<float> weights(Cpu{}, model.layout());
  save_checkpoint(directory.path(), model, weights,
                  SaveOptions{.type = DType::F32, .shard_bytes = 1 << 20, .extra_config = {{"note", 1}}});
  const Checkpoint checkpoint(directory.path());
  CHECK((checkpoint.config().json["note"] == 1 &&
         Config::read(directory.path()).spec == Config::of(checkpoint.spec()).spec));
  Parameters<float> loaded = checkpoint.load<float>(Cpu{}, model, LoadOptions{.add_canon = false, .map = false});
  checkpoint.load_into(model, loaded);
  save_weights(directory / "weights", weights, DType::F32);
  load_weights(directory / "weights", loaded);
  CHECK(loaded.writable("lm_head.weight")(1, 2) ==
        Safetensors(directory / "weights")["lm_head.weight"].floats<float>()[10]);

  const std::array tensors{
      OutputTensor::floats("x", DType::BF16, TensorShape{2}, [] { return std::vector<float>{1, 2}; })};
  write_safetensors(directory / "own", tensors);
  const Safetensors file(directory / "own");
  const FileTensor& x = file.tensors().at("x");
  CHECK((x.dtype == "BF16" && x.float_type() == DType::BF16 && x.shape == TensorShape{2} && x.bytes.size() == 4));
}

TEST_CASE("api: tasks") {
  using namespace tasks;
  const TemporaryDirectory directory;
  Random random;
  const GrammarFamily family{.sizes = {1, 3, 3},
                             .fewest_rules = 2,
                             .most_rules = 2,
                             .shortest_rule = 2,
                             .longest_rule = 3,
                             .distinct_symbols = true,
                             .distinct_rules = true};
  const Grammar grammar = Grammar::draw(family, random);
  write_file(directory / "grammar", grammar_json(grammar).dump());
  CHECK(read_grammar(directory / "grammar").levels() == parse_grammar(grammar_json(grammar), "a name").levels());
  const Parse parsed = parse(grammar, grammar.sentence(random));
  CHECK((parsed.valid && !parsed.next.empty()));

  const Words words{.letters = 4, .shortest = 1, .longest = 2};
  const DepoOptions depo{.nodes = 5, .hops = 2, .words = words, .queries = 2, .separator = false};
  const Word word = words.draw(random, 1).at(0);
  CHECK(word.size() <= 2);
  check_task(Depo(depo));
  check_task(Brevo(BrevoOptions{.vertices = 5, .multi = false, .random_query = false}));
  check_task(Mano(ManoOptions{.operators = 2, .ops = "+-", .augment = true, .modulus = 5}));
  check_task(Lano(grammar));
  check_task(Capo(CapoOptions{.people = 3, .seed = 1}));
  const NgramRule rule{.first = 3, .second = 5, .offset = 1};
  check_task(Ngram(NgramOptions{.stable = 1,
                                .polysemous = 1,
                                .scrambled = 1,
                                .symbols = 8,
                                .length = 6,
                                .rule_a = rule,
                                .rule_b = {1, 1, 0},
                                .instances = 0,
                                .compact = true}));
  check_task(Structured(StructuredOptions{.depo_weight = 1,
                                          .lano_weight = 1,
                                          .mano_weight = 1,
                                          .depo = depo,
                                          .grammar = grammar,
                                          .operators = 2,
                                          .modulus = 5,
                                          .kl_sentences = 1,
                                          .instances = 0,
                                          .compact = true}));
  write_file(directory / "text", std::string(20000, 'a'));
  CorpusOptions corpus = read_corpus(directory / "text", CorpusFormat::Bytes);
  corpus.held_out = 0.1;
  CHECK((corpus.size == 20000 && corpus.vocab == 256 && corpus.token(3) == 'a'));
  check_task(Corpus(corpus));

  const auto copy_task = std::make_shared<const Copy>(CopyOptions{.symbols = 4});
  check_task(*copy_task);
  CHECK(Mixture({Mixture::Part{.name = "copy", .task = copy_task, .weight = 2}}).vocab() >= copy_task->vocab());
  const std::vector<float> logits{0, 1, 1, 0};
  CHECK(accuracy(Batch{.tokens = {0, 0}, .targets = {1, 1}}, View<const float>{logits.data(), 2, 2}) == 0.5);
}
