#include "playground/inspection.hpp"

#include <canon/inspect.hpp>
#include <canon/io/json.hpp>

namespace canon::detail::playground {
namespace {

/// Weighted means, by measure, part and place on the curve.
class CurveMeans {
 public:
  void add(const char* measure, const std::string& part, Index at, double value, double weight) {
    std::vector<Sum>& sums = sums_[measure][part];
    sums.resize(std::max(std::ssize(sums), at + 1));
    sums[at].value += weight * value;
    sums[at].weight += weight;
  }

  Inspection means() const {
    Inspection inspection;
    for (const auto& [measure, parts] : sums_) {
      for (const auto& [part, sums] : parts) {
        for (const Sum& sum : sums)
          inspection.measures[measure][part].push_back(sum.weight > 0 ? sum.value / sum.weight : std::nan(""));
      }
    }
    return inspection;
  }

 private:
  struct Sum {
    double value = 0, weight = 0;
  };
  std::map<std::string, std::map<std::string, std::vector<Sum>>> sums_;
};

void add_by_target(CurveMeans& means, const std::string& slice, const inspect::Trace& trace, double targets) {
  for (Index layer = 0; const double loss : trace.cross_entropy)
    means.add("cross_entropy", slice, layer++, loss, targets);
  for (const auto& [layer, gate] : trace.gates) {
    means.add("gate", slice, layer, gate.mean, targets);
    means.add("gate_zeros", slice, layer, gate.zeros, targets);
  }
}

void add_by_token(CurveMeans& means, const inspect::Trace& trace, double tokens) {
  for (Index layer = 0; const double rms : trace.state_rms) means.add("state_rms", "all", layer++, rms * rms, tokens);
  for (Index at = 0; const inspect::MixingGains& gains : inspect::mixing_gains(trace.mixing)) {
    for (const auto& [measure, gain] : {std::pair{"mixing_gain", gains.own},
                                        {"mixing_gain_from_first", gains.from_first},
                                        {"mixing_gain_to_last", gains.to_last}}) {
      means.add(measure, "forward", at, gain.forward, tokens);
      means.add(measure, "backward", at, gain.backward, tokens);
    }
    means.add("mixing_sum_error", "all", at, gains.sum_error, tokens);
    means.add("mixing_log10_condition", "all", at++, gains.log10_condition, tokens);
  }
}

}  // namespace

Inspection Inspection::of(Learner& learner, const tasks::Task& task, const tasks::Stream& stream, Index count) {
  require(count >= 1, "an inspection needs at least one window");
  CurveMeans means;
  for (Index number = 0; number < count; ++number) {
    const tasks::Window window = task.window(stream, number);
    Batch batch;
    batch.add(window.tokens, window.mask);
    const inspect::Trace trace = learner.trace(batch);
    const auto targets = static_cast<double>(std::count(window.mask.begin() + 1, window.mask.end(), 1));
    add_by_target(means, "all", trace, targets);
    if (!window.slice.empty()) add_by_target(means, window.slice, trace, targets);
    add_by_token(means, trace, static_cast<double>(batch.tokens.size()));
  }
  Inspection inspection = means.means();
  auto& measures = inspection.measures;
  for (double& mean_square : measures["state_rms"]["all"]) mean_square = std::sqrt(mean_square);
  for (const auto& [slice, losses] : measures["cross_entropy"]) {
    inspect::LogitScope scope = inspect::logit_scope(losses);
    scope.gains.insert(scope.gains.begin(), std::nan(""));
    measures["cross_entropy_gain"][slice] = scope.gains;
    measures["cross_entropy_envelope"][slice] = scope.envelope;
    measures["late_share"][slice] = {scope.late_share};
  }
  measures["gradient_norm"]["all"] = learner.gradient_norms(task.windows(stream, 0, count));
  for (const auto& [type, rank] :
       inspect::ranks_by_type(learner.layout(), [&](Param param) { return learner.values(param); })) {
    measures["stable_rank"][type] = {rank.stable};
    measures["effective_rank"][type] = {rank.effective};
  }
  return inspection;
}

Inspections parse_inspections(std::string_view metrics, const std::string& source) {
  Inspections inspections;
  while (!metrics.empty()) {
    const std::string_view text = metrics.substr(0, metrics.find('\n'));
    metrics.remove_prefix(std::min(text.size() + 1, metrics.size()));
    const Json json = detail::parse_json(text, source);
    const detail::Fields line(json, source + ": ");
    if (!line.has("inspection")) continue;
    Inspection& inspection = inspections[line.integer("step", -1, 0, Index{1} << 53)];
    const detail::Fields measures = line.object("inspection");
    for (const auto& measure : measures.json().items()) {
      const detail::Fields parts = measures.object(measure.key().c_str());
      for (const auto& part : parts.json().items()) {
        parts.expect(part.value().is_array() && !part.value().empty(), part.key().c_str(), "a list of numbers");
        for (const Json& value : part.value())
          inspection.measures[measure.key()][part.key()].push_back(value.is_number() ? value.get<double>()
                                                                                     : std::nan(""));
      }
    }
  }
  return inspections;
}

}  // namespace canon::detail::playground

namespace canon::detail {

UpdateMeter::UpdateMeter(const playground::Learner& learner) : learner_(&learner) {
  for (Index i = 0; const ParamEntry& entry : learner.layout().params()) {
    const Param param{i++};
    const Index layer = place_of(entry.slices[0].name).layer;
    if (layer >= 0 && entry.role != Role::Table) copies_.push_back({param, layer, learner.values(param)});
  }
}

playground::Inspection::Curve UpdateMeter::relative_change() const {
  std::vector<double> changes;
  std::vector<double> sizes;
  for (const auto& [param, layer, before] : copies_) {
    changes.resize(std::max(std::ssize(changes), layer + 1));
    sizes.resize(changes.size());
    std::vector<double> change = learner_->values(param);
    for (std::size_t i = 0; i < change.size(); ++i) change[i] -= before[i];
    changes[layer] += sum_of_squares(change);
    sizes[layer] += sum_of_squares(before);
  }
  for (std::size_t layer = 0; layer < changes.size(); ++layer)
    changes[layer] = std::sqrt(changes[layer] / sizes[layer]);
  return changes;
}

}  // namespace canon::detail
