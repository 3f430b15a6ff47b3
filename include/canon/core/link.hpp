// References to a model or to weights that stay good when those move, as they do in a std::vector of engines.
#pragma once

#include <canon/core/error.hpp>
#include <memory>
#include <mutex>

// A namespace of its own, so that deriving from Linkable brings no other name into argument-dependent lookup.
namespace canon::detail::links {

class Linkable;

inline constexpr const char* outlived = " must outlive every session, trainer and optimiser that uses it";

/// Stands for one variable, and outlasts it for as long as a link leads here.
struct Home {
  Linkable* object = nullptr;       ///< Null while the variable is moved from, and once it is destroyed.
  std::shared_ptr<Home> successor;  ///< Where its value last went, by a move or a copy.
  std::mutex copying;               ///< Several threads may copy one const object.
};

/// The base of what a Link can refer to.
class Linkable {
 protected:
  Linkable() { home_->object = this; }
  // A copy is a successor too, because moving a struct copies its const members.
  Linkable(const Linkable& source) { succeed(source); }
  Linkable(Linkable&& source) noexcept { *this = std::move(source); }
  Linkable& operator=(const Linkable& source) {
    if (this != &source) succeed(source);
    return *this;
  }
  Linkable& operator=(Linkable&& source) noexcept {
    if (this == &source) return *this;
    succeed(source);
    source.home_->object = nullptr;
    return *this;
  }
  ~Linkable() { home_->object = nullptr; }

 private:
  template <class>
  friend class Link;

  void succeed(const Linkable& source) {
    const bool has_value = source.home_->object != nullptr;
    home_->object = has_value ? this : nullptr;
    home_->successor = nullptr;
    const std::lock_guard lock(source.home_->copying);
    if (has_value) source.home_->successor = home_;
  }

  std::shared_ptr<Home> home_ = std::make_shared<Home>();
};

/// Refers to a variable while that holds a value, so it sees an assignment as a pointer would. Otherwise it follows
/// the value to where it went. A link that is itself moved or copied attaches to the variable that it then leads to,
/// so a struct that holds both stays whole when its old place is filled again.
template <class Object>
class Link {
 public:
  /// `what` names the object in the error.
  Link(Object& object, const char* what) : home_(object.Linkable::home_), what_(what) {}
  Link(const Link& source) noexcept : home_(source.current()), what_(source.what_) {}
  Link& operator=(const Link& source) noexcept {
    if (this == &source) return *this;
    home_ = std::shared_ptr(source.current());
    what_ = source.what_;
    return *this;
  }
  ~Link() = default;

  /// Null if the value has been destroyed.
  Object* get() const { return static_cast<Object*>(current()->object); }
  Object& operator*() const {
    Object* object = get();
    if (object == nullptr) fail(what_, outlived);
    return *object;
  }
  Object* operator->() const { return &**this; }

 private:
  const std::shared_ptr<Home>& current() const {
    const std::shared_ptr<Home>* home = &home_;
    while ((*home)->object == nullptr && (*home)->successor != nullptr) home = &(*home)->successor;
    return *home;
  }

  std::shared_ptr<Home> home_;
  const char* what_;
};

}  // namespace canon::detail::links
