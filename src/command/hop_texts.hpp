// What the questions of `canon hops` are made from: names, and the sentences of a filler text.
#pragma once

#include <algorithm>
#include <canon/core/error.hpp>
#include <canon/core/random.hpp>
#include <set>
#include <string>
#include <vector>

namespace canon::detail::hops {

inline constexpr std::string_view white_space = " \t\r\n\v\f";

/// Cuts a file's text at white space, and joins its words again with single spaces. A group of them ends where
/// `ends_group(word, line_ends)` says, given the last word and the number of line ends before the next.
std::vector<std::string> word_groups(std::string_view text, const auto& ends_group) {
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
  std::vector<std::string> groups;
  bool starts_group = true;
  for (std::size_t at = text.find_first_not_of(white_space); at < text.size();) {
    const std::size_t end = std::min(text.find_first_of(white_space, at), text.size());
    const std::string_view word = text.substr(at, end - at);
    (starts_group ? groups.emplace_back() : groups.back() += ' ') += word;
    at = text.find_first_not_of(white_space, end);
    const std::string_view gap = text.substr(end, at - end);
    starts_group = ends_group(word, std::max(std::ranges::count(gap, '\n'), std::ranges::count(gap, '\r')));
  }
  return groups;
}

/// A sentence ends at an empty line, or with a word that ends in . ! or ?, perhaps inside quotes or brackets.
inline std::vector<std::string> sentences_of(std::string_view text) {
  return word_groups(text, [](std::string_view word, Index line_ends) {
    const std::size_t last = word.find_last_not_of("\"')]”’»");
    return line_ends > 1 || (last != word.npos && std::string_view(".!?").find(word[last]) != word.npos);
  });
}

/// A name is one entry from each of some lists.
class Names {
 public:
  /// Three-part names, as test data. They stand for no real people.
  Names()
      : parts_{{"Adele",   "Boris", "Carmen", "Dmitri", "Esther", "Felix",  "Greta",  "Hassan",
                "Ingrid",  "Jonas", "Keiko",  "Lionel", "Miriam", "Nikhil", "Olga",   "Pablo",
                "Quentin", "Rosa",  "Stefan", "Tamara", "Ulrich", "Vera",   "Walter", "Yusuf"},
               {"Alexis", "Blair", "Casey", "Dale",  "Eden",   "Francis", "Glenn",  "Hollis",
                "Ira",    "Jules", "Kim",   "Lane",  "Morgan", "Noel",    "Oakley", "Paige",
                "Quinn",  "Robin", "Sage",  "Terry", "Uma",    "Vivian",  "Wren",   "Zion"},
               {"Abbott", "Bianchi", "Castillo", "Dubois",    "Eriksen", "Fischer",  "Gupta",  "Horvath",
                "Ivanov", "Jansen",  "Kowalski", "Larsen",    "Mensah",  "Novak",    "Okafor", "Petrov",
                "Rahman", "Silva",   "Tanaka",   "Underwood", "Vargas",  "Whitaker", "Yilmaz", "Zhang"}} {}

  /// From a text with a whole name on each line. One that is repeated counts once.
  explicit Names(std::string_view text) {
    const std::vector<std::string> lines =
        word_groups(text, [](std::string_view /*word*/, Index line_ends) { return line_ends > 0; });
    const std::set<std::string> distinct(lines.begin(), lines.end());
    parts_.emplace_back(distinct.begin(), distinct.end());
  }

  Index count() const {
    Index product = 1;
    for (const std::vector<std::string>& list : parts_) product *= std::ssize(list);
    return product;
  }

  /// Distinct names, in a random order.
  std::vector<std::string> draw(Index wanted, Random& random) const {
    require(wanted <= count(), "a question needs ", wanted, " different names, one on each line, but there are ",
            count());
    std::vector<std::string> names;
    std::set<std::string> drawn;
    while (std::ssize(names) < wanted) {
      std::string name;
      for (const std::vector<std::string>& list : parts_)
        name += (name.empty() ? "" : " ") + list[random.below(std::ssize(list))];
      if (drawn.insert(name).second) names.push_back(name);
    }
    return names;
  }

 private:
  std::vector<std::vector<std::string>> parts_;
};

}  // namespace canon::detail::hops
