// Capo, for capacity: how many bits about a fixed population a model can store in each of its parameters.
#pragma once

#include <canon/core/hide_macros.inc>

#include <array>
#include <bit>
#include <canon/tasks/task.hpp>
#include <numbers>

namespace canon::detail {

/// Where `index` goes in a random order of 0 to count - 1 that is never stored. It is a Feistel network on the next
/// power of four, repeated until the result is in range.
inline Index permuted(Index index, Index count, std::uint64_t key) {
  const auto half = (std::bit_width(static_cast<std::uint64_t>(count)) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  auto value = static_cast<std::uint64_t>(index);
  do {
    for (std::uint64_t round = 0; round < 6; ++round) {
      const std::uint64_t low = value & mask;
      value = low << half | ((value >> half) ^ (Random(key + (round << 40) + low).bits() & mask));
    }
  } while (value >= static_cast<std::uint64_t>(count));
  return static_cast<Index>(value);
}

}  // namespace canon::detail

namespace canon::tasks {

/// The population of Capo.
struct CapoOptions {
  Index people = 50'000;   ///< N: the size of the population.
  std::uint64_t seed = 0;  ///< Of the population.
  /// The size of each domain, in the order of Capo::domains.
  std::array<Index, 12> sizes{400, 400, 1000, 12, 28, 200, 200, 300, 100, 263, 2, 50};
};

/// A biography is BOS and six sentences in random order, each a subject, a template and a value. The first subject is
/// the name, and the others the pronoun. BOS is token 0, and the domains follow it in order.
class Capo : public Task {
 public:
  /// The names of the kinds of value, in the order of their tokens.
  static constexpr std::array domains{"first_names", "middle_names", "last_names", "months",
                                      "days",        "years",        "cities",     "universities",
                                      "majors",      "employers",    "pronouns",   "templates"};
  static constexpr Index biography_length = 23;  ///< In tokens, with BOS.

  /// Refuses more people than there are full names.
  explicit Capo(const CapoOptions& options = {}) : options_(options) {
    for (std::size_t d = 0; d < domains.size(); ++d) {
      detail::expect_range("capo", domains[d], options.sizes[d], 1, 1 << 16);
      first_token_[d + 1] = first_token_[d] + options.sizes[d] * (d == Template ? sentences : 1);
    }
    detail::expect_range("capo", "N", options.people, 1, 1 << 24);
    require(options.people <= names(), "capo: N is ", options.people,
            ", but first_names, middle_names and last_names allow only ", names(), " names");
    Random random(options.seed, "work cities");
    for (Index i = 0; i < options.sizes[Employer]; ++i) work_city_.push_back(random.below(options.sizes[City]));
    std::vector<bool> used(first_token_[Template]);
    for (Index i = 0; i < options.people; ++i) {
      const Person facts = person(i);
      for (std::size_t d = 0; d < facts.size(); ++d) used[first_token_[d] + facts[d]] = true;
      used[first_token_[City] + work_city_[facts[Employer]]] = true;
    }
    unused_tokens_ = std::count(used.begin() + 1, used.end(), false);
  }

  Index vocab() const override { return first_token_.back(); }
  std::string headline() const override { return "bits_per_parameter"; }

  /// The windows that show each person `exposures` times.
  Index windows_for(Index exposures, Index context) const {
    return (options_.people * exposures + per_window(context) - 1) / per_window(context);
  }

  Instance draw(Random& random, Split /*split*/) const override {
    return biography(random.below(options_.people), random, false);
  }

  /// Whole biographies. The stream goes through the population again and again, each time in a new order.
  Window window(const Stream& stream, Index number) const override {
    Random random = stream.random(number);
    Window window;
    for (Index i = number * per_window(stream.context); i < (number + 1) * per_window(stream.context); ++i) {
      const std::uint64_t order = stream.random(i / options_.people, "order").bits();
      window.add(biography(detail::permuted(i % options_.people, options_.people, order), random, false).tokens, true);
      window.ends.push_back(window.size());
    }
    return window;
  }

  void check_context(Index context) const override { expect_room("capo", biography_length, context); }

  /// Reads a fresh biography of each of `count` people, or of all. Chance knows the format and nothing else. The
  /// accuracy is that of recalling a value, and the ceiling is what a perfect model of this size would score.
  void score(Predictor& model, const Stream& stream, Index count, Tally& tally) const override {
    const auto people = static_cast<double>(options_.people);
    const double scale = people / static_cast<double>(model.parameters(unused_tokens_)) / std::numbers::ln2;
    double prior = 0;
    for (std::size_t d = 0; d < Template; ++d) prior += std::log(static_cast<double>(options_.sizes[d]));
    const std::uint64_t order = stream.random(0, "people").bits();
    const auto of_person = [&](Index i) {
      Random random = stream.random(i, "scoring");
      return biography(detail::permuted(i, options_.people, order), random, true);
    };
    const auto score_person = [&](const Biography& text, std::span<const Prediction> predictions) {
      double nats = 0;
      for (const auto& [at, domain] : text.facts) {
        nats += predictions[at].loss;
        if (domain <= LastName) continue;
        tally.add_with_whole(Measure{"accuracy"}.at("values", options_.sizes[domain]),
                             predictions[at].likeliest == text.tokens[at] ? 1 : 0,
                             1 / static_cast<double>(options_.sizes[domain]));
      }
      tally.add({"bits_per_parameter", Unit::Bits}, (prior - nats) * scale, 0);
    };
    detail::predict_in_groups(model, std::min(count, options_.people), of_person, score_person);
    tally.add({"ceiling", Unit::Bits}, (prior - std::log(people)) * scale, 0);
    teacher_force(model, stream, (count - 1) / per_window(stream.context) + 1, tally, {});
  }

 private:
  enum Domain : std::uint8_t {
    FirstName,
    MiddleName,
    LastName,
    Month,
    Day,
    Year,
    City,
    University,
    Major,
    Employer,
    Pronoun,
    Template
  };
  /// A sentence is known by the first domain of its value, except the one for the city of work.
  static constexpr Domain work = Template;
  static constexpr std::array<Domain, 6> topics{Month, City, University, Major, Employer, work};
  static constexpr Index sentences = topics.size();
  using Person = std::array<Index, Template>;

  struct Biography : Instance {
    std::vector<std::pair<Index, Domain>> facts;  // Where each is first told.
  };

  Index names() const { return options_.sizes[FirstName] * options_.sizes[MiddleName] * options_.sizes[LastName]; }
  static Index per_window(Index context) { return std::max<Index>(context / biography_length, 1); }

  Person person(Index number) const {
    Person facts{};
    Index name = detail::permuted(number, names(), Random(options_.seed, "names").bits());
    Random random(Random(options_.seed, "people").bits() + static_cast<std::uint64_t>(number));
    for (std::size_t d = 0; d < facts.size(); ++d) {
      facts[d] = d <= LastName ? name % options_.sizes[d] : random.below(options_.sizes[d]);
      name /= options_.sizes[d];
    }
    return facts;
  }

  /// For scoring, the employer comes before the city of work, which would otherwise give it away.
  Biography biography(Index number, Random& random, bool for_scoring) const {
    const Person facts = person(number);
    std::array order = topics;
    random.shuffle(std::span<Domain>(order));
    Domain* employer = std::ranges::find(order, Employer);
    Domain* city = std::ranges::find(order, work);
    if (for_scoring && city < employer) std::swap(*city, *employer);

    Biography result;
    const auto tell = [&](Domain domain, bool is_new = true) {
      if (is_new) result.facts.emplace_back(result.size(), domain);
      result.add(first_token_[domain] + facts[domain], true);
    };
    result.add(0, true);
    for (const Domain part : {FirstName, MiddleName, LastName}) tell(part);
    for (std::size_t i = 0; i < order.size(); ++i) {
      if (i > 0) tell(Pronoun, i == 1);
      const Index topic = std::ranges::find(topics, order[i]) - topics.begin();
      const Index templates = options_.sizes[Template];
      result.add(first_token_[Template] + topic * templates + random.below(templates), true);
      if (order[i] == work) {
        result.add(first_token_[City] + work_city_[facts[Employer]], true);
        continue;
      }
      tell(order[i]);
      if (order[i] == Month) tell(Day), tell(Year);
    }
    return result;
  }

  CapoOptions options_;
  std::array<Index, domains.size() + 1> first_token_{1};
  std::vector<Index> work_city_;
  Index unused_tokens_ = 0;
};

}  // namespace canon::tasks

#include <canon/core/restore_macros.inc>
