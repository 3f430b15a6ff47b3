#include "playground/resume_file.hpp"

#include <canon/io/checksum.hpp>

#include "playground/history.hpp"

namespace canon::detail {
namespace {

constexpr Index largest_count = Index{1} << 53;

/// The file's checksum is the sum of these, so the order of its tensors does not matter.
std::uint64_t checksum_of(const std::string& name, std::string_view bytes) { return checksum(bytes, checksum(name)); }

template <class T>
std::string bytes_in(std::span<const T> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

playground::History::Values read_values(const Fields& scores) {
  playground::History::Values values;
  for (const auto& item : scores.json().items())
    values[item.key()] = item.value().is_null() ? std::nan("") : scores.real(item.key().c_str(), 0);
  return values;
}

}  // namespace

std::string RunState::to_text() const {
  return Json{{"format_version", resume_format_version},
              {"settings", Json::parse(settings)},
              {"step", step},
              {"tokens", tokens},
              {"loss_sum", loss_sum},
              {"over", over},
              {"metrics", metrics}}
      .dump();
}

RunState RunState::parse(std::string_view text, const std::string& source) {
  const Json json = parse_json(text, source, text.size());  // The metrics of a long run can pass the usual limit.
  const Fields fields(json, source + ": ");
  fields.expect(fields.size("format_version", 0) <= resume_format_version, "format_version", "at most ",
                resume_format_version, ": a later version of canon wrote this file");
  return {fields.object("settings").json().dump(),
          fields.integer("step", -1, 0, largest_count),
          fields.integer("tokens", -1, 0, largest_count),
          fields.real("loss_sum", 0),
          fields.flag("over", false),
          fields.text("metrics", "")};
}

ResumeFile::ResumeFile(const fs::path& path) : file_(path), state_(RunState::parse(file_["run"].bytes, path.string())) {
  std::uint64_t sum = 0;
  for (const auto& [name, tensor] : file_.tensors()) sum += name == "checksum" ? 0 : checksum_of(name, tensor.bytes);
  require(file_["checksum"].bytes == bytes_in<std::uint64_t>({&sum, 1}), path.string(),
          ": the file is damaged: its checksum does not match");
}

void ResumeFile::write(const fs::path& path, const RunState& state,
                       const std::vector<playground::StateTensor>& tensors) {
  std::uint64_t sum = 0;
  const auto summed = [&](const std::string& name, std::string bytes) {
    sum += checksum_of(name, bytes);
    return bytes;
  };
  const std::string text = state.to_text();
  std::vector<OutputTensor> outputs;
  outputs.reserve(tensors.size() + 2);
  for (const playground::StateTensor& tensor : tensors) {
    outputs.push_back({tensor.name, "F32", {tensor.rows, tensor.cols}, [&] {
                         return summed(tensor.name, bytes_in<float>(tensor.read()));
                       }});
  }
  outputs.push_back({"run", "U8", {std::ssize(text)}, [&] { return summed("run", text); }});
  outputs.push_back({"checksum", "U8", {sizeof sum}, [&] { return bytes_in<std::uint64_t>({&sum, 1}); }});
  write_safetensors(path, outputs);
}

std::string_view ResumeFile::bytes_for(const playground::StateTensor& tensor) const {
  const FileTensor& stored = file_[tensor.name];
  const TensorShape shape{tensor.rows, tensor.cols};
  require(stored.dtype == "F32" && stored.shape == shape, stored.label, " is ", stored.dtype, " ",
          shape_text(stored.shape), ", but the model needs F32 ", shape_text(shape));
  return stored.bytes;
}

void ResumeFile::restore(const playground::StateTensor& tensor, std::string_view bytes) {
  tensor.write(FileTensor{tensor.name, "F32", {}, bytes}.floats<float>());
}

}  // namespace canon::detail

namespace canon::detail::playground {

double History::tokens_at(Index step) const {
  const auto after = tokens.upper_bound(step);
  Index last_step = 0;
  Index last_tokens = 0;
  if (after != tokens.begin()) std::tie(last_step, last_tokens) = *std::prev(after);
  if (after == tokens.end()) return static_cast<double>(last_tokens);
  const double share = static_cast<double>(step - last_step) / static_cast<double>(after->first - last_step);
  return static_cast<double>(last_tokens) + std::round(share * static_cast<double>(after->second - last_tokens));
}

History History::parse(std::string_view metrics, const std::string& source) {
  History history;
  while (!metrics.empty()) {
    const std::string_view text = metrics.substr(0, metrics.find('\n'));
    metrics.remove_prefix(std::min(text.size() + 1, metrics.size()));
    const Json json = detail::parse_json(text, source);
    const detail::Fields line(json, source + ": ");
    history.steps = line.integer("step", -1, 0, detail::largest_count);
    if (line.has("loss")) history.loss[history.steps] = line.real("loss", 0);
    if (line.has("tokens")) history.tokens[history.steps] = line.integer("tokens", 0, 0, detail::largest_count);
    if (line.has("validation")) history.validation[history.steps] = detail::read_values(line.object("validation"));
    if (line.has("test")) history.test = detail::read_values(line.object("test"));
    constexpr std::array statuses{"unfinished", "finished", "diverged"};
    history.status = static_cast<Status>(line.choice("status", statuses, statuses[0]));
    history.reason = line.text("reason", "");
  }
  require(history.status != Status::Finished || !history.validation.empty(), source, ": a run ends with no validation");
  return history;
}

}  // namespace canon::detail::playground
