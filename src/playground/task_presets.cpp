#include "playground/task_presets.hpp"

#include <array>
#include <canon/core/error.hpp>
#include <canon/core/scalar.hpp>

namespace canon::detail::playground {
namespace {

using detail::join;
using Presets = std::vector<TaskPreset>;

/// The smallest of the paper's four models.
constexpr const char* paper_model = R"({"width": 512, "layers": 8})";

/// A step's windows come four at a time, which fits the memory of most machines.
std::string paper_training(Index context, Index windows, Index steps, const char* more = "") {
  return join(R"({"context": )", context, R"(, "batch": 4, "accumulate": )", windows / 4, R"(, "steps": )", steps,
              R"(, "warmup": 1000)", more, "}");
}

std::string small_model(Index width, Index layers, const char* more = "") {
  return join(R"({"heads": 2, "init_deviation": 0.02, "width": )", width, R"(, "layers": )", layers, more, "}");
}

std::string small_training(Index context, Index steps) {
  return join(R"({"context": )", context, R"(, "batch": 16, "steps": )", steps, R"(, "warmup": 100})");
}

void add_graphs(Presets& presets) {
  const std::vector rates{3e-4, 5e-4, 1e-3, 2e-3};
  presets.push_back({"depo", "depo", R"({"N": 225, "K": 8, "V": 50, "len": [1, 2], "M": 10, "separator": false})",
                     paper_model, paper_training(2048, 128, 87'500), rates});
  for (const Index i : {0, 1, 2}) {
    presets.push_back({join("depo1-", 225 + 75 * i), "depo", join(R"({"N": )", 225 + 75 * i, "}"), paper_model,
                       paper_training(2048, 128, 87'500 + 12'500 * i), rates});
  }
  for (const Index i : {0, 1, 2}) {
    presets.push_back({join("depo2-", 75 + 25 * i), "depo",
                       join(R"({"K": 16, "V": 4, "len": [5, 7], "N": )", 75 + 25 * i, "}"), paper_model,
                       paper_training(2048, 128, 100'000 + 25'000 * i), rates});
  }
  presets.push_back({"brevo", "brevo", R"({"N": 70, "multi": false, "random_query": false})", paper_model,
                     paper_training(1024, 256, 100'000), rates});
  for (const Index i : {0, 1, 2}) {
    presets.push_back({join("brevo1-", 70 + 20 * i), "brevo", join(R"({"N": )", 70 + 20 * i, "}"), paper_model,
                       paper_training(1024, 256, 100'000 + 25'000 * i), rates});
  }
  for (const Index i : {0, 1, 2}) {
    presets.push_back({join("brevo2-", 30 + 10 * i), "brevo", join(R"({"multi": true, "N": )", 30 + 10 * i, "}"),
                       paper_model, paper_training(1536, 192, 200'000 + 25'000 * i), rates});
  }
}

void add_mano(Presets& presets) {
  const auto training = [](Index steps) { return paper_training(1024, 64, steps, R"(, "weight_decay": 0.1)"); };
  const std::vector rates{1e-4, 2e-4, 3e-4, 5e-4};
  presets.push_back({"mano", "mano", R"({"L": 10, "ops": "+-*", "augment": true, "modulus": 23})", paper_model,
                     training(80'000), rates});
  for (const Index i : {0, 1, 2}) {
    presets.push_back({join("mano-", 10 + 3 * i), "mano", join(R"({"L": )", 10 + 3 * i, "}"), paper_model,
                       training(80'000 + 15'000 * i), rates});
  }
}

/// An empty path stands for a file that the user must supply.
void add_lano(Presets& presets) {
  for (const std::string_view name : {"lano", "lano-cfg3f", "lano-cfg3j", "lano-cfg3k"}) {
    presets.push_back({std::string(name),
                       "lano",
                       name == "lano" ? R"({"grammar": null})" : R"({"grammar": ""})",
                       paper_model,
                       join(R"({"context": )", name.ends_with('j') || name.ends_with('k') ? 1536 : 512,
                            R"(, "batch": 4, "accumulate": 24, "steps": 100000, "warmup": 0, "decay": "linear",)",
                            R"( "floor": 0, "weight_decay": 0.1})"),
                       {2e-4, 3e-4, 5e-4, 1e-3}});
  }
}

/// The paper sweeps the model's size. These leave a ceiling of 1.5 to 3 bits for each parameter.
void add_capo(Presets& presets) {
  const auto add = [&](const std::string& name, const std::string& settings, Index width, Index windows) {
    presets.push_back({name, "capo", settings, join(R"({"layers": 3, "tied": true, "width": )", width, "}"),
                       join(R"({"context": 512, "batch": 12, "accumulate": )", windows / 12,
                            R"(, "warmup": 1000, "weight_decay": 0.01, "validation_size": 1024, "test_size": 8192})"),
                       windows < 384 ? std::vector{5e-4, 1e-3} : std::vector{3e-4, 5e-4}});
  };
  add("capo",
      R"({"N": 50000, "exposures": 100, "seed": 0, "first_names": 400, "middle_names": 400, "last_names": 1000,
          "months": 12, "days": 28, "years": 200, "cities": 200, "universities": 300, "majors": 100, "employers": 263,
          "pronouns": 2, "templates": 50})",
      192, 12);
  constexpr std::array<Index, 6> thousands{50, 100, 200, 500, 1000, 2000};
  constexpr std::array<Index, 6> widths{192, 256, 384, 512, 768, 1024};
  for (std::size_t i = 0; i < thousands.size(); ++i) {
    add(thousands[i] < 1000 ? join("capo-", thousands[i], "k") : join("capo-", thousands[i] / 1000, "m"),
        join(R"({"N": )", 1000 * thousands[i], "}"), widths[i], Index{12} << i);
  }
}

/// The published screen: a constant rate, no clipping, and a finite set of instances.
void add_screens(Presets& presets) {
  const auto add = [&](const char* name, const char* kind, const char* settings, Index layers, Index context) {
    presets.push_back(
        {name,
         kind,
         settings,
         join(R"({"width": 256, "heads": 4, "mlp_width": 1024, "norm_eps": 1e-6, "init_deviation": 0.02,)",
              R"( "layers": )", layers, "}"),
         join(R"({"batch": 4, "accumulate": 8, "steps": 2000, "floor": 1, "beta2": 0.95, "eps": 1e-8,)",
              R"( "weight_decay": 0.1, "clip": 0, "validation_size": 2000, "test_size": 2000,)", R"( "context": )",
              context, "}"),
         {3e-4}});
  };
  add("ngram", "ngram",
      R"({"stable": 1, "polysemous": 0, "scrambled": 0, "S": 512, "length": 128, "rule_a": [487, 479, 86],
          "rule_b": [489, 9, 94], "instances": 20000, "compact": false})",
      24, 256);
  add("ngram-polysemous", "ngram", R"({"stable": 0, "polysemous": 1})", 24, 256);
  add("ngram-scrambled", "ngram", R"({"stable": 0, "scrambled": 1})", 24, 256);
  add("memory", "ngram", R"({"polysemous": 1, "scrambled": 1})", 24, 256);
  add("structured", "structured",
      R"({"depo": 0.4, "lano": 0.3, "mano": 0.3, "N": 100, "K": 16, "V": 3, "len": [5, 7], "M": 10, "grammar": null,
          "L": 5, "modulus": 23, "kl_sentences": 16, "instances": 20000, "compact": false})",
      6, 2048);
}

void add_small(Presets& presets) {
  const std::vector faster{3e-3, 1e-2, 3e-2};
  const auto add = [&](const char* name, const char* kind, const char* settings, const std::string& model,
                       const std::string& training, const std::vector<double>& rates = {1e-3, 3e-3, 1e-2}) {
    presets.push_back({name, kind, settings, model, training, rates});
  };
  add("depo-small", "depo", R"({"N": 8, "K": 2, "V": 16, "len": [1, 1], "M": 4})", small_model(32, 2),
      small_training(33, 3000));
  add("depo2-small", "depo", R"({"N": 6, "K": 1, "V": 3, "len": [2, 3], "M": 4})", small_model(32, 2),
      small_training(69, 3000));
  add("brevo-small", "brevo", R"({"N": 6})", small_model(32, 2), small_training(40, 3000), faster);
  add("brevo2-small", "brevo", R"({"N": 3, "multi": true})", small_model(32, 2), small_training(44, 3000), faster);
  add("mano-small", "mano", R"({"L": 2, "modulus": 5, "augment": false})", R"({"width": 32, "layers": 2, "heads": 4})",
      R"({"context": 9, "batch": 64, "steps": 3000, "warmup": 100, "validation_size": 512, "test_size": 2048})",
      {2e-3, 5e-3, 1e-2});
  add("lano-small", "lano", R"({"grammar": {"depth": 3}})", small_model(32, 2), small_training(48, 1500));
  add("capo-small", "capo",
      R"({"N": 1000, "first_names": 20, "middle_names": 20, "last_names": 50, "years": 20, "cities": 20,
          "universities": 30, "majors": 10, "employers": 26, "templates": 2})",
      small_model(32, 1, R"(, "tied": true)"), R"({"context": 46, "batch": 16, "warmup": 100, "weight_decay": 0.01})",
      faster);
  add("copy-small", "copy", R"({"N": 31})", small_model(32, 1), small_training(64, 1000));
  add("memory-small", "ngram", R"({"polysemous": 1, "scrambled": 1, "S": 32, "length": 16, "compact": true})",
      small_model(32, 3), small_training(21, 1500));
  add("structured-small", "structured",
      R"({"N": 4, "K": 2, "len": [1, 2], "M": 2, "grammar": {"depth": 3}, "L": 1, "modulus": 5, "kl_sentences": 64,
          "compact": true})",
      small_model(32, 2), small_training(32, 1000));
  add("text", "text", R"({"file": "", "validation": null, "held_out": 0.05})", small_model(64, 2),
      small_training(128, 2000));
  add("tokens", "tokens", R"({"file": "", "validation": null, "held_out": 0.05, "format": "decimal", "vocab": null})",
      small_model(64, 2), small_training(128, 2000));
  add("mixture", "mixture", R"({"parts": null})", small_model(64, 2), small_training(128, 3000));
}

}  // namespace

const std::vector<TaskPreset>& task_presets() {
  static const Presets all = [] {
    Presets presets;
    add_small(presets);
    add_graphs(presets);
    add_mano(presets);
    add_lano(presets);
    add_capo(presets);
    add_screens(presets);
    presets.push_back({"copy",
                       "copy",
                       R"({"N": 500})",
                       R"({"width": 16, "layers": 1})",
                       paper_training(1024, 32, 50'000),
                       {5e-4, 1e-3, 2e-3, 5e-3}});
    return presets;
  }();
  return all;
}

}  // namespace canon::detail::playground
