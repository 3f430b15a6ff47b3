// The text or token ids that a checkpoint is fine-tuned on.
#pragma once

#include <canon/core/batch.hpp>
#include <canon/tasks/corpus.hpp>

#include "playground/experiment.hpp"
#include "subcommands.hpp"

namespace canon::detail::command {

class TuningData {
 public:
  /// Reads --file and --validation for the checkpoint that `arguments` names, which has `vocab` tokens.
  TuningData(const TrainArguments& arguments, const Program& program, Index vocab);

  Index training_tokens() const { return training_.size; }

  /// The passes of one step. Their windows start anywhere in the training text.
  std::vector<Batch> draw_step(Random& random, const playground::Training& training) const;

  /// The held-out text, or if that is longer, `validation_size` windows spread evenly over it, end to end.
  std::vector<Token> held_out_sample(const playground::Training& training) const;

 private:
  tasks::CorpusOptions training_, held_out_;
};

}  // namespace canon::detail::command
