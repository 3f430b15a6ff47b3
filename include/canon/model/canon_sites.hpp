// Canon layers on their own, for a program that has its own attention and products.
#pragma once

#include <algorithm>
#include <canon/layers/sublayer.hpp>
#include <canon/model/model_ref.hpp>
#include <canon/model/slot_keeper.hpp>
#include <span>
#include <string>
#include <vector>

namespace canon {

/// One Canon layer and its place in a model. The views are of device memory, as in op::CanonForward.
template <class T>
struct CanonTaps {
  Index layer = 0;       ///< The block, counting from 0.
  At site = At::A;       ///< One site.
  View<const T> taps{};  ///< [K, C], oldest first.
  View<const T> bias{};  ///< [1, C], optional.
  bool residual = true;  ///< The input is added to the convolution.
  bool silu = false;     ///< SiLU follows the convolution, before the residual.
};

/// Every Canon layer of a model, in the order that a token meets them. They point into `weights`. A model with
/// a CanonVariant, or with shared or dynamic taps, is refused, since one row of taps for each lag does not describe it.
template <Model M, class T, class Device>
std::vector<CanonTaps<T>> canon_taps(const M& model, const Parameters<T, Device>& weights) {
  detail::check_same_parameters(model.layout(), weights.layout(), "weights");
  for (const detail::RecordedOption& option : model.layout().recorded_options()) {
    require(!option.name.ends_with(detail::form_option) || option.value == detail::library_form,
            "canon_taps: the model has a variant of Canon, which only its own layer can run");
  }
  std::vector<CanonTaps<T>> all;
  for (Index layer = 0; layer < model.layers(); ++layer) {
    CanonSettings settings;
    model.visit(layer, [&](const auto& block) { settings = block.canon(); });
    if (!settings.layers.has(layer)) continue;
    require(settings.sites == At::None || detail::other_forms(settings) == 0,
            "canon_taps: the model has shared or dynamic taps, which only its own layers can run");
    const auto add = [&](At site, const std::string& scope) {
      if (!contains(settings.sites, site)) return;
      const auto tensor = [&](const char* name) {
        const std::string path = detail::join("model.layers.", layer, scope, ".canon", to_string(site), name);
        return weights[weights.layout().find(path).param];
      };
      all.push_back({.layer = layer,
                     .site = site,
                     .taps = tensor(".weight"),
                     .residual = settings.residual,
                     .silu = settings.silu});
      if (settings.bias) all.back().bias = tensor(".bias");
    };
    for (const detail::SublayerPlace& place : {detail::token_sublayer, detail::channel_sublayer}) {
      add(place.outer, "");
      const std::string mixer = detail::join(".", place.mixer);
      if (place.inner == At::B) {
        add(At::K, mixer);
        add(At::V, mixer);
      }
      add(place.inner, mixer);
      add(place.last, "");
    }
  }
  return all;
}
template <Model M, class T, class Device>
void canon_taps(const M&, const Parameters<T, Device>&&) = delete;

/// How many sequences CanonSites holds, and in what memory.
struct CanonSitesOptions {
  Index batch = 1;  ///< The number of slots. Each holds every site's history for one sequence.
  /// CanonSites::memory_needed bytes of device memory to use in place of an allocation.
  std::span<std::byte> memory{};
  std::uint64_t model_id = 0;  ///< As in SessionOptions.
};

/// The histories of some Canon layers, each of which is called on its own. After construction nothing allocates. A
/// call that is refused changes nothing, and reports to `status` if there is one. The base class resets, copies,
/// reorders, saves and restores slots.
template <class T, class Device = Cpu>
class CanonSites : public detail::SlotKeeper<T, Device> {
  using Base = detail::SlotKeeper<T, Device>;

 public:
  /// The layers, in any order, with no place given twice. It takes no part in deducing T.
  using List = std::type_identity_t<std::span<const CanonTaps<T>>>;

  /// The memory of the taps must outlive this. If `status` takes an error, this has no sites and no slots.
  CanonSites(const Device& on, List sites, const CanonSitesOptions& options = {}, Status* status = nullptr)
      : CanonSites(on, plan(on, sites, options, status)) {}

  /// The bytes that CanonSitesOptions::memory must have. It is zero if `status` takes an error.
  static Index memory_needed(const Device& on, List sites, const CanonSitesOptions& options = {},
                             Status* status = nullptr) {
    return plan(on, sites, {.batch = options.batch}, status).bytes;
  }

  /// y = Canon(x) at one site, continuing each sequence's slot. `y` must not overlap `x`. There may be up to
  /// 2 × batch + 1 sequences, which allows for padding around each.
  void forward(Index layer, At site, View<const T> x, View<T> y, const Sequences& sequences, Status* status = nullptr) {
    const detail::Checks arguments = this->checks(status);
    const Index index = find(layer, site);
    arguments.expect(index >= 0, "layer ", layer, " has no Canon-", letter(site));
    arguments.expect(sequences.count() <= most_sequences(this->batch()), sequences.count(), " sequences, but at most ",
                     most_sequences(this->batch()), " fit in a call");
    detail::check_slots(arguments, sequences, this->batch());
    if (!arguments.passed()) return;
    const CanonTaps<T>& entry = sites_[index];
    arguments.expect(x.cols == entry.taps.cols, "x has ", x.cols, " channels, but Canon-", letter(site), " of layer ",
                     layer, " has ", entry.taps.cols);
    const View<T> history = this->slots().template view<T>(State{index});
    const op::CanonForward<T> op{.x = x,
                                 .taps = entry.taps,
                                 .y = y,
                                 .history = history,
                                 .bias = entry.bias,
                                 .residual = entry.residual,
                                 .silu = entry.silu,
                                 .sequences = sequences};
    op.check(status);
    arguments.apart("y", y, {{"the supplied memory", supplied_}});
    if (arguments.passed()) this->device().run(op, this->memory());
  }

  /// The channels at a site, or zero if it has no Canon layer.
  Index width(Index layer, At site) const {
    const Index index = find(layer, site);
    return index >= 0 ? sites_[index].taps.cols : 0;
  }
  /// The size of one slot's snapshot, which does not grow with the sequence.
  Index snapshot_bytes() const { return this->snapshot_bytes_at(0); }

 private:
  /// Arguments that have passed their checks, or else none.
  struct Plan {
    std::vector<CanonTaps<T>> sites{};  // Sorted by place.
    CanonSitesOptions options{.batch = 0};
    Layout layout{};
    Index bytes = 0;
  };

  CanonSites(const Device& on, Plan checked)
      : Base("CanonSites", on, checked.layout, {checked.options.batch, 1, label_of(checked)},
             detail::arena_on(checked.options.memory, Device::allocate, checked.bytes, "the Canon sites")),
        sites_(std::move(checked.sites)),
        supplied_{checked.options.memory.data(), 1, checked.options.memory.empty() ? 0 : checked.bytes} {}

  static detail::SnapshotLabel label_of(const Plan& checked) {
    detail::SnapshotLabel label = detail::SnapshotLabel::of(checked.layout, dtype_of<T>, checked.options.model_id);
    for (const CanonTaps<T>& entry : checked.sites)
      label.add_tensor(detail::join(entry.layer, letter(entry.site)), entry.taps.cols, entry.taps.rows);
    return label;
  }

  static constexpr Index most_sequences(Index batch) { return 2 * batch + 1; }
  static std::pair<Index, At> place_of(const CanonTaps<T>& entry) { return {entry.layer, entry.site}; }
  /// "?" for anything but one site.
  static const char* letter(At site) {
    return std::has_single_bit(static_cast<unsigned>(site)) ? detail::stored_name(site) : "?";
  }

  Index find(Index layer, At site) const {
    const auto found = std::ranges::lower_bound(sites_, std::pair{layer, site}, {}, place_of);
    return found != sites_.end() && place_of(*found) == std::pair{layer, site} ? found - sites_.begin() : -1;
  }

  static void check_site(const detail::Checks<Status*>& arguments, const CanonTaps<T>& entry, Index batch) {
    const auto expect = [&](bool condition, const auto&... pieces) {
      arguments.expect(condition, "Canon-", letter(entry.site), " of layer ", entry.layer, pieces...);
    };
    const auto [data, rows, cols, stride] = entry.taps;
    expect(*letter(entry.site) != '?', " must name one of the sites A to D, K, V, O and M");
    expect(rows >= 1 && rows <= max_repeats && cols >= 1 && cols <= max_dimension, " has ", rows, " taps of ", cols,
           " channels");
    expect(!arguments.passed() || rows * cols < (Index{1} << 44) / batch, " needs more state than any machine holds");
    arguments.valid("taps", entry.taps);
    arguments.optional("bias", entry.bias, 1, cols);
  }

  static Plan plan(const Device& on, List sites, const CanonSitesOptions& options, Status* status) {
    const detail::Checks arguments("CanonSites", status);
    arguments.expect(options.batch >= 1 && options.batch <= max_dimension, "batch is ", options.batch,
                     ", but must be from 1 to ", max_dimension);
    Plan result{{sites.begin(), sites.end()}, options};
    std::ranges::sort(result.sites, {}, place_of);
    for (std::size_t i = 0; const CanonTaps<T>& entry : result.sites) {
      check_site(arguments, entry, options.batch);
      arguments.expect(i == 0 || place_of(result.sites[i - 1]) != place_of(entry), "Canon-", letter(entry.site),
                       " of layer ", entry.layer, " is given twice");
      if (arguments.passed()) result.layout.add(StateEntry{.rows = entry.taps.rows - 1, .cols = entry.taps.cols});
      ++i;
    }
    if (!arguments.passed()) return {};
    result.bytes = measure(on, result.layout, options.batch);
    detail::check_memory(arguments, options.memory, result.bytes, "the Canon sites");
    const View<std::byte> memory{options.memory.data(), 1, options.memory.empty() ? 0 : result.bytes};
    for (const CanonTaps<T>& entry : sites)
      arguments.apart("the supplied memory", memory, {{"the taps", entry.taps}, {"a bias", entry.bias}});
    return arguments.passed() ? std::move(result) : Plan{};
  }

  /// A dry run with the most sequences. One channel takes a kernel's general path, which needs the most scratch.
  static Index measure(const Device& on, const Layout& layout, Index batch) {
    Arena arena = Arena::measuring();
    const detail::Slots<T> slots(layout, batch, 1, arena);
    Arena operands(detail::nowhere(0));
    const Index rows = most_sequences(batch);
    const std::vector<Index> offsets = equal_offsets(rows, 1);
    const op::CanonForward<T> op{.x = operands.matrix<T>(rows, 1),
                                 .taps = operands.matrix<T>(1, 1),
                                 .y = operands.matrix<T>(rows, 1),
                                 .sequences = {offsets}};
    on.run(op, arena);
    return arena.peak();
  }

  std::vector<CanonTaps<T>> sites_;
  View<std::byte> supplied_;
};

template <class T, class Device>
CanonSites(const Device&, const std::vector<CanonTaps<T>>&, const CanonSitesOptions& = {}, Status* = nullptr)
    -> CanonSites<T, Device>;

}  // namespace canon
