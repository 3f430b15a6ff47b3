// The multi-hop questions about birth years, from appendix B of Physics of Language Models, Part 4.1.
#pragma once

#include <cmath>
#include <functional>
#include <numeric>

#include "hop_texts.hpp"

namespace canon::detail::hops {

inline constexpr Index first_year = 1950;
inline constexpr Index year_count = 60;

/// A chain is a person whose year is stated, and `hops` - 1 more who each have the year of the one before.
struct Shape {
  Index hops = 1;
  Index chains = 5;             ///< At most `year_count`, since their years differ.
  bool asks_any_chain = false;  ///< False asks about the first person of the last group, as the paper does.
};

struct Facts {
  std::vector<std::string> sentences;  ///< A group for each hop, with a person of each chain.
  std::vector<std::string> years;      ///< Those that are stated.
  std::string person, answer;
};

inline Facts draw_facts(const Shape& shape, const Names& names, Random& random) {
  const std::vector<std::string> people = names.draw(shape.chains * shape.hops, random);
  std::vector<Index> years(year_count);
  std::iota(years.begin(), years.end(), first_year);
  random.shuffle<Index>(years);

  Facts facts;
  for (Index i = 0; i < shape.chains; ++i) {
    facts.years.push_back(join(years[i]));
    facts.sentences.push_back(join(people[i], " was born in the year of ", years[i], "."));
  }
  years.resize(people.size());  // From here on, that of each person.
  std::vector<Index> links(shape.chains);
  std::iota(links.begin(), links.end(), 0);
  for (Index group = shape.chains; group < std::ssize(people); group += shape.chains) {
    random.shuffle<Index>(links);
    for (Index i = 0; i < shape.chains; ++i) {
      const Index other = group - shape.chains + links[i];
      years[group + i] = years[other];
      facts.sentences.push_back(join(people[group + i], " was born in the same year as ", people[other], "."));
    }
  }
  const Index asked = std::ssize(people) - shape.chains + (shape.asks_any_chain ? random.below(shape.chains) : 0);
  facts.person = people[asked];
  facts.answer = join(years[asked]);
  return facts;
}

/// Consecutive sentences from a uniform start, for as long as their tokens stay below `budget`. After the last
/// sentence comes the first, but none may come twice.
inline std::vector<std::string> draw_filler(const std::vector<std::string>& sentences, Index budget,
                                            const std::function<Index(const std::string&)>& count_tokens,
                                            Random& random) {
  if (budget <= 0) return {};
  std::vector<std::string> filler;
  Index tokens = 0;
  const std::size_t start = sentences.empty() ? 0 : random.below(std::ssize(sentences));
  while (filler.size() < sentences.size()) {
    const std::string& sentence = sentences[(start + filler.size()) % sentences.size()];
    tokens += count_tokens(sentence);
    if (tokens >= budget) return filler;
    filler.push_back(sentence);
  }
  fail("the text has ", tokens, " tokens, which is too few for a filler of ", budget);
}

/// Joins both lists with spaces, in an interleaving that is uniform among those that keep their orders.
inline std::string interleaved(std::span<const std::string> facts, std::span<const std::string> filler,
                               Random& random) {
  std::string text;
  while (!facts.empty() || !filler.empty()) {
    const bool is_fact = random.below(std::ssize(facts) + std::ssize(filler)) < std::ssize(facts);
    std::span<const std::string>& list = is_fact ? facts : filler;
    text += (text.empty() ? "" : " ") + list.front();
    list = list.subspan(1);
  }
  return text;
}

inline std::string prompt_for(const Shape& shape, const std::string& text, const std::string& person) {
  const std::string question = join("\n\nAnswer me: ", person, " was born in the year of ");
  if (shape.hops == 1) return join(text, " ", question);
  return join(
      "The text below hides the years in which some people were born. For some it states the year. For the "
      "others it says only who was born in the same year.\n\n<context>",
      text, "</context>", question);
}

struct Bounds {
  double low = 0, high = 0;
};

/// Wilson's 95% interval for a probability, which stays useful near 0 and 1.
inline Bounds wilson_interval(Index successes, Index trials) {
  constexpr double z = 1.959964;
  const auto hits = static_cast<double>(successes);
  const auto count = static_cast<double>(trials);
  const double centre = (hits + z * z / 2) / (count + z * z);
  const double reach = z * std::sqrt(hits * (count - hits) / count + z * z / 4) / (count + z * z);
  return {.low = successes == 0 ? 0 : centre - reach, .high = successes == trials ? 1 : centre + reach};
}

}  // namespace canon::detail::hops
