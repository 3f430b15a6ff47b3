// The policies and model families that a program adds to the library's.
#pragma once

#include <canon/model/spec.hpp>
#include <memory>
#include <string>
#include <vector>

namespace canon {

struct Family;

namespace detail {
struct RegistryAccess;
}  // namespace detail

/// A scalar and a back end that an added policy is compiled for.
template <Storage T, class Device = Cpu>
struct RunsOn {};

/// Your policies and families, by the names that configs know them by. It is a value: copy it, or keep several. What
/// it has opened does not need it afterwards.
class Registry {
 public:
  /// Adds a token mixer, a channel mixer, a position, a memory or a CanonVariant. It needs a PolicyName with a dot, and
  /// `fields` in its options. It runs in float on the Cpu, unless `Targets` lists each RunsOn that you need.
  template <class P, class... Targets>
  void add() {
    constexpr bool is_named = detail::Added<P>;
    constexpr bool has_place = detail::part_of_block<P> != detail::BlockPart::Other;
    static_assert(is_named,
                  "canon: a Registry needs `static constexpr PolicyName name`, with a dot in its stored name");
    static_assert(has_place,
                  "canon: a Registry takes token mixers, channel mixers, positions, memories and variants of Canon");
    if constexpr (is_named && has_place) {
      require(find(P::name.stored) == nullptr, "the policy ", P::name.stored, " is added twice");
      detail::AddedEntry entry = detail::entry_for<P>();
      if constexpr (sizeof...(Targets) == 0) add_runner<P>(entry, RunsOn<float>{});
      (add_runner<P>(entry, Targets{}), ...);
      entries_.push_back(std::make_shared<const detail::AddedEntry>(std::move(entry)));
    }
  }

  /// Adds a format of checkpoints. It is defined in <canon/io.hpp>. Its model_type must be new.
  void add(const Family& family);

  /// A policy that has been added, as a part of a BlockSpec.
  template <class P>
  AddedSpec spec(const typename P::Options& options = {}) const {
    return {.name = P::name.stored, .options = detail::added_options(options), .entry = entry(P::name.stored)};
  }

  /// The same model with its added policies taken from this registry, so that a DynamicModel can run what describe()
  /// gave.
  inline ModelSpec resolve(ModelSpec model) const;

 private:
  friend struct detail::RegistryAccess;

  using Entry = std::shared_ptr<const detail::AddedEntry>;

  template <class P, class T, class Device>
  static void add_runner(detail::AddedEntry& entry, RunsOn<T, Device> /*target*/) {
    static_assert(std::same_as<Device, Cpu> || std::same_as<Device, Cuda>, "canon: RunsOn takes Cpu or Cuda");
    if constexpr (detail::part_of_block<P> != detail::BlockPart::Position) {  // A position only answers questions.
      entry.runners.push_back({.target = detail::target_number<T, Device>,
                               .run = reinterpret_cast<void (*)()>(&detail::run_added<P, T, Device>)});
    }
  }

  Entry find(std::string_view name) const {
    const auto found = std::ranges::find(entries_, name, [](const Entry& entry) { return entry->name.stored; });
    return found != entries_.end() ? *found : nullptr;
  }
  Entry entry(std::string_view name) const {
    Entry found = find(name);
    require(found != nullptr, "the policy ", name, " has not been added to the Registry");
    return found;
  }

  std::vector<Entry> entries_;
  std::vector<std::shared_ptr<const Family>> families_;
};

namespace detail {

/// Calls f for each AddedSpec in a model, which may be const.
void visit_added(auto& model, const auto& f) {
  const auto visit = [&](auto& part) {
    if (auto* added = std::get_if<AddedSpec>(&part)) f(*added);
  };
  for (auto& block : model.block) {
    visit(block.mixer);
    visit(block.mlp);
    visit(block.memory);
    if (auto* attention = std::get_if<AttentionSpec>(&block.mixer)) visit(attention->position);
    if (block.canon_variant) f(*block.canon_variant);
  }
}

/// What the readers and writers of configs need of a Registry.
struct RegistryAccess {
  static auto find(const Registry& registry, std::string_view name) { return registry.find(name); }
  static const auto& families(const Registry& registry) { return registry.families_; }

  /// The registry, with any other policies that the model has.
  static Registry with_policies_of(const ModelSpec& model, Registry registry) {
    visit_added(model, [&](const AddedSpec& added) {
      if (added.entry != nullptr && registry.find(added.name) == nullptr) registry.entries_.push_back(added.entry);
    });
    return registry;
  }
};

}  // namespace detail

inline ModelSpec Registry::resolve(ModelSpec model) const {
  detail::visit_added(model, [&](AddedSpec& added) { added.entry = entry(added.name); });
  return model;
}

}  // namespace canon
