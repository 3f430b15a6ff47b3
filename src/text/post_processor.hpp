// The post-processor, which puts ids such as a start token around those of a text.
#pragma once

#include "steps.hpp"

namespace canon::detail::tokenizer {

struct PostProcessor {
  /// The ids must be below `vocab`.
  PostProcessor(const Fields& file, Index vocab) {
    bool has_template = false;
    for (const Fields& step : steps_of(file, "post_processor", "processors")) {
      if (type_of(step) == "ByteLevel") continue;  // It changes only offsets into the text.
      require_implemented(type_of(step) == "TemplateProcessing" && !has_template, step, "type",
                          "ByteLevel, Sequence or the only TemplateProcessing");
      has_template = true;
      read_template(step, vocab);
    }
  }

  std::vector<Token> before, after;

 private:
  void read_template(const Fields& step, Index vocab) {
    Index texts = 0;
    for (const Fields& item : step.objects("single")) {
      if (item.has("Sequence")) {
        ++texts;
        continue;
      }
      const std::string name = nonempty_text(item.object("SpecialToken"), "id");
      const Fields token = step.object("special_tokens").object(name.c_str());
      for (const Index id : token.integers("ids", 0, id_limit)) {
        token.expect(id < vocab, "ids", "in the vocabulary of ", vocab);
        (texts == 0 ? before : after).push_back(static_cast<Token>(id));
      }
    }
    require_implemented(texts == 1, step, "single", "a list with one Sequence");
  }
};

}  // namespace canon::detail::tokenizer
