// A kernel that uses each piece of tiles.cuh and fragments.cuh once. If it fails on a card, so will every fast kernel.
#pragma once

#include <canon/cuda/device.hpp>

namespace canon::detail::gpu {

inline constexpr int form_size = 32;

/// Writes a·b, a·bᵀ, aᵀ·b and aᵀ·bᵀ, one below another. The factors are filled with zeros to form_size × form_size.
template <class T>
void multiply_in_every_form(const Cuda& cuda, View<const T> a, View<const T> b, View<T> products);

}  // namespace canon::detail::gpu
