// The subcommand inspect.
#include <iostream>

#include "output_guard.hpp"
#include "playground/inspection_report.hpp"
#include "playground/run.hpp"
#include "playground/tap_profile.hpp"
#include "run_record.hpp"

namespace canon::detail::command {
namespace {

/// Leaves what does not depend on the data.
void keep_measures_of_weights(playground::Inspections& inspections) {
  for (auto& [step, inspection] : inspections) {
    std::erase_if(inspection.measures, [](const auto& measure) {
      return measure.first != "stable_rank" && measure.first != "effective_rank" && measure.first != "update";
    });
  }
}

/// A run's seed gives its initial taps again, unless it started from other weights.
playground::TapProfile taps_of(const playground::Learner& learner, const Fields& run, std::uint64_t seed,
                               const playground::Machine& machine) {
  playground::TapProfile taps = playground::TapProfile::of(learner, nullptr);
  if (taps.sites.empty() || !run.has("model") || run.has("from")) return taps;
  const auto initial =
      playground::make_learner(run.object("model").json().dump(), machine, {.seed = seed, .capacity = 1});
  return playground::TapProfile::of(learner, initial.get());
}

}  // namespace

int inspect(const InspectArguments& arguments, const Program& program) {
  const playground::Machine machine = machine_for(arguments.machine, program);
  const std::unique_ptr<playground::Learner> learner = playground::open_learner(arguments.directory, machine, 1);
  const RunRecord record = RunRecord::in(arguments.directory);
  playground::Inspections inspections = playground::parse_inspections(record.metrics, arguments.directory);
  const Fields run(record.settings, arguments.directory + ": ");
  const TaskSetup setup = task_for(arguments, run);
  const bool writes_page = !arguments.json || !arguments.output.empty();
  const fs::path page =
      arguments.output.empty() ? fs::path(arguments.directory) / "inspection.html" : fs::path(arguments.output);
  std::vector<fs::path> inputs = setup.files;
  inputs.emplace_back(arguments.directory);
  if (writes_page) check_output_file(page, inputs);
  check_vocabulary(*setup.task, *learner, arguments.directory);
  const Index context = arguments.context > 0 ? arguments.context
                        : arguments.task      ? Json::parse(setup.preset->training)["context"].get<Index>()
                                              : run.object("training").size("context", 0);
  require(context >= 2, "--context is ", context, ", but must be at least 2");
  setup.task->check_context(context);
  const auto seed = static_cast<std::uint64_t>(run.integer("seed", 0, 0, Index{1} << 48));
  playground::Inspection now =
      playground::Inspection::of(*learner, *setup.task, {seed, tasks::Split::Validation, context}, arguments.count);
  const playground::TapProfile taps = taps_of(*learner, run, seed, machine);
  taps.add_to(now);
  const std::string recorded_task = record.settings.value("task", Json()).dump();
  if (setup.description != Json::parse(with_sampled_checksums(recorded_task, setup.sampled_files)))
    keep_measures_of_weights(inspections);
  playground::Inspection& recorded = inspections[record.step];
  now.measures.merge(recorded.measures);  // The size of the last step is known only from the record.
  recorded = now;

  std::string introduction = join("On ", arguments.count, " validation windows of ", setup.preset->name,
                                  run.has("task") ? join(", at step ", record.step) : "", ". Layers count from 0.");
  if (run.has("task") && inspections.size() == 1)
    introduction += " Train with --inspections 4 to see the ranks change.";
  if (writes_page) {
    replace_file(page, playground::inspection_html(arguments.directory, introduction, inspections, taps.html()));
    if (!arguments.json)
      std::cout << introduction << '\n'
                << playground::inspection_text(inspections) << taps.text() << "\nSee " << page.string() << '\n';
  }
  for (const auto& [step, inspection] : inspections) {
    if (arguments.json) std::cout << Json{{"step", step}, {"inspection", inspection.measures}} << '\n';
  }
  return 0;
}

}  // namespace canon::detail::command
