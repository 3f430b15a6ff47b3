// How to build and run a policy of the user's own without knowing its type.
#pragma once

#include <canon/model/added_spec.hpp>
#include <canon/model/block.hpp>
#include <memory>
#include <vector>

namespace canon {
class Cuda;
}

namespace canon::detail {

/// Where in a block a policy goes.
enum class BlockPart : std::uint8_t { TokenMixer, ChannelMixer, Position, Canon, Memory, Other };

inline constexpr std::array part_names{"token mixer", "channel mixer", "position", "variant of Canon", "memory"};

template <class P>
inline constexpr BlockPart part_of_block = Fills<P, TokenMixerSlot>     ? BlockPart::TokenMixer
                                           : Fills<P, ChannelMixerSlot> ? BlockPart::ChannelMixer
                                           : Position<P>                ? BlockPart::Position
                                           : CanonVariant<P>            ? BlockPart::Canon
                                           : Fills<P, MemorySlot>       ? BlockPart::Memory
                                                                        : BlockPart::Other;

/// What only some parts are built from.
struct PartArguments {
  Heads heads{};       ///< For a position.
  CanonPlace place{};  ///< For a variant of Canon.
};

/// A policy that has been built, with its answers to what a block asks.
struct AddedObject {
  std::shared_ptr<const void> policy{};
  InnerWidths site_widths{};
  bool is_active = true;
  op::DistanceRule rule{};
  op::Rotation rotation{};
};

/// Stands for a scalar on a back end. Unlike an address it is the same in every shared library, and it needs no RTTI.
template <class T, class Device>
inline constexpr int target_number = 256 * (std::same_as<Device, Cpu>    ? 1
                                            : std::same_as<Device, Cuda> ? 2
                                                                         : 0) +
                                     static_cast<int>(dtype_of<T>);

struct AddedEntry {
  /// The forward pass for one target, as a pointer that AddedLayer casts back.
  struct Runner {
    int target;
    void (*run)();
  };

  PolicyName name;
  BlockPart part;
  Recipe recipe;
  std::vector<AddedOption> defaults;
  AddedObject (*build)(const Scope&, const PartArguments&, const AddedSpec&);
  std::vector<Runner> runners{};  ///< Only a Registry fills these, since each compiles the policy's forward pass.
};

template <class P>
AddedObject build_added(const Scope& scope, const PartArguments& arguments, const AddedSpec& spec) {
  const auto options = options_from<typename P::Options>(spec);
  if constexpr (part_of_block<P> == BlockPart::Position) {
    const P position(scope, arguments.heads, options);
    return {.rule = position.rule(), .rotation = position.rotation()};
  } else if constexpr (part_of_block<P> == BlockPart::Canon) {
    return {.policy = std::make_shared<const P>(scope, arguments.place, options)};
  } else {
    const auto policy = std::make_shared<const P>(scope, options);
    return {.policy = policy,
            .site_widths = {.inner = site_width_of(*policy), .key_value = key_value_width_of(*policy)},
            .is_active = is_active(*policy)};
  }
}

/// An entry that can build the policy, but not run it.
template <class P>
AddedEntry entry_for() {
  const typename P::Options defaults{};
  check_all_fields(defaults, P::name.stored);
  AddedEntry entry{.name = P::name,
                   .part = part_of_block<P>,
                   .recipe = recipe_of<P>(),
                   .defaults = added_options(defaults),
                   .build = &build_added<P>};
  for (const AddedOption& option : entry.defaults)
    require(option.key != "type", P::name.stored,
            ": no option can have the key \"type\", which holds the policy's name");
  return entry;
}

template <class P>
AddedSpec added_spec(const typename P::Options& options) {
  return {.name = P::name.stored,
          .options = added_options(options),
          .entry = std::make_shared<const AddedEntry>(entry_for<P>())};
}

/// The entry of a spec that stands in this part of a block.
inline const AddedEntry& entry_of(const AddedSpec& spec, BlockPart part) {
  require(spec.entry != nullptr && spec.name == spec.entry->name.stored, "the policy ", spec.name,
          " is not known; get its spec from a Registry that has it");
  require(spec.entry->part == part, spec.name, " is not a ", part_names[static_cast<std::size_t>(part)]);
  return *spec.entry;
}

}  // namespace canon::detail
