// Serves several prompts at once with continuous batching: when one ends, the next takes its slot.
//
//   serve_prompts DIR PROMPT...
//
// DIR is a checkpoint with its tokenizer.json. Text is printed as it comes, in JSON lines that number the prompts.
#include <canon/io.hpp>
#include <canon/text.hpp>
#include <deque>
#include <iostream>
#include <optional>
#include <string>
#include <vector>

using namespace canon;

namespace {

constexpr Index slot_count = 3;
constexpr Index most_new_tokens = 32;

/// One prompt on its way to an answer. With a sampler of its own, its draws do not depend on the others.
struct Request {
  Index number;
  std::vector<Token> unread;  // What the model has yet to see: the prompt, and then each token that is drawn.
  Sampler sampler;
  StreamDecoder decoder;
  Index drawn = 0;
  std::string answer{};

  /// Draws a token and sends its text. False if that ends the answer.
  bool advance(std::span<const float> logits, const std::vector<Token>& end_tokens) {
    const Token token = sampler.draw(logits);
    unread = {token};
    const bool is_end = std::ranges::count(end_tokens, token) > 0;
    if (!is_end) send(decoder.append(token));
    if (!is_end && ++drawn < most_new_tokens) return true;
    send(decoder.finish());
    std::cout << Json{{"prompt", number}, {"whole", answer}} << '\n';
    return false;
  }

  void send(const std::string& text) {
    answer += text;
    if (!text.empty()) std::cout << Json{{"prompt", number}, {"text", text}} << '\n' << std::flush;
  }
};

void serve(Session<float>& session, std::deque<Request> waiting, const std::vector<Token>& end_tokens) {
  std::vector<std::optional<Request>> running(session.batch());
  std::vector<float> memory(session.batch() * session.vocab());
  while (true) {
    // One ragged call holds the whole prompt of each request that joins, and one token of each of the others.
    std::vector<Token> tokens;
    std::vector<Index> offsets{0};
    std::vector<Index> slots;
    for (Index slot = 0; slot < session.batch(); ++slot) {
      std::optional<Request>& request = running[slot];
      if (!request && !waiting.empty()) {
        session.reset(slot);
        request = std::move(waiting.front());
        waiting.pop_front();
      }
      if (!request) continue;
      tokens.insert(tokens.end(), request->unread.begin(), request->unread.end());
      offsets.push_back(std::ssize(tokens));
      slots.push_back(slot);
    }
    if (slots.empty()) return;

    // With one row for each sequence, these are the logits after its last token.
    const View<float> logits{.data = memory.data(), .rows = std::ssize(slots), .cols = session.vocab()};
    session.forward(tokens, logits, {.offsets = offsets, .slots = slots});
    for (Index row = 0; row < logits.rows; ++row) {
      std::optional<Request>& request = running[slots[row]];
      if (request && !request->advance({logits.row(row), logits.row(row) + logits.cols}, end_tokens)) request.reset();
    }
  }
}

/// A config.json has none, one or a list.
std::vector<Token> end_tokens_of(const Checkpoint& checkpoint) {
  const Json ids = checkpoint.config().json.value("eos_token_id", Json());
  return {ids.begin(), ids.end()};
}

void run(const std::string& directory, std::span<char*> prompts) {
  const Tokenizer tokenizer(directory);
  std::deque<Request> requests;
  Index longest = 0;
  for (const char* prompt : prompts) {
    const Index number = std::ssize(requests);
    requests.push_back(
        {.number = number,
         .unread = tokenizer.encode(prompt),
         .sampler = Sampler({.temperature = 0.7, .top_p = 0.9, .seed = static_cast<std::uint64_t>(number)}),
         .decoder = StreamDecoder(tokenizer, {.continues_text = true})});
    require(!requests.back().unread.empty(), "prompt ", number, " is empty");
    longest = std::max(longest, std::ssize(requests.back().unread));
  }

  const Checkpoint checkpoint(directory);
  const DynamicModel model(checkpoint.spec());
  const Parameters<float> weights = checkpoint.load(Cpu{}, model, {.map = true});
  Session session(model, weights, {.batch = slot_count, .capacity = longest + most_new_tokens});
  serve(session, std::move(requests), end_tokens_of(checkpoint));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    require(argc >= 3, "usage: serve_prompts DIR PROMPT...");
    run(argv[1], std::span(argv + 2, argv + argc));
    return 0;
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}
